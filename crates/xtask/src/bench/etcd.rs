//! Three etcd nodes at their default settings, which fsync every write.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::load::CLIENTS;
use crate::process::Process;
use crate::server::free_addresses;
use crate::{peers, workspace};

const NODES: usize = 3;

pub struct Programs {
    pub server: PathBuf,
    load: PathBuf,
}

impl Programs {
    pub fn find() -> Result<Programs> {
        let load = workspace::build_go("crates/xtask/etcd-load")?;
        Ok(Programs { server: peers::ETCD.program()?, load })
    }
}

pub struct Cluster {
    nodes: Vec<Process>,
    endpoints: Vec<String>,
    load: PathBuf,
    _folder: TempDir,
}

impl Cluster {
    /// Does not wait for a leader: the load program does.
    pub fn start(programs: &Programs, cores: &[usize]) -> Result<Cluster> {
        let folder = workspace::scratch()?;
        let url = |address: SocketAddr| format!("http://{address}");
        let urls = free_addresses::<{ 2 * NODES }>()?.map(url);
        let (endpoints, peers) = urls.split_at(NODES);
        let members: Vec<_> = (0..NODES).map(|node| format!("n{node}={}", peers[node])).collect();
        let start = |node: usize| {
            let name = format!("n{node}");
            let mut etcd = Command::new(&programs.server);
            etcd.args(["--name", &name, "--initial-cluster", &members.join(",")]);
            etcd.args(["--listen-client-urls", &endpoints[node]]);
            etcd.args(["--advertise-client-urls", &endpoints[node]]);
            etcd.args(["--listen-peer-urls", &peers[node]]);
            etcd.args(["--initial-advertise-peer-urls", &peers[node]]);
            etcd.arg("--data-dir").arg(folder.path().join(&name));
            Process::start(&mut etcd, cores, folder.path().join(name + ".output"))
        };
        let nodes = (0..NODES).map(start).collect::<Result<_>>()?;
        let (endpoints, load) = (endpoints.to_vec(), programs.load.clone());
        Ok(Cluster { nodes, endpoints, load, _folder: folder })
    }

    pub fn puts_per_second(&mut self, keys: u64, duration: Duration) -> Result<f64> {
        let mut load = Command::new(&self.load);
        load.args([format!("-clients={CLIENTS}"), format!("-keys={keys}")]);
        load.arg(format!("-duration={}ms", duration.as_millis()));
        let output = load.args(&self.endpoints).output()?;
        self.nodes.iter_mut().try_for_each(Process::ensure_running)?;
        ensure!(output.status.success(), "etcd-load: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}
