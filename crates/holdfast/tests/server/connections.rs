//! Commands about connections and the server. Where Valkey has them, the replies are its own.

use client::Frame;

use crate::fixture::{Server, Talk, assert_has, wait_until};

fn cache() -> Server {
    Server::running("--durability off")
}

#[test]
fn hello_switches_the_protocol_and_reset_switches_it_back() {
    let server = cache();
    let mut client = server.connect();
    assert_has(client.ask("HELLO 4"), "-NOPROTO");
    assert!(matches!(client.call(&["HELLO", "3", "SETNAME", "me"]).unwrap(), Frame::Map(_)));
    assert_eq!(client.call(&["GET", "k"]).unwrap(), Frame::Null);
    assert!(matches!(client.call(&["INFO"]).unwrap(), Frame::Verbatim(_)));
    assert_eq!([client.ask("CLIENT GETNAME"), client.ask("RESET")], ["me", "RESET"]);
    assert_eq!(client.call(&["GET", "k"]).unwrap(), Frame::NullBulk);
}

#[test]
fn errors_quote_a_word_only_up_to_a_zero_byte() {
    let expected = "-ERR unknown command 'a', with args beginning with: 'c' ";
    assert_eq!(cache().ask("a\0b c\0d"), expected);
}

#[test]
fn quit_ends_a_pipeline() {
    let server = Server::running("");
    let mut client = server.connect();
    client.send("SELECT 3\r\nSET k v\r\nQUIT\r\nDEL k\r\n");
    assert_eq!(client.rest(), "+OK\r\n".repeat(3));
    assert_eq!(server.info("keyspace", "db3"), "keys=1,expires=0,avg_ttl=0");
}

#[test]
fn replies_can_be_skipped_or_turned_off() {
    let server = Server::running("");
    let mut client = server.connect();
    client
        .send("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nNOTHING\r\n");
    client.send("SAVE\r\nCLIENT REPLY ON\r\nINCR n\r\nQUIT\r\n");
    assert_eq!(client.rest(), ":2\r\n+OK\r\n:4\r\n+OK\r\n");
}

#[test]
fn clients_are_listed_and_killed_across_workers() {
    let server = cache();
    let (mut killer, mut victims) = (server.connect(), [server.connect(), server.connect()]);
    for victim in &mut victims {
        assert_eq!([victim.ask("CLIENT SETNAME victim"), victim.ask("SELECT 2")], ["OK"; 2]);
    }
    let id = victims[0].ask("CLIENT ID");
    let line = killer.ask(&format!("CLIENT LIST ID {id}"));
    assert_eq!(line.lines().count(), 1);
    [" name=victim ", " db=2 ", " cmd=client|id "].iter().for_each(|part| assert_has(&line, part));
    assert_eq!(killer.ask("CLIENT KILL 127.0.0.1:1"), "-ERR No such client");
    assert_eq!(killer.ask("CLIENT LIST DB 2").lines().count(), 2);
    for filter in ["IDLE 600", "MAXAGE 600", "LIB-NAME other", "DB 3", "TYPE pubsub"] {
        assert_eq!(killer.ask(&format!("CLIENT KILL {filter}")), "0");
    }
    assert_eq!(killer.ask("CLIENT KILL NAME victim"), "2");
    victims.iter_mut().for_each(|victim| assert_eq!(victim.rest(), ""));
    assert_eq!(killer.ask("PING"), "PONG");
}

#[test]
fn a_pause_holds_writes_back_until_it_is_lifted() {
    let server = cache();
    let mut writer = server.connect();
    assert_eq!(writer.ask("CLIENT PAUSE 600000 WRITE"), "OK");
    writer.send("PING\r\nSET k v\r\n");
    assert_eq!([writer.next(), server.ask("GET k")], ["PONG", "nil"]);
    assert_eq!([server.ask("CLIENT UNPAUSE"), writer.next()], ["OK"; 2]);
}

#[test]
fn timeouts_out_of_range_are_refused_and_long_ones_do_not_wrap() {
    let server = Server::running("");
    for command in ["CLIENT PAUSE", "WAIT 1", "WAITAOF 0 1"] {
        assert_eq!(server.ask(&format!("{command} -1")), "-ERR timeout is negative");
        assert_eq!(server.ask(&format!("{command} {}", i64::MAX)), "-ERR timeout is out of range");
    }
    let mut client = server.connect();
    // In nanoseconds, this is a multiple of 2^64.
    client.send(format!("WAIT 1 {}\r\n", 1u64 << 58));
    wait_until("it waits", || server.number("clients", "blocked_clients") == 1);
}

#[test]
fn a_subscriber_has_few_commands_in_resp2() {
    let server = cache();
    let mut client = server.connect();
    assert_eq!([client.ask("SUBSCRIBE a"), client.ask("PING")], ["[subscribe a 1]", "[pong ]"]);
    assert_has(client.ask("GET k"), "-ERR Can't execute 'get'");
    assert_eq!([client.ask("UNSUBSCRIBE"), client.ask("GET k")], ["[unsubscribe a 0]", "nil"]);
}

#[test]
fn command_describes_the_table() {
    let server = cache();
    let all = server.connect().call(&["COMMAND"]).unwrap();
    assert_eq!(all.items().unwrap().len().to_string(), server.ask("COMMAND COUNT"));
    assert_has(
        server.ask("COMMAND INFO get"),
        "[[get 2 [readonly fast] 1 1 1 [@read @string @fast]",
    );
    assert_eq!(server.ask("COMMAND INFO nothing"), "[nil]");
    assert_eq!(server.ask("COMMAND GETKEYS MSET a 1 b 2"), "[a b]");
    assert_eq!(server.ask("COMMAND GETKEYS SORT a STORE b STORE c GET store ALPHA"), "[a c]");
    assert_eq!(server.ask("COMMAND LIST FILTERBY PATTERN msetn?"), "[msetnx]");
    assert_has(server.ask("COMMAND DOCS get"), "[get [summary ");
}

#[test]
fn no_arguments_make_a_control_command_stop_the_server() {
    const WORDS: [&str; 7] = ["", "0", "-1", "9223372036854775807", "holdfast", "id", "a\r\nb"];
    let server = Server::running("");
    let names = server.connect().call(&["COMMAND", "LIST"]).unwrap();
    let mut client = server.connect();
    for name in names.items().unwrap().iter().map(|name| name.text().unwrap()) {
        let chosen =
            "client| command| config| holdfast| memory| module| sentinel| failover hello info";
        let takes_the_connection = ["client|pause", "holdfast|backup"].contains(&name);
        if takes_the_connection || !chosen.split(' ').any(|start| name.starts_with(start)) {
            continue;
        }
        for [first, second] in WORDS.iter().flat_map(|a| WORDS.map(|b| [a, b])) {
            for count in 0..=2 {
                let words = name.split('|').chain([first, second].into_iter().take(count));
                client.call(&Vec::from_iter(words)).expect(name);
            }
        }
    }
}

#[test]
fn info_counts_what_happened() {
    let server = Server::running("");
    let mut client = server.connect();
    for request in ["CONFIG RESETSTAT", "SET k v", "GET k", "GET absent", "INCR k"] {
        client.ask(request);
    }
    let stats = client.info("stats").unwrap();
    let counts =
        ["keyspace_hits", "keyspace_misses", "total_error_replies"].map(|name| &stats[name]);
    assert_eq!(counts, ["1"; 3]);
    let all = client.info("everything").unwrap();
    let fields = ["role", "state", "voters", "leader", "loading"].map(|name| &all[name]);
    assert_eq!(fields, ["master", "leader", "1", &server.address(), "0"]);
    assert_eq!(client.ask("INFO nothing"), "");
}

#[test]
fn probes_for_what_is_absent_get_the_answers_that_clients_know() {
    let server = Server::running("");
    assert_eq!(server.ask("CLUSTER INFO"), "-ERR This instance has cluster support disabled");
    assert_eq!(server.ask("MODULE LIST"), "[]");
    let data_bytes = server.number("memory", "used_memory");
    assert_has(server.ask("MEMORY STATS"), &format!("dataset.bytes {data_bytes} "));
}
