//! Passwords: who gets in, and what a client can do before it has.

use std::fs;

use rustix::process::Signal;

use crate::fixture::{NO_AUTH, Server, Talk, assert_has, group, wait_until};

const WRONG: &str = "-WRONGPASS invalid username-password pair or user is disabled.";

#[test]
fn a_password_is_needed_for_all_but_logging_in() {
    for flags in ["--durability off", ""] {
        let server = Server::running(&format!("{flags} --requirepass sesame"));
        let mut client = server.connect();
        for spec in node::command_specs() {
            let mut words = Vec::from_iter(spec.name.split('|'));
            words.resize(spec.arity.unsigned_abs() as usize, "1");
            if !["auth", "hello", "quit", "reset"].contains(&spec.name) {
                assert_has(client.ask(&words.join(" ")), "NOAUTH Authentication required.");
            }
        }
        assert_has(client.ask("HELLO 3"), "-NOAUTH HELLO must be called");
        assert_eq!(client.ask("AUTH open"), WRONG);
        assert_has(client.ask("HELLO 3 AUTH default sesame"), "proto 3");
        assert_eq!(client.ask("SET k v"), "OK");
        assert_eq!(client.ask("RESET"), "RESET");
        assert_eq!(client.ask("GET k"), NO_AUTH);
    }
}

#[test]
fn a_stranger_can_hold_little_but_may_send_much_behind_its_password() {
    let server = Server::running("--durability off --requirepass sesame");
    let long_line = "x".repeat(40_000);
    for (start, what) in
        [("*11\r\n", "multibulk"), ("*2\r\n$1\r\na\r\n$16385\r\n", "bulk"), (&long_line, "bulk")]
    {
        let mut client = server.connect();
        client.send(start);
        assert_eq!(
            client.rest(),
            format!("-ERR Protocol error: unauthenticated {what} length\r\n")
        );
    }
    let mut deaf = server.connect();
    wait_until("a client that never reads is closed", || {
        (0..10_000).for_each(|_| deaf.queue(&["PING"]));
        deaf.flush().is_err()
    });
    let mut client = server.connect();
    client.queue(&["AUTH", "sesame"]);
    client.queue(&["SET", "k", &"v".repeat(4 << 20)]);
    assert_eq!([client.next(), client.next()], ["OK", "OK"]);
}

#[test]
fn a_transaction_is_no_way_around_the_limit_on_guesses() {
    let server = Server::running("--durability off");
    let mut client = server.connect();
    assert_eq!(client.ask("MULTI"), "OK");
    (0..200).for_each(|_| assert_eq!(client.ask("AUTH nobody guess"), "QUEUED"));
    assert_has(client.ask("EXEC"), "Too many logins from this address have just failed");
    // The right password waits its turn, and is then taken.
    assert_eq!(client.ask("AUTH default any"), "OK");
}

#[test]
fn a_restart_applies_only_what_changed_in_the_settings() {
    let mut server = Server::running("--requirepass first");
    assert_eq!(server.log_in("first").ask("CONFIG SET requirepass second"), "OK");
    server.crash_and_start();
    assert_eq!(server.ask("AUTH first"), WRONG);
    assert_eq!(server.log_in("second").ask("SAVE"), "OK");

    server.flags = "--requirepass third".to_owned();
    server.crash_and_start();
    assert_eq!([server.ask("AUTH second"), server.ask("AUTH third")], [WRONG, "OK"]);

    server.flags.clear();
    server.crash_and_start();
    assert_eq!([server.ask("GET k"), server.ask("AUTH third")], [NO_AUTH, "OK"]);
    assert_has(server.log(), "do not define the default user, which stays as it is");
}

#[test]
fn a_password_holds_on_every_member_and_spares_open_connections() {
    let mut nodes = group("");
    nodes[2].kill();
    let mut client = nodes[1].connect();
    assert_eq!(client.ask("CONFIG SET requirepass sesame"), "OK");
    assert_eq!(client.ask("SET k v"), "OK");
    assert_eq!(nodes[0].ask("GET k"), NO_AUTH);
    // It starts with the users that it had, which let anyone in.
    nodes[2].start();
    assert_eq!(nodes[2].ask("GET k"), NO_AUTH);
    assert_eq!(nodes[2].log_in("default sesame").ask("GET k"), "v");
}

#[test]
fn a_member_that_missed_a_change_of_password_lets_nobody_at_the_data() {
    let mut nodes = group("");
    assert_eq!(nodes[2].ask("ACL SETUSER app on >old ~* +@all"), "OK");
    assert_eq!([nodes[2].ask("AUTH app old"), nodes[2].ask("SAVE")], ["OK", "OK"]);
    nodes[2].stop();
    assert_eq!(nodes[0].ask("ACL SETUSER app resetpass >new"), "OK");
    nodes[..2].iter().for_each(|node| node.signal(Signal::STOP));
    nodes[2].start();
    let mut late = nodes[2].log_in("app old");
    nodes[..2].iter().for_each(|node| node.signal(Signal::CONT));
    // It is refused or closed, whichever comes first.
    assert!(late.call(&["SET", "k", "v"]).map_or(true, |reply| reply.text() != Some("OK")));
    assert_eq!(nodes[2].log_in("app new").ask("GET k"), "nil");
}

#[test]
fn an_acl_file_is_read_at_a_start_and_on_request_and_can_be_saved() {
    let mut server = Server::new("--aclfile users.acl");
    let file = server.home.path().join("users.acl");
    fs::write(&file, "user default on >root ~* &* +@all\nuser app on >pw +nonsense\n").unwrap();
    assert_has(server.refusal(), "users.acl:2: Error in applying operation '+nonsense'");
    fs::write(
        &file,
        "\u{feff}# ours\r\nuser default on >root ~* &* +@all\r\nuser app on >pw +ping",
    )
    .unwrap();
    server.start();
    let (mut admin, mut app) = (server.log_in("root"), server.log_in("app pw"));

    fs::write(&file, "user other on >pw +ping\nuser other\n").unwrap();
    assert_has(admin.ask("ACL LOAD"), "users.acl:2: Duplicate user 'other' found. WARNING");
    assert_eq!(app.ask("PING"), "PONG");
    fs::write(&file, "user other on >pw +ping\n").unwrap();
    assert_eq!(admin.ask("ACL LOAD"), "OK");
    assert_eq!(
        [app.rest(), admin.ask("ACL USERS"), server.ask("PING")],
        ["", "[default other]", NO_AUTH]
    );

    assert_eq!([admin.ask("ACL SETUSER other +get"), admin.ask("ACL SAVE")], ["OK", "OK"]);
    assert_has(fs::read_to_string(&file).unwrap(), "alldbs -@all +ping +get\n");
    assert_eq!(admin.ask("ACL SETUSER other off"), "OK");
    server.crash_and_start();
    assert_eq!(server.ask("AUTH other pw"), WRONG);
}

#[test]
fn users_beside_an_open_default_user_are_warned_of() {
    let server = Server::running("--durability off --user app on >pw +ping");
    assert_eq!(server.log_in("app pw").ask("PING"), "PONG");
    assert_has(server.log(), "can still be the default one without a password");
}

#[test]
fn neither_joining_nor_the_peer_port_is_a_way_around_a_password() {
    let first = Server::running("--requirepass sesame");
    assert_eq!(first.log_in("sesame").ask("ACL SETUSER watcher on >pw +info"), "OK");
    for (flags, why) in [
        ("", "NOAUTH"),
        ("--auth-user watcher --auth-password pw", "no permissions to run the 'holdfast|invite'"),
        ("--auth-user watcher --auth-password pw --peer-secret guess", "the same peer-secret"),
    ] {
        assert_has(Server::new(&format!("--join {} {flags}", first.address())).refusal(), why);
    }
    let second = Server::running(&format!("--join {} --auth-password sesame", first.address()));
    assert_eq!(second.ask("GET k"), NO_AUTH);
}

#[test]
fn no_password_is_shown_or_stored() {
    let mut server = Server::new("users.conf --slowlog-log-slower-than 0 --loglevel debug");
    let text = "requirepass hush1\nuser app on \">hush 2\" ~* +get\nuser other on\n";
    fs::write(server.home.path().join("users.conf"), text).unwrap();
    server.start();
    let (mut client, mut monitor) = (server.log_in("hush1"), server.log_in("hush1"));
    assert_eq!(monitor.ask("MONITOR"), "OK");
    let requests = [
        "ACL SETUSER new on >hush3",
        "ACL SETUSER new <hush4",
        "ACL SETUSER new \"(+get >hush5)\"",
        "AUTH hush6 default",
        "HELLO 2 AUTH default hush7",
        "CONFIG SET requirepass hush8",
        "CONFIG GET *",
        "ACL LIST",
        "ACL LOG",
        "SLOWLOG GET 100",
        "ECHO end",
    ];
    let mut shown = String::from_iter(requests.map(|request| client.ask(request)));
    shown.extend(
        std::iter::repeat_with(|| monitor.next()).take_while(|line| !line.contains("ECHO")),
    );
    assert_eq!(server.log_in("app 'hush 2'").ask("GET k"), "nil");
    server.stop();
    for name in server.files().into_keys() {
        shown += &String::from_utf8_lossy(&fs::read(server.dir().join(name)).unwrap());
    }
    assert_has(&shown, "(redacted)");
    assert!(!(shown + &server.log()).contains("hush"));
}
