//! Keyspace notifications, on a single node and across a group.

use client::Client;

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node, wait_until};

/// Turns events on and subscribes, both on `near`.
fn subscriber(near: &Server, far: &Server, classes: &str) -> Client {
    let mut client = near.connect();
    assert_eq!(client.ask(&format!("CONFIG SET notify-keyspace-events {classes}")), "OK");
    client.ask("PSUBSCRIBE __key*");
    wait_until("the group knows", || far.ask("PUBSUB NUMPAT") == "1");
    client
}

#[track_caller]
fn assert_events(subscriber: &mut Client, expected: &[&str]) {
    for event in expected {
        assert_eq!(subscriber.next(), format!("[pmessage __key* __keyevent@{event}]"));
    }
}

#[test]
fn commands_transactions_scripts_and_woken_pops_notify_in_order() {
    on_each_kind_of_node(|near, far| {
        let (mut events, mut client) = (subscriber(near, far, "EA"), far.connect());
        let mut waiter = near.connect();
        waiter.send("BLPOP l 0\r\n");
        wait_until("it waits", || near.number("clients", "blocked_clients") == 1);
        for request in [
            "SET k 1",
            "RPUSH l a",
            "MULTI",
            "INCR k",
            "MOVE k 2",
            "EXEC",
            "EVAL \"redis.call('sadd','s','a');redis.call('spop','s')\" 0",
        ] {
            client.ask(request);
        }
        assert_events(&mut events, &["0__:set k", "0__:rpush l", "0__:lpop l", "0__:del l"]);
        assert_events(&mut events, &["0__:incrby k", "0__:move_from k", "2__:move_to k"]);
        assert_events(&mut events, &["0__:sadd s", "0__:spop s", "0__:del s"]);
    });
}

#[test]
fn expiry_and_misses_notify_without_a_write() {
    on_each_kind_of_node(|near, far| {
        let (mut events, mut client) = (subscriber(near, far, "Exm"), near.connect());
        client.ask("SET k v PX 1");
        assert_events(&mut events, &["0__:expired k"]);
        client.ask("HSETEX h PX 1 FIELDS 1 f v");
        assert_events(&mut events, &["0__:hexpired h"]);
        client.ask("READONLY");
        assert_eq!(client.ask("GET k"), "nil");
        assert_events(&mut events, &["0__:keymiss k"]);
    });
}

#[test]
fn a_followers_classes_outlast_the_leader_and_end_when_it_says() {
    let mut nodes = group("");
    let mut events = subscriber(&nodes[1], &nodes[0], "E$");
    nodes[0].stop();
    nodes[2].ask("SET a 1");
    assert_events(&mut events, &["0__:set a"]);
    let mut client = nodes[1].connect();
    for request in ["CONFIG SET notify-keyspace-events E", "SET b 1", "PUBLISH __keyevent@end x"] {
        client.ask(request);
    }
    assert_events(&mut events, &["end x"]);
    assert_has(client.ask("CONFIG SET notify-keyspace-events EQ"), "Invalid event class");
}
