//! The listening sockets, and the addresses by which others reach them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use node::{Durability, Settings};
use socket2::{Domain, Socket, Type};
use wire::Protocol;

use super::unix::{self, SocketFile};
use super::{RESTART_PATIENCE, retry};
use crate::machine::address;
use crate::sockets::Listener;

const DEFAULT_ADMIN_PORT: u16 = 9479;
const PEER_PORT_OFFSET: u16 = 10_000;
const BACKLOG: i32 = 4096;

pub(super) struct Ports {
    pub clients: Vec<Listener>,
    pub socket_file: Option<SocketFile>,
    /// None for a node that cannot be in a group.
    pub peers: Option<TcpListener>,
    pub admin: Vec<TcpListener>,
    pub client_address: String,
    pub peer_address: String,
    /// To be logged once the start has succeeded.
    pub warnings: Vec<String>,
}

impl Ports {
    pub fn bind(settings: &Settings) -> Result<Ports> {
        let (mut hosts, mut clients, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let kinds = [
            ("port", settings.port, Protocol::Resp2, false),
            ("tls-port", settings.tls_port, Protocol::Resp2, true),
            ("memcached-port", settings.memcached_port, Protocol::Memcached, false),
        ];
        for word in &settings.bind {
            let (name, is_optional) =
                word.strip_prefix('-').map_or((&**word, false), |name| (name, true));
            let host = resolve(name).with_context(|| format!("bind: cannot resolve {name:?}"))?;
            // Port 0 asks for any, which shows whether the address exists.
            if is_optional && listen(host, 0, Duration::ZERO).is_err() {
                continue;
            }
            hosts.push(host);
            for (setting, port, protocol, is_tls) in kinds.into_iter().filter(|kind| kind.1 != 0) {
                let socket = listen(host, port, RESTART_PATIENCE)
                    .map_err(|error| unusable(setting, host, port, &error))?;
                clients.push(Listener { socket: socket.into(), protocol, is_tls });
            }
        }
        let Some(&first) = hosts.first() else { bail!("bind: none of the addresses is available") };

        let mut socket_file = None;
        if let Some(path) = &settings.unixsocket {
            let mode = Some(settings.unixsocketperm.0).filter(|&mode| mode != 0).unwrap_or(0o700);
            let (socket, file) = unix::listen(path, mode, BACKLOG)
                .with_context(|| format!("unixsocket: cannot listen on {path:?}"))?;
            clients.push(Listener { socket, protocol: Protocol::Resp2, is_tls: false });
            socket_file = Some(file);
        }

        let mut admin = Vec::new();
        for &host in hosts.iter().filter(|_| settings.admin_port != Some(0)) {
            match settings.admin_port {
                Some(port) => admin.push(
                    listen(host, port, RESTART_PATIENCE)
                        .map_err(|e| unusable("admin-port", host, port, &e))?,
                ),
                None => match listen(host, DEFAULT_ADMIN_PORT, Duration::ZERO) {
                    Ok(listener) => admin.push(listener),
                    Err(error) => warnings.push(format!(
                        "no HTTP: {}",
                        unusable("admin-port", host, DEFAULT_ADMIN_PORT, &error)
                    )),
                },
            }
        }

        let has_secret = settings.peer_secret.is_some();
        let advertised = match &settings.advertise {
            Some(host) => host.clone(),
            None if !first.is_unspecified() => first.to_string(),
            None if has_secret => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            None => Ipv4Addr::LOCALHOST.to_string(),
        };
        // Without a secret, whoever reaches the peer port could join and read everything.
        let (peer_host, peer_name) = match has_secret || first.is_loopback() {
            true => (first, advertised.clone()),
            false => (Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.to_string()),
        };
        let peers = (settings.durability == Durability::Sync)
            .then(|| bind_peers(settings, peer_host, &mut warnings));
        let peers = peers.transpose()?;
        let wants_tls = settings.tls_port != 0 || settings.tls_replication;
        if wants_tls && !settings.tls_cluster && peers.is_some() && !peer_host.is_loopback() {
            warnings
                .push("traffic between members is not encrypted; set tls-cluster yes".to_owned());
        }
        let peer_port = peers.as_ref().map(TcpListener::local_addr).transpose()?;
        let peer_address =
            peer_port.map(|bound| address(&peer_name, bound.port())).unwrap_or_default();
        Ok(Ports {
            clients,
            socket_file,
            peers,
            admin,
            client_address: address(&advertised, settings.advertised_port()),
            peer_address,
            warnings,
        })
    }
}

fn bind_peers(
    settings: &Settings,
    host: IpAddr,
    warnings: &mut Vec<String>,
) -> Result<TcpListener> {
    if let Some(port) = settings.peer_port {
        return listen(host, port, RESTART_PATIENCE)
            .map_err(|error| unusable("peer-port", host, port, &error));
    }
    let usual = settings.advertised_port().checked_add(PEER_PORT_OFFSET);
    if let Some(listener) = usual.and_then(|port| listen(host, port, RESTART_PATIENCE / 10).ok()) {
        return Ok(listener);
    }
    // Members learn each other's peer ports, so any will do until all of them move at once.
    let listener =
        listen(host, 0, Duration::ZERO).map_err(|error| unusable("peer-port", host, 0, &error))?;
    let port = listener.local_addr()?.port();
    warnings.push(format!(
        "port + {PEER_PORT_OFFSET} is not available, so peers use {port}; set peer-port to fix it"
    ));
    Ok(listener)
}

fn resolve(name: &str) -> io::Result<IpAddr> {
    let name = match name {
        "*" => "0.0.0.0",
        "::*" => "::",
        name => name,
    };
    let found = Vec::from_iter((name, 0).to_socket_addrs()?.map(|address| address.ip()));
    found
        .iter()
        .find(|ip| ip.is_ipv4())
        .or(found.first())
        .copied()
        .ok_or(ErrorKind::NotFound.into())
}

fn listen(host: IpAddr, port: u16, patience: Duration) -> io::Result<TcpListener> {
    let address = SocketAddr::new(host, port);
    let attempt = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    retry(patience, attempt, |error: &io::Error| error.kind() == ErrorKind::AddrInUse)
}

fn unusable(setting: &str, host: IpAddr, port: u16, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => format!("stop what uses it, or choose another with --{setting}"),
        _ => format!("check --bind and --{setting}"),
    };
    anyhow::anyhow!("cannot listen on {}: {error}; {advice}", SocketAddr::new(host, port))
}
