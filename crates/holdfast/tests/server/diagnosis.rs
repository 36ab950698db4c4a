//! MONITOR, the logs of slow and large commands, and the counts of commands.

use crate::fixture::{Server, Talk, assert_has, big_value, on_each_kind_of_node};

#[test]
fn a_monitor_sees_each_request_once_quoted_and_without_secrets() {
    on_each_kind_of_node(|near, _| {
        let (mut monitor, mut client) = (near.connect(), near.connect());
        assert_eq!(monitor.ask("MONITOR"), "OK");
        let requests =
            [r#"SET k "\"\x01\n""#, "AUTH default pw", "CONFIG GET port", "MULTI", "GET k"];
        for request in requests.into_iter().chain(["EXEC", "BLPOP l 0.01", "PING"]) {
            client.ask(request);
        }
        let source = format!(" [0 {}] ", client.stream().local_addr().unwrap());
        for words in [
            r#""SET" "k" "\"\x01\n""#,
            r#""AUTH" "(redacted)" "(redacted)""#,
            r#""MULTI""#,
            r#""GET" "k""#,
            r#""EXEC""#,
            r#""BLPOP" "l" "0.01""#,
            r#""PING""#,
        ] {
            assert_eq!(monitor.next().split_once(&source).map(|line| line.1), Some(words));
        }
        assert_eq!(monitor.ask("RESET"), "RESET");
        client.ask("PING");
        assert_eq!(monitor.ask("ECHO next"), "next");
    });
}

#[test]
fn a_monitor_sees_what_a_script_calls() {
    let server = Server::running("");
    let mut monitor = server.connect();
    monitor.ask("MONITOR");
    server.ask("EVAL \"redis.call('set','k',1)\" 0");
    assert_has(monitor.next(), r#"] "EVAL" "#);
    assert_has(monitor.next(), r#" [0 lua] "set" "k" "1""#);
}

#[test]
fn the_slow_log_keeps_the_latest_entries_shortened_and_without_secrets() {
    let server = Server::running("--slowlog-max-len 3");
    let mut client = server.connect();
    for request in [
        "CLIENT SETNAME me",
        "CONFIG SET slowlog-log-slower-than 0",
        "CONFIG SET requirepass hunter2",
        &format!("SET k {}", "v".repeat(130)),
        &format!("SADD s{}", " m".repeat(40)),
        "CONFIG SET slowlog-log-slower-than -1",
    ] {
        client.ask(request);
    }
    let log = client.ask("SLOWLOG GET");
    assert_has(&log, "[CONFIG SET requirepass (redacted)]");
    assert_has(&log, "v... (2 more bytes)]");
    let address = client.stream().local_addr().unwrap();
    assert_has(&log, &format!("m ... (11 more arguments)] {address} me]"));
    assert_eq!(client.ask("COMMANDLOG LEN slow"), "3");
    assert_eq!([client.ask("SLOWLOG RESET"), client.ask("SLOWLOG LEN")], ["OK", "0"]);
}

#[test]
fn a_long_script_is_slow_and_a_spike_on_the_node_that_ran_it() {
    on_each_kind_of_node(|near, leader| {
        leader.ask("CONFIG SET latency-monitor-threshold 1 slowlog-log-slower-than 1000");
        assert_eq!(near.ask(r#"EVAL "string.rep('x',3e7):upper()" 0"#), "nil");
        assert_has(leader.ask("SLOWLOG GET -1"), "[EVAL string.rep");
        assert_has(leader.ask("LATENCY LATEST"), "[command ");
        assert_has(leader.ask("LATENCY HISTOGRAM eval"), "[eval [calls 1 histogram_usec [");
        leader.ask("CONFIG SET latency-monitor-threshold 0");
        assert_eq!(leader.ask("LATENCY RESET command"), "1");
        assert_eq!(leader.ask("LATENCY HISTORY command"), "[]");
    });
}

#[test]
fn large_requests_and_replies_are_logged_even_within_a_pipeline() {
    let server = Server::running("--durability off");
    let mut client = server.connect();
    client.call(&[&b"SET"[..], b"k", &big_value(1 << 20)]).unwrap();
    client.send("GET none\r\nGET k\r\nGET none\r\n");
    (0..3).for_each(|_| drop(client.receive().unwrap()));
    assert_eq!(client.ask("COMMANDLOG LEN large-request"), "1");
    assert_has(client.ask("COMMANDLOG GET -1 large-reply"), " 1048588 [GET k] ");
}

#[test]
fn calls_failures_and_rejections_are_counted_until_a_reset() {
    let server = Server::running("--threads 2");
    let mut client = server.connect();
    client.ask("CONFIG RESETSTAT");
    client.send("INCR n\r\n".repeat(200));
    (0..200).for_each(|_| drop(client.next()));
    for request in ["INCR", "LPUSH n x", "MULTI", "LPUSH l x", "EXEC", "BLPOP none 0.01", "NOPE"] {
        client.ask(request);
    }
    for (name, calls, rejected, failed) in
        [("incr", 200, 1, 0), ("lpush", 2, 0, 1), ("exec", 1, 0, 0), ("blpop", 1, 0, 0)]
    {
        let line = server.info("commandstats", &format!("cmdstat_{name}"));
        assert_has(&line, &format!("calls={calls},usec="));
        assert_has(&line, &format!("rejected_calls={rejected},failed_calls={failed}"));
    }
    let errors = "errorstat_ERR:count=2\r\nerrorstat_WRONGTYPE:count=1";
    assert_has(client.ask("INFO errorstats"), errors);
    client.ask("CONFIG RESETSTAT");
    let info = client.ask("INFO everything");
    assert!(!info.contains("cmdstat_incr") && !info.contains("errorstat_"), "{info}");
}
