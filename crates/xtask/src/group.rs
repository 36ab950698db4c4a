//! One server, or several Holdfast nodes that replicate to each other.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, Server, demand};

const ELECTION_POLL: Duration = Duration::from_millis(20);

pub struct Group {
    pub nodes: Vec<Server>,
}

impl Group {
    /// Returns once all `size` nodes vote and one leads.
    pub fn start(launch: &Launch, size: usize) -> Result<Group> {
        let first = launch.start()?;
        let joining = launch.clone().flag("join", first.address);
        let mut group = Group { nodes: vec![first] };
        for _ in 1..size {
            group.nodes.push(joining.start()?);
        }
        group.leader()?;
        Ok(group)
    }

    /// The leader's index, once every node counts all as voters and the others follow.
    pub fn leader(&mut self) -> Result<usize> {
        let size = self.nodes.len();
        if size == 1 {
            return Ok(0);
        }
        wait_for(&format!("{size} voters and a leader"), PATIENCE, ELECTION_POLL, || {
            let (mut leader, mut followers) = (None, 0);
            for (index, node) in self.nodes.iter_mut().enumerate() {
                node.process.ensure_running()?;
                let info = node.connect()?.info("consensus")?;
                let field = |name| info.get(name).context(format!("INFO consensus has no {name}"));
                match field("state")?.as_str() {
                    _ if *field("voters")? != size.to_string() => {}
                    "leader" => leader = Some(index),
                    "follower" => followers += 1,
                    _ => {}
                }
            }
            Ok(leader.filter(|_| followers == size - 1))
        })
    }

    /// Kills every node, and then starts them on the same files.
    pub fn restart(&mut self) -> Result<()> {
        self.nodes.iter_mut().for_each(|node| node.process.kill());
        self.nodes.iter_mut().try_for_each(Server::respawn)?;
        self.nodes.iter_mut().try_for_each(Server::wait_until_ready)?;
        self.leader().map(drop)
    }

    /// Checks a counter in each node's own copy.
    pub fn demand_count(&self, key: &str, count: u64) -> Result<()> {
        for node in &self.nodes {
            let mut client = node.connect()?;
            demand(&mut client, &["READONLY"])?;
            let stored = demand(&mut client, &["GET", key])?;
            let is_exact = stored.text() == Some(&count.to_string());
            ensure!(is_exact, "{key} is {stored} on {}, after {count} increments", node.address);
        }
        Ok(())
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.process.ensure_running())
    }

    /// The end of every node's log, to append to an error.
    pub fn log_tails(&self) -> String {
        let tail = |node: &Server| format!("\nlog of {}:{}", node.address, node.process.log_tail());
        self.nodes.iter().map(tail).collect()
    }
}
