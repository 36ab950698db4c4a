//! What only the nodes of a cluster say. It all travels between their roots.

use bytes::Bytes;
use cluster::{GroupId, Presence, Report, is_hosted_by};
use consensus::{Lane, NodeId};
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{Message, Published, Seq};

use crate::peer::Content;
use crate::{Node, PeerMessage};

#[derive(Clone, Debug)]
pub(crate) enum ClusterMessage {
    /// Between two replicas, of which at least one is no root.
    Envelope {
        from: NodeId,
        to: NodeId,
        message: PeerMessage,
    },
    Report(Report),
    Presence(Presence),
    /// A new leader tells every node, so that clients find it without the directory.
    Leads {
        group: GroupId,
        term: u64,
        leader: NodeId,
    },
    /// For a node with no replica of the group in which it was published.
    Published(Published),
}

impl ClusterMessage {
    pub fn lane(&self) -> Lane {
        match self {
            ClusterMessage::Envelope { message, .. } => message.lane(),
            ClusterMessage::Published(_) => Lane::Requests,
            _ => Lane::Heartbeat,
        }
    }

    /// Whether it goes between nodes that may have nothing else to do with each other.
    pub fn is_routine(&self) -> bool {
        use ClusterMessage::{Leads, Presence, Report};
        matches!(self, Report(_) | Presence(_) | Leads { .. })
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                ClusterMessage::Envelope { message, .. } => message.bytes(),
                ClusterMessage::Published(it) => it.channel.len() + it.payload.len(),
                _ => 0,
            }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            ClusterMessage::Envelope { from, to, message } => {
                out.push(0);
                [from, to].into_iter().for_each(|id| out.put_number(id.0));
                message.encode(out);
            }
            ClusterMessage::Report(report) => {
                out.push(1);
                report.encode(out);
            }
            ClusterMessage::Presence(presence) => {
                out.push(2);
                presence.encode(out);
            }
            ClusterMessage::Leads { group, term, leader } => {
                out.push(3);
                [group.0.into(), *term, leader.0].into_iter().for_each(|it| out.put_number(it));
            }
            ClusterMessage::Published(Published { is_sharded, channel, payload }) => {
                out.extend([4, u8::from(*is_sharded)]);
                out.put_bytes(channel);
                out.put_bytes(payload);
            }
        }
    }

    pub fn decode(frame: &Bytes) -> Result<ClusterMessage, Malformed> {
        let r = &mut Reader(frame);
        Ok(match r.byte()? {
            0 => ClusterMessage::Envelope {
                from: NodeId(r.number()?),
                to: NodeId(r.number()?),
                message: PeerMessage::decode_inner(&frame.slice_ref(r.0))?,
            },
            1 => ClusterMessage::Report(Report::decode(r)?),
            2 => ClusterMessage::Presence(Presence::decode(r)?),
            3 => ClusterMessage::Leads {
                group: GroupId(r.narrow()?),
                term: r.number()?,
                leader: NodeId(r.number()?),
            },
            4 => ClusterMessage::Published(
                Message { is_sharded: r.flag()?, channel: r.bytes()?, payload: r.bytes()? }.into(),
            ),
            _ => return Err(Malformed),
        })
    }
}

impl Node {
    /// To any replica of any group. One whose node is not in the map yet gets nothing.
    pub(crate) fn send_in_cluster(&self, to: NodeId, content: Content) {
        let host = self.map().and_then(|map| Some(map.host_of(to)?.0));
        match host {
            _ if self.is_root() && host.is_none_or(|host| host == to) => {
                self.send_on_link(to, content)
            }
            Some(host) => {
                let (from, message) = (self.id(), PeerMessage(content));
                self.tell(host, ClusterMessage::Envelope { from, to, message });
            }
            None => {}
        }
    }

    /// To a node, which may be this one.
    pub(super) fn tell(&self, node: NodeId, message: ClusterMessage) {
        let root = self.root();
        match node == root.id() {
            true => root.handle_cluster_message(node, message),
            false => root.send_on_link(node, Content::Cluster(Box::new(message))),
        }
    }

    /// A member that is not yet in cluster mode takes none.
    pub(crate) fn handle_cluster_message(&self, sender: NodeId, message: ClusterMessage) {
        let Some(cluster) = &self.cluster else { return };
        match message {
            ClusterMessage::Envelope { from, to, message } if is_hosted_by(from, sender) => {
                if let Some(node) = self.find_seat(|node| node.id() == to) {
                    node.deliver(from, message);
                }
            }
            ClusterMessage::Envelope { .. } => {}
            ClusterMessage::Leads { group, term, leader } => {
                let mut announced = cluster.announced.lock();
                let known = announced.entry(group).or_insert((term, leader));
                *known = (term, leader).max(*known);
                drop(announced);
                self.notify();
            }
            ClusterMessage::Published(message) => self.channels.deliver(self, message, Seq::NONE),
            ClusterMessage::Report(_) | ClusterMessage::Presence(_) => {
                cluster.inbox.send((sender, message))
            }
        }
    }
}
