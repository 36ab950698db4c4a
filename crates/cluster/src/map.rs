//! The cluster as the directory has it: hints for routing, and what is to change.

use std::collections::BTreeMap;
use std::fmt;

use consensus::NodeId;
use keyspace::{SlotSet, UnixMillis};

/// A replica's id is its node's, but for these low bits.
const REPLICA_BITS: u32 = 16;

/// Whether `replica` is one of `node`'s. A node's own id is that of its replica of the directory.
pub fn is_hosted_by(replica: NodeId, node: NodeId) -> bool {
    replica.0 >> REPLICA_BITS == node.0 >> REPLICA_BITS
}

/// Never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub u32);

impl GroupId {
    /// The group of all nodes. It begins with every slot, and gives them all away.
    pub const DIRECTORY: GroupId = GroupId(0);
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            GroupId::DIRECTORY => f.write_str("the directory"),
            GroupId(number) => write!(f, "group {number}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map {
    /// Rises with every change.
    pub epoch: u64,
    pub nodes: BTreeMap<NodeId, NodeRecord>,
    /// The directory is among them, with no replicas listed: it has one on every node.
    pub groups: BTreeMap<GroupId, GroupRecord>,
    /// A group takes part in at most one as the source, and one as the destination.
    pub moves: Vec<Move>,
    /// How many data groups there have been.
    pub groups_founded: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub client_address: String,
    pub peer_address: String,
    /// Empty if it was given none.
    pub zone: String,
    pub state: NodeState,
    pub down_since: Option<UnixMillis>,
    /// Whether it is to have a vote in the directory.
    pub votes: bool,
    /// How many replicas it has been given, from which the next one has its id.
    pub replicas_named: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Active,
    Draining,
    /// It has no replicas left, and the directory's leader is to remove it.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupRecord {
    pub slots: SlotSet,
    /// A node deletes a replica that is not listed.
    pub replicas: Vec<Replica>,
    /// The replica that last reported as leader, and its term.
    pub leader: Option<NodeId>,
    pub term: u64,
    /// The replica that the leader of `term`, and no later one, is to hand over to.
    pub successor: Option<NodeId>,
    /// The nodes that are to have its replicas. The first, its *home*, is to lead it.
    pub hosts: Vec<NodeId>,
    /// What it had committed when its last move ended. Earlier reports are out of date.
    pub committed: u64,
}

impl GroupRecord {
    pub fn home(&self) -> Option<NodeId> {
        self.hosts.first().copied()
    }

    pub fn is_led_by(&self, node: NodeId) -> bool {
        self.leader.is_some_and(|leader| is_hosted_by(leader, node))
    }

    pub fn replica_on(&self, node: NodeId) -> Option<&Replica> {
        self.replicas.iter().find(|replica| is_hosted_by(replica.id, node))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replica {
    pub id: NodeId,
    pub stage: Stage,
}

/// A node creates a replica only in the first two. In a later one, missing files have been lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The only replica of a group that has yet to report.
    Founding,
    /// It is to ask the others to let it in, as a learner.
    Joining,
    /// It is a member, and gets a vote once it has caught up.
    Learning,
    Voting,
    /// The leader is to remove it, after handing over if it is the leader's own.
    Leaving,
}

/// Slots that `from` is to give to `to`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The epoch at which it was decided.
    pub id: u64,
    pub from: GroupId,
    pub to: GroupId,
    pub slots: SlotSet,
}

impl Map {
    /// The node that hosts `replica`.
    pub fn host_of(&self, replica: NodeId) -> Option<(NodeId, &NodeRecord)> {
        let first = NodeId(replica.0 >> REPLICA_BITS << REPLICA_BITS);
        let (&id, record) = self.nodes.range(first..).next()?;
        is_hosted_by(replica, id).then_some((id, record))
    }

    /// All groups but the directory.
    pub fn data_groups(&self) -> impl Iterator<Item = (GroupId, &GroupRecord)> + Clone {
        self.groups.range(GroupId(1)..).map(|(&id, group)| (id, group))
    }

    /// What operators call a node, or the node of a replica: its address, if that is known.
    pub fn name_of(&self, replica: NodeId) -> String {
        let host = self.host_of(replica);
        host.map_or_else(|| replica.to_string(), |(_, node)| node.client_address.clone())
    }

    /// An id for a new replica on `node`. It comes round again only after 65,535 others.
    pub(crate) fn name_replica(&mut self, node: NodeId) -> Option<NodeId> {
        let named = &mut self.nodes.get_mut(&node)?.replicas_named;
        (0..=u16::MAX).find_map(|_| {
            *named = named.wrapping_add(1);
            let id = NodeId(node.0 ^ u64::from(*named));
            let mut replicas = self.groups.values().flat_map(|group| &group.replicas);
            (id != node && id.0 != 0 && replicas.all(|replica| replica.id != id)).then_some(id)
        })
    }
}
