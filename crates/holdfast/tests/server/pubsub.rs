//! Messages, on a single node and across a group.

use crate::fixture::{Server, Talk, assert_has, big_value, on_each_kind_of_node, wait_until};

#[test]
fn messages_reach_channels_patterns_and_shards_in_order() {
    on_each_kind_of_node(|near, far| {
        let mut subscriber = near.connect();
        assert_eq!(subscriber.ask("SUBSCRIBE news.a"), "[subscribe news.a 1]");
        assert_eq!(subscriber.ask("PSUBSCRIBE news.*"), "[psubscribe news.* 2]");
        assert_eq!(subscriber.ask("SSUBSCRIBE news.a"), "[ssubscribe news.a 1]");
        assert_has(subscriber.ask("GET k"), "only (P|S)SUBSCRIBE");
        wait_until("the group knows", || far.ask("PUBSUB SHARDNUMSUB news.a") == "[news.a 1]");
        let published =
            ["PUBLISH news.a 1", "PUBLISH other 2", "SPUBLISH news.a 3", "PUBLISH news.b 4"];
        assert_eq!(published.map(|request| far.ask(request)), ["2", "0", "1", "1"]);
        let expected = [
            "[message news.a 1]",
            "[pmessage news.* news.a 1]",
            "[smessage news.a 3]",
            "[pmessage news.* news.b 4]",
        ];
        assert_eq!([(); 4].map(|()| subscriber.next()), expected);
        assert_eq!([far.ask("PUBSUB CHANNELS"), far.ask("PUBSUB NUMPAT")], ["[news.a]", "1"]);
        drop(subscriber);
        wait_until("the group knows", || far.ask("PUBLISH news.a 5") == "0");
    });
}

#[test]
fn an_aborted_transaction_publishes_nothing() {
    let server = Server::running("");
    let (mut subscriber, mut client) = (server.connect(), server.connect());
    subscriber.ask("SUBSCRIBE c");
    for request in
        ["WATCH k", "SET k 1", "MULTI", "PUBLISH c no", "EXEC", "MULTI", "PUBLISH c yes", "EXEC"]
    {
        client.ask(request);
    }
    assert_eq!(subscriber.next(), "[message c yes]");
}

#[test]
fn a_subscriber_that_does_not_read_is_closed() {
    let server = Server::running("--durability off");
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    subscriber.ask("SUBSCRIBE c");
    let payload = big_value(1 << 20);
    let has_no_receiver =
        |_| publisher.call(&[&b"PUBLISH"[..], b"c", &payload]).unwrap().integer() == Some(0);
    assert!((0..200).any(has_no_receiver));
}

#[test]
fn subscriptions_are_confirmed_even_with_replies_off() {
    let server = Server::running("");
    let mut client = server.connect();
    client.send("CLIENT REPLY OFF\r\nPING\r\nSUBSCRIBE news\r\n");
    assert_eq!(client.next(), "[subscribe news 1]");
}

#[test]
fn a_transaction_or_script_is_answered_before_its_own_messages() {
    on_each_kind_of_node(|near, far| {
        let mut client = near.connect();
        client.ask("HELLO 3");
        client.ask("SUBSCRIBE news");
        wait_until("the group knows", || far.ask("PUBSUB NUMSUB news") == "[news 1]");
        client.ask("MULTI");
        client.ask("PUBLISH news a");
        assert_eq!([client.ask("EXEC"), client.next()], ["[1]", "[message news a]"]);
        let script = r#"EVAL "return redis.call('publish','news','b')" 0"#;
        assert_eq!([client.ask(script), client.next()], ["1", "[message news b]"]);
    });
}

#[test]
fn the_channel_without_a_name_is_listed() {
    let server = Server::running("");
    let mut client = server.connect();
    client.ask("SUBSCRIBE \"\" a");
    assert_eq!(server.ask("PUBSUB CHANNELS"), "[ a]");
}
