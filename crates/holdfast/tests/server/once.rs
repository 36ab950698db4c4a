//! `ONCE`: requests that a client may repeat.

use client::Client;

use crate::fixture::{
    Server, Talk, assert_has, big_value, group, on_each_kind_of_node, wait_until,
};

const REUSED: &str = "-ERR This ONCE token was used for another request";

fn transact(client: &mut Client, commands: &[&str], exec: &str) -> String {
    assert_eq!(client.ask("MULTI"), "OK");
    commands.iter().for_each(|command| assert_eq!(client.ask(command), "QUEUED"));
    client.ask(exec)
}

#[test]
fn a_repeat_gets_the_first_reply_and_does_nothing() {
    on_each_kind_of_node(|node, other| {
        let library = "#!lua name=l\nredis.register_function('f', function(k) return redis.call('incr', k[1]) end)";
        node.connect().call(&["FUNCTION", "LOAD", library]).unwrap();
        let script = "\"return{redis.call('incr','n'),redis.call('time')[2]}\"";
        for request in
            ["a INCR n", &format!("b EVAL {script} 0"), "c FCALL f 1 n", "d GET n", "e LPUSH n x"]
        {
            let first = node.ask(&format!("ONCE {request}"));
            node.ask("INCRBY n 10");
            assert_eq!(other.ask(&format!("once {request}")), first);
        }
        assert_eq!(node.ask("GET n"), "53");
        assert_eq!(node.ask("FLUSHALL"), "OK");
        assert_eq!(node.ask("ONCE a incr n"), "1");
        assert_has(node.ask("ONCE e LPUSH n x"), "-WRONGTYPE");
        assert_eq!(node.ask("DBSIZE"), "0");

        let mut client = node.connect();
        client.send("ONCE p INCR m\r\nINCR m\r\nONCE p INCR m\r\nONCE q PING\r\nONCE q INCR m\r\n");
        assert_eq!([(); 5].map(|()| client.next()[..1].to_owned()), ["1", "2", "1", "-", "3"]);
    });
}

#[test]
fn a_transaction_runs_once() {
    on_each_kind_of_node(|node, other| {
        let (mut client, commands) = (node.connect(), ["INCR n", "ECHO e", "EVAL return(7) 0"]);
        assert_eq!(client.ask("WATCH n"), "OK");
        other.ask("INCR n");
        assert_eq!(transact(&mut client, &["INCRBY n 5"], "ONCE t EXEC"), "nil");
        assert_eq!(transact(&mut client, &commands, "ONCE t EXEC"), "[2 e 7]");
        let mut again = other.connect();
        assert_eq!(again.ask("WATCH n"), "OK");
        node.ask("INCR n");
        assert_eq!(transact(&mut again, &commands, "ONCE t EXEC"), "[2 e 7]");
        assert_has(transact(&mut again, &["INCR n"], "ONCE t EXEC"), &REUSED[1..]);
        assert_eq!(transact(&mut again, &["INCR n"], "ONCE u EXEC"), "[4]");
        assert_has(again.ask("ONCE u INCR n"), REUSED);

        assert_eq!(client.ask("ONCE v EXEC"), "-ERR EXEC without MULTI");
        assert_eq!(client.ask("MULTI"), "OK");
        assert_has(client.ask("ONCE v INCR n"), "Wrap its EXEC instead");
        assert_has(client.ask("ONCE v EXEC"), "-EXECABORT");
        assert_eq!(client.ask("GET n"), "4");
    });
}

#[test]
fn what_cannot_be_wrapped_is_refused_and_leaves_the_token_unused() {
    let server = Server::running("");
    let long = format!("ONCE {} GET k", "t".repeat(257));
    for (request, error) in [
        ("ONCE t", "wrong number of arguments for 'once'"),
        ("ONCE t INCR", "wrong number of arguments for 'incr'"),
        ("ONCE t NOTHING", "unknown command 'NOTHING'"),
        ("ONCE t BLPOP l 0", "cannot run 'blpop': it may wait"),
        ("ONCE t XREADGROUP GROUP g c BLOCK 0 STREAMS s >", "it may wait"),
        ("ONCE t SUBSCRIBE c", "cannot run 'subscribe'"),
        ("ONCE t ONCE u INCR n", "cannot run 'once'"),
        ("ONCE t WATCH k", "cannot run 'watch'"),
        ("ONCE t ACL SETUSER u", "cannot run 'acl|setuser'"),
        ("ONCE t EVALSHA ffffffffffffffffffffffffffffffffffffffff 0", "-NOSCRIPT"),
        ("ONCE t FCALL absent 0", "Function not found"),
        (&long, "from 1 to 256 bytes"),
    ] {
        assert_has(server.ask(request), error);
    }
    assert_has(server.ask("ONCE x XREADGROUP GROUP block c STREAMS block >"), "-NOGROUP");
    assert_eq!(server.ask("ONCE t INCR n"), "1");
    for request in ["ONCE t INCR other", "ONCE t DECR n", "ONCE t INCRBY n 1", "ONCE t DBSIZE"] {
        assert_has(server.ask(request), REUSED);
    }
    for setting in ["SELECT 1", "HELLO 3"] {
        let mut client = server.connect();
        client.ask(setting);
        assert_has(client.ask("ONCE t INCR n"), REUSED);
    }
    assert_eq!(server.ask("COMMAND GETKEYS ONCE t MSET a 1 b 2"), "[a b]");
    assert_has(server.ask("COMMAND INFO once"), "movablekeys");
}

#[test]
fn tokens_and_rights_are_their_users() {
    on_each_kind_of_node(|node, _| {
        assert_eq!(node.ask("ACL SETUSER app on >secret ~app:* +once +incr"), "OK");
        let mut app = node.log_in("app secret");
        assert_eq!(node.ask("ONCE t INCR app:n"), "1");
        assert_eq!([(); 2].map(|()| app.ask("ONCE t INCR app:n")), ["2"; 2]);
        assert_eq!(app.ask("ONCE u INCR other"), "-NOPERM No permissions to access a key");
        assert_has(app.ask("ONCE u DEL app:n"), "no permissions to run the 'del' command");
        app.send("ONCE u INCR app:n\r\nONCE v INCR other\r\n");
        assert_eq!([app.next(), app.next()], ["3", "-NOPERM No permissions to access a key"]);
        assert_eq!(node.ask("ACL SETUSER app -once"), "OK");
        assert_has(app.ask("ONCE t INCR app:n"), "no permissions to run the 'once' command");
    });
}

#[test]
fn tokens_outlast_restarts_checkpoints_and_leaders() {
    let mut server = Server::running("");
    assert_eq!([server.ask("ONCE a INCR n"), server.ask("SAVE")], ["1", "OK"]);
    assert_eq!(server.ask("ONCE b INCR n"), "2");
    server.crash_and_start();
    assert_eq!([server.ask("ONCE a INCR n"), server.ask("ONCE b INCR n")], ["1", "2"]);

    let mut nodes = group("");
    assert_eq!(nodes[0].ask("ONCE a INCR n"), "1");
    nodes[0].kill();
    assert_eq!([nodes[1].ask("ONCE a INCR n"), nodes[2].ask("GET n")], ["1", "1"]);
}

#[test]
fn a_full_store_refuses_new_tokens_until_old_ones_expire() {
    let server = Server::running("--once-memory 2mb --maxmemory-policy allkeys-lru");
    let mut client = server.connect();
    client.call(&[&b"SET"[..], b"big", &[b'x'; 100_000]]).unwrap();
    assert_eq!(client.ask("ONCE kept INCR n"), "1");
    assert_eq!(client.ask("CONFIG SET once-window 2"), "OK");
    let taken =
        (0..40).position(|at| client.ask(&format!("ONCE {at} GET big")).starts_with("-OOM"));
    assert!(taken.is_some_and(|taken| (15..22).contains(&taken)), "{taken:?}");
    assert_eq!(client.ask("CONFIG SET once-memory 1mb"), "OK");
    assert_has(client.ask("ONCE new INCR n"), "-OOM ONCE has no room");
    assert_eq!(client.ask("ONCE kept INCR n"), "1");
    wait_until("there is room", || client.ask("ONCE new INCR n") == "2");
    wait_until("the window ends", || client.ask("ONCE new INCR n") == "3");
    assert_eq!(server.number("stats", "expired_keys"), 0);
}

#[test]
fn tokens_do_not_push_the_data_out() {
    let server = Server::running("--maxmemory 16mb --maxmemory-policy allkeys-lru");
    let mut client = server.connect();
    client.call(&[&b"SET"[..], b"big", &[b'x'; 100_000]]).unwrap();
    let refusal = (0..50).map(|at| client.ask(&format!("ONCE {at} GET big"))).last();
    assert_has(refusal.unwrap(), "-OOM ONCE has no room");
    assert_eq!([client.ask("STRLEN big"), client.ask("SET other 1")], ["100000", "OK"]);
}

#[test]
fn a_reply_that_is_too_big_to_keep_is_not_made_again() {
    let server = Server::running("--durability off");
    let (mut client, value) = (server.connect(), big_value(17 << 20));
    client.call(&[&b"RPUSH"[..], b"l", &value, b"next"]).unwrap();
    assert!(client.call(&["ONCE", "t", "LPOP", "l"]).unwrap().bytes() == Some(&value));
    assert_has(client.ask("ONCE t LPOP l"), "The command ran under this ONCE token");
    assert_eq!(client.ask("LLEN l"), "1");
}
