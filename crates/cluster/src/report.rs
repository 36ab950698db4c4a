//! What the directory's leader is told.

use consensus::NodeId;
use keyspace::SlotSet;

use crate::GroupId;

/// From a group's leader, and only of what has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub group: GroupId,
    pub leader: NodeId,
    pub term: u64,
    /// With `term`, it orders the reports of a group.
    pub committed: u64,
    pub voters: Vec<NodeId>,
    pub learners: Vec<NodeId>,
    /// The members that do not answer, or are far behind.
    pub lagging: Vec<NodeId>,
    pub holdings: Holdings,
    pub keys: u64,
    /// In memory and on flash.
    pub bytes: u64,
    pub commands_per_second: u64,
}

/// A group's slots, by its own records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub owned: SlotSet,
    /// What it has given up to a group that has yet to confirm it.
    pub ceded: Option<(GroupId, SlotSet)>,
    /// What is arriving, and may yet become its own.
    pub arrived: SlotSet,
}

/// From each node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presence {
    pub client_address: String,
    pub peer_address: String,
    pub zone: String,
    /// Its replicas whose files are missing or damaged.
    pub lost: Vec<NodeId>,
    /// Whether it knows of anyone who reads the change feed.
    pub has_readers: bool,
}
