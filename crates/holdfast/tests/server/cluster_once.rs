//! Exactly once in a cluster: through moves of slots, and through the death of a group's leader.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use client::Frame;

use crate::fixture::*;
use crate::placement::{cluster_with, wait_for_rest};
use crate::slot_moves::{Roamer, join};

/// Enough for each node to have some, and for each move to take some.
const KEYS: u64 = 48;

/// Ends the clients even if the test fails.
struct Running<'a>(&'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

/// The increment of that round, as a command or as a script. Gives its reply.
fn increment(client: &mut Roamer, round: u64, key: u64) -> Frame {
    let (token, key) = (format!("{round}:{key}"), format!("k{key}"));
    let command = match round % 2 {
        0 => format!("ONCE {token} INCR {key}"),
        _ => format!("ONCE {token} EVAL return(redis.call(ARGV[1],KEYS[1])) 1 {key} incr"),
    };
    client.call(&key, &Vec::from_iter(command.split(' ').map(str::as_bytes)))
}

/// The keys that `node` serves now.
fn keys_at(node: &Server) -> BTreeSet<u64> {
    let mut client = node.connect();
    (0..KEYS).filter(|key| !client.ask(&format!("EXISTS k{key}")).starts_with('-')).collect()
}

#[test]
fn tokens_move_with_their_slots() {
    let mut nodes = cluster_with(vec![String::new(); 3]);
    let (mut client, is_running) = (Roamer::new(&nodes[0]), AtomicBool::new(true));
    let mut play = |round: u64| {
        for key in 0..KEYS {
            assert_eq!(increment(&mut client, round, key), Frame::Integer(round as i64), "k{key}");
        }
    };
    play(1);
    let rounds = thread::scope(|scope| {
        let running = Running(&is_running);
        // Each round is repeated later, so some tokens are made before a move, and some during it.
        let rounds = (2..).take_while(|_| is_running.load(SeqCst));
        let load = scope
            .spawn(|| rounds.inspect(|&it| [it, it - 1].into_iter().for_each(&mut play)).last());
        nodes.push(join(&nodes[0], ""));
        wait_for_rest(&nodes);
        drop(running);
        load.join().unwrap().unwrap()
    });
    assert!(nodes.iter().any(|node| node.number("cluster", "cluster_moved_keys") > 0));
    assert!(!keys_at(&nodes[3]).is_empty());
    [1, rounds / 2, rounds].into_iter().for_each(play);
    for key in 0..KEYS {
        assert_eq!(client.ask(&format!("GET k{key}")), rounds.to_string());
    }
    let key = keys_at(&nodes[3]).pop_first().unwrap();
    assert_has(nodes[3].ask(&format!("ONCE 1:{key} DECR k{key}")), "another request");
}

#[test]
fn a_survivors_clients_see_no_error_but_moved_when_a_groups_leader_dies() {
    // The founder leads the directory too.
    let mut nodes = cluster_with(vec!["--leader-wait 30000".to_owned(); 3]);
    let mut dying = nodes.remove(0);
    assert!(!keys_at(&dying).is_empty());
    let mut subscriber = nodes[1].connect();
    assert_eq!(subscriber.ask("SUBSCRIBE rounds"), "[subscribe rounds 1]");
    let (is_running, rounds) = (AtomicBool::new(true), AtomicU64::new(0));
    let mut clients = [nodes[0].connect(), nodes[1].connect()];
    let mut counts = [0; KEYS as usize];
    let mut play = |round: u64| {
        for client in &mut clients {
            (0..KEYS).for_each(|key| client.queue(&["INCR", &format!("k{key}")]));
            for count in &mut counts {
                let reply = client.next();
                if !reply.starts_with("-MOVED ") {
                    *count += 1;
                    assert_eq!(reply, count.to_string());
                }
            }
        }
        assert!(!clients[0].ask(&format!("PUBLISH rounds {round}")).starts_with('-'));
        assert_eq!(subscriber.next(), format!("[message rounds {round}]"));
        rounds.store(round, SeqCst);
    };
    thread::scope(|scope| {
        let _running = Running(&is_running);
        let load =
            scope.spawn(|| (1..).take_while(|_| is_running.load(SeqCst)).for_each(&mut play));
        let await_rounds = || {
            let goal = rounds.load(SeqCst) + 3;
            wait_until("the clients go on", || rounds.load(SeqCst) > goal || load.is_finished());
        };
        await_rounds();
        dying.kill();
        let served = || BTreeSet::from_iter(nodes.iter().flat_map(keys_at)).len() as u64;
        wait_until("the survivors serve every key", || served() == KEYS);
        await_rounds();
    });
    assert!(counts.iter().all(|&count| count > 0));
    let mut client = Roamer::new(&nodes[0]);
    for (key, count) in counts.iter().enumerate() {
        assert_eq!(client.ask(&format!("GET k{key}")), count.to_string());
    }
}

#[test]
fn groups_share_syncs_and_keep_every_write_when_all_nodes_are_killed() {
    let mut nodes = cluster_with(vec![String::new(); 3]);
    let keys =
        Vec::from_iter(nodes.iter().map(|node| format!("k{}", keys_at(node).first().unwrap())));
    let counts = thread::scope(|scope| {
        let counters = Vec::from_iter(nodes.iter().zip(&keys).map(|(node, key)| {
            let client = node.connect();
            scope.spawn(|| count_up(client, key, || false))
        }));
        let has_journal = |node: &Server| node.file("syncs.needed").is_some();
        wait_until("each has a journal", || nodes.iter().all(has_journal));
        wait_for_counting(&nodes[0], &keys[0]);
        assert!(nodes[0].number("persistence", "shared_syncs_made") > 0);
        nodes.iter().for_each(|node| node.signal(rustix::process::Signal::KILL));
        Vec::from_iter(counters.into_iter().map(|counter| counter.join().unwrap()))
    });
    nodes[0].wait_for_exit();
    let report = nodes[0].offline("check").unwrap();
    assert_eq!(report.matches("replica group-").count(), 3, "{report}");
    nodes.iter_mut().for_each(|node| node.spawn(node.command()));
    nodes.iter_mut().for_each(Server::wait_until_ready);
    let mut client = Roamer::new(&nodes[0]);
    for (key, count) in keys.iter().zip(counts) {
        let stored = client.ask(&format!("GET {key}")).parse().unwrap();
        assert!((count..=count + 32).contains(&stored), "{stored} after {count}");
    }
}
