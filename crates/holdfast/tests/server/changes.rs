//! `CHANGES` and `holdfast changes`, on one node and in a plain group.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use client::{Client, Frame};
use keyspace::codec::Put;
use serde_json::{Value, json};

use crate::backups::Archive;
use crate::fixture::*;

/// What `holdfast changes` prints, up to the newest change.
#[track_caller]
pub fn changes(server: &Server, from: &str) -> Vec<Value> {
    let printed = server.operate(&format!("changes --no-follow --json --from {from}")).unwrap();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn cursor(change: &Value) -> &str {
    change["cursor"].as_str().unwrap()
}

pub fn now(server: &Server) -> String {
    read(&mut server.connect(), "now").0
}

/// The next cursor, each change's `op` and `key`, and whether there are more.
#[track_caller]
fn read(client: &mut Client, arguments: &str) -> (String, String, bool) {
    client.queue(&Vec::from_iter(["CHANGES", "READ"].into_iter().chain(arguments.split(' '))));
    page(client)
}

#[track_caller]
fn page(client: &mut Client) -> (String, String, bool) {
    let reply = client.receive().unwrap();
    let Some([cursor, Frame::Array(changes), more]) = reply.items() else { panic!("{reply}") };
    let brief = |change: &Frame| {
        let field =
            |name| change.items()?.chunks(2).find(|it| it[0].text() == Some(name))?[1].text();
        [field("op"), field("key"), field("from")]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let briefs = Vec::from_iter(changes.iter().map(brief)).join(", ");
    (cursor.text().unwrap().to_owned(), briefs, more.integer() == Some(1))
}

#[track_caller]
fn run_all(client: &mut Client, requests: &[&str]) {
    for request in requests {
        let reply = client.ask(request);
        assert!(!reply.starts_with('-'), "{request}: {reply}");
    }
}

/// Writes more than a log file holds, and has the log trimmed.
fn outgrow_a_log_file(server: &Server) {
    let (mut client, value) = (server.connect(), big_value(1 << 20));
    (0..34).for_each(|_| _ = client.call(&[b"SET", &b"filler"[..], &value]).unwrap());
    assert_eq!(client.ask("SAVE"), "OK");
}

#[test]
fn every_change_has_the_form_that_is_promised() {
    let server = Server::running("");
    let mut client = server.connect();
    for line in include_str!("changes.txt").split("\n> ").skip(1) {
        let (request, expected) = line.split_once('\n').unwrap_or((line, ""));
        let before = now(&server);
        run_all(&mut client, &[request]);
        let mut found = changes(&server, &before);
        for change in &mut found {
            let fields = change.as_object_mut().unwrap();
            assert!(fields.remove("cursor").is_some() && fields.remove("last").is_some());
            assert!(fields.remove("time").unwrap().as_u64() > Some(1_700_000_000_000));
            fields.retain(|name, value| (name.as_str(), &*value) != ("db", &json!(0)));
            fields.retain(|name, _| !["seen_at", "active_at"].contains(&name.as_str()));
        }
        let expected = expected.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
        assert_eq!(found, Vec::from_iter(expected), "{request}");
    }
}

#[test]
fn a_reader_goes_on_after_any_change_on_any_member_and_after_restarts() {
    let mut nodes = group("");
    let mut client = nodes[1].connect();
    client.send("SET a 1\r\nSET b 2\r\nRENAME a c\r\nONCE t MSET d 1 e 2\r\nPUBLISH c m\r\n");
    (0..5).for_each(|_| _ = client.next());
    client.call(&[b"SET", &b"long"[..], &[b'x'; 600_000]]).unwrap();
    run_all(&mut client, &["ACL SETUSER u", "SCRIPT LOAD return", "CHANGES CREATE s", "DEL long"]);
    let all = changes(&nodes[0], "start");
    let keys = Vec::from_iter(all.iter().map(|it| it["key"].as_str().unwrap()));
    assert_eq!(keys, ["a", "b", "c", "a", "d", "e", "long", "long"]);
    assert_eq!([4, 5].map(|at| all[at]["last"].clone()), [false, true]);

    nodes[0].kill();
    assert_eq!(nodes[2].ask("SAVE"), "OK");
    nodes[2].stop();
    [0, 2].into_iter().for_each(|at| nodes[at].start());
    for (at, change) in all.iter().enumerate() {
        assert!(changes(&nodes[at % 3], cursor(change)) == all[at + 1..], "after change {at}");
    }
}

#[test]
fn a_page_ends_only_between_transactions_and_has_only_what_was_asked_for() {
    for flags in ["", "--durability async"] {
        let server = Server::running(flags);
        let client = &mut server.connect();
        run_all(client, &["MULTI", "SET a 1", "HSET h f v", "SET b 2", "EXEC", "SET gone 1 PX 1"]);
        wait_until("the key expires", || client.ask("EXISTS gone") == "0");
        run_all(client, &["RENAME h a", "FLUSHDB"]);
        let (next, first, more) = read(client, "start COUNT 1");
        assert_eq!((&*first, more), ("set a, hset h, set b", true));
        let (next, rest, more) = read(client, &next);
        assert_eq!((&*rest, more), ("set gone, expired gone, copy a h, del h, flush", false));
        assert_eq!(read(client, &next), (next, String::new(), false));
        assert_eq!(read(client, "start MATCH a MATCH b*").1, "set a, set b, copy a, flush");
        assert_eq!(read(client, "START kind hash KIND expired").1, "hset h, expired gone");
    }
}

#[test]
fn eviction_is_a_change() {
    let server = Server::running("--maxmemory 2mb --maxmemory-policy allkeys-lru");
    server.write_keys(0..30_000);
    let evicted = changes(&server, "start --kind evicted");
    assert!(!evicted.is_empty() && evicted.iter().all(|it| it["op"] == "evicted"));
    assert_eq!(server.ask(&format!("EXISTS {}", evicted[0]["key"])), "0");
}

#[test]
fn a_blocked_reader_wakes_for_what_it_wants_even_from_another_leader() {
    let mut nodes = group("");
    let mut reader = nodes[1].connect();
    let (from, nothing, _) = read(&mut reader, "now BLOCK 1");
    assert_eq!(nothing, "");
    reader.send(format!("CHANGES READ {from} MATCH wanted BLOCK 0\r\nPING\r\n"));
    assert_eq!(nodes[0].ask("SET other 1"), "OK");
    nodes[0].kill();
    assert_eq!(nodes[2].ask("SET wanted 1"), "OK");
    assert_eq!(page(&mut reader).1, "set wanted");
    assert_eq!(reader.next(), "PONG");

    nodes[2].kill();
    assert_eq!(nodes[1].ask("CONFIG SET leader-wait 100"), "OK");
    assert_has(nodes[1].ask(&format!("CHANGES READ {from} MATCH none BLOCK 0")), "-CLUSTERDOWN");
}

#[test]
fn a_user_sees_only_the_keys_that_it_may_read() {
    let server = Server::running("");
    let admin = &mut server.connect();
    let rules = "on >p +@read +changes ~own:* %W~drop:* db=0 (+get ~*)";
    run_all(admin, &[&format!("ACL SETUSER u {rules}"), "MSET own:1 a drop:1 b secret c"]);
    run_all(admin, &["RENAME secret own:2", "COPY own:1 own:3 DB 1", "CHANGES CREATE theirs"]);
    let user = &mut server.log_in("u p");
    let (next, seen, _) = read(user, "start");
    assert_eq!(seen, "set own:1, copy own:2");
    assert_eq!(read(user, "snapshot MATCH *1").1, "snapshot, set own:1, snapshot-end");
    assert_has(user.ask("CHANGES DROP theirs"), "-NOPERM");
    assert_has(user.ask(&format!("CHANGES ACK theirs {next}")), "-NOPERM");
    assert_eq!(user.ask("CHANGES LIST"), "[]");

    user.send(format!("CHANGES READ {next} BLOCK 0\r\n"));
    wait_until("the reader blocks", || admin.ask("CLIENT LIST").contains("cmd=changes|read"));
    run_all(admin, &["ACL SETUSER u resetkeys ~new", "SET own:4 d", "SET new e"]);
    assert_eq!(page(user).1, "set new");
}

#[test]
fn a_subscription_keeps_the_log_within_its_budget_and_a_gap_is_an_error() {
    let mut server = Server::running("--changes-window 0");
    let first = server.ask("CHANGES CREATE mine");
    assert_eq!(server.ask("SET a 1"), "OK");
    outgrow_a_log_file(&server);
    server.crash_and_start();
    let client = &mut server.connect();
    assert_eq!(client.ask("CHANGES CREATE mine"), first);
    let (second, seen, _) = read(client, &format!("{first} COUNT 1"));
    assert_eq!(seen, "set a");
    run_all(client, &[&format!("CHANGES ACK mine {second}"), &format!("CHANGES ACK mine {first}")]);
    assert_has(
        client.ask("CHANGES LIST"),
        &format!("[[name mine user default cursor {second} time 1"),
    );

    run_all(client, &["CONFIG SET changes-budget 1mb", "SAVE"]);
    wait_until("the log is trimmed", || {
        client.ask(&format!("CHANGES READ {second} MATCH none")).starts_with("-TRIMMED")
    });
    assert_has(server.operate(&format!("changes --from {first}")).unwrap_err(), "TRIMMED");
    run_all(client, &["SET b 2"]);
    assert_eq!(read(client, "start MATCH ?").1, "set b");
    assert_eq!([(); 2].map(|()| client.ask("CHANGES DROP mine")), ["1", "0"]);
    assert_has(client.ask(&format!("CHANGES ACK mine {second}")), "no such subscription");
}

#[test]
fn a_member_fetches_what_only_another_has_kept() {
    let mut first = Server::running("");
    let before = now(&first);
    run_all(&mut first.connect(), &["SET a 1", "SAVE"]);
    // From now on, a member that joins is sent the checkpoint.
    first.crash_and_start();
    let join = format!("--join {}", first.address());
    let (mut second, third) = (Server::running(&join), Server::running(&join));
    assert_eq!(first.ask("SET b 2"), "OK");
    assert_eq!(read(&mut second.connect(), &before).1, "set a, set b");
    assert_eq!(read(&mut second.connect(), "start").1, "set a, set b");

    wait_until("all three vote", || third.info("consensus", "voters") == "3");
    first.stop();
    second.crash_and_start();
    assert_eq!(second.ask("CONFIG SET leader-wait 60000"), "OK");
    let mut reader = second.connect();
    reader.send(format!("CHANGES READ {before}\r\n"));
    // Longer than it takes to pass over a silent member.
    std::thread::sleep(std::time::Duration::from_secs(2));
    first.start();
    assert_eq!(page(&mut reader).1, "set a, set b");

    first.stop();
    second.crash_and_start();
    assert_eq!(second.ask("CONFIG SET leader-wait 1500"), "OK");
    assert_has(second.ask(&format!("CHANGES READ {before}")), "-TRIMMED");
}

#[test]
fn the_command_line_keeps_a_subscription_which_may_begin_with_a_snapshot() {
    let server = Server::running("");
    run_all(&mut server.connect(), &["SET a 1", "DEL a", "SET \"\\xc2\\x9b\" 2"]);
    let printed = || {
        let lines = server.operate("changes --subscription s --from snapshot --no-follow").unwrap();
        Vec::from_iter(lines.lines().map(|line| line.split_once("Z ").unwrap().1.to_owned()))
    };
    assert_eq!(printed(), ["snapshot", r#"set "\u009b" value="2""#, "snapshot-end"]);
    assert_has(server.operate("changes --from start --no-follow --json").unwrap(), r#""\u009b""#);
    assert_eq!(server.ask("SADD s m"), "1");
    assert_eq!(printed(), [r#"sadd "s" members=["m"]"#]);
    assert!(printed().is_empty());
}

#[test]
fn what_cannot_be_read_is_refused_with_its_reason() {
    let (mut server, other) = (Server::running(""), Server::running(""));
    let own = now(&server);
    for (request, error) in [
        (&*format!("READ {}", now(&other)), "-BADCURSOR That cursor is of another data set"),
        (&format!("CREATE s {}", now(&other)), "another data set"),
        (&format!("READ {}", &own[..own.len() - 1]), "-BADCURSOR That is no cursor"),
        ("ACK s now", "-BADCURSOR"),
        ("CREATE \"\"", "from 1 to 256 bytes"),
        ("READ now KIND big", "one of generic, string"),
        ("READ now COUNT 0", "positive"),
        ("READ now BLOCK -1", "negative"),
        ("READ now MATCH", "syntax error"),
    ] {
        assert_has(server.ask(&format!("CHANGES {request}")), error);
    }
    let within_snapshot = read(&mut server.connect(), "snapshot COUNT 1").0;
    server.crash_and_start();
    assert_has(server.ask(&format!("CHANGES READ {within_snapshot}")), "-TRIMMED");

    let cache = Server::running("--durability off");
    assert_has(cache.operate("changes").unwrap_err(), "no change feed, because durability is off");
}

#[test]
fn a_cursor_that_is_made_up_gets_an_answer_and_harms_nothing() {
    let server = Server::running("");
    run_all(&mut server.connect(), &["SET a 1"]);
    let dataset = &BASE64_URL_SAFE_NO_PAD.decode(&now(&server)[3..]).unwrap()[..8];
    const MOST: u64 = u64::MAX;
    // The positions, and then a snapshot's holders and its place. See docs/formats.md.
    for (numbers, answer) in [
        (&[1, 0][..], "-BADCURSOR That cursor is past the end"),
        (&[1, MOST - 1, MOST, MOST], "-BADCURSOR That cursor is past the end"),
        (&[1, 2, MOST, MOST], "[v1."),
        (&[0, 1, 7, MOST, MOST, 0, MOST, MOST, MOST], "-TRIMMED"),
        (&[0, 1, 0, 0, 0, MOST, 0, 0, 0], "snapshot-end"),
    ] {
        let mut bytes = dataset.to_vec();
        numbers.iter().for_each(|&number| bytes.put_number(number));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let request = format!("CHANGES READ v1.{}", BASE64_URL_SAFE_NO_PAD.encode(bytes));
        for option in ["", " BLOCK 1"] {
            assert_has(server.ask(&format!("{request}{option}")), answer);
        }
    }
}

#[test]
fn a_restore_begins_a_new_feed_without_subscriptions() {
    let (archive, server) = (Archive::new(), Server::running(""));
    let cursor = server.ask("CHANGES CREATE s");
    assert_eq!(server.ask("SET a 1"), "OK");
    server.operate(&format!("backup {}", archive.location())).unwrap();
    let restored = archive.restore("").unwrap();
    let client = &mut restored.connect();
    assert_eq!(client.ask("CHANGES LIST"), "[]");
    assert_has(client.ask(&format!("CHANGES READ {cursor}")), "another data set");
    assert_eq!(client.ask("SET b 2"), "OK");
    assert_eq!(read(client, "start").1, "set b");
    assert_eq!(read(client, "snapshot MATCH a").1, "snapshot, set a, snapshot-end");
}

#[test]
fn readers_share_one_copy_of_a_long_record() {
    const BYTES: u32 = 8 << 20;
    let server = Server::running("");
    let from = now(&server);
    let mut readers = Vec::from_iter((0..100).map(|_| server.connect()));
    for reader in &mut readers {
        reader.send(format!("CHANGES READ {from} MATCH small BLOCK 0\r\n"));
    }
    let mut writer = server.connect();
    writer.call(&[b"MSET", &b"big"[..], &big_value(BYTES), b"small", b"1"]).unwrap();
    readers.iter_mut().for_each(|reader| assert_eq!(page(reader).1, "set small"));
    #[cfg(target_os = "linux")]
    {
        let status = format!("/proc/{}/status", server.info("server", "process_id"));
        let status = std::fs::read_to_string(status).unwrap();
        let peak = status.split_whitespace().skip_while(|&it| it != "VmHWM:").nth(1).unwrap();
        assert!(peak.parse::<u32>().unwrap() < 40 * (BYTES >> 10), "{peak} KiB");
    }
}
