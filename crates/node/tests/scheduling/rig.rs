//! A node without a disk, and clients that count their replies.

use std::sync::Arc;
use std::time::Duration;

use consensus::{ClusterId, Identity, Membership, Moment, NodeId};
use holdfast_node::recorder::TcpStatistics;
use holdfast_node::settings::Setting;
use holdfast_node::{
    ConnectionId, Endpoints, Host, Interest, Node, PeerMessage, Placement, ProcessStats,
    ScriptRunner, Settings, Worker,
};
use keyspace::HashSeed;
use parking_lot::Mutex;
use wire::Protocol;

/// It is timed each time that it runs, and so takes two readings of the clock: about 10 µs.
pub const WORK: &str = "LINDEX none 0\r\n";
pub const REFUSAL: &str = "-OVERLOADED The command was not run";

struct Clock {
    time: Mutex<(Moment, fastrand::Rng)>,
    /// What each reading takes besides.
    drag: Mutex<Duration>,
    /// Of every connection.
    tcp: Mutex<Option<TcpStatistics>>,
}

impl Host for Clock {
    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }
    fn now(&self) -> Moment {
        let (now, random) = &mut *self.time.lock();
        now.0 += random.u64(4000..6000) + self.drag.lock().as_nanos() as u64;
        *now
    }
    fn tcp_statistics(&self, _: &Endpoints) -> Option<TcpStatistics> {
        *self.tcp.lock()
    }
    fn send(&self, _: NodeId, _: PeerMessage) {}
    fn membership_changed(&self, _: &Membership) {}
    fn request_stop(&self) {}
    fn process_stats(&self) -> ProcessStats {
        ProcessStats::default()
    }
    fn fill_unguessably(&self, _: &mut [u8]) {}
}

#[derive(Clone, Copy)]
pub struct Client(usize);

struct Connection {
    worker: usize,
    id: ConnectionId,
    replies: Vec<u8>,
}

pub struct Rig {
    pub node: Arc<Node>,
    clock: Arc<Clock>,
    workers: Vec<Worker>,
    scripts: ScriptRunner,
    connections: Vec<Connection>,
    busy_steps: [usize; 2],
}

impl Rig {
    pub fn new(given: &[(&str, &str)]) -> Rig {
        let mut settings = Settings::default();
        for (name, value) in [("durability", "off"), ("threads", "1")].iter().chain(given) {
            (Setting::named(name).unwrap().set)(&mut settings, value).unwrap();
        }
        let (cluster, node, seed) = (ClusterId(1), NodeId(1), HashSeed::new([0; _]));
        let placement = Placement {
            identity: Identity { cluster, node, seed, starts: 0, contacts: Vec::new() },
            client_address: String::new(),
            peer_address: String::new(),
            run_seed: 1,
        };
        let time = Mutex::new((Moment(1 << 40), fastrand::Rng::with_seed(1)));
        let clock = Arc::new(Clock { time, drag: Mutex::default(), tcp: Mutex::default() });
        let node = Node::new(settings, placement, None, clock.clone());
        Rig {
            workers: (0..node.workers()).map(|index| Worker::new(node.clone(), index)).collect(),
            scripts: ScriptRunner::new(node.clone()),
            node,
            clock,
            connections: Vec::new(),
            busy_steps: [0; 2],
        }
    }

    pub fn now(&self) -> Moment {
        self.clock.time.lock().0
    }

    pub fn pass_millis(&self, millis: u64) {
        self.clock.time.lock().0.0 += millis * 1_000_000;
    }

    /// Steps the thread of scripts, while each reading of the clock takes this long.
    pub fn step_scripts_slowly(&mut self, millis: u64) {
        *self.clock.drag.lock() = Duration::from_millis(millis);
        self.step_scripts();
        *self.clock.drag.lock() = Duration::ZERO;
    }

    pub fn set_tcp_statistics(&self, statistics: TcpStatistics) {
        *self.clock.tcp.lock() = Some(statistics);
    }

    pub fn connect_to(&mut self, worker: usize, protocol: Protocol) -> Client {
        let id = self.workers[worker].handle_open(Endpoints { protocol, ..Endpoints::default() });
        self.connections.push(Connection { worker, id, replies: Vec::new() });
        Client(self.connections.len() - 1)
    }

    pub fn connect(&mut self) -> Client {
        self.connect_to(0, Protocol::Resp2)
    }

    /// Connections of a user who may do everything.
    pub fn log_in(&mut self, user: &str, worker: usize, count: usize) -> Vec<Client> {
        let operator = self.connect();
        let rules = format!("ACL SETUSER {user} on nopass ~* &* +@all\r\n");
        assert_eq!(self.ask(operator, &rules), "+OK\r\n");
        let log_in = |_| {
            let client = self.connect_to(worker, Protocol::Resp2);
            assert_eq!(self.ask(client, &format!("AUTH {user} any\r\n")), "+OK\r\n");
            client
        };
        (0..count).map(log_in).collect()
    }

    pub fn send(&mut self, client: Client, requests: &str) {
        let Connection { worker, id, .. } = self.connections[client.0];
        self.workers[worker].handle_input(id, requests.as_bytes());
    }

    pub fn interest(&self, client: Client) -> Interest {
        let Connection { worker, id, .. } = self.connections[client.0];
        self.workers[worker].interest(id)
    }

    /// Says whether it has more to do.
    pub fn step_worker(&mut self, index: usize) -> bool {
        let worker = &mut self.workers[index];
        let is_busy = worker.step().is_zero();
        while let Some(id) = worker.poll_changed() {
            let mut all = self.connections.iter_mut();
            let connection = all.find(|it| (it.worker, it.id) == (index, id)).unwrap();
            let mut replies = Vec::new();
            worker.poll_output(id, &mut replies);
            while !replies.is_empty() {
                connection.replies.append(&mut replies);
                worker.poll_output(id, &mut replies);
            }
        }
        self.busy_steps[index] += usize::from(is_busy);
        is_busy
    }

    /// How many of a worker's steps have left it more to do.
    pub fn busy_steps(&self, worker: usize) -> usize {
        self.busy_steps[worker]
    }

    pub fn step_scripts(&mut self) -> bool {
        self.scripts.step().is_zero()
    }

    /// One step of each thread. Says whether any has more to do.
    pub fn step(&mut self) -> bool {
        let busy = (0..self.workers.len()).filter(|&index| self.step_worker(index)).count();
        let is_busy = self.step_scripts() || busy > 0;
        is_busy || self.workers.iter().any(|worker| worker.bell().is_rung())
    }

    pub fn run_for_millis(&mut self, millis: u64) {
        let end = self.now() + Duration::from_millis(millis);
        while self.now() < end {
            if !self.step() {
                self.pass_millis(1);
            }
        }
    }

    pub fn finish(&mut self) {
        while self.step() {}
    }

    /// The replies since the last call.
    pub fn read(&mut self, client: Client) -> String {
        String::from_utf8(std::mem::take(&mut self.connections[client.0].replies)).unwrap()
    }

    /// Likewise, how many lines they have.
    pub fn count(&mut self, clients: &[Client]) -> usize {
        clients.iter().map(|&client| self.read(client).lines().count()).sum()
    }

    pub fn ask(&mut self, client: Client, requests: &str) -> String {
        self.send(client, requests);
        self.finish();
        self.read(client)
    }
}
