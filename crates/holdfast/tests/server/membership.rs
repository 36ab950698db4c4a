//! Joining and leaving, and the operator's subcommands.

use std::time::Duration;

use client::Client;
use serde_json::Value;

use crate::fixture::{Server, Talk, assert_has, free_port, group, run, settle, wait_until};

fn status(node: &Server) -> Value {
    serde_json::from_str(&node.operate("status --json").unwrap()).unwrap()
}

fn join(member: &Server, flags: &str) -> Server {
    Server::running(&format!("--join {} {flags}", member.address()))
}

#[test]
fn one_node_grows_to_three_and_all_restart() {
    let mut nodes = vec![Server::running("")];
    nodes[0].write_keys(0..1000);
    nodes.push(join(&nodes[0], ""));
    nodes.push(join(&nodes[1], ""));
    settle(&mut nodes, 3);
    nodes[2].write_keys(1000..2000);
    nodes.iter_mut().for_each(Server::kill);
    nodes.iter_mut().for_each(Server::start);
    nodes.iter().for_each(|node| node.assert_keys(0..2000));
}

#[test]
fn a_joiner_waits_for_a_founder_that_starts_later() {
    let mut founder = Server::new("");
    let mut joiner = Server::new(&format!("--join {}", founder.address()));
    joiner.spawn(joiner.command());
    wait_until("it waits", || joiner.log().contains("waiting for"));
    founder.start();
    joiner.wait_until_ready();
    settle(&mut [founder, joiner], 2);
}

#[test]
fn a_node_joins_or_catches_up_from_a_checkpoint_once_the_log_is_trimmed() {
    let mut nodes = group("");
    nodes[2].kill();
    nodes[0].write_keys(0..20_000);
    for node in &mut nodes[..2] {
        assert_eq!(node.ask("SAVE"), "OK");
        node.crash_and_start();
    }
    nodes[0].write_keys(20_000..20_100);
    nodes[2].start();
    let mut late = join(&nodes[1], "");
    late.assert_keys(0..20_100);
    assert!(late.file("checkpoint").is_some());
    late.crash_and_start();
    for node in [&late, &nodes[2]] {
        wait_until("its own copy is whole", || {
            node.connect()
                .info("keyspace")
                .unwrap()
                .get("db0")
                .is_some_and(|db| db.starts_with("keys=20100,"))
        });
    }
}

#[test]
fn status_shows_roles_and_lag() {
    let mut nodes = group("");
    nodes[2].kill();
    nodes[0].write_keys(0..10);
    let member = |node: &Server| {
        let all = status(&nodes[1])["members"].as_array().unwrap().clone();
        all.into_iter().find(|member| member["address"] == node.address()).unwrap()
    };
    wait_until("it is seen to be down", || member(&nodes[2])["reachable"] == false);
    assert!(member(&nodes[2])["lag"].as_u64().unwrap() > 0);
    assert_eq!(member(&nodes[0])["role"], "leader");
    assert_eq!(status(&nodes[1])["leader"], nodes[0].address());
    let blames_it = |fault: &serde_json::Value| fault["nodes"][0] == nodes[2].address();
    wait_until("it is blamed", || status(&nodes[1])["faults"].get(0).is_some_and(blames_it));
    let text = nodes[1].operate("status").unwrap();
    assert_eq!(text.lines().take_while(|line| !line.is_empty()).count(), 5);
    assert_has(text, "ROUND TRIP, MS");
    assert_has(nodes[2].operate("status").unwrap_err(), "cannot ask");
}

#[test]
fn transfer_moves_leadership_to_a_fit_voter_only() {
    let mut nodes = group("");
    let target = nodes[2].address();
    assert_eq!(nodes[1].operate(&format!("transfer {target}")), Ok(format!("{target} leads\n")));
    assert_ne!(nodes[1].operate("transfer").unwrap(), format!("{target} leads\n"));
    assert_has(nodes[1].operate("transfer nobody").unwrap_err(), "no member has the id or address");
    settle(&mut nodes, 3);
    let lone = Server::running("");
    assert_has(lone.operate("transfer").unwrap_err(), "no other voter");
}

#[test]
fn members_are_removed_dead_or_leading() {
    let mut nodes = group("");
    nodes[0].write_keys(0..100);
    nodes[2].kill();
    let remove =
        |asked: &Server, gone: &Server| asked.operate(&format!("member remove {}", gone.address()));
    wait_until("it is seen to be down", || nodes[0].ask("INFO consensus").contains("reachable=0"));
    assert_has(remove(&nodes[0], &nodes[1]).unwrap_err(), "would not be a majority");
    remove(&nodes[1], &nodes[2]).unwrap();
    remove(&nodes[0], &nodes[0]).unwrap();
    settle(&mut nodes[1..2], 1);
    nodes[1].assert_keys(0..100);
    nodes[2].start();
    for gone in [&nodes[0], &nodes[2]] {
        wait_until("it knows", || gone.info("consensus", "removed") == "1");
        assert_has(gone.ask("GET key:0"), "-CLUSTERDOWN This node was removed");
    }
    assert_has(remove(&nodes[1], &nodes[1]).unwrap_err(), "no other voter");
}

#[test]
fn a_learner_serves_clients_and_never_votes() {
    assert_has(Server::new("--learner").refusal(), "a learner needs a group");
    let leader = Server::running("");
    let mut learner = join(&leader, "--learner");
    learner.write_keys(0..100);
    learner.assert_keys(0..100);
    assert_eq!(learner.info("consensus", "state"), "learner");
    assert_has(leader.operate("transfer").unwrap_err(), "no other voter");
    learner.kill();
    leader.write_keys(100..200);
    assert_eq!(leader.number("consensus", "voters"), 1);
    learner.flags.clear();
    learner.start();
    settle(&mut [leader, learner], 2);
}

#[test]
fn joining_needs_the_secret_and_a_durable_node() {
    let (member, cache) =
        (Server::running("--peer-secret right"), Server::running("--durability async"));
    for secret in ["", "--peer-secret wrong"] {
        let mut stranger = Server::new(&format!("--join {} {secret}", member.address()));
        assert_has(stranger.refusal(), "same peer-secret");
    }
    assert_has(Server::new(&format!("--join {}", cache.address())).refusal(), "--durability sync");
    let mut nodes = [join(&member, "--peer-secret right"), member];
    settle(&mut nodes, 2);
    nodes[1].stop();
    nodes[1].flags = "--durability async".to_owned();
    assert_has(nodes[1].refusal(), "belongs to a group");
}

#[test]
fn a_client_on_the_peer_port_is_turned_away() {
    let member = Server::running("");
    let mut lost =
        Client::connect(("127.0.0.1", member.peer_port), Duration::from_secs(30)).unwrap();
    lost.send("*1\r\n$4\r\nPING\r\n");
    assert_eq!(lost.rest(), "");
    wait_until("it says so", || member.log().contains("does not speak Holdfast's peer protocol"));
    settle(&mut [join(&member, ""), member], 2);
}

#[test]
fn two_groups_never_merge() {
    let (mut nodes, mut other) = (group(""), Server::running(""));
    assert_eq!([nodes[0].ask("SET k ours"), other.ask("SET k theirs")], ["OK"; 2]);
    other.stop();
    nodes[2].kill();
    (other.port, other.peer_port) = (nodes[2].port, nodes[2].peer_port);
    other.flags = format!("--join {}", nodes[0].address());
    other.start();
    wait_until("it refuses the leader", || other.log().contains("different groups"));
    assert_has(other.log(), "join is ignored");
    assert_eq!([nodes[0].ask("GET k"), other.ask("GET k")], ["ours", "theirs"]);
}

#[test]
fn members_may_advertise_names_and_change_their_ports() {
    let mut nodes = group("--advertise localhost");
    assert_eq!(nodes[1].info("consensus", "leader"), format!("localhost:{}", nodes[0].port));
    nodes[2].stop();
    (nodes[2].port, nodes[2].peer_port) = (free_port(), free_port());
    nodes[2].start();
    let moved = format!("localhost:{}", nodes[2].port);
    wait_until("the move is recorded", || nodes[0].operate("status").unwrap().contains(&moved));
    nodes[2].write_keys(0..10);
    assert_has(
        run(&["status", "--host", "localhost", "--port", &nodes[2].port.to_string()]).unwrap(),
        &moved,
    );
}

#[test]
fn failover_hands_leadership_to_the_member_that_it_names() {
    let nodes = group("");
    let target = nodes[2].info("server", "tcp_port");
    assert_eq!(nodes[0].ask(&format!("FAILOVER TO 127.0.0.1 {target} TIMEOUT 100")), "OK");
    wait_until("it leads", || nodes[2].info("consensus", "state") == "leader");
}
