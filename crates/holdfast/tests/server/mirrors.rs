//! A copy that is built from the change feed alone equals its source, whatever happens meanwhile.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use client::Frame;
use keyspace::Slot;
use serde_json::Value;

use crate::changes::{changes, cursor, now};
use crate::fixture::*;
use crate::placement::wait_for_rest;
use crate::slot_moves::{CLUSTER, OnDrop, Roamer, join, moved};

const LISTS: u64 = 40;

/// Lists show any change that is lost, repeated or out of order. A string is a list of one.
#[derive(Default)]
struct Mirror {
    keys: BTreeMap<String, Vec<String>>,
    /// The changes since the last that left it whole, and the cursor of that one.
    pending: Vec<Value>,
    cursor: Option<String>,
}

impl Mirror {
    fn take(&mut self, change: Value) {
        self.pending.push(change.clone());
        if change["last"] == true {
            std::mem::take(&mut self.pending).iter().for_each(|change| self.apply(change));
            self.cursor = Some(cursor(&change).to_owned());
        }
    }

    fn apply(&mut self, change: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let key = text(&change["key"]);
        match &*text(&change["op"]) {
            "snapshot" => self.keys.clear(),
            "snapshot-end" => {}
            "set" => _ = self.keys.insert(key, vec![text(&change["value"])]),
            "del" => assert!(self.keys.remove(&key).is_some(), "{change}"),
            "copy" => _ = self.keys.insert(key, self.keys[&text(&change["from"])].clone()),
            "rpush" => {
                let elements = change["elements"].as_array().unwrap();
                self.keys.entry(key).or_default().extend(elements.iter().map(text));
            }
            "lpop" => _ = self.keys.get_mut(&key).unwrap().remove(0),
            "flush" if change["db"] != 0 => {}
            "flush" => {
                let ranges: Vec<[usize; 2]> =
                    serde_json::from_value(change["slots"].clone()).unwrap();
                let is_within =
                    |slot| ranges.iter().any(|&[first, last]| (first..=last).contains(&slot));
                self.keys.retain(|key, _| !is_within(Slot::of(key.as_bytes()).number()));
            }
            _ => panic!("no write makes {change}"),
        }
    }

    /// Reads up to the newest change, and compares.
    #[track_caller]
    fn assert_equals(&mut self, nodes: &[Server], from: &str) {
        let from = self.cursor.clone().unwrap_or(from.to_owned());
        self.pending.clear();
        changes(&nodes[nodes.len() - 1], &from).into_iter().for_each(|change| self.take(change));
        let mut roamer = Roamer::new(&nodes[0]);
        for (key, mirrored) in self.keys.iter().filter(|(key, _)| key.starts_with('{')) {
            assert_eq!(
                roamer.ask(&format!("LRANGE {key} 0 -1")),
                format!("[{}]", mirrored.join(" "))
            );
        }
        let sizes = || nodes.iter().map(|node| node.ask("DBSIZE").parse().unwrap_or(0));
        let is_cluster = nodes[0].flags.contains(CLUSTER);
        wait_until("the source has as many keys", || {
            self.keys.len() == if is_cluster { sizes().sum() } else { sizes().max().unwrap_or(0) }
        });
    }
}

/// `holdfast changes`, following. Dropping it kills it.
struct Reader {
    process: Child,
    lines: Receiver<String>,
}

impl Reader {
    fn start(node: &Server, mirror: &mut Mirror) -> Reader {
        mirror.pending.clear();
        let (from, port) = (mirror.cursor.as_deref().unwrap_or("snapshot"), node.port.to_string());
        let mut command = holdfast();
        command.args(["changes", "--json", "--from", from, "--port", &port]).stdout(Stdio::piped());
        let (mut process, (sender, lines)) = (command.spawn().unwrap(), mpsc::channel());
        let output = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Reader { process, lines }
    }

    /// Until the mirror has a write that is made from now on.
    #[track_caller]
    fn catch_up(&mut self, mirror: &mut Mirror, writes: &AtomicU64) {
        let (wanted, mut is_there) = (writes.load(Relaxed) + 10, false);
        wait_until("writes go on", || writes.load(Relaxed) > wanted + 10);
        wait_until("the reader catches up", || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the reader ended");
            for line in self.lines.try_iter() {
                let change: Value = serde_json::from_str(&line).unwrap();
                let number = change["elements"][0].as_str().and_then(|it| it.parse().ok());
                is_there |= number > Some(wanted) && change["last"] == true;
                mirror.take(change);
            }
            is_there
        });
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Runs `trouble` beside a writer, which counts its writes.
fn beside_writes(mut roamer: Roamer, trouble: impl FnOnce(&AtomicU64)) {
    let (is_over, writes) = (AtomicBool::new(false), AtomicU64::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_over.load(Relaxed) {
                let (number, list) = (writes.fetch_add(1, Relaxed), random.u64(..LISTS));
                let key = format!("{{{list}}}");
                let request = match random.u8(..10) {
                    0 => format!("LPOP {key}"),
                    1 => format!("RENAME {key} {key}:old"),
                    _ => format!("RPUSH {key} {number}"),
                };
                let reply =
                    roamer.call(&key, &Vec::from_iter(request.split(' ').map(str::as_bytes)));
                assert!(!matches!(reply, Frame::Error(it) if it != "ERR no such key"));
            }
        });
        let _stop = OnDrop(|| is_over.store(true, Relaxed));
        trouble(&writes);
    });
}

#[test]
fn a_mirror_outlasts_leaders_and_its_own_reader() {
    let (mut nodes, mut mirror) = (group(""), Mirror::default());
    nodes[0].write_keys(0..3000);
    beside_writes(Roamer::new(&nodes[1]), |writes| {
        for round in 0..3 {
            let mut reader = Reader::start(&nodes[round % 2], &mut mirror);
            reader.catch_up(&mut mirror, writes);
            nodes[0].crash_and_start();
            reader.catch_up(&mut mirror, writes);
            drop(reader);
            settle(&mut nodes, 3);
        }
    });
    mirror.assert_equals(&nodes, "snapshot");
}

#[test]
fn a_mirror_of_a_cluster_outlasts_slot_moves_too() {
    const KEYS: u32 = 1000;
    let (mut nodes, mut mirror) = (vec![Server::running(CLUSTER)], Mirror::default());
    nodes[0].write_keys(0..KEYS);
    let (mut late, mut from_start) = (Mirror::default(), Mirror::default());
    beside_writes(Roamer::new(&nodes[0]), |writes| {
        // The fourth node leaves some groups with no replica where they are read.
        for victim in [None, Some(0), Some(2)] {
            let mut reader = Reader::start(&nodes[nodes.len() - 1], &mut mirror);
            reader.catch_up(&mut mirror, writes);
            let sent = |nodes: &[Server]| nodes.iter().map(|it| moved(it, "bytes")).sum::<u64>();
            let before = sent(&nodes);
            nodes.push(join(&nodes[0], ""));
            wait_until("keys are on their way", || sent(&nodes) > before);
            victim.into_iter().for_each(|at| nodes[at].crash_and_start());
            reader.catch_up(&mut mirror, writes);
            let mut second = Reader::start(&nodes[0], &mut late);
            second.catch_up(&mut late, writes);
        }
    });
    mirror.assert_equals(&nodes, "snapshot");
    wait_for_rest(&nodes);
    let before = now(&nodes[0]);
    assert_eq!(nodes[1].ask("FLUSHDB"), "OK");
    nodes.iter().for_each(|node| assert_eq!(changes(node, &before).len(), 1));
    for (mirror, from) in [(&mut mirror, ""), (&mut late, ""), (&mut from_start, "start")] {
        mirror.assert_equals(&nodes, from);
    }

    // The reader is away while a group gives up all its slots.
    let mut roamer = Roamer::new(&nodes[0]);
    (0..LISTS).for_each(|list| _ = roamer.ask(&format!("RPUSH {{{list}}} last")));
    let leaver = nodes.pop().unwrap();
    nodes[0].operate(&format!("cluster drain {} --wait", leaver.address())).unwrap();
    drop(leaver);
    mirror.assert_equals(&nodes, "");
    Mirror::default().assert_equals(&nodes, "snapshot");
}

/// About every other run, the flush comes between a batch's cession and its adoption.
#[test]
fn a_mirror_loses_the_keys_that_a_flush_meets_on_their_way() {
    let mut nodes = vec![Server::running(CLUSTER)];
    let (mut roamer, value) = (Roamer::new(&nodes[0]), "x".repeat(100_000));
    (0..130).for_each(|number| _ = roamer.ask(&format!("SET key:{number} {value}")));
    let mut source = nodes[0].connect();
    let mut ceded = || source.info("cluster").unwrap().remove("cluster_moved_slots");
    let mut counts = vec![ceded()];
    nodes.push(join(&nodes[0], ""));
    let (mut destination, began) = (nodes[1].connect(), Instant::now());
    // Only after the first batch does the destination have slots to flush.
    while counts.len() < 3 && began.elapsed() < Duration::from_secs(5) {
        counts.push(ceded());
        counts.dedup();
    }
    assert_eq!(destination.ask("FLUSHALL"), "OK");
    // A read waits for its slot to be adopted.
    (0..130).for_each(|number| _ = roamer.ask(&format!("EXISTS key:{number}")));
    Mirror::default().assert_equals(&nodes, "start");
}
