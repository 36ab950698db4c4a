//! Three nodes of either system, at its default settings, on a private network.

use std::net::SocketAddr;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::etcd;
use crate::faults::network::Network;
use crate::faults::rows::Cell;
use crate::group::Group;
use crate::process::Process;
use crate::server::Launch;

pub const SIZE: usize = 3;
/// Until the links count as steady, and the start's writing is over.
const SETTLING: Duration = Duration::from_millis(1600);

/// A system, and its program.
#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Holdfast(&'a Path),
    Etcd(&'a Path),
}

enum Nodes {
    Holdfast(Launch, Group),
    Etcd(etcd::Cluster),
}

pub struct Trio {
    nodes: Nodes,
    pub network: Network,
    /// The node at each place. The first leader has place 0.
    pub places: [usize; SIZE],
}

impl Trio {
    /// Moves this thread to the private network.
    pub fn start(contender: Contender<'_>) -> Result<Trio> {
        let network = Network::enter(SIZE)?;
        let mut nodes = match contender {
            Contender::Holdfast(program) => {
                let launch = Launch::holdfast(program).flag("peer-secret", "chaos");
                Nodes::Holdfast(launch.clone(), network.start_group(launch)?)
            }
            Contender::Etcd(program) => Nodes::Etcd(etcd::Cluster::start(program, &network)?),
        };
        sleep(SETTLING);
        let leader = match &mut nodes {
            Nodes::Holdfast(_, group) => group.leader()?,
            Nodes::Etcd(cluster) => cluster.leader()?,
        };
        Ok(Trio { nodes, network, places: std::array::from_fn(|place| (leader + place) % SIZE) })
    }

    pub fn address(&self, node: usize) -> SocketAddr {
        match &self.nodes {
            Nodes::Holdfast(_, group) => group.nodes[node].address,
            Nodes::Etcd(_) => etcd::address(node),
        }
    }

    pub fn process(&self, node: usize) -> &Process {
        match &self.nodes {
            Nodes::Holdfast(_, group) => &group.nodes[node].process,
            Nodes::Etcd(cluster) => &cluster.nodes[node],
        }
    }

    pub fn cut(&self, from: usize, to: usize) -> Result<()> {
        let port = match &self.nodes {
            Nodes::Holdfast(_, group) => group.nodes[to].peer_port,
            Nodes::Etcd(_) => etcd::PEER_PORT,
        };
        self.network.cut(from, to, port)
    }

    /// The highest that any node is in. Each election raises it.
    pub fn term(&self) -> Result<u64> {
        let of = |node: usize| match &self.nodes {
            Nodes::Holdfast(_, group) => group.nodes[node].consensus_number("term"),
            Nodes::Etcd(_) => etcd::term(node),
        };
        (0..SIZE).try_fold(0, |highest, node| Ok(of(node)?.max(highest)))
    }

    /// The nodes of each fault that `holdfast status` names when it asks `node`, in order.
    pub fn blamed(&self, node: usize) -> Result<Option<Vec<Vec<usize>>>> {
        let Nodes::Holdfast(launch, _) = &self.nodes else { return Ok(None) };
        let (address, mut tool) = (self.address(node), launch.tool());
        tool.args(["status", "--json", "--host", &address.ip().to_string()]);
        let output = tool.args(["--port", &address.port().to_string()]).output()?;
        let status: Value = serde_json::from_slice(&output.stdout)
            .map_err(|_| anyhow!("holdfast status: {}", String::from_utf8_lossy(&output.stderr)))?;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let node_at = |name| (0..SIZE).find(|&node| name == self.address(node).to_string());
        let nodes = |fault: &Value| list(&fault["nodes"]).into_iter().filter_map(node_at).collect();
        let mut faults = Vec::from_iter(list(&status["faults"]).iter().map(nodes));
        faults.sort();
        Ok(Some(faults))
    }

    /// Shows the nodes' logs if it is Holdfast that has missed.
    pub fn judge(&self, text: String, keeps_promise: bool) -> Cell {
        if let (Nodes::Holdfast(_, group), false) = (&self.nodes, keeps_promise) {
            eprintln!("{}", group.log_tails());
        }
        Cell { text, keeps_promise }
    }
}
