//! MULTI, EXEC and WATCH, on a single node and through a follower.

use std::thread;

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node, wait_until};

#[test]
fn queued_commands_answer_in_order_wherever_they_run() {
    on_each_kind_of_node(|near, far| {
        let mut client = near.connect();
        assert_eq!(client.ask("MULTI"), "OK");
        for request in
            ["SET a 1", "PING", "SELECT 2", "INCR a", "LPOP a", "BLPOP empty 0", "WAIT 9 0"]
        {
            assert_eq!(client.ask(request), "QUEUED");
        }
        assert_eq!(far.ask("EXISTS a"), "0");
        let reply = client.call(&["EXEC"]).unwrap().to_string();
        assert_has(&reply, "[OK, PONG, OK, 1, (error) WRONGTYPE");
        assert_has(&reply, "(nil array), ");
        assert_eq!(client.ask("INCR a"), "2", "the SELECT lasts");
        assert_eq!(far.ask("GET a"), "1");
    });
}

#[test]
fn a_refused_command_dooms_its_transaction() {
    let server = Server::running("");
    let mut client = server.connect();
    for refused in ["NOTHING", "GET", "MULTI", "WATCH a", "SAVE"] {
        client.ask("MULTI");
        client.ask("SET a 1");
        assert_has(client.ask(refused), "-ERR");
        assert_has(client.ask("EXEC"), "-EXECABORT");
    }
    assert_eq!(client.ask("EXISTS a"), "0");
    assert_has(client.ask("EXEC"), "EXEC without MULTI");
    assert_has(client.ask("DISCARD"), "DISCARD without MULTI");
}

#[test]
fn exec_aborts_exactly_if_a_watched_key_has_changed() {
    on_each_kind_of_node(|near, far| {
        let mut client = near.connect();
        for (before, meanwhile, runs) in [
            ("SET k 1", "SET k 1", false),
            ("SET k 1", "SET other 1", true),
            ("SET k 1", "GET k", true),
            ("SET k 1", "RENAME k other", false),
            ("SET k 1", "PEXPIRE k 100000", false),
            ("SET k 1", "FLUSHALL", false),
            ("DEL k", "FLUSHALL", true),
            ("DEL k", "DEL k", true),
            ("DEL k", "LPUSH k 1", false),
        ] {
            client.ask(before);
            assert_eq!(client.ask("WATCH k"), "OK");
            far.ask(meanwhile);
            client.ask("WATCH k");
            client.ask("MULTI");
            client.ask("PING");
            assert_eq!(!client.call(&["EXEC"]).unwrap().is_null(), runs, "{before}, {meanwhile}");
        }
    });
}

#[test]
fn a_watched_key_that_expires_aborts_exec() {
    let server = Server::running("");
    let mut client = server.connect();
    client.send("SET k 1 PX 1000\r\nWATCH k\r\nEXISTS k\r\nMULTI\r\n");
    assert_eq!([(); 4].map(|()| client.next()), ["OK", "OK", "1", "OK"]);
    wait_until("the key is gone", || server.ask("DBSIZE") == "0");
    assert!(client.call(&["EXEC"]).unwrap().is_null());
}

#[test]
fn optimistic_increments_through_every_member_are_all_counted() {
    let nodes = group("");
    thread::scope(|scope| {
        for mut client in nodes.iter().map(Server::connect) {
            scope.spawn(move || {
                let mut done = 0;
                while done < 30 {
                    client.ask("WATCH n");
                    let seen: u32 = client.ask("GET n").parse().unwrap_or(0);
                    client.ask("MULTI");
                    client.ask(&format!("SET n {}", seen + 1));
                    done += u32::from(!client.call(&["EXEC"]).unwrap().is_null());
                }
            });
        }
    });
    assert_eq!(nodes[0].ask("GET n"), "90");
}

#[test]
fn a_change_of_leader_aborts_a_watched_exec() {
    let nodes = group("");
    let mut client = nodes[1].connect();
    client.ask("WATCH k");
    nodes[0].operate("transfer").unwrap();
    client.ask("MULTI");
    assert!(client.call(&["EXEC"]).unwrap().is_null());
}

#[test]
fn a_watch_on_a_stream_ends_with_its_entries_and_not_with_its_groups() {
    let server = Server::running("");
    let mut client = server.connect();
    for (change, outcome) in [
        ("XGROUP CREATE s g 0 MKSTREAM", "nil"),
        ("XADD s 1 f v", "nil"),
        ("XREADGROUP GROUP g c STREAMS s >", "[]"),
        ("XACK s g 1", "[]"),
    ] {
        client.ask("WATCH s");
        server.ask(change);
        client.ask("MULTI");
        assert_eq!(client.ask("EXEC"), outcome, "{change}");
    }
}

#[test]
fn a_swap_ends_the_watch_on_a_key_that_either_database_has() {
    let server = Server::running("");
    let mut client = server.connect();
    server.ask("MSET travels 1 other 1");
    for (key, outcome) in
        [("travels", "nil"), ("travels", "nil"), ("absent", "[]"), ("absent", "[]")]
    {
        client.ask(&format!("WATCH {key}"));
        server.ask("SWAPDB 0 1");
        client.ask("MULTI");
        assert_eq!(client.ask("EXEC"), outcome, "{key}");
    }
    for request in ["WATCH travels", "SWAPDB 0 0", "MULTI"] {
        client.ask(request);
    }
    assert_eq!(client.ask("EXEC"), "[]");
}

#[test]
fn a_refused_exec_ends_the_watches_even_without_multi() {
    let server = Server::running("");
    let mut client = server.connect();
    for request in ["WATCH k", "EXEC now", "SET k v", "MULTI"] {
        client.ask(request);
    }
    assert_eq!(client.ask("EXEC"), "[]");
}
