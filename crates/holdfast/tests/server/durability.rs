//! What is there after a stop of any kind.

use std::thread;

use crate::fixture::{Server, Talk, assert_has, count_up, wait_for_counting, wait_until};

#[test]
fn a_crash_under_pipelined_writes_loses_none_that_were_answered() {
    let mut server = Server::running("--checkpoint-log-size 16kb");
    for _ in 0..5 {
        let writers = ["a", "b", "c"].map(|key| {
            let client = server.connect();
            (key, thread::spawn(move || count_up(client, key, || false)))
        });
        writers.iter().for_each(|(key, _)| wait_for_counting(&server, key));
        server.crash_and_start();
        for (key, writer) in writers {
            let (answered, kept) = (writer.join().unwrap(), server.ask(&format!("GET {key}")));
            assert!(
                (answered..=answered + 32).contains(&kept.parse().unwrap()),
                "{answered} {kept}"
            );
        }
    }
}

#[test]
fn a_clean_stop_keeps_exactly_what_was_answered() {
    for durability in ["sync", "async"] {
        let mut server = Server::running(&format!("--durability {durability}"));
        let client = server.connect();
        let writer = thread::spawn(move || count_up(client, "n", || false));
        wait_for_counting(&server, "n");
        server.stop();
        let answered = writer.join().unwrap();
        server.start();
        assert_eq!(server.ask("GET n"), answered.to_string(), "{durability}");
    }
}

#[test]
fn shutdown_closes_without_a_reply_and_keeps_the_data() {
    let mut server = Server::running("--durability async");
    assert_eq!(server.ask("SHUTDOWN SAVE NOSAVE"), "-ERR syntax error");
    for (count, request) in ["SHUTDOWN", "SHUTDOWN NOSAVE", "SHUTDOWN SAVE"].into_iter().enumerate()
    {
        let mut client = server.connect();
        client.send(format!("INCR n\r\n{request}\r\nINCR n\r\n"));
        assert_eq!(client.rest(), format!(":{}\r\n", count + 1));
        assert!(server.wait_for_exit().success());
        server.start();
    }
    assert_eq!(server.ask("GET n"), "3");
    assert!(server.file("checkpoint").is_some());
}

#[test]
fn shutdown_does_not_need_its_client_to_stay() {
    let mut server = Server::running("");
    server.write_keys(0..1000);
    // The unread reply to PING makes the close a reset.
    for requests in ["SHUTDOWN SAVE\r\n", "PING\r\nSHUTDOWN SAVE\r\n"] {
        server.connect().send(requests);
        assert!(server.wait_for_exit().success());
        server.start();
    }
    server.assert_keys(0..1000);
}

#[test]
fn async_writes_reach_the_disk_unasked() {
    let mut server = Server::running("--durability async");
    let before = server.number("consensus", "commit_index");
    assert_eq!(server.ask("SET k v"), "OK");
    wait_until("it is synced", || server.number("consensus", "commit_index") > before);
    server.crash_and_start();
    let mut client = server.connect();
    assert_eq!([client.ask("APPEND k w"), client.ask("WAITAOF 1 0 0")], ["2", "[1 0]"]);
    server.crash_and_start();
    assert_eq!(server.ask("GET k"), "vw");
}

#[test]
fn without_durability_nothing_is_stored() {
    let mut server = Server::running("--durability off");
    server.write_keys(0..100);
    server.assert_keys(0..100);
    assert_has(server.ask("SAVE"), "durability is off");
    assert_eq!([server.ask("WAIT 0 0"), server.ask("WAITAOF 0 0 0")], ["0", "[0 0]"]);
    server.stop();
    assert!(!server.dir().exists());
    server.start();
    assert_eq!(server.ask("DBSIZE"), "0");
}

#[test]
fn save_and_bgsave_write_checkpoints_that_a_restart_uses() {
    let mut server = Server::running("");
    server.write_keys(0..1000);
    assert_eq!(server.ask("SAVE"), "OK");
    assert_eq!(server.number("persistence", "rdb_saves"), 1);
    server.write_keys(1000..2000);
    assert_eq!(server.ask("BGSAVE"), "Background saving started");
    wait_until("it is saved", || server.number("persistence", "rdb_saves") == 2);
    server.write_keys(2000..3000);
    server.kill();
    assert_has(server.offline("check").unwrap(), "checkpoint: at entry");
    server.start();
    server.assert_keys(0..3000);
}

#[test]
fn automatic_checkpoints_trim_the_log() {
    let mut server = Server::running("--checkpoint-log-size 1mb --changes-window 1mb");
    let (mut client, value) = (server.connect(), "x".repeat(1 << 20));
    server.write_keys(0..100);
    for _ in 0..80 {
        assert_eq!(client.call(&["SET", "big", &value]).unwrap().text(), Some("OK"));
    }
    wait_until("the log is trimmed", || {
        server.number("persistence", "aof_current_size") < 40 << 20
    });
    server.crash_and_start();
    server.assert_keys(0..100);
}

#[test]
fn expired_keys_go_without_being_read_and_stay_gone() {
    let mut server = Server::running("");
    let mut client = server.connect();
    (0..5000).for_each(|n| client.queue(&["SET", &n.to_string(), "v", "PX", "100"]));
    (0..5000).for_each(|_| assert_eq!(client.next(), "OK"));
    assert_eq!(client.ask("SET stays v EX 1000"), "OK");
    wait_until("they are gone", || server.ask("DBSIZE") == "1");
    wait_until("they are counted", || server.number("stats", "expired_keys") == 5000);
    server.crash_and_start();
    assert_eq!(server.ask("KEYS *"), "[stays]");
}
