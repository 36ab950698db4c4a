//! More data than memory.

use std::ops::Range;

use client::{Client, Frame};

use crate::fixture::*;

const FLAGS: &str = "--maxmemory 3mb --flash-size 256mb --checkpoint-log-size 4mb";
const VALUE_BYTES: usize = 4000;
/// About ten times the memory.
const KEYS: u32 = 7000;

fn value(number: u32) -> Vec<u8> {
    let mut bytes = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(number.into()).fill(&mut bytes);
    bytes
}

/// Gives the replies to a request for each number, in pipelines.
fn each(
    client: &mut Client,
    numbers: Range<u32>,
    request: impl Fn(u32) -> Vec<Vec<u8>>,
) -> Vec<Frame> {
    let mut replies = Vec::new();
    for batch in Vec::from_iter(numbers).chunks(50) {
        batch.iter().for_each(|&number| client.queue(&request(number)));
        client.flush().unwrap();
        replies.extend(batch.iter().map(|_| client.receive().unwrap()));
    }
    replies
}

fn on_key(command: &str, number: u32) -> Vec<Vec<u8>> {
    vec![command.into(), format!("key:{number}").into()]
}

fn write(server: &Server, numbers: Range<u32>) -> Vec<Frame> {
    each(&mut server.connect(), numbers, |n| [on_key("SET", n), vec![value(n)]].concat())
}

fn fill(server: &Server) {
    assert!(write(server, 0..KEYS).iter().all(|reply| reply.to_string() == "OK"));
    let field =
        |n: u32| vec!["HSET".into(), "hash".into(), n.to_string().into(), value(n)[..500].into()];
    each(&mut server.connect(), 0..8000, field);
}

fn assert_values(client: &mut Client, numbers: Range<u32>) {
    let replies = each(client, numbers.clone(), |number| on_key("GET", number));
    assert!(numbers.zip(replies).all(|(number, reply)| reply == Frame::Bulk(value(number))));
}

fn assert_filled(mut client: Client) {
    assert_values(&mut client, 0..KEYS);
    assert_eq!(client.call(&["HGET", "hash", "77"]).unwrap(), Frame::Bulk(value(77)[..500].into()));
    let Frame::Array(values) = client.call(&["HVALS", "hash"]).unwrap() else { panic!() };
    assert_eq!(values.len(), 8000);
}

fn reads(server: &Server) -> u64 {
    server.number("flash", "flash_reads")
}

#[test]
fn ten_times_the_memory_outlasts_a_crash_and_a_start_reads_no_values() {
    let mut server = Server::running(FLAGS);
    fill(&server);
    assert!(server.number("memory", "used_memory") < 6 << 20);
    server.crash_and_start();
    assert_filled(server.connect());
    assert_eq!(server.ask("SAVE"), "OK");
    server.crash_and_start();
    assert!(server.file("checkpoint").unwrap().metadata().unwrap().len() < 1 << 20);
    for command in ["EXISTS", "TTL", "TYPE", "PERSIST"] {
        each(&mut server.connect(), 0..KEYS, |number| on_key(command, number));
    }
    assert_eq!(reads(&server), 0);
    assert_values(&mut server.connect(), 0..1000);
    assert_eq!(reads(&server), 1000);

    // What is clean is dropped, and not written again.
    assert_values(&mut server.connect(), 0..KEYS);
    assert_eq!(server.number("flash", "flash_written_bytes"), 0);
    server.stop();
    server.flags.clear();
    server.start();
    assert_filled(server.connect());
}

#[test]
fn a_scan_leaves_the_hot_values_in_memory() {
    let server = Server::running("--maxmemory 8mb --flash-size 256mb");
    write(&server, 0..KEYS);
    (0..4).for_each(|_| assert_values(&mut server.connect(), 0..400));
    assert_values(&mut server.connect(), 400..KEYS);
    let before = reads(&server);
    assert_values(&mut server.connect(), 0..400);
    assert!(reads(&server) - before < 20, "{}", reads(&server) - before);
}

#[test]
fn transactions_scripts_and_followers_find_cold_values() {
    let nodes = group(&format!("{FLAGS} --flash-spill-percent 0"));
    for (node, local) in
        [(&nodes[0], "READWRITE"), (&nodes[1], "READWRITE"), (&nodes[2], "READONLY")]
    {
        let mut client = node.connect();
        client.ask(local);
        write(node, 0..300);
        let reader = if local == "READONLY" { node } else { &nodes[0] };
        wait_until("the values are cold", || {
            let before = reads(reader);
            assert_values(&mut client, 0..300);
            reads(reader) > before + 250
        });
        for request in ["MULTI", "STRLEN key:100", "APPEND key:101 x", "GETRANGE key:102 1 0"] {
            client.ask(request);
        }
        assert_eq!(client.ask("EXEC"), "[4000 4001 ]");
        let script = "return #redis.call('GET', KEYS[1]) + #redis.call('GET', 'key:104')";
        assert_eq!(client.call(&["EVAL", script, "1", "key:103"]).unwrap(), Frame::Integer(8000));
    }
}

#[test]
fn exports_imports_and_backups_carry_what_is_on_flash() {
    let (mut source, folder) = (Server::running(FLAGS), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name).display().to_string();
    fill(&source);
    source.operate(&format!("backup {}", path("archive"))).unwrap();
    source.operate(&format!("export {}", path("live.rdb"))).unwrap();
    source.stop();
    source.offline(&format!("export {} --maxmemory 3mb", path("stopped.rdb"))).unwrap();
    for words in [
        format!("restore {} --maxmemory 3mb", path("archive")),
        format!("import {}", path("live.rdb")),
        format!("import {}", path("stopped.rdb")),
    ] {
        let mut copy = Server::new(FLAGS);
        copy.offline(&words).unwrap();
        copy.start();
        assert!(copy.number("memory", "used_memory") < 6 << 20, "{words}");
        assert_filled(copy.connect());
    }
}

#[test]
fn with_memory_and_flash_full_only_writes_are_refused() {
    let server = Server::running("--maxmemory 3mb --flash-size 8mb");
    let replies = write(&server, 0..4000);
    let taken = replies.iter().take_while(|reply| reply.to_string() == "OK").count() as u32;
    assert!((1700..3000).contains(&taken), "{taken}");
    assert_has(replies[taken as usize].to_string(), "OOM command not allowed");
    assert_values(&mut server.connect(), 0..taken);
    each(&mut server.connect(), 0..1500, |number| on_key("DEL", number));
    let is_taken = |reply: &Frame| reply.to_string() == "OK";
    wait_until("there is room again", || write(&server, 5000..6000).iter().all(is_taken));
}

#[test]
fn a_cache_writes_to_flash_only_what_was_read_and_within_its_budget() {
    let server =
        Server::running("--maxmemory 3mb --flash-size 64mb --maxmemory-policy allkeys-lru");
    let live = || server.number("flash", "flash_live_bytes");
    let write_and_read = |numbers: Range<u32>| {
        for first in numbers.step_by(10) {
            write(&server, first..first + 10);
            each(&mut server.connect(), first..first + 10, |number| on_key("GET", number));
        }
    };
    write(&server, 0..3000);
    assert!(server.number("stats", "evicted_keys") > 2000 && live() < 400_000, "{}", live());
    write_and_read(3000..6000);
    let admitted = live();
    assert!(admitted > 6 << 20, "{admitted}");
    server.ask("CONFIG SET flash-write-budget 1kb");
    write_and_read(6000..9000);
    assert!(live() < admitted + 200_000, "{}", live() - admitted);
}

#[test]
fn the_curve_predicts_the_share_of_reads_that_go_to_flash() {
    let server = Server::running("--maxmemory 8mb --flash-size 256mb --durability off");
    write(&server, 0..4000);
    server.ask("CONFIG RESETSTAT");
    let (before, mut random) = (server.number("flash", "flash_reads"), fastrand::Rng::with_seed(0));
    let keys = Vec::from_iter((0..8000).map(|_| random.u32(..4000)));
    each(&mut server.connect(), 0..8000, |n| on_key("GET", keys[n as usize]));
    let share = (server.number("flash", "flash_reads") - before) as f64 / 8000.0;
    let line = server.info("sizing", "size4");
    let predicted: f64 =
        line.strip_prefix("scale=1,maxmemory=8388608,miss_ratio=").unwrap().parse().unwrap();
    assert!(share > 0.3 && (predicted - share).abs() < 0.15, "{predicted} against {share}");
}

#[test]
fn values_spill_after_memory_was_once_full_of_what_cannot() {
    let mut server = Server::running("--maxmemory 2mb --flash-size 64mb --flash-min-value-size 1");
    let small = |n: u32| [on_key("SET", n), vec![vec![b'v'; 900]]].concat();
    each(&mut server.connect(), 0..300, small);
    server.ask("SAVE");
    server.stop();
    server.flags += " --flash-min-value-size 2000";
    server.start();
    each(&mut server.connect(), 0..300, |n| on_key("GET", n));
    let replies = each(&mut server.connect(), 300..3000, small);
    assert_has(replies.last().unwrap().to_string(), "OOM");
    server.ask("FLUSHALL");
    assert!(write(&server, 0..1500).iter().all(|reply| reply.to_string() == "OK"));
}
