//! Who is in a group. Each change is logged as the whole new membership.

use std::fmt;

use keyspace::codec::{Malformed, Put, Reader};
use raft::prelude::{ConfChangeSingle, ConfChangeType, ConfState};

/// How many former members are remembered, to tell them so if they come back.
const REMOVED_KEPT: usize = 64;

/// A member's name: random, never zero, and never used again once its data is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    /// `HOST:PORT`, as advertised; the host may be a DNS name.
    pub client_address: String,
    pub peer_address: String,
    /// False for a copy that stays a learner for good.
    pub wants_vote: bool,
    pub votes: bool,
}

impl Member {
    /// Whether both are reached at the same place, so that only one of them can be running.
    pub fn shares_address(&self, other: &Member) -> bool {
        self.client_address == other.client_address || self.peer_address == other.peer_address
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_number(self.id.0);
        out.put_bytes(self.client_address.as_bytes());
        out.put_bytes(self.peer_address.as_bytes());
        out.extend([u8::from(self.wants_vote), u8::from(self.votes)]);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Member, Malformed> {
        Ok(Member {
            id: NodeId(reader.number()?),
            client_address: reader.text()?.to_owned(),
            peer_address: reader.text()?.to_owned(),
            wants_vote: reader.flag()?,
            votes: reader.flag()?,
        })
    }
}

/// Empty on a node that is still waiting to be let in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// In the order of their joining.
    pub members: Vec<Member>,
    pub removed: Vec<NodeId>,
}

impl Membership {
    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.members.iter().filter(|member| member.votes).map(|member| member.id)
    }

    pub fn quorum(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    /// With `member` added, or in the place of its earlier record.
    pub(crate) fn with(&self, member: Member) -> Membership {
        let mut next = self.clone();
        match next.members.iter_mut().find(|known| known.id == member.id) {
            Some(known) => *known = member,
            None => next.members.push(member),
        }
        next
    }

    pub(crate) fn without(&self, id: NodeId) -> Membership {
        let mut next = self.clone();
        next.members.retain(|member| member.id != id);
        next.removed.push(id);
        next.removed.drain(..next.removed.len().saturating_sub(REMOVED_KEPT));
        next
    }

    /// The single steps that lead Raft from here to `next`. Additions come first, so that there
    /// is always a voter.
    pub(crate) fn steps_to(&self, next: &Membership) -> Vec<ConfChangeSingle> {
        let step = |id: NodeId, change_type| ConfChangeSingle {
            change_type,
            node_id: id.0,
            ..Default::default()
        };
        let is_changed = |new: &&Member| self.get(new.id).is_none_or(|old| old.votes != new.votes);
        let added = next.members.iter().filter(is_changed).map(|member| match member.votes {
            true => step(member.id, ConfChangeType::AddNode),
            false => step(member.id, ConfChangeType::AddLearnerNode),
        });
        let gone = self.members.iter().filter(|member| next.get(member.id).is_none());
        added.chain(gone.map(|member| step(member.id, ConfChangeType::RemoveNode))).collect()
    }

    pub(crate) fn conf_state(&self) -> ConfState {
        let learners = self.members.iter().filter(|member| !member.votes);
        ConfState::from((self.voters().map(|id| id.0), learners.map(|member| member.id.0)))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_number(self.members.len() as u64);
        self.members.iter().for_each(|member| member.encode(&mut out));
        out.put_number(self.removed.len() as u64);
        self.removed.iter().for_each(|id| out.put_number(id.0));
        out
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Membership, Malformed> {
        Ok(Membership {
            members: reader.list(Member::decode)?,
            removed: reader.list(|reader| reader.number().map(NodeId))?,
        })
    }
}
