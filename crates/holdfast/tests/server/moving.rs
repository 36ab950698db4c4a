//! Export, import and `REPLICAOF`, as far as they can be tried without another server.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::backups::Archive;
use crate::fixture::*;

const LIBRARY: &str =
    r##""#!lua name=own\nredis.register_function('seven', function() return 7 end)""##;

fn fill(server: &Server) {
    server.write_keys(0..3000);
    let mut client = server.connect();
    assert_eq!(client.ask(&format!("FUNCTION LOAD {LIBRARY}")), "own");
    client.ask("SELECT 3");
    client.ask("HSETEX hash PXAT 4000000000000 FIELDS 1 name value");
    (0..3000).for_each(|number| client.queue(&["RPUSH", "list", &format!("{number:0100}")]));
    (0..3000).for_each(|_| _ = client.next());
}

fn assert_filled(server: &Server) {
    server.assert_keys(0..3000);
    let mut client = server.connect();
    client.ask("SELECT 3");
    let replies = ["FCALL seven 0", "HPEXPIRETIME hash FIELDS 1 name", "LLEN list"];
    assert_eq!(replies.map(|request| client.ask(request)), ["7", "[4000000000000]", "3000"]);
}

#[test]
fn an_export_from_any_kind_of_node_can_be_imported() {
    on_each_kind_of_node(|server, _| {
        fill(server);
        let mut copy = Server::new("");
        let file = copy.home.path().join("out.rdb").display().to_string();
        assert_has(server.operate(&format!("export {file}")).unwrap(), "exported 3002 keys");
        assert_has(copy.offline(&format!("import {file}")).unwrap(), "imported 3002 keys");
        copy.start();
        assert_filled(&copy);
    });
}

#[test]
fn a_dump_in_a_fresh_directory_is_imported_once_and_reaches_joiners() {
    let mut source = Server::running("");
    fill(&source);
    source.kill();
    let mut server = Server::new("--durability off");
    let dump = server.dir().join("dump.rdb").display().to_string();
    fs::create_dir(server.dir()).unwrap();
    source.offline(&format!("export {dump} --for redis")).unwrap();
    server.start();
    assert_filled(&server);
    server.flags.clear();
    server.crash_and_start();
    let joiner = Server::running(&format!("--learner yes --join {}", server.address()));
    assert_filled(&joiner);
    assert_eq!(server.ask("DEL key:1"), "1");
    server.crash_and_start();
    assert_eq!(server.ask("EXISTS key:1 key:2"), "1");
    server.stop();
    assert_has(server.offline(&format!("import {dump}")).unwrap_err(), "already holds");
}

#[test]
fn an_import_that_fails_at_the_last_byte_leaves_nothing() {
    let (source, server) = (Server::running(""), Server::new(""));
    fill(&source);
    let file = server.home.path().join("out.rdb");
    source.operate(&format!("export {}", file.display())).unwrap();
    flip_bit(&file, fs::metadata(&file).unwrap().len() - 1);
    assert_has(server.offline(&format!("import {}", file.display())).unwrap_err(), "checksum");
    assert!(server.files().is_empty());
}

#[test]
fn a_group_that_follows_a_server_refuses_writes_and_expires_nothing_even_after_a_failover() {
    let (mut nodes, source) = (group(""), Server::running(""));
    let mut client = nodes[1].connect();
    client.ask("SET key value PX 1500");
    let follow = format!("REPLICAOF 127.0.0.1 {}", source.port);
    assert_eq!(client.ask(&follow), "OK");
    assert_has(client.ask(&follow), "Already connected");
    nodes.remove(0).kill();
    settle(&mut nodes, 3);
    for write in ["DEL key", "EVAL \"redis.call('DEL', 'key')\" 0", "FLUSHALL"] {
        assert_has(client.ask(write), "READONLY");
    }
    // Holdfast sends no stream, and says so.
    wait_until("the link has failed", || nodes[0].ask("INFO replication").contains("only its own"));
    assert_eq!(nodes[0].ask("ROLE"), format!("[slave 127.0.0.1 {} connect -1]", source.port));
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(client.ask("GET key"), "value");
    assert_eq!(client.ask("REPLICAOF NO ONE"), "OK");
    assert_eq!([client.ask("GET key"), client.ask("SET key new")], ["nil", "OK"]);
}

/// Has `server` follow a source that announces a full copy. The file is for the caller to send.
fn announce_copy(server: &Server) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    server.ask(&format!("REPLICAOF 127.0.0.1 {}", listener.local_addr().unwrap().port()));
    let (mut link, _) = listener.accept().unwrap();
    link.write_all(b"+OK\r\n").unwrap();
    let mut said = Vec::new();
    for (request, answer) in
        [("psync2", "+OK"), ("version", "+OK"), ("PSYNC", "+FULLRESYNC history 0")]
    {
        while !said.ends_with(request.as_bytes()) {
            let mut byte = [0];
            link.read_exact(&mut byte).unwrap();
            said.extend(byte);
        }
        write!(link, "{answer}\r\n").unwrap();
    }
    wait_until("it awaits the file", || {
        server.number("replication", "master_sync_in_progress") == 1
    });
    link
}

#[test]
fn a_cut_over_has_to_be_forced_while_the_full_copy_is_on_its_way() {
    let mut server = Server::running("");
    let _link = announce_copy(&server);
    assert_has(server.ask("REPLICAOF NO ONE"), "incomplete");
    server.crash_and_start();
    assert_has(server.ask("REPLICAOF NO ONE"), "incomplete");
    assert_eq!(server.ask("REPLICAOF NO ONE FORCE"), "OK");
}

#[test]
fn part_of_a_full_copy_is_neither_exported_nor_restored() {
    let (archive, mut server) = (Archive::new(), Server::running(""));
    let path = server.home.path().join("out.rdb");
    let export = format!("export {}", path.display());
    server.write_keys(0..100);
    server.operate(&export).unwrap();
    server.ask("CONFIG SET maxmemory 1");
    archive.follow(&mut server, |server| {
        let (file, mut link) = (fs::read(&path).unwrap(), announce_copy(server));
        link.write_all(&[format!("${}\r\n", file.len()).as_bytes(), &file].concat()).unwrap();
        wait_until("it halts", || server.number("replication", "slave_halted") == 1);
    });
    server.stop();
    assert_has(server.offline(&export).unwrap_err(), "only part of a full copy");
    assert_has(archive.restore("").err().unwrap(), "only part of a full copy");
}
