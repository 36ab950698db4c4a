//! Tenants and overload, through real sockets and a group.

use std::io::Write;

use crate::fixture::{Server, Talk, group, wait_until};

fn used(server: &Server, user: &str, field: &str) -> u64 {
    let lines = server.connect().info("tenants").unwrap();
    let line = lines.values().find(|line| line.starts_with(&format!("user={user},")));
    let mut pairs = line.into_iter().flat_map(|line| line.split(','));
    pairs.find_map(|pair| pair.strip_prefix(field)?[1..].parse().ok()).unwrap_or(0)
}

#[test]
fn a_forwarded_write_is_charged_where_each_resource_is_used_and_outlasts_a_cap() {
    let nodes = group("--tenants app:log=1mb");
    let is_leader = |node: &&Server| node.info("consensus", "state") == "leader";
    let leader = nodes.iter().find(is_leader).unwrap();
    let follower = nodes.iter().find(|node| !is_leader(node)).unwrap();
    assert_eq!(leader.ask("ACL SETUSER app on >pw ~* +@all"), "OK");
    let (mut app, value) = (follower.log_in("app pw"), "v".repeat(50_000));
    for count in 1..=6 {
        assert_eq!(app.ask(&format!("RPUSH list {value}")), count.to_string());
    }
    wait_until("the traffic is counted", || used(follower, "app", "network_bytes") > 300_000);
    wait_until("the log is counted", || used(leader, "app", "log_bytes") > 300_000);
    assert!(used(leader, "app", "cpu_usec") > 0);
    assert_eq!([used(leader, "app", "network_bytes"), used(follower, "app", "log_bytes")], [0, 0]);
}

#[test]
fn a_sender_that_is_slowed_loses_nothing() {
    const REQUESTS: usize = 100_000;
    for backend in ["auto", "poll"] {
        let server = Server::running(&format!("--durability off --io-backend {backend}"));
        let mut client = server.connect();
        client.stream().write_all("INCR count\r\n".repeat(REQUESTS).as_bytes()).unwrap();
        (1..=REQUESTS).for_each(|count| assert_eq!(client.next(), count.to_string()));
    }
}

#[test]
fn a_cap_holds_for_scripts_that_many_connections_send_at_once() {
    let nodes = group("");
    for (node, leader) in [(&nodes[0], &nodes[0]), (&nodes[1], &nodes[0])] {
        for server in [node, leader] {
            assert_eq!(server.ask("CONFIG SET tenants default:log=1kb"), "OK");
        }
        let before = used(leader, "default", "log_bytes");
        let script = "for n = 1, 100000 do end redis.call('SET', 'k', string.rep('x', 100000))";
        let mut clients = Vec::from_iter((0..40).map(|_| node.connect()));
        clients.iter_mut().for_each(|client| client.queue(&["EVAL", script, "0"]));
        clients.iter_mut().for_each(|client| client.flush().unwrap());
        let logged = || used(leader, "default", "log_bytes") - before;
        wait_until("a script has run", || logged() > 0);
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(logged() < 2_000_000, "{}", logged());
        for server in [node, leader] {
            assert_eq!(server.ask("CONFIG SET tenants ''"), "OK");
        }
        clients.iter_mut().for_each(|client| assert_eq!(client.next(), "nil"));
    }
}
