//! Joining and leaving, one member at a time.
//!
//! A node announces itself until the membership agrees with it, and the leader takes one step for
//! each announcement. Nothing is remembered between steps, so any crash only delays the rest.

use std::sync::Arc;

use raft::prelude::{ConfChange, ConfChangeV2};
use tracing::info;

use super::Replica;
use crate::message::Body;
use crate::probe::{self, Path};
use crate::writer::Job;
use crate::{Member, Membership, NodeId};

const MAX_MEMBERS: usize = 256;
/// A learner this close to the commit index would not hold up a quorum.
const CAUGHT_UP_ENTRIES: u64 = 64;

/// Why an operator's request was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this node is not the leader")]
    NotLeader,
    #[error("there is no such member")]
    NoSuchMember,
    #[error("that member is the leader; transfer leadership first")]
    IsLeader,
    #[error("another change of members or leader is under way; try again")]
    Busy,
    #[error("the remaining voters that answer would not be a majority")]
    WouldLoseQuorum,
    #[error("no other voter is reachable and up to date")]
    NoSuccessor,
    #[error("that member is slow; see holdfast status")]
    Slow,
}

impl Replica {
    pub fn remove_member(&mut self, id: NodeId) -> Result<(), Refusal> {
        self.may_change_members()?;
        self.membership.get(id).ok_or(Refusal::NoSuchMember)?;
        if id == self.me.id {
            return Err(Refusal::IsLeader);
        }
        self.propose_membership(self.membership.without(id))
    }

    /// Gives a learner that has caught up a vote, or takes a follower's.
    pub fn set_vote(&mut self, id: NodeId, votes: bool) -> Result<(), Refusal> {
        self.may_change_members()?;
        let member = self.membership.get(id).ok_or(Refusal::NoSuchMember)?.clone();
        match () {
            _ if id == self.me.id => Err(Refusal::IsLeader),
            _ if votes && !self.is_ready_to_vote(id) => Err(Refusal::Busy),
            _ => self.propose_membership(self.membership.with(Member {
                votes,
                wants_vote: votes,
                ..member
            })),
        }
    }

    /// The voter to hand over to: `wanted` if it is fit, or else the one furthest along. A slow
    /// one is refused if it is named, and is otherwise the last choice.
    pub fn successor(&self, wanted: Option<NodeId>) -> Result<NodeId, Refusal> {
        self.may_change_members()?;
        if wanted.is_some_and(|id| self.membership.get(id).is_none()) {
            return Err(Refusal::NoSuchMember);
        }
        if wanted.is_some_and(|id| self.checkup.shuns(id)) {
            return Err(Refusal::Slow);
        }
        let is_fit = |&id: &NodeId| id != self.me.id && self.is_caught_up(id);
        let fit =
            self.membership.voters().filter(is_fit).filter(|&id| wanted.is_none_or(|w| w == id));
        fit.max_by_key(|&id| (!self.checkup.shuns(id), self.matched(id)))
            .ok_or(Refusal::NoSuccessor)
    }

    pub(super) fn announce(&mut self, round: u64) {
        let is_recorded = self
            .membership
            .get(self.me.id)
            .is_some_and(|recorded| *recorded == self.corrected(&self.me));
        if self.is_removed || (is_recorded && self.leader().is_some()) {
            return;
        }
        if self.is_leader() {
            return self.handle_announcement(self.me.id, self.me.clone());
        }
        let mut audience = self.others();
        audience.extend(self.identity.contacts.iter().map(|(id, _)| *id));
        audience.sort();
        audience.dedup();
        self.thin_audience(&mut audience, round);
        audience.into_iter().for_each(|id| self.send(id, Body::Announce(self.me.clone())));
    }

    pub(super) fn handle_announcement(&mut self, from: NodeId, member: Member) {
        if !self.is_leader() {
            if let Some(leader) = self.leader().filter(|_| from == member.id) {
                self.send(leader, Body::Announce(member));
            }
            return;
        }
        if self.membership.removed.contains(&member.id) || self.may_change_members().is_err() {
            return;
        }
        let (member, members) = (self.corrected(&member), &self.membership.members);
        let next = match self.membership.get(member.id) {
            Some(recorded) if *recorded == member => return,
            Some(_) => self.membership.with(member),
            // A new id at a member's address is that member, come back without its data.
            None => match members.iter().find(|old| old.shares_address(&member)) {
                Some(old) if self.is_reachable(old.id) => return,
                Some(old) => self.membership.without(old.id),
                None if members.len() >= MAX_MEMBERS => return,
                None => self.membership.with(member),
            },
        };
        // If it is refused now, a later announcement tries again.
        let _ = self.propose_membership(next);
    }

    /// It must hold its own admission. Otherwise it could come to need a checkpoint that lists it,
    /// while no new checkpoint can commit without it.
    fn is_ready_to_vote(&self, id: NodeId) -> bool {
        self.is_caught_up(id) && self.matched(id) >= self.membership_index
    }

    pub(super) fn promote_learner(&mut self) {
        let is_due = |member: &&Member| {
            member.wants_vote && !member.votes && self.is_ready_to_vote(member.id)
        };
        if let Some(learner) = self.membership.members.iter().find(is_due)
            && self.may_change_members().is_ok()
        {
            let _ = self.propose_membership(
                self.membership.with(Member { votes: true, ..learner.clone() }),
            );
        }
    }

    pub(super) fn apply_membership(&mut self, next: Membership, index: u64) {
        for step in self.membership.steps_to(&next) {
            let change = ConfChangeV2 { changes: vec![step].into(), ..Default::default() };
            self.raw.apply_conf_change(&change).expect("a logged membership has a voter");
        }
        self.take_membership(next, index);
        // It was elected with its own removal in its log, which its predecessor had proposed.
        if self.is_leader() && self.membership.get(self.me.id).is_none() {
            probe::reach(Path::LeaderRemovedItself);
            self.step_down("this member has been removed");
        }
    }

    /// Takes on a membership that Raft already has.
    pub(super) fn take_membership(&mut self, next: Membership, index: u64) {
        self.is_removed |= next.removed.contains(&self.me.id);
        self.peers.retain(|&id, _| next.get(id).is_some());
        // A membership from before this node joined would cost it the contact that it joins by.
        if next.get(self.me.id).is_some() {
            let others = next.members.iter().filter(|member| member.id != self.me.id);
            let contacts: Vec<_> =
                others.map(|other| (other.id, other.peer_address.clone())).collect();
            if contacts != self.identity.contacts {
                self.identity.contacts = contacts;
                self.wiring.jobs.send(Job::SetIdentity(self.identity.clone()));
            }
        }
        (self.membership, self.membership_index) = (Arc::new(next), index);
    }

    /// The record for a node that announced `member`. Only the leader gives or takes a vote.
    fn corrected(&self, member: &Member) -> Member {
        let votes = self.membership.get(member.id).is_some_and(|recorded| recorded.votes);
        Member { votes, wants_vote: votes || member.wants_vote, ..member.clone() }
    }

    fn is_caught_up(&self, id: NodeId) -> bool {
        let matched = self.matched(id);
        self.is_reachable(id) && matched > 0 && matched + CAUGHT_UP_ENTRIES >= self.committed()
    }

    fn may_change_members(&self) -> Result<(), Refusal> {
        let raft = &self.raw.raft;
        match () {
            _ if !self.is_leader() => Err(Refusal::NotLeader),
            // Changing members before an entry of this term has committed can split the group.
            _ if !self.takes_proposals()
                || raft.has_pending_conf()
                || !raft.commit_to_current_term() =>
            {
                Err(Refusal::Busy)
            }
            _ => Ok(()),
        }
    }

    fn propose_membership(&mut self, next: Membership) -> Result<(), Refusal> {
        if next.voters().filter(|&id| self.is_reachable(id)).count() < next.quorum() {
            return Err(Refusal::WouldLoseQuorum);
        }
        let describe = |member: &Member| {
            format!(
                "{}{}",
                member.client_address.escape_debug(),
                if member.votes { "" } else { " (learner)" }
            )
        };
        info!(
            "changing members to {}",
            Vec::from_iter(next.members.iter().map(describe)).join(", ")
        );
        self.raw.propose_conf_change(next.encode(), ConfChange::default()).or(Err(Refusal::Busy))
    }
}
