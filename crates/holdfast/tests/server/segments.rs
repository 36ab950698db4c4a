//! Flash segments as files: sent to joiners, damaged, repaired, and cleaned.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use client::{Client, Frame};

use crate::fixture::{Server, Talk, assert_has, flip_bit, group, settle, wait_until};

const FLAGS: &str = "--maxmemory 3mb --flash-size 256mb";
const VALUE_BYTES: usize = 16_000;
/// Ten times the memory.
const KEYS: u32 = 2000;
/// Twice the memory.
const FEW_KEYS: u32 = 400;

fn value(number: u32) -> Vec<u8> {
    let mut bytes = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(number.into()).fill(&mut bytes);
    bytes
}

fn write(server: &Server, numbers: impl Iterator<Item = u32>) {
    let mut client = server.connect();
    for batch in Vec::from_iter(numbers).chunks(20) {
        batch
            .iter()
            .for_each(|&n| client.queue(&["SET".into(), format!("key:{n}").into(), value(n)]));
        batch.iter().for_each(|_| assert_eq!(client.next(), "OK"));
    }
}

/// The keys that cannot be read, each with its error. No other may be wrong.
fn unreadable(mut client: Client, numbers: Range<u32>) -> Vec<(String, String)> {
    assert_eq!(client.ask("READONLY"), "OK");
    let read = |number| match client.call(&["GET", &format!("key:{number}")]).unwrap() {
        Frame::Error(error) => Some((format!("key:{number}"), error)),
        reply => {
            assert!(reply == Frame::Bulk(value(number)), "key:{number} is wrong");
            None
        }
    };
    numbers.filter_map(read).collect()
}

/// The biggest first.
fn segments(server: &Server) -> Vec<(u64, PathBuf)> {
    let entries = fs::read_dir(server.dir()).unwrap().flatten();
    let segments =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("flash-"));
    let mut sized =
        Vec::from_iter(segments.filter_map(|it| Some((it.metadata().ok()?.len(), it.path()))));
    sized.sort_by(|a, b| b.cmp(a));
    sized
}

/// Starts it anew so that every value is cold, and flips a bit in one of them.
fn damage_one_value(server: &mut Server) -> PathBuf {
    assert_eq!(server.ask("SAVE"), "OK");
    server.stop();
    let path = segments(server).remove(0).1;
    flip_bit(&path, 8000);
    assert_has(server.offline("check").unwrap_err(), path.to_str().unwrap());
    server.start();
    path
}

#[test]
fn a_single_node_names_the_damaged_key_and_is_sound_once_that_is_gone() {
    for backend in ["auto", "poll"] {
        let mut server = Server::running(&format!("{FLAGS} --io-backend {backend}"));
        write(&server, 0..FEW_KEYS);
        let path = damage_one_value(&mut server);
        let name = path.file_name().unwrap().to_str().unwrap();
        let [(key, error)] = &unreadable(server.connect(), 0..FEW_KEYS)[..] else { panic!() };
        [key, name].into_iter().for_each(|part| assert_has(error, part));
        wait_until("it is logged", || server.log().contains(name));
        assert_eq!(server.number("flash", "flash_damaged"), 1);

        assert_eq!(server.ask(&format!("DEL {key}")), "1");
        wait_until("the segment is gone", || !path.exists());
        assert_eq!(server.number("flash", "flash_damaged"), 0);
        server.stop();
        assert_has(server.offline("check").unwrap(), "segments");
    }
}

#[test]
fn a_member_repairs_its_segments_while_it_runs() {
    let mut nodes = group(FLAGS);
    write(&nodes[0], 0..FEW_KEYS);
    assert_eq!(nodes[0].ask("WAIT 2 0"), "2");
    for should_lead in [false, true] {
        let (id, address) = (nodes[1].info("consensus", "node_id"), nodes[1].address());
        let path = damage_one_value(&mut nodes[1]);
        settle(&mut nodes, 3);
        let node = nodes.iter().find(|node| node.address() == address).unwrap();
        if should_lead {
            wait_until("it leads", || node.operate(&format!("transfer {address}")).is_ok());
        }
        assert_eq!(unreadable(node.connect(), 0..FEW_KEYS), []);
        wait_until("it is repaired", || node.number("flash", "flash_repairs") > 0);
        wait_until("the damage is gone", || node.number("flash", "flash_damaged") == 0);
        assert_eq!(unreadable(node.connect(), 0..FEW_KEYS), []);
        assert_eq!(node.info("consensus", "node_id"), id);
        assert_has(node.log(), path.file_name().unwrap().to_str().unwrap());
        settle(&mut nodes, 3);
    }
}

#[test]
fn a_missing_segment_is_refused_and_a_stray_one_is_removed() {
    let mut server = Server::running(FLAGS);
    write(&server, 0..FEW_KEYS);
    assert_eq!(server.ask("SAVE"), "OK");
    server.stop();
    let (path, stray) =
        (segments(&server).remove(0).1, server.dir().join("flash-0000000000000001"));
    fs::rename(&path, &stray).unwrap();
    assert_has(server.refusal(), "is missing");
    fs::copy(&stray, &path).unwrap();
    server.start();
    assert!(!stray.exists());
    assert_eq!(unreadable(server.connect(), 0..FEW_KEYS), []);
}

#[test]
fn a_joiner_gets_ten_times_its_memory_as_segments() {
    // Or it would get the whole log, which is kept for readers of changes.
    let mut nodes = vec![Server::running(&format!("{FLAGS} --changes-window 0"))];
    write(&nodes[0], 0..KEYS);
    write(&nodes[0], 0..KEYS / 4);
    assert_eq!(nodes[0].ask("SAVE"), "OK");
    for flags in [FLAGS, ""] {
        nodes.push(Server::running(&format!("{flags} --join {}", nodes[0].address())));
    }
    assert_has(nodes[1].log(), "fetching a checkpoint");
    assert!(nodes[1].number("memory", "used_memory") < 6 << 20);
    wait_until("a node without flash has no segments", || segments(&nodes[2]).is_empty());
    for node in &mut nodes[1..] {
        node.crash_and_start();
        assert_eq!(unreadable(node.connect(), 0..KEYS), []);
    }
}

#[test]
fn overwrites_go_on_in_a_flash_that_is_little_larger_than_the_data() {
    const SIZE_BYTES: u64 = 12 << 20;
    for durability in ["sync", "off"] {
        let flags = format!("--maxmemory 3mb --flash-size {SIZE_BYTES} --durability {durability}");
        let (mut server, mut random) = (Server::running(&flags), fastrand::Rng::with_seed(1));
        write(&server, 0..500);
        for _ in 0..20 {
            write(&server, (0..100).map(|_| random.u32(..500)));
            assert!(server.number("flash", "flash_used_bytes") <= SIZE_BYTES);
        }
        assert!(server.number("flash", "flash_moved_bytes") > 0);
        assert_eq!(unreadable(server.connect(), 0..500), []);
        server.kill();
        assert_eq!(server.files().is_empty(), durability == "off");
    }
}
