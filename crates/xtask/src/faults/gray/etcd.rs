//! etcd on a private network, asked through its JSON gateway.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::trio::SIZE;
use crate::faults::network::Network;
use crate::process::{Process, wait_for};
use crate::server::PATIENCE;
use crate::workspace;

const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;

pub struct Cluster {
    pub nodes: Vec<Process>,
    _folder: TempDir,
}

pub fn address(node: usize) -> SocketAddr {
    (Network::address(node), CLIENT_PORT).into()
}

impl Cluster {
    pub fn start(program: &Path, network: &Network) -> Result<Cluster> {
        let folder = workspace::scratch()?;
        let peer_url = |node| format!("http://{}:{PEER_PORT}", Network::address(node));
        let members = Vec::from_iter((0..SIZE).map(|node| format!("n{node}={}", peer_url(node))));
        let start = |node: usize| {
            let (name, client_url) = (format!("n{node}"), format!("http://{}", address(node)));
            let mut etcd = Command::new(program);
            etcd.args(["--name", &name, "--initial-cluster", &members.join(",")]);
            etcd.args(["--listen-client-urls", &client_url]);
            etcd.args(["--advertise-client-urls", &client_url]);
            etcd.args(["--listen-peer-urls", &peer_url(node)]);
            etcd.args(["--initial-advertise-peer-urls", &peer_url(node)]);
            etcd.arg("--data-dir").arg(folder.path().join(&name));
            let log = folder.path().join(name + ".output");
            network.on(node, || Process::start(etcd.env_clear(), &[], log))
        };
        Ok(Cluster { nodes: (0..SIZE).map(start).collect::<Result<_>>()?, _folder: folder })
    }

    /// Once every node answers.
    pub fn leader(&mut self) -> Result<usize> {
        wait_for("etcd to have a leader", PATIENCE, Duration::from_millis(20), || {
            self.nodes.iter_mut().try_for_each(Process::ensure_running)?;
            let all = (0..SIZE).map(status).collect::<Result<Vec<_>>>().unwrap_or_default();
            Ok(all.iter().position(|status| status["leader"] == status["header"]["member_id"]))
        })
    }
}

pub fn term(node: usize) -> Result<u64> {
    Ok(status(node)?["raftTerm"].as_str().context("etcd's status has no term")?.parse()?)
}

fn status(node: usize) -> Result<Value> {
    let answer = Gateway::connect(address(node), PATIENCE)?.post("maintenance/status", "{}")?;
    Ok(serde_json::from_slice(&answer)?)
}

/// One connection, which is kept open.
pub struct Gateway(BufReader<TcpStream>);

impl Gateway {
    pub fn connect(address: SocketAddr, timeout: Duration) -> Result<Gateway> {
        let stream = TcpStream::connect_timeout(&address, timeout)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Gateway(BufReader::new(stream)))
    }

    /// Sets `key` to `value`.
    pub fn put(&mut self) -> Result<()> {
        self.post("kv/put", r#"{"key":"a2V5","value":"dmFsdWU="}"#).map(drop)
    }

    fn post(&mut self, path: &str, body: &str) -> Result<Vec<u8>> {
        let head = format!("POST /v3/{path} HTTP/1.1\r\nHost: etcd\r\nContent-Length: ");
        self.0.get_mut().write_all(format!("{head}{}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "etcd closed the connection");
        }
        ensure!(head.starts_with("HTTP/1.1 200"), "etcd answered {head}");
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut answer = vec![0; length.context("etcd's answer has no length")?.parse()?];
        self.0.read_exact(&mut answer)?;
        Ok(answer)
    }
}
