//! `maxmemory`.

use crate::fixture::{Server, Talk, assert_has};

const OOM: &str = "OOM command not allowed";

#[test]
fn one_pipeline_cannot_overshoot_the_limit() {
    let server = Server::running("--maxmemory 10mb");
    let mut client = server.connect();
    client.send(String::from_iter((0..50).map(|n| format!("SETRANGE k{n} 1000000 x\r\n"))));
    let stored = (0..50).filter(|_| !client.next().contains(OOM)).count();
    assert!((4..=11).contains(&stored), "{stored}");
    assert_eq!(server.ask("DBSIZE"), stored.to_string());
}

#[test]
fn reads_and_deletes_go_on_and_make_room() {
    let server = Server::running("");
    server.write_keys(0..3000);
    let limit = server.number("memory", "used_memory") - 1;
    server.ask(&format!("CONFIG SET maxmemory {limit}"));
    assert_has(server.ask("SET new x"), OOM);
    assert_has(server.ask("EVAL \"return redis.call('SET','new','x')\" 0"), OOM);
    let mut client = server.connect();
    client.send("MULTI\r\nSET new x\r\nEXEC\r\n");
    assert_has([client.next(), client.next(), client.next()].concat(), OOM);
    server.assert_keys(0..3000);
    let keys = server.ask("KEYS *1");
    assert_eq!(server.ask(&format!("DEL {}", keys.trim_matches(['[', ']']))), "300");
    assert_eq!(server.ask("SET new x"), "OK");
}

#[test]
fn a_command_that_is_queued_without_room_dooms_its_transaction() {
    let server = Server::running("--maxmemory 1");
    let mut client = server.connect();
    client.ask("MULTI");
    assert_has(client.ask("SET k v"), OOM);
    server.ask("CONFIG SET maxmemory 0");
    assert_has(client.ask("EXEC"), "EXECABORT");
}
