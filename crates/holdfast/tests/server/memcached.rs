//! memcached's port, where it meets Redis clients, the log and the group. `cargo xtask interop
//! memcached` compares its replies with memcached's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::fixture::{Server, Talk, assert_has, free_port, settle, wait_until};

pub struct Memcached(BufReader<TcpStream>);

impl Memcached {
    pub fn of(server: &Server) -> Memcached {
        let port = server.flags.rsplit(' ').next().unwrap().parse().unwrap();
        Memcached(BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap()))
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "it closed");
        line.trim_end().to_owned()
    }

    /// Lines are separated by bars, both ways.
    pub fn ask(&mut self, lines: &str) -> String {
        let request = format!("{lines}|mn|").replace('|', "\r\n");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let replies = std::iter::repeat_with(|| self.line()).take_while(|line| line != "MN");
        Vec::from_iter(replies).join("|")
    }

    fn token(&mut self, key: &str) -> u64 {
        self.ask(&format!("mg {key} c")).strip_prefix("HD c").unwrap().parse().unwrap()
    }

    /// Gives the reply's status.
    fn packet(&mut self, opcode: u8, extras: &[u8], key: &str, value: &str) -> u8 {
        let body = [extras, key.as_bytes(), value.as_bytes()].concat();
        let mut header = [0; 24];
        (header[0], header[1], header[3]) = (0x80, opcode, key.len() as u8);
        (header[4], header[11], header[15]) = (extras.len() as u8, body.len() as u8, 42);
        self.0.get_mut().write_all(&[&header[..], &body].concat()).unwrap();
        self.0.read_exact(&mut header).unwrap();
        self.0.read_exact(&mut vec![0; header[11].into()]).unwrap();
        assert_eq!([header[0], header[1], header[15]], [0x81, opcode, 42]);
        header[7]
    }
}

fn running(flags: &str) -> Server {
    Server::running(&format!("{flags} --memcached-port {}", free_port()))
}

#[test]
fn both_protocols_see_the_same_keys() {
    let server = running("--durability off");
    let mut client = Memcached::of(&server);
    assert_eq!(client.ask("set a 5 100 2|10"), "STORED");
    assert_eq!([server.ask("GET a"), server.ask("TTL a")], ["10", "100"]);
    server.ask("APPEND a 0");
    server.ask("RENAME a b");
    assert_eq!(client.ask("get a b"), "VALUE b 5 3|100|END");
    server.ask("SET b plain");
    assert_eq!(client.ask("mg b f t v"), "VA 5 f0 t-1|plain");
    server.ask("RPUSH list x");
    assert_eq!(client.ask("get list|add list 0 0 0|"), "END|NOT_STORED");
    assert_has(client.ask("incr list 1"), "SERVER_ERROR WRONGTYPE");
    assert_has(client.ask("flush_all 10"), "nothing was flushed");
    assert_has(client.ask("stats"), "STAT curr_items 2|");
    assert_has(server.ask("mc.flush 12345 x"), "for clients of memcached-port");
    assert!(!server.ask("COMMAND LIST").contains("mc."));
}

#[test]
fn a_redis_write_outdates_a_token_and_a_new_deadline_does_not() {
    let server = running("--durability off");
    let mut client = Memcached::of(&server);
    for length in [1, 5000] {
        let set = format!("SET k {}", "1".repeat(length));
        for (write, reply) in [
            (&*set, "EXISTS"),
            ("APPEND k 1", "EXISTS"),
            ("SETRANGE k 0 1", "EXISTS"),
            ("EVAL \"redis.call('RENAME', 'k', 'j') redis.call('COPY', 'j', 'k')\" 0", "EXISTS"),
            ("EXPIRE k 100", "STORED"),
        ] {
            server.ask(&set);
            let token = client.token("k");
            server.ask(write);
            assert_eq!(client.ask(&format!("cas k 0 0 1 {token}|x")), reply, "{write}");
        }
    }
    server.ask("SET k plain");
    assert_eq!(client.ask("cas k 0 0 1 0|x"), "EXISTS");
}

#[test]
fn flags_and_tokens_outlive_a_crash_and_a_checkpoint() {
    let mut server = running("");
    let mut client = Memcached::of(&server);
    let big = "x".repeat(300_000);
    client.ask(&format!("set small 7 0 1|x|set big 8 0 300000|{big}|append big 0 0 1|y"));
    client.ask("mg claimed N1000|md claimed I|mg claimed");
    server.ask("SET plain x");
    const LOOK: &str = "mg small f c|mg big f c s|mg plain c|mg claimed c";
    let before = client.ask(LOOK);
    assert!(before.starts_with("HD f7 c") && before.ends_with(" Z X"), "{before}");
    for request in ["PING", "SAVE"] {
        server.ask(request);
        server.crash_and_start();
        assert_eq!(Memcached::of(&server).ask(LOOK), before, "after {request}");
    }
}

#[test]
fn a_token_from_a_follower_holds_after_a_failover() {
    let mut nodes = vec![running("")];
    for _ in 0..2 {
        nodes.push(running(&format!("--join {}", nodes[0].address())));
    }
    settle(&mut nodes, 3);
    let mut client = Memcached::of(&nodes[1]);
    assert_eq!(client.ask("set k 3 0 1|1|incr k 1 noreply|get k"), "STORED|VALUE k 3 1|2|END");
    let token = client.token("k");
    nodes.remove(0).kill();
    settle(&mut nodes, 3);
    let swap = format!("cas k 3 0 1 {token}|x");
    assert_eq!(client.ask(&format!("{swap}|{swap}")), "STORED|EXISTS");
    assert!(client.token("k") > token);

    nodes[1].ask("CONFIG SET leader-wait 100");
    nodes[0].kill();
    wait_until("no leader is left", || nodes[1].info("consensus", "leader").is_empty());
    assert_has(Memcached::of(&nodes[1]).ask("get k"), "SERVER_ERROR CLUSTERDOWN");
    assert_eq!(Memcached::of(&nodes[1]).packet(0x00, &[], "k", ""), 0x86);
}

#[test]
fn a_refusal_comes_in_the_form_of_its_request() {
    let server = running("--durability off");
    server.ask("SET full x");
    server.ask("CONFIG SET maxmemory 1");
    assert_eq!(
        Memcached::of(&server).ask("set a 0 0 1 noreply|x|ms a 1 q|x|get a"),
        "SERVER_ERROR out of memory storing object|END"
    );
    assert_eq!(Memcached::of(&server).packet(0x01, &[0; 8], "a", "x"), 0x82);
}

#[test]
fn a_client_logs_in_and_is_held_to_its_users_rules() {
    let leader = running("");
    let follower = running(&format!("--join {}", leader.address()));
    let mut admin = leader.connect();
    assert_eq!(admin.ask("ACL SETUSER reader on >word ~open:* +@read"), "OK");
    admin.ask("MSET open:a 1 closed 2");
    assert_eq!(admin.ask("CONFIG SET requirepass secret"), "OK");
    wait_until("the follower asks for it", || follower.ask("PING").starts_with("-NOAUTH"));
    admin.ask("MONITOR");
    for server in [&leader, &follower] {
        let mut client = Memcached::of(server);
        assert_eq!(
            client.ask("get open:a|ms k 1|x"),
            ["CLIENT_ERROR unauthenticated"; 2].join("|")
        );
        assert_eq!(client.ask("set k 0 0 9|reader no"), "CLIENT_ERROR authentication failure");
        assert_eq!(client.ask("set k 0 0 11|reader word|mg open:a v"), "STORED|VA 1|1");
        for forbidden in ["get open:a closed", "mg Y2xvc2Vk b v", "set open:a 0 0 1|x", "flush_all"]
        {
            assert!(client.ask(forbidden).starts_with("SERVER_ERROR NOPERM"), "{forbidden}");
        }

        let mut client = Memcached::of(server);
        assert_eq!(client.packet(0x00, &[], "closed", ""), 0x20);
        assert_eq!(client.packet(0x20, &[], "", ""), 0);
        assert_eq!(client.packet(0x21, &[], "PLAIN", "\0default\0no"), 0x20);
        assert_eq!(client.packet(0x21, &[], "PLAIN", "\0default\0secret"), 0);
        assert_eq!(client.packet(0x00, &[], "closed", ""), 0);
    }
    admin.send("QUIT\r\n");
    let shown = admin.rest();
    assert!(
        shown.contains("mc.auth") && !shown.contains("word") && !shown.contains("secret"),
        "{shown}"
    );
}
