//! Scripts and functions, on a single node and through a follower.

use client::Client;

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node, wait_until};

const LIBRARY: &str = r##"FUNCTION LOAD "#!lua name=lib\nserver.register_function('bump', function(keys) return server.call('INCR', keys[1]) end)""##;

/// A connection whose script runs until others are told BUSY.
fn runaway(near: &Server, far: &Server, script: &str) -> Client {
    [near, far].iter().for_each(|server| _ = server.ask("CONFIG SET lua-time-limit 20"));
    let mut client = near.connect();
    client.send(format!("EVAL \"{script} while true do end\" 0\r\n"));
    wait_until("it is busy", || near.ask("GET k").contains("BUSY"));
    client
}

#[test]
fn a_script_touches_keys_that_it_did_not_declare_and_wakes_their_waiters() {
    on_each_kind_of_node(|near, far| {
        let mut waiter = far.connect();
        waiter.send("BLPOP q 0\r\n");
        wait_until("it is blocked", || far.number("clients", "blocked_clients") == 1);
        let script = "EVAL \"redis.call('RPUSH','q','a','b') return redis.call('LLEN','q')\" 0";
        assert_eq!(near.ask(script), "2");
        assert_eq!(waiter.next(), "[q a]");
    });
}

#[test]
fn scripts_take_their_places_in_pipelines_and_transactions() {
    on_each_kind_of_node(|near, _| {
        let incr = "EVAL \"return redis.call('INCR',KEYS[1])\" 1 n\r\n";
        let mut client = near.connect();
        client.send(format!("INCR n\r\n{incr}GET n\r\nMULTI\r\n{incr}INCR n\r\nEXEC\r\n"));
        let replies = Vec::from_iter((0..7).map(|_| client.next()));
        assert_eq!(replies, ["1", "2", "2", "OK", "QUEUED", "QUEUED", "[3 4]"]);
    });
}

#[test]
fn a_runaway_script_is_killed_without_an_election() {
    on_each_kind_of_node(|near, far| {
        let term = far.number("consensus", "term");
        let mut client = runaway(near, far, "");
        // Longer than any election timeout.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_has(near.ask("EVAL \"return 1\" 0"), "BUSY");
        assert_has(near.ask("FUNCTION KILL"), "You can only call SCRIPT KILL");
        assert_eq!(near.ask("SCRIPT KILL"), "OK");
        assert_has(client.next(), "Script killed by user");
        assert_has(near.ask("SCRIPT KILL"), "NOTBUSY");
        assert_eq!(near.ask("SET k v"), "OK");
        assert_eq!(far.number("consensus", "term"), term);
    });
}

#[test]
fn a_stop_keeps_nothing_of_a_script_that_cannot_be_killed() {
    let mut server = Server::running("");
    server.ask("SET before 1");
    let _client = runaway(&server, &server, "redis.call('SET','half','1')");
    assert_has(server.ask("SCRIPT KILL"), "UNKILLABLE");
    server.stop();
    server.start();
    assert_eq!(server.ask("KEYS *"), "[before]");
}

#[test]
fn functions_and_scripts_survive_a_failover_and_a_restart() {
    let mut nodes = group("");
    assert_eq!(nodes[1].ask(LIBRARY), "lib");
    let digest = nodes[1].ask("SCRIPT LOAD \"return 7\"");
    nodes[0].kill();
    assert_eq!(nodes[1].ask("FCALL bump 1 n"), "1");
    nodes[1].crash_and_start();
    assert_eq!(nodes[1].ask("FCALL bump 1 n"), "2");
    assert_eq!(nodes[1].ask(&format!("EVALSHA {digest} 0")), "7");
}

#[test]
fn a_runaway_function_shows_in_the_stats_and_dooms_a_transaction() {
    let server = Server::running("--busy-reply-threshold 10");
    let library =
        r##""#!lua name=l\nserver.register_function('spin', function() while true do end end)""##;
    server.ask(&format!("FUNCTION LOAD {library}"));
    let (mut caller, mut other) = (server.connect(), server.connect());
    caller.send("FCALL spin 0 argument\r\n");
    wait_until("it is busy", || other.ask("PING").starts_with("-BUSY"));
    assert_has(
        other.ask("FUNCTION STATS"),
        "[name spin command [fcall spin 0 argument] duration_ms",
    );
    assert_eq!(other.ask("MULTI"), "OK");
    assert_has(other.ask("INCR k"), "BUSY");
    assert_eq!(server.ask("FUNCTION KILL"), "OK");
    assert_has(caller.next(), "killed by user");
    assert_has(other.ask("EXEC"), "EXECABORT");
    assert_has(other.ask("FUNCTION STATS"), "running_script nil");
}

#[test]
fn what_scripts_call_and_return_is_counted() {
    let server = Server::running("");
    server.ask(
        r#"EVAL "redis.call('set','k','v') redis.pcall('incr','k') redis.call('incr','n')" 0"#,
    );
    server.ask(r#"EVAL "return redis.error_reply('MINE own')" 0"#);
    let counts = |command| server.info("commandstats", &format!("cmdstat_{command}"));
    assert_has(counts("set"), "calls=1,");
    for command in ["incr", "eval"] {
        assert!(
            counts(command).starts_with("calls=2,") && counts(command).ends_with("failed_calls=1")
        );
    }
    assert_eq!(server.info("errorstats", "errorstat_MINE"), "count=1");
}

/// A request for a script that takes `seconds`, and then does `last`.
fn lasting(seconds: f64, last: &str) -> String {
    format!("EVAL \"local t = os.clock() while os.clock() < t + {seconds} do end {last}\" 0\r\n")
}

#[test]
fn a_pipeline_of_short_scripts_lets_other_commands_in() {
    let server = Server::running("");
    let mut client = server.connect();
    client.send(lasting(0.01, "redis.call('INCR','n')").repeat(50));
    let mut seen = String::new();
    wait_until("a script has run", || {
        seen = server.ask("GET n");
        seen != "nil"
    });
    assert!(seen.parse::<u32>().unwrap() < 50);
}

#[test]
fn a_waiter_that_leaves_during_a_script_takes_nothing_of_it() {
    let server = Server::running("--busy-reply-threshold 10");
    let (mut waiter, mut caller) = (server.connect(), server.connect());
    waiter.send("BLPOP q 0\r\n");
    wait_until("it is blocked", || server.number("clients", "blocked_clients") == 1);
    caller.send(lasting(0.5, "return redis.call('RPUSH','q','x')"));
    wait_until("it is busy", || server.ask("PING").contains("BUSY"));
    drop(waiter);
    assert_eq!([caller.next(), caller.ask("LLEN q")], ["1", "1"]);
}
