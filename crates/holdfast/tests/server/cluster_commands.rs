//! What clients and operators are told of a cluster.

use keyspace::Slot;

use crate::fixture::{Server, Talk, assert_has, wait_until};

const ENABLED: &str = "--cluster-enabled yes";

#[test]
fn a_plain_group_refuses_what_is_about_clusters() {
    let server = Server::running("");
    for request in [
        "ASKING",
        "CLUSTER SLOTS",
        "CLUSTER MYID",
        "CLUSTER KEYSLOT a",
        "CLUSTER COUNTKEYSINSLOT 1",
        "CLUSTER GETKEYSINSLOT 1 1",
        "CLUSTER MEET a 1",
        "HOLDFAST PLAN",
    ] {
        assert_eq!(server.ask(request), "-ERR This instance has cluster support disabled");
    }
    assert_has(server.operate("cluster status").unwrap_err(), "does not have cluster-enabled");
}

#[test]
fn a_single_node_is_the_primary_of_every_slot() {
    let server = Server::running(ENABLED);
    let (mut client, port, slot) = (server.connect(), server.port, Slot::of(b"a"));
    assert_eq!(client.ask("MSET {a}1 x {a}2 y"), "OK");
    wait_until("every slot is served", || client.ask("CLUSTER INFO").contains("cluster_state:ok"));
    let id = client.ask("CLUSTER MYID");
    assert_eq!(id.len(), 40);
    assert_eq!(client.ask("CLUSTER SLOTS"), format!("[[0 16383 [127.0.0.1 {port} {id} []]]]"));
    let shard = format!("[[slots [0 16383] nodes [[id {id} port {port} ip 127.0.0.1 ");
    assert_has(client.ask("CLUSTER SHARDS"), &shard);
    let line = client.ask("CLUSTER NODES");
    assert_has(&line, &format!("{id} 127.0.0.1:{port}@{} myself,master - ", server.peer_port));
    assert!(line.ends_with(" connected 0-16383\n"), "{line}");
    assert_eq!(client.ask(&format!("CLUSTER REPLICAS {id}")), "[]");
    assert_has(client.ask("HELLO"), "mode cluster role master");
    assert_eq!(server.info("server", "redis_mode"), "cluster");

    assert_eq!(client.ask("CLUSTER KEYSLOT {a}1"), slot.to_string());
    assert_eq!(
        client.ask("EVAL \"return redis.call('CLUSTER', 'KEYSLOT', 'a')\" 1 a"),
        slot.to_string()
    );
    assert_eq!(client.ask(&format!("CLUSTER COUNTKEYSINSLOT {slot}")), "2");
    assert_eq!(client.ask("CLUSTER COUNTKEYSINSLOT 0"), "0");
    assert!(
        ["[{a}1]", "[{a}2]"].contains(&&*client.ask(&format!("CLUSTER GETKEYSINSLOT {slot} 1")))
    );
    assert_eq!(client.ask("CLUSTER COUNTKEYSINSLOT 16384"), "-ERR Invalid slot");
    assert_eq!(client.ask("CLUSTER GETKEYSINSLOT 1 -1"), "-ERR Invalid slot or number of keys");
    assert_has(
        client.ask("CLUSTER ADDSLOTS 1"),
        "the cluster assigns and moves its slots by itself",
    );
    assert_eq!(client.ask("REPLICAOF NO ONE"), "-ERR REPLICAOF not allowed in cluster mode.");
    assert_has(client.ask("CLUSTER MEET 127.0.0.1 1"), "--join HOST:PORT");

    assert_has(server.operate("cluster status").unwrap(), "unmet: replicas: ");
    assert_has(server.operate("cluster drain nobody").unwrap_err(), "no such node");
    let refusal = |words| server.operate(&format!("cluster {words} {}", server.address()));
    assert_has(refusal("drain").unwrap_err(), "add a node first");
    assert_has(refusal("safe-to-stop").unwrap_err(), "would be left with 0 of its 1 voters");
}
