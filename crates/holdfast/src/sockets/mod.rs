//! Clients' sockets: accepting them, and the two ways of driving a worker's.

mod poll;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
mod uring;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use consensus::Mailbox;
use node::settings::IoBackend;
use node::{Endpoints, Worker};
use socket2::{SockRef, TcpKeepalive};
use tracing::{debug, warn};
use wire::Protocol;

use crate::machine::spawn;

const KEEPALIVE: Duration = Duration::from_secs(300);

/// New connections, on their way to a worker.
pub type Arrivals = Arc<Mailbox<(TcpStream, Protocol)>>;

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
    listener: TcpListener,
    protocol: Protocol,
    workers: Vec<Arrivals>,
) -> io::Result<()> {
    let mut turn = 0;
    accept("accept", listener, move |stream| {
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        if stream
            .set_nonblocking(true)
            .and(SockRef::from(&stream).set_tcp_keepalive(&keepalive))
            .is_ok()
        {
            workers[turn % workers.len()].send((stream, protocol));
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
    accept(name, listener, move |stream| {
        let serve = serve.clone();
        // Each thread holds a reference, beside this one and the acceptor's.
        if Arc::strong_count(&serve) > most + 1 || spawn(name, move || serve(stream)).is_err() {
            debug!("too many {name} connections");
        }
    })
}

fn accept(
    name: &str,
    listener: TcpListener,
    mut take: impl FnMut(TcpStream) + Send + 'static,
) -> io::Result<()> {
    let run = move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) if stream.set_nodelay(true).is_ok() => take(stream),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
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

fn endpoints(stream: &TcpStream, protocol: Protocol) -> Endpoints {
    let show = |address: io::Result<_>| {
        address.map_or("?:0".to_owned(), |found: std::net::SocketAddr| found.to_string())
    };
    Endpoints {
        remote: show(stream.peer_addr()),
        local: show(stream.local_addr()),
        is_remote: !stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback()),
        descriptor: stream.as_raw_fd(),
        protocol,
    }
}
