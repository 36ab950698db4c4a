//! What clients of a group see, before and after its leader changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use client::Frame;
use rustix::process::Signal;

use crate::fixture::{
    Server, Talk, assert_has, big_value, count_up, group, settle, wait_for_counting, wait_until,
};

#[test]
fn a_follower_forwards_with_the_connections_database_and_protocol() {
    let nodes = group("");
    let mut client = nodes[1].connect();
    client.send("SET k 0\r\nSELECT 5\r\nINCR k\r\nNOTHING\r\nECHO e\r\nCLIENT REPLY SKIP\r\nINCR k\r\nINCR k\r\n");
    let replies = [(); 6].map(|()| client.next().chars().take(4).collect::<String>());
    assert_eq!(replies, ["OK", "OK", "1", "-ERR", "e", "3"]);
    assert_has(client.ask("HELLO 3"), "role replica");
    assert_eq!(client.call(&["GET", "absent"]).unwrap(), Frame::Null);
    assert_eq!(nodes[2].ask("GET k"), "0");
}

#[test]
fn big_values_and_long_pipelines_pass_through_a_follower() {
    let mut nodes = group("");
    let value = big_value(24 << 20);
    let reply = nodes[1].connect().call(&[&b"SET"[..], b"big", &value]).unwrap();
    assert_eq!(reply.text(), Some("OK"));
    nodes[2].write_keys(0..30_000);
    nodes[0].kill();
    for node in &nodes[1..] {
        assert!(node.connect().call(&["GET", "big"]).unwrap().bytes() == Some(&value));
        node.assert_keys(0..30_000);
    }
}

#[test]
fn readonly_reads_are_answered_by_the_follower_and_never_stale() {
    let nodes = group("");
    let (mut writer, mut reader) = (nodes[0].connect(), nodes[1].connect());
    assert_eq!(reader.ask("READONLY"), "OK");
    for _ in 0..200 {
        assert_eq!(writer.ask("INCR n"), reader.ask("GET n"));
    }
    assert!(nodes[1].number("stats", "total_commands_forwarded") < 100);
    reader.send("GET n\r\nINCR n\r\nGET n\r\n");
    assert_eq!([reader.next(), reader.next(), reader.next()], ["200", "201", "201"]);
}

/// A client of a follower must see every increment once, with no error and no closed connection.
fn count_through(end_leader: fn(&mut Server)) -> Vec<Server> {
    let mut nodes = group("--leader-wait 30000");
    let (client, is_over) = (nodes[1].connect(), Arc::new(AtomicBool::new(false)));
    let writer = thread::spawn({
        let is_over = is_over.clone();
        move || count_up(client, "n", || is_over.load(SeqCst))
    });
    wait_for_counting(&nodes[0], "n");
    end_leader(&mut nodes[0]);
    wait_for_counting(&nodes[2], "n");
    is_over.store(true, SeqCst);
    assert_eq!(writer.join().unwrap().to_string(), nodes[2].ask("GET n"));
    nodes
}

#[test]
fn a_killed_leader_costs_a_followers_clients_nothing() {
    let mut nodes = count_through(Server::kill);
    nodes[0].start();
    let mut client = nodes[0].connect();
    assert_eq!([client.ask("READONLY"), client.ask("GET n")], ["OK", &nodes[1].ask("GET n")]);
}

#[test]
fn a_leader_that_is_stopped_hands_over_first() {
    let nodes = count_through(Server::stop);
    assert_has(nodes[0].log(), "handing leadership to");
}

#[test]
fn a_paused_leader_wakes_to_give_no_stale_read() {
    let mut nodes = group("");
    let mut client = nodes[0].connect();
    assert_eq!(client.ask("SET k old"), "OK");
    nodes[0].signal(Signal::STOP);
    settle(&mut nodes[1..], 3);
    assert_eq!(nodes[1].ask("SET k new"), "OK");
    client.send("GET k\r\n");
    nodes[0].signal(Signal::CONT);
    // It may also close the connection.
    if let Ok(reply) = client.receive() {
        assert_eq!(reply.text(), Some("new"));
    }
    assert_eq!(nodes[0].ask("GET k"), "new");
}

#[test]
fn without_a_leader_requests_get_an_error_that_is_true() {
    let mut nodes = group("");
    nodes[..2].iter_mut().for_each(Server::kill);
    wait_until("it has no leader", || nodes[2].info("consensus", "leader").is_empty());
    let mut client = nodes[2].connect();
    assert_eq!(client.ask("CONFIG SET leader-wait 200"), "OK");
    for request in ["SET k v", "GET k", "READONLY", "GET k"] {
        let expected = if request == "READONLY" { "OK" } else { "-CLUSTERDOWN" };
        assert_has(client.ask(request), expected);
    }
    assert_eq!(client.ask("SENTINEL GET-MASTER-ADDR-BY-NAME holdfast"), "nil");
    assert_has(client.ask("SENTINEL CKQUORUM holdfast"), "-NOQUORUM");
    assert_has(nodes[2].operate("status").unwrap(), "knows of no leader");
    nodes[0].start();
    nodes.swap(1, 2);
    settle(&mut nodes[..2], 3);
    assert_eq!(client.ask("GET k"), "nil");
}

#[test]
fn a_leader_without_a_majority_acknowledges_nothing() {
    let mut nodes = group("--leader-wait 200");
    let mut client = nodes[0].connect();
    nodes[1..].iter_mut().for_each(Server::kill);
    match client.call(&["SET", "k", "v"]) {
        Ok(reply) => assert_has(reply.to_string(), "CLUSTERDOWN"),
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof),
    }
    nodes[0].stop();
}

#[test]
fn sentinel_commands_name_the_leader_and_announce_the_next() {
    let mut nodes = group("");
    let old = nodes[0].port;
    for node in &nodes {
        assert_eq!(
            node.ask("SENTINEL GET-MASTER-ADDR-BY-NAME holdfast"),
            format!("[127.0.0.1 {old}]")
        );
        assert_has(node.ask("SENTINEL MASTERS"), &format!("name holdfast ip 127.0.0.1 port {old}"));
        assert_eq!(node.ask("SENTINEL REPLICAS holdfast").matches("flags slave").count(), 2);
        assert_eq!(node.ask("SENTINEL SENTINELS holdfast").matches("flags sentinel").count(), 2);
        assert_eq!(node.ask("SENTINEL MASTER other"), "-ERR No such master with that name");
    }
    let mut subscribers = [nodes[1].connect(), nodes[2].connect()];
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.ask("SUBSCRIBE +switch-master"), "[subscribe +switch-master 1]");
    }
    nodes[0].kill();
    settle(&mut nodes[1..], 3);
    let message =
        format!("[message +switch-master holdfast 127.0.0.1 {old} 127.0.0.1 {}]", nodes[1].port);
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.next(), message));
    assert_has(nodes[2].ask("SENTINEL REPLICAS holdfast"), "s_down");
}

#[test]
fn role_and_wait_count_real_copies() {
    let mut nodes = group("");
    assert_has(nodes[0].ask("ROLE"), &format!("[127.0.0.1 {} ", nodes[2].port));
    assert_has(nodes[1].ask("ROLE"), &format!("[slave 127.0.0.1 {} connected ", nodes[0].port));
    let mut clients = [nodes[0].connect(), nodes[1].connect()];
    for client in &mut clients {
        let replies = ["SET k 1", "WAIT 2 0", "WAITAOF 1 2 0"].map(|request| client.ask(request));
        assert_eq!(replies, ["OK", "2", "[1 2]"]);
    }
    nodes[2].kill();
    for client in &mut clients {
        let requests = ["SET k 2", "WAITAOF 1 1 0", "WAIT 2 100"];
        assert_eq!(requests.map(|request| client.ask(request)), ["OK", "[1 1]", "1"]);
    }
}
