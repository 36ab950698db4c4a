//! `maxmemory`.

use crate::fixture::{Server, Talk, assert_has, wait_until};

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

/// Strings in cells, strings of their own and the chunks of lists, of which one in eight survives.
#[test]
#[cfg(target_os = "linux")]
fn survivors_do_not_pin_the_memory_of_deleted_keys() {
    const KEYS: usize = 24_000;
    let server = Server::running("--durability off --threads 1 --maxmemory 512mb");
    let mut client = server.connect();
    let value = |n: usize| format!("{n:08}").repeat([110, 400, 400][n % 3]);
    let mut each = |request: &dyn Fn(usize) -> Option<(String, String)>| {
        for first in (0..KEYS).step_by(100) {
            let batch = Vec::from_iter((first..first + 100).filter_map(request));
            batch.iter().for_each(|(request, _)| client.queue(&Vec::from_iter(request.split(' '))));
            batch.iter().for_each(|(_, reply)| assert_eq!(client.next(), *reply));
        }
    };
    let resident = || server.number("memory", "used_memory_rss");
    let empty_bytes = resident();
    each(&|n| {
        let (command, reply) = if n % 3 == 2 { ("RPUSH", "1") } else { ("SET", "OK") };
        Some((format!("{command} {n} {}", value(n)), reply.to_owned()))
    });
    let full_bytes = resident() - empty_bytes;
    each(&|n| (n % 8 != 0).then(|| (format!("DEL {n}"), "1".to_owned())));
    server.ask("CONFIG SET maxmemory 16mb");
    wait_until("the memory is returned", || resident() < empty_bytes + full_bytes * 2 / 5);
    each(&|n| {
        let request = if n % 3 == 2 { format!("LINDEX {n} 0") } else { format!("GET {n}") };
        (n % 8 == 0).then(|| (request, value(n)))
    });
}
