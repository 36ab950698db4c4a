//! A private network: a bridge in one namespace, and a namespace for each node.
//!
//! The namespaces have no names. Only this process and its children hold them, so the kernel removes
//! them however it ends, and the machine's own network is never touched.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::group::Group;
use crate::server::Launch;
use crate::workspace;

pub struct Network {
    hub: File,
    hosts: Vec<File>,
}

impl Network {
    /// Moves this thread, and those that it starts later, to the bridge, which reaches every host.
    pub fn enter(hosts: usize) -> Result<Network> {
        let hosts = (0..hosts).map(|_| enter_new()).collect::<Result<_>>()?;
        let network = Network { hub: enter_new()?, hosts };
        run("ip", "link add hub type bridge")?;
        run("ip", "address add 10.77.0.254/24 dev hub")?;
        run("ip", "link set hub up")?;
        for (host, namespace) in network.hosts.iter().enumerate() {
            let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
            run("ip", &format!("link add host{host} type veth peer name wire netns {path}"))?;
            run("ip", &format!("link set host{host} master hub up"))?;
            network.on(host, || {
                run("ip", &format!("address add {}/24 dev wire", Network::address(host)))?;
                run("ip", "link set wire up")?;
                run("ip", "link set lo up")?;
                run("nft", "add table ip chaos")?;
                run("nft", "add chain ip chaos input { type filter hook input priority 0 ; }")
            })?;
        }
        Ok(network)
    }

    pub fn address(host: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, host as u8 + 1)
    }

    /// Does `work` on a host. Processes that it starts stay there.
    pub fn on<T>(&self, host: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let enter =
            |to: &File| move_into_link_name_space(to.as_fd(), Some(LinkNameSpaceType::Network));
        enter(&self.hosts[host])?;
        let outcome = work();
        enter(&self.hub)?;
        outcome
    }

    /// A node on each host. Returns once all vote and one leads.
    pub fn start_group(&self, mut launch: Launch) -> Result<Group> {
        let mut group = Group { nodes: Vec::new() };
        for host in 0..self.hosts.len() {
            group.nodes.push(self.on(host, || launch.start_at(Network::address(host).into()))?);
            if host == 0 {
                launch = launch.flag("join", group.nodes[0].address);
            }
        }
        group.leader()?;
        Ok(group)
    }

    /// Sends what `from` has for `to` into another of its devices.
    pub fn route(&self, from: usize, to: usize, device: &str) -> Result<()> {
        let (source, destination) = (Network::address(from), Network::address(to));
        self.on(from, || {
            run("ip", &format!("link set {device} up"))?;
            run("ip", &format!("route add {destination} dev {device} src {source}"))
        })
    }

    /// Drops what `from` sends to one port of `to`. A node sends only on links that it dialed, so
    /// cutting the peer port leaves the other direction working.
    pub fn cut(&self, from: usize, to: usize, port: u16) -> Result<()> {
        let rule = format!("ip saddr {} tcp dport {port} drop", Network::address(from));
        self.on(to, || run("nft", &format!("add rule ip chaos input {rule}")))
    }

    pub fn heal(&self) -> Result<()> {
        (0..self.hosts.len())
            .try_for_each(|host| self.on(host, || run("nft", "flush chain ip chaos input")))
    }
}

#[allow(unsafe_code)]
pub(super) fn enter_new() -> Result<File> {
    // SAFETY: only unsharing the table of descriptors is unsound, and that is not asked for.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.context(
        "cannot make a network namespace; run this as root, or under `unshare --map-root-user`",
    )?;
    Ok(File::open("/proc/thread-self/ns/net")?)
}

fn run(program: &str, words: &str) -> Result<()> {
    workspace::run(Command::new(program).args(words.split(' ')))
}
