//! Big work in slices: what its clients and their neighbours see.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use client::{Client, Frame};
use history::{History, Lists, Token};

use crate::fixture::{
    Server, Talk, assert_has, big_value, group, on_each_kind_of_node, wait_until,
};

/// A list of them is more than the buffers of a socket hold.
const LONG_ELEMENTS: usize = 400;
const LONG_ELEMENT_BYTES: usize = 50_000;

fn fill(client: &mut Client, command: &str, elements: impl Iterator<Item = String>) {
    let words = Vec::from_iter(command.split(' ').map(str::to_owned).chain(elements));
    assert!(client.call(&words).unwrap().integer().is_some());
}

fn fill_long_list(client: &mut Client) {
    let elements = (0..LONG_ELEMENTS).map(|n| format!("{n:0LONG_ELEMENT_BYTES$}"));
    fill(client, "RPUSH long", elements);
}

/// Has the client ask for the long list, and waits until the reply has begun.
fn begin_reading(client: &mut Client, after: &str) {
    client.send(format!("LRANGE long 0 -1\r\n{after}"));
    client.stream().peek(&mut [0]).unwrap();
}

fn assert_long_list(reply: Frame) {
    let numbers =
        reply.items().unwrap().iter().map(|it| it.text().unwrap().parse::<usize>().unwrap());
    assert!(numbers.eq(0..LONG_ELEMENTS));
}

#[test]
fn a_reply_that_waits_for_its_reader_stays_whole_and_of_one_instant() {
    on_each_kind_of_node(|server, other| {
        let (mut reader, mut writer) = (server.connect(), other.connect());
        fill_long_list(&mut writer);
        for reads_locally in ["READWRITE", "READONLY"] {
            for request in ["HELLO 3", "SUBSCRIBE news", reads_locally] {
                reader.ask(request);
            }
            begin_reading(&mut reader, "LLEN long\r\n");
            assert_eq!(writer.ask("LSET long -1 changed"), "OK");
            writer.ask("PUBLISH news meanwhile");
            assert_long_list(reader.receive().unwrap());
            let mut after = [reader.next(), reader.next()];
            after.sort();
            assert_eq!(after, ["400", "[message news meanwhile]"]);
            writer.ask("DEL long");
            fill_long_list(&mut writer);
        }
    });
}

#[test]
fn the_slowest_readers_are_closed_and_their_views_freed() {
    let server = Server::running("--durability off --threads 1 --slow-reader-limit 8mb");
    let (mut writer, mut slow) = (server.connect(), Vec::new());
    for _ in 0..4 {
        fill_long_list(&mut writer);
        slow.push(server.connect());
        begin_reading(slow.last_mut().unwrap(), "");
        writer.ask("DEL long");
    }
    let closed = || server.number("stats", "client_output_buffer_limit_disconnections");
    wait_until("three are closed", || closed() == 3);
    assert_has(server.log(), "slow-reader-limit");
    assert!(server.number("memory", "mem_clients_normal") > 8 << 20);
    assert_long_list(slow.pop().unwrap().receive().unwrap());
    assert!(slow.iter_mut().all(|client| client.receive().is_err()));
    wait_until("all is freed", || {
        server.number("memory", "lazyfree_pending_objects") == 0
            && server.number("memory", "used_memory_held") < 1 << 20
    });
}

#[test]
fn readers_of_a_value_that_its_key_still_holds_cost_little() {
    let server = Server::running("--durability off --threads 1 --slow-reader-limit 8mb");
    fill_long_list(&mut server.connect());
    let mut readers = Vec::from_iter((0..4).map(|_| server.connect()));
    readers.iter_mut().for_each(|reader| begin_reading(reader, ""));
    wait_until("they are counted", || server.number("memory", "mem_clients_normal") > 0);
    assert!(server.number("memory", "mem_clients_normal") < 4 << 20);
    readers.iter_mut().for_each(|reader| assert_long_list(reader.receive().unwrap()));
}

#[test]
fn a_store_and_the_writers_of_its_source_both_get_through() {
    on_each_kind_of_node(|server, other| {
        let (mut storer, is_over) = (server.connect(), AtomicBool::new(false));
        fill(&mut storer, "SADD a", (0..5000).map(|n| format!("a{n}")));
        fill(&mut storer, "SADD b", (0..5000).map(|n| format!("b{n}")));
        let added = AtomicU64::new(0);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut writer = other.connect();
                while !is_over.load(SeqCst) {
                    assert_eq!(writer.ask(&format!("SADD a {}", added.load(SeqCst))), "1");
                    added.fetch_add(1, SeqCst);
                }
            });
            let mut wanted = 0;
            let stores = std::iter::repeat_with(|| {
                let least = added.load(SeqCst);
                let stored = storer.ask("SUNIONSTORE both a b").parse::<u64>();
                wanted += u64::from(added.load(SeqCst) > least);
                (wanted, least, stored, added.load(SeqCst) + 1)
            });
            let stores = Vec::from_iter(stores.take_while(|store| store.0 < 4));
            is_over.store(true, SeqCst);
            for (_, least, stored, most) in stores {
                assert!((least..=most).contains(&(stored.unwrap() - 10_000)));
            }
        });
    });
}

#[test]
fn what_was_stored_in_slices_survives_a_crash_and_is_counted_once() {
    let mut server = Server::running("");
    let (mut client, value) = (server.connect(), big_value(3 << 20));
    fill(&mut client, "SADD a", (0..30_000).map(|n| format!("member {n}")));
    assert_eq!(client.ask("SET both old EX 1000"), "OK");
    assert_eq!(client.ask("SUNIONSTORE both a none"), "30000");
    assert_eq!(client.call(&[b"SETEX", &b"text"[..], b"1000", &value]).unwrap().text(), Some("OK"));
    assert_eq!(client.call(&[b"SETNX", &b"text"[..], &value[1..]]).unwrap().integer(), Some(0));
    client.ask("SMEMBERS both");
    for command in ["sunionstore", "smembers", "setex"] {
        assert_has(server.info("commandstats", &format!("cmdstat_{command}")), "calls=1,");
    }
    server.crash_and_start();
    assert_eq!([server.ask("SINTERCARD 2 a both"), server.ask("TTL both")], ["30000", "-1"]);
    assert!(server.connect().call(&["GET", "text"]).unwrap().bytes() == Some(&value));
    assert!(server.ask("TTL text").parse::<i64>().unwrap() > 0);
}

#[test]
fn a_history_of_sliced_reads_and_stores_is_linearizable() {
    let nodes = group("--slice-time 0");
    let (shared, clock) = (Mutex::new((History::new(), Lists::default())), AtomicU64::new(0));
    thread::scope(|scope| {
        for (number, node) in (0..6).zip(nodes.iter().cycle()) {
            let (shared, clock, mut client) = (&shared, &clock, node.connect());
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(number);
                client.ask(if number < 3 { "READONLY" } else { "READWRITE" });
                for _ in 0..100 {
                    let (id, op) = {
                        let ((history, lists), now) =
                            (&mut *shared.lock().unwrap(), clock.fetch_add(1, SeqCst));
                        let op = lists.next_op(Token(now as u32), &mut rng);
                        (history.invoke(number, op.clone(), now), op)
                    };
                    let request = Lists::request(&op);
                    let reply = client.call(&Vec::from_iter(request.split(' '))).unwrap();
                    let (history, _) = &mut *shared.lock().unwrap();
                    history.complete(
                        id,
                        Lists::plain_reply(&op, reply),
                        clock.fetch_add(1, SeqCst),
                    );
                }
            });
        }
    });
    assert_eq!(shared.into_inner().unwrap().0.check().unwrap().answered, 600);
}
