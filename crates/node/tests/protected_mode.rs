//! Clients of other machines, which a test with sockets cannot be.

use std::sync::Arc;
use std::time::Duration;

use consensus::{ClusterId, Identity, Membership, Moment, NodeId};
use holdfast_node::{
    ConnectionId, Endpoints, Host, Interest, Node, PeerMessage, Placement, ProcessStats, Settings,
    Worker,
};
use keyspace::HashSeed;

struct Still;

impl Host for Still {
    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }
    fn now(&self) -> Moment {
        Moment(1)
    }
    fn send(&self, _: NodeId, _: PeerMessage) {}
    fn membership_changed(&self, _: &Membership) {}
    fn request_stop(&self) {}
    fn process_stats(&self) -> ProcessStats {
        ProcessStats::default()
    }
    fn fill_unguessably(&self, _: &mut [u8]) {}
}

fn ask(worker: &mut Worker, id: ConnectionId, requests: &str) -> String {
    let mut replies = Vec::new();
    worker.handle_input(id, format!("{requests}\r\n").as_bytes());
    (0..5).for_each(|_| _ = worker.step());
    worker.poll_output(id, &mut replies);
    String::from_utf8(replies).unwrap()
}

fn node(settings: Settings) -> Arc<Node> {
    let seed = HashSeed::new([0; _]);
    let identity =
        Identity { cluster: ClusterId(1), node: NodeId(1), seed, starts: 0, contacts: Vec::new() };
    let placement = Placement {
        identity,
        client_address: String::new(),
        peer_address: String::new(),
        run_seed: 1,
    };
    let settings = Settings { durability: holdfast_node::Durability::Off, ..settings };
    Node::new(settings, placement, None, Arc::new(Still))
}

#[test]
fn another_machine_is_served_only_with_a_password_or_on_request() {
    let worker = &mut Worker::new(node(Settings::default()), 0);
    let local = worker.handle_open(Endpoints::default());
    for (setting, requests, start, interest) in [
        ("maxclients 9", "SET k v", "-DENIED", Interest::Finish),
        ("maxclients 9", "AUTH default any\r\nSET k v", "-DENIED", Interest::Finish),
        (
            "requirepass pw",
            "GET k\r\nAUTH pw\r\nGET k",
            "-NOAUTH Authentication required.\r\n+OK\r\n$-1",
            Interest::Read,
        ),
        ("requirepass ''", "GET k", "-DENIED", Interest::Finish),
        ("protected-mode no", "GET k", "$-1", Interest::Read),
    ] {
        assert_eq!(ask(worker, local, &format!("CONFIG SET {setting}")), "+OK\r\n");
        let remote = worker.handle_open(Endpoints { is_remote: true, ..Endpoints::default() });
        let replies = ask(worker, remote, requests);
        assert!(replies.starts_with(start), "{setting}: {replies}");
        assert_eq!(worker.interest(remote), interest);
    }
}

#[test]
fn another_machine_sees_metrics_only_as_a_user_who_may_run_info() {
    let (node, remote) = (node(Settings::default()), "192.0.2.1:9".parse().unwrap());
    let worker = &mut Worker::new(node.clone(), 0);
    let local = worker.handle_open(Endpoints::default());
    ask(worker, local, "ACL SETUSER watcher on >pw +info\r\nACL SETUSER app on >pw +get");
    let logins = [
        Some(("watcher", "pw")),
        Some(("watcher", "")),
        Some(("app", "pw")),
        Some(("default", "")),
        None,
    ];
    assert_eq!(
        logins.map(|login| node.trusts_observer(remote, login)),
        [true, false, false, false, false]
    );
    assert!(node.trusts_observer("127.0.0.1:9".parse().unwrap(), None));
    (0..40).for_each(|_| assert!(!node.trusts_observer(remote, logins[1])));
    assert!(!node.trusts_observer(remote, logins[0]), "guesses are limited");
    ask(worker, local, "CONFIG SET protected-mode no");
    assert!(node.trusts_observer(remote, None));
}

#[test]
fn the_dashboard_needs_a_login_where_clients_need_a_certificate() {
    for (port, is_open) in [(6379, true), (0, false)] {
        let node =
            node(Settings { port, tls_port: 6380, protected_mode: false, ..Settings::default() });
        Worker::new(node.clone(), 0).step();
        let admits = |remote: &str| node.admit_observer(remote.parse().unwrap(), None).is_some();
        assert_eq!(["127.0.0.1:9", "192.0.2.1:9"].map(admits), [true, is_open]);
    }
}
