//! Invalidations for clients that cache, on a single node and through a follower.

use client::Client;

use crate::fixture::{Server, Talk, assert_has, group, on_each_kind_of_node};

fn tracker(server: &Server, options: &str) -> Client {
    let mut client = server.connect();
    client.ask("HELLO 3");
    assert_eq!(client.ask(format!("CLIENT TRACKING ON {options}").trim_end()), "OK");
    client
}

fn ask_all(client: &mut Client, requests: &[&str]) {
    requests.iter().for_each(|request| assert!(!client.ask(request).starts_with('-'), "{request}"));
}

#[track_caller]
fn assert_invalidated(client: &mut Client, keys: &[&str]) {
    keys.iter().for_each(|key| assert_eq!(client.next(), format!("[invalidate [{key}]]")));
}

#[test]
fn each_kind_of_read_is_invalidated_once() {
    on_each_kind_of_node(|near, far| {
        let mut client = tracker(near, "");
        ask_all(&mut client, &["GET plain", "MULTI", "HGET queued f", "EXEC"]);
        ask_all(
            &mut client,
            &["EVAL \"redis.call('get','called')\" 1 unread", "READONLY", "GET local"],
        );
        assert_eq!(near.number("stats", "tracking_total_keys"), 4);
        far.ask("MSET unread 1 plain 1 queued 1 plain 2 called 1 local 1");
        assert_invalidated(&mut client, &["plain", "queued", "called", "local"]);
        far.ask("FLUSHALL");
        assert_eq!(client.next(), "[invalidate nil]");
        assert_eq!(client.ask("PING"), "PONG");
    });
}

#[test]
fn a_write_is_answered_before_its_own_invalidation_and_noloop_has_none() {
    on_each_kind_of_node(|near, far| {
        let mut client = tracker(near, "");
        ask_all(&mut client, &["GET k", "MULTI", "INCR k"]);
        assert_eq!(client.ask("EXEC"), "[1]");
        assert_invalidated(&mut client, &["k"]);

        let mut client = tracker(near, "NOLOOP");
        ask_all(&mut client, &["MGET own other", "SET own 1", "GET own"]);
        far.ask("SET other 1");
        far.ask("SET own 2");
        assert_invalidated(&mut client, &["other", "own"]);
    });
}

#[test]
fn caching_makes_an_exception_of_one_command_or_transaction() {
    on_each_kind_of_node(|near, far| {
        let (mut opt_in, mut opt_out) = (tracker(near, "OPTIN"), tracker(near, "OPTOUT"));
        for (client, word) in [(&mut opt_in, "yes"), (&mut opt_out, "no")] {
            client.send(format!("GET a\r\nCLIENT CACHING {word}\r\nGET b\r\nGET c\r\n"));
            assert_eq!([(); 4].map(|()| client.next()), ["nil", "OK", "nil", "nil"]);
            let caching = format!("CLIENT CACHING {word}");
            ask_all(client, &[&caching, "MULTI", "GET d", "GET e", "EXEC", "GET f"]);
        }
        far.ask("MSET a 1 b 1 c 1 d 1 f 1 e 1");
        assert_invalidated(&mut opt_in, &["b", "d", "e"]);
        assert_invalidated(&mut opt_out, &["a", "c", "f"]);
    });
}

#[test]
fn broadcasts_go_by_prefix_to_a_redirected_subscriber() {
    on_each_kind_of_node(|near, far| {
        let mut subscriber = near.connect();
        let id = subscriber.ask("CLIENT ID");
        subscriber.ask("SUBSCRIBE __redis__:invalidate");
        let mut client = tracker(near, &format!("BCAST PREFIX a: PREFIX b: NOLOOP REDIRECT {id}"));
        assert_has(client.ask("CLIENT TRACKING ON BCAST PREFIX a:b"), "overlaps with an existing");
        far.ask("MSET a:1 x c:1 x b:1 x");
        assert_eq!(subscriber.next(), "[message __redis__:invalidate [a:1]]");
        assert_eq!(subscriber.next(), "[message __redis__:invalidate [b:1]]");
        client.ask("MULTI");
        ask_all(&mut client, &["SET a:own x", "SET a:brief x PX 1", "EXEC"]);
        assert_eq!(subscriber.next(), "[message __redis__:invalidate [a:brief]]");

        assert_eq!(subscriber.ask("QUIT"), "OK");
        far.ask("DEL a:1");
        assert_eq!(client.next(), format!("[tracking-redir-broken {id}]"));
        let info =
            format!("[flags [on bcast noloop broken_redirect] redirect {id} prefixes [a: b:]]");
        assert_eq!(client.ask("CLIENT TRACKINGINFO"), info);
        assert_has(near.ask("CLIENT LIST FLAGS tB NOT-IP ::1"), "flags=tRB ");
        assert!(!near.ask("CLIENT LIST NOT-FLAGS t").contains("flags=t"));
        assert_eq!([client.ask("RESET"), client.ask("CLIENT GETREDIR")], ["RESET", "-1"]);
        assert_eq!(near.number("stats", "tracking_total_prefixes"), 0);
    });
}

#[test]
fn keys_beyond_the_limit_are_invalidated() {
    let server = Server::running("--tracking-table-max-keys 2");
    let mut client = tracker(&server, "");
    client.ask("MGET a b c");
    assert_invalidated(&mut client, &["a"]);
    server.ask("CONFIG SET tracking-table-max-keys 1");
    assert_invalidated(&mut client, &["b"]);
    assert_eq!(server.number("stats", "tracking_total_keys"), 1);
}

/// A reader that asks only when told to must end with the last value, however its reads and the
/// writes cross.
#[test]
fn a_cache_behind_a_follower_never_stays_stale() {
    const LAST: &str = "300";
    let nodes = group("");
    let readers = ["READWRITE", "READONLY"].map(|mode| {
        let mut client = tracker(&nodes[1], "");
        client.ask(mode);
        std::thread::spawn(move || {
            loop {
                client.send("GET n\r\n");
                let value =
                    std::iter::repeat_with(|| client.next()).find(|it| !it.starts_with('['));
                if value.as_deref() == Some(LAST) {
                    return;
                }
                assert_invalidated(&mut client, &["n"]);
            }
        })
    });
    let mut writer = nodes[0].connect();
    while writer.ask("INCR n") != LAST {}
    readers.into_iter().for_each(|reader| reader.join().unwrap());
}

#[test]
fn a_node_that_is_cut_off_invalidates_everything() {
    let mut nodes = group("");
    let mut client = tracker(&nodes[1], "");
    ask_all(&mut client, &["GET k", "CONFIG SET leader-wait 100"]);
    nodes[0].kill();
    nodes[2].kill();
    assert_eq!(client.next(), "[invalidate nil]");
}

#[test]
fn a_broadcast_is_one_message_for_each_prefix() {
    let server = Server::running("");
    let mut client = tracker(&server, "BCAST PREFIX a PREFIX b");
    server.ask("MSET a1 x b1 x a2 x c1 x");
    assert_invalidated(&mut client, &["a1 a2", "b1"]);
}
