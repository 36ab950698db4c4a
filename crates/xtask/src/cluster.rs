//! Holdfast nodes with `cluster-enabled`, handled as an operator would.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use client::Frame;
use keyspace::SLOTS;
use serde_json::Value;

use crate::group::Group;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, demand};

const POLL: Duration = Duration::from_millis(100);

pub struct Cluster {
    /// The directory.
    pub group: Group,
    launch: Launch,
}

impl Cluster {
    /// Returns once `size` nodes have shared out the slots.
    pub fn start(launch: &Launch, size: usize) -> Result<Cluster> {
        let launch = launch.clone().flag("cluster-enabled", "yes");
        let mut cluster = Cluster { group: Group { nodes: vec![launch.start()?] }, launch };
        (1..size).try_for_each(|_| cluster.join())?;
        cluster.wait_for_rest()?;
        Ok(cluster)
    }

    /// Restarts the members of a plain group with the flag.
    pub fn convert(mut group: Group, launch: &Launch) -> Result<Cluster> {
        for node in &mut group.nodes {
            node.process.stop()?;
            node.add_flag("cluster-enabled", "yes");
            node.restart()?;
        }
        Ok(Cluster { group, launch: launch.clone().flag("cluster-enabled", "yes") })
    }

    pub fn join(&mut self) -> Result<()> {
        let node = self.launch.clone().flag("join", self.group.nodes[0].address).start()?;
        self.group.nodes.push(node);
        Ok(())
    }

    /// Runs `holdfast cluster`, against the first node.
    pub fn operate(&self, words: &[&str]) -> Result<Value> {
        let (mut tool, port) = (self.launch.tool(), self.group.nodes[0].address.port());
        tool.arg("cluster").args(words).args(["--json", "--port", &port.to_string()]);
        let output = tool.output()?;
        ensure!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Gives the first status for which `is_done` holds.
    pub fn wait_for(&self, what: &str, mut is_done: impl FnMut(&Value) -> bool) -> Result<Value> {
        let mut last = Value::Null;
        let waited = wait_for(what, 2 * PATIENCE, POLL, || {
            last = self.operate(&["status"])?;
            Ok(is_done(&last).then_some(()))
        });
        waited.with_context(|| format!("with the status {last}"))?;
        Ok(last)
    }

    /// Until all of the nodes are in it, every rule holds and nothing is left to do.
    pub fn wait_for_rest(&self) -> Result<Value> {
        self.wait_for_rest_of(self.group.nodes.len())
    }

    fn wait_for_rest_of(&self, size: usize) -> Result<Value> {
        self.wait_for(&format!("{size} nodes to come to rest"), |status| {
            let is_sound = items(status, "unmet").is_empty() && status["at_rest"] == true;
            is_sound && items(status, "nodes").len() == size
        })
    }

    /// Drains the nodes that came last, and stops them once they have left.
    pub fn shrink_to(&mut self, size: usize) -> Result<Value> {
        for node in &self.group.nodes[size..] {
            self.operate(&["drain", &node.address.to_string()])?;
        }
        let status = self.wait_for_rest_of(size)?;
        self.group.nodes.truncate(size);
        Ok(status)
    }

    /// The primary of each slot, once every node says the same.
    pub fn owners(&self) -> Result<Vec<SocketAddr>> {
        let ranges = wait_for("the nodes to agree on the slots", PATIENCE, POLL, || {
            let nodes = self.group.nodes.iter();
            let tables = nodes.map(|node| demand(&mut node.connect()?, &["CLUSTER", "SLOTS"]));
            let mut tables = tables.collect::<Result<Vec<_>>>()?;
            tables.dedup();
            Ok(tables.pop().filter(|_| tables.is_empty()))
        })?;
        let mut owners = Vec::new();
        for range in ranges.items().unwrap_or_default() {
            let Some([Frame::Integer(first), Frame::Integer(last), Frame::Array(node)]) =
                range.items()
            else {
                bail!("CLUSTER SLOTS gave {range}");
            };
            ensure!(*first as usize == owners.len(), "the slots overlap or have a gap: {ranges}");
            let host = node[0].text().unwrap_or_default().parse()?;
            let port = node[1].integer().unwrap_or_default().try_into()?;
            owners.resize(*last as usize + 1, SocketAddr::new(host, port));
        }
        ensure!(owners.len() == SLOTS, "not all slots are listed: {ranges}");
        Ok(owners)
    }
}

/// A list in a status.
pub fn items<'a>(status: &'a Value, name: &str) -> &'a [Value] {
    status[name].as_array().map_or(&[], Vec::as_slice)
}

/// The sum of a field over such a list.
pub fn total(status: &Value, list: &str, field: &str) -> u64 {
    items(status, list).iter().filter_map(|item| item[field].as_u64()).sum()
}
