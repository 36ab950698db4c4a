//! Clients' sockets: accepting them, and the two ways of driving a worker's.

mod layer;
mod poll;
mod readers;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
pub mod statistics;
#[cfg(target_os = "linux")]
mod uring;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use consensus::Mailbox;
use node::settings::IoBackend;
use node::{Endpoints, Worker};
use socket2::{Socket, TcpKeepalive};
use tracing::{debug, warn};
use wire::Protocol;

use self::layer::Layer;
use crate::machine::spawn;
use crate::tls::Certificates;

const KEEPALIVE: Duration = Duration::from_secs(300);

/// New connections, on their way to a worker.
pub type Arrivals = Arc<Mailbox<Arrival>>;

/// Where clients connect, by TCP or a Unix socket.
pub struct Listener {
    pub socket: Socket,
    pub protocol: Protocol,
    pub is_tls: bool,
}

pub struct Arrival {
    socket: Socket,
    endpoints: Endpoints,
    layer: Layer,
}

#[derive(Clone, Copy)]
pub enum Backend {
    #[cfg(target_os = "linux")]
    IoUring,
    Poll,
}

impl Backend {
    pub fn choose(wanted: IoBackend) -> Result<Backend> {
        #[cfg(target_os = "linux")]
        let uring = || ring::Ring::new().map(|_| Backend::IoUring);
        #[cfg(not(target_os = "linux"))]
        let uring = || Err::<Backend, _>(io::Error::from(io::ErrorKind::Unsupported));
        match wanted {
            IoBackend::Poll => Ok(Backend::Poll),
            IoBackend::Auto => Ok(uring().unwrap_or(Backend::Poll)),
            IoBackend::IoUring => match uring() {
                Ok(backend) => Ok(backend),
                Err(error) => {
                    bail!("io-backend io_uring: this system does not allow it ({error}); use poll")
                }
            },
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_os = "linux")]
            Backend::IoUring => "io_uring",
            Backend::Poll => "poll",
        }
    }

    /// Serves connections on this thread until the worker has finished.
    pub fn drive(self, worker: Worker, arrivals: &Arrivals) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Backend::IoUring => match ring::Ring::new() {
                Ok(ring) => uring::drive(ring, worker, arrivals),
                // The first ring can fit a limit on locked memory that a later one does not.
                Err(error) => {
                    warn!("a worker uses the poller, since it cannot have an io_uring: {error}");
                    poll::drive(worker, arrivals)
                }
            },
            Backend::Poll => poll::drive(worker, arrivals),
        }
    }
}

/// Hands each connection to the next worker in turn.
pub fn accept_clients(
    Listener { socket, protocol, is_tls }: Listener,
    certificates: Arc<Certificates>,
    workers: Vec<Arrivals>,
) -> io::Result<()> {
    let mut turn = 0;
    accept("accept", socket, move |socket, peer| {
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        if socket.set_nonblocking(true).is_ok()
            && (peer.is_none() || socket.set_tcp_keepalive(&keepalive).is_ok())
        {
            let tls =
                is_tls.then(|| certificates.accept_client().expect("a TLS port has a certificate"));
            let (endpoints, layer) = (endpoints(&socket, peer, protocol), Layer::new(tls));
            workers[turn % workers.len()].send(Arrival { socket, endpoints, layer });
            turn += 1;
        }
    })
}

/// Gives each connection a thread, and closes those beyond `most`.
pub fn serve_each(
    name: &'static str,
    listener: TcpListener,
    most: usize,
    serve: impl Fn(TcpStream) + Send + Sync + 'static,
) -> io::Result<()> {
    let serve = Arc::new(serve);
    accept(name, listener.into(), move |socket, _| {
        let serve = serve.clone();
        // Each thread holds a reference, beside this one and the acceptor's.
        if Arc::strong_count(&serve) > most + 1
            || spawn(name, move || serve(socket.into())).is_err()
        {
            debug!("too many {name} connections");
        }
    })
}

/// `take` is also given the other end's address, unless it is a Unix socket.
fn accept(
    name: &str,
    listener: Socket,
    mut take: impl FnMut(Socket, Option<SocketAddr>) + Send + 'static,
) -> io::Result<()> {
    let run = move || {
        loop {
            match listener.accept().map(|(socket, peer)| (socket, peer.as_socket())) {
                Ok((socket, peer)) if peer.is_none() || socket.set_tcp_nodelay(true).is_ok() => {
                    take(socket, peer)
                }
                Ok(_) => {}
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted
                    ) => {}
                // Out of descriptors or memory. The connection waits in the backlog meanwhile.
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    std::thread::sleep(Duration::from_millis(500));
                }
            }
        }
    };
    spawn(name, run).map(drop)
}

fn endpoints(socket: &Socket, peer: Option<SocketAddr>, protocol: Protocol) -> Endpoints {
    let local = socket.local_addr().ok().and_then(|address| match address.as_pathname() {
        Some(path) => Some(format!("{}:0", path.display())),
        None => address.as_socket().map(|address| address.to_string()),
    });
    let local = local.unwrap_or_else(|| "?:0".to_owned());
    Endpoints {
        remote: peer.map_or_else(|| local.clone(), |peer| peer.to_string()),
        local,
        is_remote: peer.is_some_and(|peer| !peer.ip().to_canonical().is_loopback()),
        descriptor: socket.as_raw_fd(),
        protocol,
    }
}
