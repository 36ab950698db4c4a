//! `maxmemory-policy`.

use client::Client;

use crate::fixture::{Server, Talk, assert_has, group, wait_until};

const LIMIT_BYTES: u64 = 3 << 20;
/// About 2,700 of them fit.
const VALUE_BYTES: usize = 1000;

fn flags(policy: &str) -> String {
    format!("--maxmemory {LIMIT_BYTES} --maxmemory-policy {policy}")
}

fn cache(policy: &str) -> (Server, Client) {
    let server = Server::running(&format!("--durability off {}", flags(policy)));
    let client = server.connect();
    (server, client)
}

/// Sets `PREFIX:N`, and gives how many of the writes were refused.
fn fill(client: &mut Client, prefix: &str, numbers: std::ops::Range<u32>, options: &str) -> usize {
    let value = "x".repeat(VALUE_BYTES);
    let requests = numbers.clone().map(|n| format!("SET {prefix}:{n} {value} {options}\r\n"));
    client.send(String::from_iter(requests));
    numbers.filter(|_| client.next() != "OK").count()
}

/// Reads `PREFIX:N`, and gives how many are there.
fn read(client: &mut Client, prefix: &str, count: u32) -> usize {
    client.send(String::from_iter((0..count).map(|n| format!("STRLEN {prefix}:{n}\r\n"))));
    (0..count).filter(|_| client.next() != "0").count()
}

#[test]
fn every_policy_keeps_the_limit_and_takes_only_its_own_keys() {
    let volatile = ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"].into_iter().chain(volatile) {
        let (server, mut client) = cache(policy);
        assert_eq!(fill(&mut client, "lasting", 0..500, ""), 0);
        assert_eq!(fill(&mut client, "brief", 0..5000, "EX 1000"), 0, "{policy}");
        let used_bytes = server.number("memory", "used_memory");
        assert!(used_bytes.abs_diff(LIMIT_BYTES) < LIMIT_BYTES / 50, "{policy}: {used_bytes}");
        wait_until("every key is counted", || {
            let keys: u64 = server.ask("DBSIZE").parse().unwrap();
            keys + server.number("stats", "evicted_keys") == 5500
        });
        let is_volatile = volatile.contains(&policy);
        assert_eq!(read(&mut client, "lasting", 500) == 500, is_volatile, "{policy}");
        assert_eq!(fill(&mut client, "more", 0..3000, "") > 0, is_volatile, "{policy}");
        assert_eq!(read(&mut client, "brief", 5000) == 0, is_volatile, "{policy}");
    }
}

#[test]
fn a_scan_does_not_displace_the_hot_keys_of_any_database() {
    for database in [0, 1] {
        let (_server, mut client) = cache("allkeys-lru");
        fill(&mut client, "hot", 0..1000, "");
        read(&mut client, "hot", 1000);
        read(&mut client, "hot", 1000);
        client.ask(&format!("SELECT {database}"));
        fill(&mut client, "scanned", 0..8000, "");
        client.ask("SELECT 0");
        assert_eq!(read(&mut client, "hot", 1000), 1000);
    }
}

#[test]
fn a_hot_key_outlasts_cold_ones_where_there_are_fewer_keys_than_stripes() {
    let (_server, mut client) = cache("allkeys-lfu");
    client.ask("SETRANGE hot 100000 x");
    for number in 0..300 {
        assert_eq!(client.ask("STRLEN hot"), "100001");
        assert_eq!(client.ask(&format!("SETRANGE cold:{number} 100000 x")), "100001");
    }
}

#[test]
fn the_soonest_deadlines_go_first() {
    let (_server, mut client) = cache("volatile-ttl");
    fill(&mut client, "late", 0..1000, "EX 9000");
    fill(&mut client, "soon", 0..1000, "EX 1000");
    fill(&mut client, "later", 0..1000, "EX 9900");
    let left = ["soon", "late", "later"].map(|prefix| read(&mut client, prefix, 1000));
    assert!(left[0] < 800 && left[1] > 980 && left[2] == 1000, "{left:?}");
}

#[test]
fn a_lowered_limit_evicts_without_a_write_and_everyone_is_told() {
    let server = Server::running("--maxmemory-policy allkeys-lru --notify-keyspace-events Ee");
    let [mut watcher, mut tracker, mut subscriber] = [(); 3].map(|()| server.connect());
    server.ask("SET k v");
    server.ask("ACL SETUSER kept on");
    for request in ["HELLO 3", "CLIENT TRACKING ON", "GET k"] {
        tracker.ask(request);
    }
    subscriber.ask("SUBSCRIBE __keyevent@0__:evicted");
    watcher.ask("WATCH k");
    server.ask("CONFIG SET maxmemory 1");
    assert_eq!(subscriber.next(), "[message __keyevent@0__:evicted k]");
    assert_eq!(tracker.next(), "[invalidate [k]]");
    assert_has(server.ask("SET k v"), "OOM");
    assert_has(server.ask("ACL USERS"), "kept");
    watcher.ask("MULTI");
    assert_eq!(watcher.ask("EXEC"), "nil");
}

#[test]
fn transactions_scripts_and_forwarded_pipelines_make_room_too() {
    let nodes = group(&flags("allkeys-lru"));
    let mut client = nodes[1].connect();
    assert_eq!(fill(&mut client, "key", 0..4000, ""), 0);
    for n in 0..10 {
        let script = format!("EVAL \"return redis.call('SETRANGE','s{n}',300000,'x')\" 0");
        assert_eq!(client.ask(&script), "300001");
        client.ask("MULTI");
        assert_eq!(client.ask(&format!("SETRANGE t{n} 300000 x")), "QUEUED");
        assert_eq!(client.ask("EXEC"), "[300001]");
    }
    wait_until("all are under the limit", || {
        nodes.iter().all(|node| node.number("memory", "used_memory") < LIMIT_BYTES * 11 / 10)
    });
    assert_eq!(nodes[1].number("stats", "evicted_keys"), 0);
}

#[test]
fn object_freq_counts_uses_under_lfu_alone() {
    let (server, mut client) = cache("allkeys-lfu");
    client.ask("SET k v");
    assert_eq!([client.ask("OBJECT FREQ k"), client.ask("OBJECT FREQ k")], ["0", "0"]);
    client.ask("GET k");
    assert_eq!([client.ask("OBJECT FREQ k"), client.ask("OBJECT FREQ none")], ["1", "nil"]);
    assert_has(client.ask("OBJECT IDLETIME k"), "An LFU maxmemory policy is selected");
    server.ask("CONFIG SET maxmemory-policy allkeys-lru");
    assert_has(client.ask("OBJECT FREQ k"), "An LFU maxmemory policy is not selected");
}

/// Where all keys are as likely, any policy misses by the share of them that does not fit.
#[test]
fn the_curve_predicts_a_uniform_workload() {
    const KEYS: u32 = 8000;
    let (server, mut client) = cache("allkeys-lru");
    assert_has(server.operate("sizing").unwrap_err(), "too few reads");
    fill(&mut client, "key", 0..KEYS, "");
    let mut state = 1u64;
    for _ in 0..100 {
        let keys = [(); 200].map(|()| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            format!("key:{}", (state >> 32) as u32 % KEYS)
        });
        keys.iter().for_each(|key| client.queue(&["STRLEN", key]));
        let missed = Vec::from_iter(keys.iter().filter(|_| client.next() == "0"));
        missed.iter().for_each(|key| client.queue(&["SET", key, &"x".repeat(VALUE_BYTES)]));
        missed.iter().for_each(|_| assert_eq!(client.next(), "OK"));
    }
    let sizing: serde_json::Value = server.operate("sizing --json").unwrap().parse().unwrap();
    for point in sizing["curve"].as_array().unwrap() {
        let fitting = point["maxmemory"].as_f64().unwrap() / (VALUE_BYTES + 30) as f64;
        let expected = (1.0 - fitting / f64::from(KEYS)).max(0.0);
        assert!((point["miss_ratio"].as_f64().unwrap() - expected).abs() < 0.2, "{sizing:#}");
    }
    assert_has(server.operate("sizing").unwrap(), "6.00 MiB      2x");
    server.ask("CONFIG SET maxmemory 0");
    assert_has(server.operate("sizing").unwrap_err(), "only while it has a maxmemory");
}
