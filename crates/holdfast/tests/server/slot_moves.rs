//! Slots that move between a cluster's groups, under load and through crashes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use client::{Client, Frame};
use keyspace::Slot;

use crate::fixture::*;

pub const CLUSTER: &str = "--cluster-enabled yes";

/// A cluster's client, which follows redirections and outlasts nodes.
pub struct Roamer {
    first: String,
    owners: BTreeMap<Slot, String>,
    links: BTreeMap<String, Client>,
}

impl Roamer {
    /// It falls back on `first`.
    pub fn new(first: &Server) -> Roamer {
        Roamer { first: first.address(), owners: BTreeMap::new(), links: BTreeMap::new() }
    }

    /// Repeats the request until it is served.
    #[track_caller]
    pub fn call(&mut self, key: &str, words: &[&[u8]]) -> Frame {
        let (slot, mut served) = (Slot::of(key.as_bytes()), None);
        wait_until("a request is served", || {
            served = self.attempt(slot, words).or_else(|| self.attempt(slot, words));
            served.is_some()
        });
        served.unwrap()
    }

    /// The key is the second word.
    #[track_caller]
    pub fn ask(&mut self, request: &str) -> String {
        let words = Vec::from_iter(request.split(' ').map(str::as_bytes));
        show(&self.call(request.split(' ').nth(1).unwrap(), &words))
    }

    fn attempt(&mut self, slot: Slot, words: &[&[u8]]) -> Option<Frame> {
        let address = self.owners.remove(&slot).unwrap_or_else(|| self.first.clone());
        let connect = || Client::connect(&address, Duration::from_secs(20)).ok();
        let mut link = self.links.remove(&address).or_else(connect)?;
        let reply = link.call(words).ok()?;
        self.links.insert(address.clone(), link);
        let (owner, reply) = match reply {
            Frame::Error(text) if text.starts_with("MOVED") => {
                (text.rsplit(' ').next()?.to_owned(), None)
            }
            Frame::Error(text)
                if ["CLUSTERDOWN", "LOADING"].iter().any(|it| text.starts_with(it)) =>
            {
                return None;
            }
            reply => (address, Some(reply)),
        };
        self.owners.insert(slot, owner);
        reply
    }
}

pub fn join(first: &Server, flags: &str) -> Server {
    Server::running(&format!("{CLUSTER} {flags} --join {}", first.address()))
}

pub fn moved(node: &Server, what: &str) -> u64 {
    node.number("cluster", &format!("cluster_moved_{what}"))
}

/// Waits until each of `nodes` leads a good share of `keys`, and no key counts twice.
#[track_caller]
pub fn wait_for_shares(nodes: &[Server], keys: u64) {
    wait_until("the keys are shared out", || {
        let sizes = Vec::from_iter(nodes.iter().map(|it| it.ask("DBSIZE").parse().unwrap_or(0)));
        sizes.iter().sum::<u64>() == keys
            && sizes.iter().all(|&size| size >= keys / nodes.len() as u64 * 3 / 4)
    });
}

#[track_caller]
pub fn assert_keys_anywhere(nodes: &[Server], count: u32) {
    let mut found = vec![0; count as usize];
    for mut client in nodes.iter().map(Server::connect) {
        (0..count).for_each(|n| client.queue(&["GET", &format!("key:{n}")]));
        for (number, found) in found.iter_mut().enumerate() {
            let reply = client.next();
            assert!(reply.starts_with("-MOVED") || reply == format!("{number:0100}"), "{reply}");
            *found += u32::from(!reply.starts_with('-'));
        }
    }
    assert!(found.iter().all(|&copies| copies > 0), "a key is served nowhere");
}

#[test]
fn a_group_becomes_a_cluster_with_every_kind_of_value_hot_or_cold() {
    let tiered = "--maxmemory 4mb --flash-size 512mb";
    let mut first = Server::running(tiered);
    first.write_keys(0..2000);
    let mut client = first.connect();
    let fill = "for n = 1, 3000 do local text = string.rep(n, 40) \
        redis.call('RPUSH', 'list', text) redis.call('SADD', 'set', text) \
        redis.call('HSET', 'hash', n, text) redis.call('ZADD', 'zset', n, text) \
        redis.call('XADD', 'stream', n, 'f', text) end";
    assert_eq!(client.ask(&format!("EVAL \"{fill}\" 0")), "nil");
    for request in [
        "XGROUP CREATE stream readers 0",
        "XREADGROUP GROUP readers one COUNT 5 STREAMS stream >",
        "XGROUP CREATE empty readers 0 MKSTREAM",
        "HEXPIREAT hash 4000000000 FIELDS 1 7",
        "EXPIREAT list 4000000001",
        "ONCE token INCR counter",
    ] {
        assert!(!client.ask(request).starts_with('-'), "{request}");
    }
    let big = big_value(600_000);
    (0..20).for_each(|n| _ = client.call(&[b"SET", format!("big:{n}").as_bytes(), &big]).unwrap());
    let questions = [
        "LRANGE list 0 -1",
        "SMEMBERS set",
        "HGETALL hash",
        "ZRANGE zset 0 -1 WITHSCORES",
        "XRANGE stream - +",
        "XPENDING stream readers",
        "XPENDING empty readers",
        "HEXPIRETIME hash FIELDS 2 7 8",
        "EXPIRETIME list",
    ];
    let answers = questions.map(|question| client.ask(question));
    first.stop();

    first.flags = format!("{tiered} {CLUSTER}");
    first.start();
    wait_until("the directory has given its slots away", || moved(&first, "slots") == 16384);
    assert_eq!(moved(&first, "keys"), 2027);
    let nodes = [join(&first, tiered), first];
    wait_for_shares(&nodes, 2027);
    assert_keys_anywhere(&nodes, 2000);
    let mut roamer = Roamer::new(&nodes[0]);
    assert!(questions.map(|question| roamer.ask(question)) == answers);
    for key in (0..20).map(|n| format!("big:{n}")) {
        assert!(roamer.call(&key, &[b"GET", key.as_bytes()]) == Frame::Bulk(big.clone()));
    }
    assert_eq!(
        roamer.call("counter", &[b"ONCE", b"token", b"INCR", b"counter"]),
        Frame::Integer(1)
    );
}

#[test]
fn a_group_with_keys_in_another_database_stays_as_it_is() {
    let mut server = Server::running("");
    let in_third = |server: &Server, request| {
        let mut client = server.connect();
        assert_eq!(client.ask("SELECT 3"), "OK");
        client.ask(request)
    };
    assert_eq!(in_third(&server, "SET a 1"), "OK");
    server.stop();
    server.flags = CLUSTER.to_owned();
    server.spawn(server.command());
    assert_eq!(server.wait_for_exit().code(), Some(1));
    assert_has(server.log(), "only database 0, and database 3 has 1 keys");

    server.flags.clear();
    server.start();
    assert_eq!(in_third(&server, "MOVE a 0"), "1");
    server.stop();
    server.flags = CLUSTER.to_owned();
    server.start();
    wait_until("the key has moved", || moved(&server, "keys") == 1);
    assert_eq!(server.ask("GET a"), "1");
}

#[test]
fn no_write_is_lost_or_doubled_when_either_side_of_a_move_is_killed() {
    const KEYS: u32 = 20_000;
    const COUNTERS: u64 = 50;
    let first = Server::running(CLUSTER);
    first.write_keys(0..KEYS);
    let (is_over, writes) = (AtomicBool::new(false), AtomicU64::new(0));
    let mut roamer = Roamer::new(&first);
    let mut nodes = vec![first];
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let number = writes.load(Relaxed);
                let (key, token) = (format!("counter:{}", number % COUNTERS), number.to_string());
                let reply =
                    roamer.call(&key, &[b"ONCE", token.as_bytes(), b"INCR", key.as_bytes()]);
                assert_eq!(reply, Frame::Integer((number / COUNTERS + 1) as i64));
                writes.fetch_add(1, Relaxed);
            }
        });
        let _stop = OnDrop(|| is_over.store(true, Relaxed));
        let wait_for_writes = || {
            let enough = writes.load(Relaxed) + COUNTERS;
            wait_until("writes go on", || writer.is_finished() || writes.load(Relaxed) >= enough);
        };
        wait_for_writes();
        wait_until("the directory has given its slots away", || moved(&nodes[0], "slots") == 16384);
        for victim in [0, 2] {
            let sent = |nodes: &[Server]| nodes.iter().map(|it| moved(it, "bytes")).sum::<u64>();
            let before = sent(&nodes);
            nodes.push(join(&nodes[0], ""));
            wait_until("keys are on their way", || sent(&nodes) > before);
            nodes[victim].crash_and_start();
            wait_for_shares(&nodes, u64::from(KEYS) + COUNTERS);
            wait_for_writes();
        }
    });
    assert_keys_anywhere(&nodes, KEYS);
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
