//! Keeps a group with many learners cheap: a cluster's directory has one on every node.
//!
//! Its learners get a tenth of the heartbeats while they answer and have the whole log, and no
//! message of the leader's grows with their number.

use std::time::Duration;

use super::{Replica, Role, TICK};
use crate::{Moment, NodeId, Progress};

/// How long a learner is left alone after a heartbeat that it has answered.
const REST: Duration = Duration::from_millis(500);
/// Up to so many members, everyone is told of all, and announces itself to all.
const FEW: usize = 7;
/// With fewer voters, the next learner to get a vote is needed for a majority at once.
const LEAST_VOTERS: usize = 3;

impl Replica {
    /// Also has every member told of each commit at once, and not with the next entry or heartbeat.
    pub fn expect_crowd(&mut self) {
        self.is_crowd = true;
        self.raw.skip_bcast_commit(false);
    }

    /// The members whose links should be watched, since a crowd's own messages cause no probes:
    /// those that are late for a leader, and without one the voters.
    pub fn missed(&self, now: Moment) -> Vec<NodeId> {
        let is_late = |id: &NodeId| {
            let confirmed = self.peers.get(id).and_then(|peer| peer.confirmed);
            confirmed.is_some_and(|sent| now.since(sent) > REST + REST / 2)
                || (confirmed.is_none() && self.timers.has_led_for(REST / 2))
        };
        match self.leader() {
            _ if !self.is_crowd => Vec::new(),
            None => self.membership.voters().filter(|&id| id != self.me.id).collect(),
            Some(_) if self.is_leader() => self.others().into_iter().filter(is_late).collect(),
            Some(_) => Vec::new(),
        }
    }

    /// Whether a member is to get no heartbeat now.
    pub(super) fn is_resting(&self, id: NodeId, now: Moment) -> bool {
        let confirmed = || self.peers.get(&id).and_then(|peer| peer.confirmed);
        self.is_bystander(id)
            && confirmed().is_some_and(|sent| now.since(sent) < REST)
            && self.matched(id) == self.last_index()
            && self.raw.raft.prs().conf().voters().ids().len() >= LEAST_VOTERS
    }

    /// How much longer than usual the silence between a member and its leader may be.
    pub(super) fn rest_ticks(&self, id: NodeId) -> u32 {
        let rests = match id == self.me.id {
            true => self.is_crowd && self.role() == Role::Learner,
            false => self.is_bystander(id),
        };
        if rests { (REST.as_millis() / TICK.as_millis()) as u32 } else { 0 }
    }

    /// On a leader: whether it is one of a crowd's learners.
    pub(super) fn is_bystander(&self, id: NodeId) -> bool {
        self.is_crowd && self.raw.raft.prs().conf().learners().contains(&id.0)
    }

    /// The part of `all` that a member is told.
    pub(super) fn progress_for(&self, id: NodeId, all: &[Progress]) -> Vec<Progress> {
        let is_told = |it: &&Progress| all.len() <= FEW || it.id == id || !self.is_bystander(it.id);
        all.iter().filter(is_told).cloned().collect()
    }

    /// Leaves the voters, and a few others in turn, in case those have all been replaced.
    pub(super) fn thin_audience(&self, audience: &mut Vec<NodeId>, round: u64) {
        if self.is_crowd && audience.len() > FEW {
            let first = round as usize * LEAST_VOTERS % audience.len();
            audience.rotate_left(first);
            let others = audience.split_off(LEAST_VOTERS);
            audience.extend(self.membership.voters().filter(|id| others.contains(id)));
        }
    }
}
