//! The sending ends of links, and where each peer is.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use client::Stream;
use consensus::{Identity, Lane, NodeId};
use node::PeerMessage;
use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use tracing::{debug, warn};

use super::handshake::{self, Caller};
use super::{Credentials, frame};
use crate::machine::spawn;

/// A lane with this much waiting drops further messages; their senders all try again.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const WRITE_BYTES: usize = 256 << 10;
const REDIAL_PAUSE: Duration = Duration::from_millis(20);
/// A connection that was idle this long is checked before use: its peer may have restarted.
const STALE_AFTER: Duration = Duration::from_millis(100);
const IDLE_LIFETIME: Duration = Duration::from_secs(600);
/// The same complaint is logged at most this often.
const COMPLAINT_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Queue {
    messages: Vec<PeerMessage>,
    bytes: usize,
}

#[derive(Default)]
struct Link {
    queue: Mutex<Queue>,
    filled: Condvar,
}

struct Address {
    /// As the membership has it.
    recorded: Option<String>,
    /// The same, unless the peer has since dialed us and named another.
    current: String,
}

pub struct Links {
    pub(super) credentials: Credentials,
    identity: Identity,
    own_address: String,
    addresses: Mutex<HashMap<NodeId, Address>>,
    links: Mutex<HashMap<(NodeId, Lane), Arc<Link>>>,
    complaints: Mutex<HashMap<String, Instant>>,
    pub received_bytes: AtomicU64,
}

impl Links {
    pub fn new(identity: Identity, own_address: String, credentials: Credentials) -> Arc<Links> {
        let (addresses, links, complaints, received_bytes) = Default::default();
        let links = Links {
            credentials,
            identity,
            own_address,
            addresses,
            links,
            complaints,
            received_bytes,
        };
        links.record(links.identity.contacts.iter().map(|(id, address)| (*id, address)));
        Arc::new(links)
    }

    pub fn record<'a>(&self, members: impl Iterator<Item = (NodeId, &'a String)>) {
        let mut addresses = self.addresses.lock();
        for (id, address) in members {
            if addresses.get(&id).is_none_or(|known| known.recorded.as_ref() != Some(address)) {
                addresses.insert(
                    id,
                    Address { recorded: Some(address.clone()), current: address.clone() },
                );
            }
        }
    }

    pub(super) fn heard_from(&self, id: NodeId, address: String) {
        let mut addresses = self.addresses.lock();
        let recorded = addresses.remove(&id).and_then(|known| known.recorded);
        addresses.insert(id, Address { recorded, current: address });
    }

    /// Never waits.
    pub fn send(self: &Arc<Self>, to: NodeId, message: PeerMessage) {
        let (lane, mut links) = (message.lane(), self.links.lock());
        let link = match links.entry((to, lane)) {
            Entry::Occupied(found) => found.get().clone(),
            Entry::Vacant(place) => {
                let link = Arc::<Link>::default();
                let (all, own) = (self.clone(), link.clone());
                if let Err(error) = spawn("peer-out", move || all.run(to, lane, &own)) {
                    return self.complain(format!("cannot start a link to {to}: {error}"));
                }
                place.insert(link).clone()
            }
        };
        let mut queue = link.queue.lock();
        if queue.bytes < MAX_QUEUED_BYTES {
            queue.bytes += message.bytes();
            queue.messages.push(message);
        }
        drop((queue, links));
        link.filled.notify_one();
    }

    pub(super) fn complain(&self, complaint: String) {
        let mut complaints = self.complaints.lock();
        complaints.retain(|_, when| when.elapsed() < COMPLAINT_PERIOD);
        if complaints.len() < 100 && !complaints.contains_key(&complaint) {
            warn!("{complaint}");
            complaints.insert(complaint, Instant::now());
        }
    }

    fn run(&self, to: NodeId, lane: Lane, link: &Link) {
        let (mut stream, mut used, mut out) = (None, Instant::now(), Vec::new());
        while let Some(messages) = self.next_messages(to, lane, link) {
            stream.take_if(|(stream, _): &mut (Stream, u64)| {
                used.elapsed() > STALE_AFTER && has_closed(stream.socket())
            });
            let open = stream.take().map_or_else(|| self.dial(to, lane), Ok);
            match open.and_then(|mut open| write(&mut open, messages, &mut out).map(|()| open)) {
                Ok(open) => (stream, used) = (Some(open), Instant::now()),
                Err(error) => {
                    match lane {
                        Lane::Heartbeat => {
                            self.complain(format!("cannot reach the member {to}: {error}"))
                        }
                        _ => debug!("cannot reach the member {to}: {error}"),
                    }
                    // What waited behind a dead link is out of date.
                    *link.queue.lock() = Queue::default();
                    std::thread::sleep(REDIAL_PAUSE);
                }
            }
        }
    }

    /// None once the link has been idle for long, and is no longer listed.
    fn next_messages(&self, to: NodeId, lane: Lane, link: &Link) -> Option<Vec<PeerMessage>> {
        let mut queue = link.queue.lock();
        link.filled.wait_while_for(&mut queue, |queue| queue.messages.is_empty(), IDLE_LIFETIME);
        if queue.messages.is_empty() {
            drop(queue);
            let mut links = self.links.lock();
            queue = link.queue.lock();
            if queue.messages.is_empty() {
                links.remove(&(to, lane));
                return None;
            }
        }
        Some(std::mem::take(&mut *queue).messages)
    }

    /// Also gives the version that both ends speak.
    fn dial(&self, to: NodeId, lane: Lane) -> io::Result<(Stream, u64)> {
        let address = self.addresses.lock().get(&to).map(|known| known.current.clone());
        let address = address.ok_or_else(|| io::Error::other("its address is unknown"))?;
        let Identity { cluster, node, .. } = self.identity;
        let caller = Caller { cluster, node, lane, address: self.own_address.clone() };
        let at =
            |error: io::Error| io::Error::other(format!("{}: {error}", address.escape_debug()));
        let (mut stream, version, welcome) =
            handshake::dial(&address, &self.credentials, Some(&caller)).map_err(at)?;
        if welcome.node != to {
            return Err(at(io::Error::new(ErrorKind::NotFound, "another node is there now")));
        }
        // After a partition heals, a new connection works at once, where an old one would sit out
        // its retransmission backoff.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&*stream.socket())
            .set_tcp_user_timeout(Some(Duration::from_secs(1)))?;
        stream.socket().set_write_timeout(Some(Duration::from_secs(5)))?;
        Ok((stream, version))
    }
}

fn write(
    (stream, version): &mut (Stream, u64),
    messages: Vec<PeerMessage>,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let mut messages = messages.into_iter().filter_map(|it| it.for_version(*version)).peekable();
    while messages.peek().is_some() {
        out.clear();
        while let Some(message) = messages.next_if(|_| out.len() < WRITE_BYTES) {
            frame::put(out, |out| message.encode(out));
        }
        stream.write_all(out)?;
    }
    out.clear();
    out.shrink_to(4 * WRITE_BYTES);
    stream.flush()
}

/// The other end never sends after the handshake, so anything but silence is its end.
fn has_closed(stream: &TcpStream) -> bool {
    rustix::net::recv(stream, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK).err()
        != Some(Errno::AGAIN)
}
