//! The receiving ends of links.

use std::collections::HashMap;
use std::io::{self, BufReader, ErrorKind};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use client::Stream;
use consensus::{Identity, Lane, NodeId};
use node::{Node, PeerMessage};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};

use super::handshake::{self, Welcome};
use super::{Links, frame};
use crate::sockets::serve_each;

/// Room for every lane of the most members, twice over.
const MAX_CONNECTIONS: usize = 2048;
/// A welcome names this many other members at most.
const MAX_CONTACTS: usize = 32;
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The newest connection of one peer's lane. Only that one delivers, which keeps the lane in order.
type Current = Arc<Mutex<Option<Arc<TcpStream>>>>;

struct Inbound {
    node: Arc<Node>,
    identity: Identity,
    links: Arc<Links>,
    lanes: Mutex<HashMap<(NodeId, Lane), Current>>,
}

pub fn listen(
    listener: TcpListener,
    node: Arc<Node>,
    identity: Identity,
    links: Arc<Links>,
) -> io::Result<()> {
    let inbound = Inbound { node, identity, links, lanes: Mutex::default() };
    serve_each("peer-in", listener, MAX_CONNECTIONS, move |stream| {
        let from = stream.peer_addr().map(|address| address.ip().to_string()).unwrap_or_default();
        match inbound.receive(Arc::new(stream)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData) =>
            {
                inbound.links.complain(format!("refused a peer at {from}: {error}"));
            }
            // The dialer reports a link that broke.
            _ => {}
        }
    })
}

impl Inbound {
    fn receive(&self, stream: Arc<TcpStream>) -> io::Result<()> {
        let Identity { cluster, node, seed, .. } = self.identity;
        let view = self.node.view();
        let others = view.membership.members.iter().filter(|member| member.id != node);
        let others = others
            .take(MAX_CONTACTS)
            .map(|member| (member.id, member.peer_address.clone()))
            .collect();
        let welcome = Welcome { cluster, node, leader: view.leader, seed: Some(seed), others };
        let credentials = &self.links.credentials;
        let mut link = Stream::new(
            stream.try_clone()?,
            credentials.certificates.accept_peer().map(Into::into),
        );
        let Some(caller) = handshake::accept(&mut link, credentials, welcome)? else {
            return Ok(());
        };
        SockRef::from(&*stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        self.links.heard_from(caller.node, caller.address);
        let current = self.lanes.lock().entry((caller.node, caller.lane)).or_default().clone();
        if let Some(older) = current.lock().replace(stream.clone()) {
            let _ = older.shutdown(Shutdown::Both);
        }
        let is_this = |current: &Arc<TcpStream>| Arc::ptr_eq(current, &stream);
        let mut reader = BufReader::with_capacity(64 << 10, link);
        let result = loop {
            let decode = |frame: Bytes| {
                self.links.received_bytes.fetch_add(frame.len() as u64, Relaxed);
                PeerMessage::decode(&frame)
                    .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
            };
            match (frame::read(&mut reader, u32::MAX).and_then(decode), &*current.lock()) {
                (Ok(message), Some(current)) if is_this(current) => {
                    self.node.deliver(caller.node, message)
                }
                (other, _) => break other.map(drop),
            }
        };
        current.lock().take_if(|current| is_this(current));
        result
    }
}
