//! Which node of a cluster serves a request, and what clients are told at the others.

use std::collections::BTreeSet;

use keyspace::Slot;

use crate::fixture::*;
use crate::placement::{cluster_with, status};
use crate::slot_moves::{CLUSTER, join};

const CROSS_SLOT: &str = "-CROSSSLOT Keys in request don't hash to the same slot";

fn keys() -> impl Iterator<Item = String> {
    (0..1000).map(|number| format!("k{number}"))
}

fn serves(node: &Server, key: &str) -> bool {
    !node.ask(&format!("EXISTS {key}")).starts_with('-')
}

/// A key that `node` serves.
fn key_at(node: &Server) -> String {
    keys().find(|key| serves(node, key)).expect("it leads slots")
}

fn moved_to(owner: &Server, key: &str) -> String {
    format!("-MOVED {} {}", Slot::of(key.as_bytes()), owner.address())
}

fn words(list: &str) -> BTreeSet<String> {
    list.split(['[', ']', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// One cluster serves them all, since it takes longer to form than they do to run.
#[test]
fn requests_find_their_groups() {
    let mut nodes = cluster_with(vec![String::new(); 4]);
    foreign_keys_are_redirected(&nodes);
    a_transaction_keeps_to_one_slot(&nodes);
    whole_keyspace_commands_cover_what_a_node_leads(&nodes);
    replicas_serve_reads_after_readonly(&nodes);
    messages_reach_every_node_once(&nodes);
    scripts_functions_and_users_are_shared(&nodes);
    a_node_that_leads_two_groups_looks_like_one_primary(&mut nodes);
    stopped_nodes_give_up_their_data(&mut nodes);
}

fn foreign_keys_are_redirected(nodes: &[Server]) {
    let (own, foreign) = (key_at(&nodes[0]), key_at(&nodes[1]));
    let mut client = nodes[0].connect();
    // Replies keep their order, whichever are held for a commit.
    client.send(format!("INCR {own}\r\nINCR {foreign}\r\nINCR {own}\r\nPING\r\n"));
    let replies = [(); 4].map(|()| client.next());
    assert_eq!(replies, ["1", &moved_to(&nodes[1], &foreign), "2", "PONG"]);
    for node in &nodes[2..] {
        assert_eq!(node.ask(&format!("BLPOP {own} 0")), moved_to(&nodes[0], &own));
    }
    assert_eq!(client.ask(&format!("MGET {own} {foreign}")), CROSS_SLOT);
    assert_eq!(client.ask(&format!("RENAME {own} {{{own}}}:new")), "OK");
    assert_eq!(client.ask(&format!("DEL {own} {{{own}}}:new")), "1");
    assert_eq!(client.ask("SELECT 1"), "-ERR SELECT is not allowed in cluster mode");
}

fn a_transaction_keeps_to_one_slot(nodes: &[Server]) {
    let (own, foreign) = (key_at(&nodes[0]), key_at(&nodes[1]));
    let other = keys().find(|key| *key != own && serves(&nodes[0], key)).unwrap();
    let mut client = nodes[0].connect();
    let mut run = |requests: &[String]| {
        assert_eq!(client.ask("MULTI"), "OK");
        let queued = Vec::from_iter(requests.iter().map(|request| client.ask(request)));
        (queued.last().unwrap().clone(), client.ask("EXEC"))
    };
    let incr = |key: &str| format!("INCR {key}");
    assert_eq!(run(&[incr(&own), incr(&format!("{{{own}}}2"))]).1, "[1 1]");
    assert_eq!(run(&[incr(&own), incr(&other)]).1, CROSS_SLOT);
    let (queued, outcome) = run(&[incr(&own), incr(&foreign)]);
    assert_eq!(queued, moved_to(&nodes[1], &foreign));
    assert_has(outcome, "-EXECABORT");

    assert_eq!(client.ask(&format!("WATCH {own}")), "OK");
    assert_eq!(nodes[0].ask(&incr(&own)), "2");
    client.send(format!("MULTI\r\nINCR {own}\r\nEXEC\r\n"));
    assert_eq!([(); 3].map(|()| client.next()), ["OK", "QUEUED", "nil"]);
}

fn whole_keyspace_commands_cover_what_a_node_leads(nodes: &[Server]) {
    nodes.iter().for_each(|node| assert_eq!(node.ask("FLUSHALL"), "OK"));
    let mut everywhere = BTreeSet::new();
    for mut client in nodes.iter().map(Server::connect) {
        let own = BTreeSet::from_iter(
            keys().take(200).filter(|key| client.ask(&format!("SET {key} v")) == "OK"),
        );
        assert_eq!(client.ask("DBSIZE"), own.len().to_string());
        assert_eq!(words(&client.ask("KEYS *")), own);
        assert!(own.contains(&client.ask("RANDOMKEY")));
        let (mut cursor, mut scanned) = ("0".to_owned(), BTreeSet::new());
        loop {
            let reply = client.ask(&format!("SCAN {cursor}"));
            let (next, found) = reply[1..].split_once(' ').unwrap();
            scanned.extend(words(found));
            cursor = next.to_owned();
            if cursor == "0" {
                break;
            }
        }
        assert_eq!(scanned, own);
        assert!(own.into_iter().all(|key| everywhere.insert(key)));
    }
    assert_eq!(everywhere.len(), 200);
}

fn replicas_serve_reads_after_readonly(nodes: &[Server]) {
    let key = key_at(&nodes[0]);
    assert_eq!(nodes[0].ask(&format!("SET {key} fresh")), "OK");
    let mut replies = Vec::from_iter(nodes[1..].iter().map(Server::connect).map(|mut client| {
        assert_eq!(client.ask("READONLY"), "OK");
        assert_eq!(client.ask(&format!("SET {key} no")), moved_to(&nodes[0], &key));
        client.ask(&format!("GET {key}"))
    }));
    replies.sort();
    assert_eq!(replies, [&moved_to(&nodes[0], &key), "fresh", "fresh"]);
}

fn messages_reach_every_node_once(nodes: &[Server]) {
    let shard = key_at(&nodes[1]);
    let mut subscribers = Vec::from_iter(nodes.iter().map(Server::connect));
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.ask("SUBSCRIBE news"), "[subscribe news 1]");
    }
    let from_script = format!("EVAL \"return redis.call('PUBLISH', 'news', 'two')\" 1 {shard}");
    for (node, request, text) in
        [(3, "PUBLISH news one", "one"), (1, &from_script, "two"), (0, "PUBLISH news end", "end")]
    {
        assert!(nodes[node].ask(request).parse::<u32>().is_ok());
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.next(), format!("[message news {text}]"));
        }
    }

    for subscriber in &mut subscribers {
        assert_has(subscriber.ask("SUBSCRIBE __keyspace@0__:own"), "subscribe");
    }
    assert!(nodes[2].ask("PUBLISH __keyspace@0__:own set").parse::<u32>().is_ok());
    subscribers.iter_mut().for_each(|it| assert_eq!(it.next(), "[message __keyspace@0__:own set]"));

    let mut subscriber = nodes[1].connect();
    assert_eq!(subscriber.ask(&format!("SSUBSCRIBE {shard}")), format!("[ssubscribe {shard} 1]"));
    assert_eq!(nodes[0].ask(&format!("SPUBLISH {shard} lost")), moved_to(&nodes[1], &shard));
    assert_eq!(nodes[1].ask(&format!("SPUBLISH {shard} hello")), "1");
    assert_eq!(subscriber.next(), format!("[smessage {shard} hello]"));
}

fn scripts_functions_and_users_are_shared(nodes: &[Server]) {
    let library =
        "#!lua name=shared\\nredis.register_function('name', function(k) return k[1] end)";
    assert_eq!(nodes[3].ask(&format!("FUNCTION LOAD \"{library}\"")), "shared");
    assert_eq!(nodes[2].ask("ACL SETUSER reader on >secret +get ~*"), "OK");
    let sha = nodes[1].ask("SCRIPT LOAD \"return KEYS[1]\"");
    for node in nodes {
        let key = key_at(node);
        assert_eq!(node.ask(&format!("FCALL name 1 {key}")), key);
        wait_until("the script is known", || node.ask(&format!("EVALSHA {sha} 1 {key}")) == key);
        assert_has(node.log_in("reader secret").ask(&format!("DEL {key}")), "-NOPERM");
    }
    let (own, foreign) = (key_at(&nodes[0]), key_at(&nodes[1]));
    let stray = format!("EVAL \"return redis.call('SET', '{foreign}', 1)\" 1 {own}");
    assert_has(nodes[0].ask(&stray), "Script attempted to access a non local key");

    // As clients do, who take each node to have libraries of its own.
    let mut client = nodes[0].connect();
    let client::Frame::Bulk(dump) = client.call(&["FUNCTION", "DUMP"]).unwrap() else { panic!() };
    let restored = client.call(&[&b"FUNCTION"[..], b"RESTORE", &dump]).unwrap();
    assert_eq!(restored.text(), Some("OK"));
}

fn a_node_that_leads_two_groups_looks_like_one_primary(nodes: &mut [Server]) {
    let owned = Vec::from_iter(nodes.iter().map(key_at));
    nodes[3].stop();
    let heir = || (0..3).find(|&at| serves(&nodes[at], &owned[3]));
    wait_until("its group has a leader", || heir().is_some());
    let (heir, own) = heir().map(|at| (&nodes[at], &owned[at])).unwrap();
    let mut client = heir.connect();
    assert_eq!(client.ask(&format!("EVAL \"return 7\" 1 {own}")), "7");
    let by_digest = format!("EVALSHA 59b6ab2fbe0ee4b25733de0f62e6cda4899ef8e9 1 {}", owned[3]);
    assert_eq!(client.ask(&by_digest), "7");
    assert_eq!(client.ask("SCRIPT FLUSH"), "OK");
    assert_has(client.ask(&by_digest), "-NOSCRIPT");
    assert_eq!(client.ask("MULTI"), "OK");
    assert_has(client.ask("FLUSHALL"), "in several groups");
}

fn stopped_nodes_give_up_their_data(nodes: &mut [Server]) {
    let sizes = nodes[..3].iter().map(|node| node.ask("DBSIZE").parse::<u32>().unwrap());
    let keys: u32 = sizes.sum();
    nodes[..3].iter_mut().for_each(Server::kill);
    let export = |nodes: &[Server]| {
        let others = nodes[1..].iter().map(|node| format!(" --dir {}", node.dir().display()));
        let file = nodes[0].home.path().join("all.rdb");
        nodes[0].offline(&format!("export {}{}", file.display(), String::from_iter(others)))
    };
    assert_has(export(&nodes[..3]).unwrap(), &format!("exported {keys} keys"));
    let refusal = nodes.chunks(1).find_map(|node| export(node).err());
    assert_has(refusal.unwrap(), "slots was found; give --dir for further nodes");
}

#[test]
fn those_who_wait_on_a_slot_follow_it() {
    let first = Server::running(CLUSTER);
    wait_until("it is alone and at rest", || status(&first)["at_rest"] == true);
    let waiting = Vec::from_iter(keys().take(12).map(|key| {
        let (mut popper, mut subscriber, mut watcher) =
            (first.connect(), first.connect(), first.connect());
        popper.send(format!("BLPOP {key} 0\r\n"));
        assert_has(subscriber.ask(&format!("SSUBSCRIBE {key}")), "ssubscribe");
        assert_eq!(watcher.ask(&format!("WATCH {key}")), "OK");
        (key, popper, subscriber, watcher)
    }));
    let second = join(&first, "");
    wait_until("slots arrive", || keys().take(12).any(|key| serves(&second, &key)));
    wait_until("it is at rest", || status(&first)["at_rest"] == true);

    for (key, mut popper, mut subscriber, mut watcher) in waiting {
        let owner = if serves(&second, &key) { &second } else { &first };
        assert_eq!(owner.ask(&format!("RPUSH {key} job")), "1");
        let mut popped = popper.next();
        if popped.starts_with("-MOVED") {
            popped = owner.ask(&format!("BLPOP {key} 0"));
        }
        assert_eq!(popped, format!("[{key} job]"));
        assert_has(owner.ask(&format!("SPUBLISH {key} hello")), "1");
        assert_eq!(subscriber.next(), format!("[smessage {key} hello]"));
        watcher.send(format!("MULTI\r\nSET {key} stale\r\nEXEC\r\n"));
        let [.., outcome] = [(); 3].map(|()| watcher.next());
        assert!(outcome == "nil" || outcome.starts_with("-EXECABORT"), "{outcome}");
    }
}

#[test]
fn data_groups_serve_while_the_directory_has_no_quorum() {
    let mut nodes = cluster_with(vec![String::new(); 5]);
    let owned = Vec::from_iter(nodes.iter().map(key_at));
    let votes = |node: &Server| node.info("consensus", "state") != "learner";
    let voters = Vec::from_iter((0..nodes.len()).filter(|&at| votes(&nodes[at])));
    assert_eq!(voters.len(), 3);
    let has_replica = |node: &Server, key: &String| {
        let mut client = node.connect();
        assert_eq!(client.ask("READONLY"), "OK");
        client.ask(&format!("EXISTS {key}")) == "0"
    };
    // A group that loses its leader, but not its quorum.
    let (dead, key) = (voters.iter().flat_map(|&one| voters.iter().map(move |&two| [one, two])))
        .map(|dead| (dead, &owned[dead[0]]))
        .find(|([_, other], key)| !has_replica(&nodes[*other], key))
        .expect("not every voter has a replica of every other's group");
    assert_eq!(nodes[dead[0]].ask(&format!("INCR {key}")), "1");
    dead.iter().for_each(|&at| nodes[at].kill());

    let living = Vec::from_iter((0..5).filter(|at| !dead.contains(at)).map(|at| &nodes[at]));
    wait_until("another node serves it", || living.iter().any(|node| serves(node, key)));
    let owner = living.iter().find(|node| serves(node, key)).unwrap();
    assert_eq!(owner.ask(&format!("INCR {key}")), "2");
    for node in living.iter().filter(|node| node.port != owner.port) {
        wait_until("all know where", || node.ask(&format!("GET {key}")) == moved_to(owner, key));
    }
}
