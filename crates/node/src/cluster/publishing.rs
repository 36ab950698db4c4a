//! Messages that are published within a data group: to a shard channel, by a script or a
//! transaction, or as keyspace events.
//!
//! Its replicas have them from its log. Its leader sends them to the other nodes once they have
//! committed, so there they can be lost with it.

use std::collections::VecDeque;

use cluster::is_hosted_by;
use keyspace::{Published, Seq};
use parking_lot::Mutex;

use super::ClusterMessage;
use crate::Node;

#[derive(Default)]
pub(super) struct Outbox(Mutex<VecDeque<(Seq, Published)>>);

impl Node {
    /// Takes a message that this node has published as leader, or with no record to wait for, has
    /// applied as a follower.
    pub(crate) fn publish(&self, message: Published, record: Option<Seq>) {
        // Clients subscribe to events at every primary, and expect each from one.
        // What comes through a directory that has no keys is a client's own, whatever its channel.
        let is_event = self.group.keyspace.has_slots()
            && [&b"__keyspace@"[..], b"__keyevent@"]
                .iter()
                .any(|it| message.channel.starts_with(it));
        match record {
            None if is_event && self.is_in_cluster() => return,
            Some(seq) if !self.is_root() && !is_event => {
                self.duties.outbox.0.lock().push_back((seq, message.clone()));
            }
            _ => {}
        }
        self.channels.deliver(self, message, record.unwrap_or_default());
    }

    pub(super) fn relay_published(&self) {
        let passage = self.group.gate.passage();
        let next =
            || self.duties.outbox.0.lock().pop_front_if(|(seq, _)| *seq <= passage.committed);
        for (_, message) in std::iter::from_fn(next).filter(|(seq, _)| !passage.is_lost(*seq)) {
            let members = self.group.view.lock().membership.clone();
            // A shard channel's subscribers have stayed behind after a move, and so are known.
            let nodes = match message.is_sharded {
                true => self.channels.other_members_on_shard(&message.channel),
                false => self.map().iter().flat_map(|map| map.nodes.keys().copied()).collect(),
            };
            for node in nodes {
                if !members.members.iter().any(|member| is_hosted_by(member.id, node)) {
                    self.tell(node, ClusterMessage::Published(message.clone()));
                }
            }
        }
    }
}
