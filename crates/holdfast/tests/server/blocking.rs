//! Commands that wait for an element, on a single node and through a follower.

use client::{Client, Frame};

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node, wait_until};

/// A new connection whose request is blocked.
fn blocked(server: &Server, request: &str) -> Client {
    let before = server.number("clients", "blocked_clients");
    let mut client = server.connect();
    client.send(format!("{request}\r\n"));
    wait_until("it is blocked", || server.number("clients", "blocked_clients") > before);
    client
}

fn reply(client: &mut Client) -> String {
    client.receive().unwrap().to_string()
}

#[test]
fn waiters_are_served_in_order_before_the_next_command() {
    on_each_kind_of_node(|near, far| {
        let mut waiters = [near, far, near].map(|server| blocked(server, "BLPOP other q 0"));
        let mut pusher = far.connect();
        pusher.send("RPUSH q a b c d\r\nLLEN q\r\n");
        assert_eq!([pusher.next(), pusher.next()], ["4", "1"]);
        assert_eq!(
            waiters.each_mut().map(reply),
            ["a", "b", "c"].map(|e| format!("[\"q\", \"{e}\"]"))
        );
    });
}

#[test]
fn a_served_move_wakes_the_waiters_of_its_destination() {
    on_each_kind_of_node(|near, far| {
        let mut last = blocked(near, "BLMPOP 0 1 c LEFT");
        let mut movers =
            ["BLMOVE b c LEFT LEFT 0", "BRPOPLPUSH a b 0"].map(|request| blocked(near, request));
        far.ask("LPUSH a x");
        assert_eq!(movers.each_mut().map(reply), ["\"x\""; 2]);
        assert_eq!(reply(&mut last), "[\"c\", [\"x\"]]");
    });
}

#[test]
fn a_waiter_sees_only_the_end_of_a_transaction_and_its_own_type() {
    let server = Server::running("");
    let mut waiter = blocked(&server, "BZPOPMIN k 0");
    let mut writer = server.connect();
    for request in [
        "MULTI",
        "ZADD k 1 brief",
        "DEL k",
        "EXEC",
        "SET k text",
        "DEL k",
        "SELECT 1",
        "ZADD k 2 kept",
    ] {
        writer.ask(request);
    }
    assert_eq!(server.number("clients", "blocked_clients"), 1);
    writer.ask("SWAPDB 0 1");
    assert_eq!(reply(&mut waiter), "[\"k\", \"kept\", \"2\"]");
}

#[test]
fn earlier_replies_are_sent_and_later_requests_wait() {
    on_each_kind_of_node(|near, _| {
        let mut client = near.connect();
        client.send("SET a 1\r\nBLPOP q 0\r\nGET a\r\n");
        assert_eq!(client.next(), "OK");
        near.ask("SET a 2");
        near.ask("LPUSH q x");
        assert_eq!([reply(&mut client), reply(&mut client)], ["[\"q\", \"x\"]", "\"2\""]);
    });
}

#[test]
fn a_wait_that_has_ended_takes_nothing() {
    on_each_kind_of_node(|near, far| {
        assert_eq!(near.connect().call(&["BLPOP", "q", "0.05"]).unwrap(), Frame::NullArray);
        for (reason, expected) in [("TIMEOUT", "(nil array)"), ("ERROR", "UNBLOCKED")] {
            let mut client = near.connect();
            let id = client.ask("CLIENT ID");
            client.send("BLPOP q 0\r\n");
            wait_until("it is unblocked", || {
                near.ask(&format!("CLIENT UNBLOCK {id} {reason}")) == "1"
            });
            assert_has(reply(&mut client), expected);
        }
        drop(blocked(near, "BLPOP q 0"));
        wait_until("it is gone", || near.number("clients", "blocked_clients") == 0);
        // A round through the same link, behind the withdrawal.
        near.ask("SET flushed 1");
        far.ask("LPUSH q x");
        assert_eq!(far.ask("LLEN q"), "1");
    });
}

#[test]
fn a_wait_outlasts_its_leader() {
    let mut nodes = group("");
    let mut waiter = blocked(&nodes[1], "BRPOP q 0");
    nodes[0].kill();
    assert_eq!(nodes[2].ask("RPUSH q x y"), "2");
    assert_eq!(reply(&mut waiter), "[\"q\", \"y\"]");
    assert_eq!(nodes[2].ask("LLEN q"), "1");
}

#[test]
fn a_bad_timeout_is_refused() {
    let server = Server::running("--durability off");
    for (timeout, error) in
        [("-1", "is negative"), ("soon", "not a float"), ("1e18", "is out of range")]
    {
        assert_has(server.ask(&format!("BLPOP q {timeout}")), error);
    }
}

#[test]
fn a_stream_reader_gets_what_was_added_after_it_began_to_wait() {
    on_each_kind_of_node(|near, far| {
        far.ask("XADD s 1-0 old 1");
        let mut readers = [near, far].map(|server| blocked(server, "XREAD BLOCK 0 STREAMS s $"));
        far.ask("XADD s 2-0 new 2");
        assert_eq!(readers.each_mut().map(reply), [r#"[["s", [["2-0", ["new", "2"]]]]]"#; 2]);
    });
}

#[test]
fn an_entry_wakes_one_consumer_and_the_loss_of_the_group_wakes_the_rest() {
    on_each_kind_of_node(|near, far| {
        far.ask("XGROUP CREATE s g $ MKSTREAM");
        let [mut ann, mut bob] = ["ann", "bob"]
            .map(|name| blocked(near, &format!("XREADGROUP GROUP g {name} BLOCK 0 STREAMS s >")));
        assert_has(far.ask("XINFO CONSUMERS s g"), "bob");
        far.ask("XADD s 1-0 f v");
        assert_eq!(reply(&mut ann), r#"[["s", [["1-0", ["f", "v"]]]]]"#);
        far.ask("XGROUP DESTROY s g");
        assert_has(reply(&mut bob), "NOGROUP");
    });
}

#[test]
fn a_key_that_takes_another_type_does_not_wake_a_reader_of_several_streams() {
    let server = Server::running("");
    server.ask("XADD s 1-0 old 1");
    let mut reader = blocked(&server, "XREAD BLOCK 0 STREAMS other s $ $");
    let mut writer = server.connect();
    writer.send("SET other text\r\nDEL other\r\nXADD s 2-0 new 2\r\n");
    assert_eq!(reply(&mut reader), r#"[["s", [["2-0", ["new", "2"]]]]]"#);
}

#[test]
fn a_stop_drops_no_element_that_a_waiter_has_taken() {
    let mut server = Server::running("");
    let poppers = [(); 16].map(|()| blocked(&server, "BLPOP q 0"));
    let pushers = [(); 4].map(|()| server.connect());
    let repeat = |mut client: Client, request: &'static str, is_sent: bool| {
        std::thread::spawn(move || {
            let words = Vec::from_iter(request.split(' '));
            let first = usize::from(is_sent && client.receive().is_ok());
            first + std::iter::from_fn(|| client.call(&words).ok()).count()
        })
    };
    let poppers = poppers.map(|client| repeat(client, "BLPOP q 0", true));
    let pushers = pushers.map(|client| repeat(client, "RPUSH q x", false));
    wait_until("it is busy", || server.number("stats", "total_commands_processed") > 1000);
    server.stop();
    let popped: usize = poppers.into_iter().map(|thread| thread.join().unwrap()).sum();
    let pushed: usize = pushers.into_iter().map(|thread| thread.join().unwrap()).sum();
    server.start();
    assert_eq!(server.ask("LLEN q"), (pushed - popped).to_string());
}

#[test]
fn a_lost_stream_ends_a_group_s_wait_behind_a_waiter_that_stays() {
    let server = Server::running("");
    server.ask("XGROUP CREATE s g $ MKSTREAM");
    let mut waiters = [server.connect(), server.connect()];
    let requests =
        ["XREAD BLOCK 0 STREAMS s $\r\n", "XREADGROUP GROUP g c BLOCK 0 STREAMS s >\r\n"];
    for (count, (waiter, request)) in (1..).zip(waiters.iter_mut().zip(requests)) {
        waiter.send(request);
        wait_until("it waits", || server.number("clients", "blocked_clients") == count);
    }
    // The stream is back before any waiter's periodic retry.
    let mut client = server.connect();
    client.send("DEL s\r\nXGROUP CREATE s g $ MKSTREAM\r\n");
    assert!(waiters[1].next().starts_with("-NOGROUP"));
}

#[test]
fn a_waiter_is_served_before_the_rest_of_the_pipeline_that_woke_it() {
    on_each_kind_of_node(|near, far| {
        let (mut waiter, mut client) = (far.connect(), near.connect());
        waiter.send("BLPOP l 0\r\n");
        wait_until("it waits", || far.number("clients", "blocked_clients") == 1);
        client.send("RPUSH l a\r\nLPOP l\r\n");
        assert_eq!([client.next(), client.next(), waiter.next()], ["1", "nil", "[l a]"]);
    });
}
