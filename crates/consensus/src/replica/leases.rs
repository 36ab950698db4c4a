//! Reads without a round through the log: the leader's lease, and followers' read indexes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::timers::LOYALTY_TICKS;
use super::{Replica, TICK};
use crate::message::Body;
use crate::{Moment, NodeId};

/// How long after sending a heartbeat that a quorum answered a leader knows that it is the only one.
const LEASE: Duration = Duration::from_millis(200);
// The margin lets one clock run a fifth faster than another. The first tick may come at once.
const _: () = assert!(LEASE.as_millis() * 6 / 5 <= TICK.as_millis() * (LOYALTY_TICKS as u128 - 1));

const ASK_AGAIN_TICKS: u64 = 5;

/// Reads on a follower take ascending tickets. One answer covers every ticket up to the one asked.
#[derive(Default)]
pub(super) struct Reads {
    wanted: u64,
    /// The ticket of the request under way.
    asked: Option<u64>,
    answered: u64,
    /// Tickets, and the index that must be applied first.
    waiting: VecDeque<(u64, u64)>,
    /// On the leader: the latest request of each follower that has no answer yet.
    requests: BTreeMap<NodeId, u64>,
}

impl Reads {
    pub fn confirm(&mut self, ticket: u64, index: u64) {
        if (self.answered + 1..=self.wanted).contains(&ticket) {
            self.answered = ticket;
            self.waiting.push_back((ticket, index));
            self.asked.take_if(|asked| *asked <= ticket);
        }
    }

    pub fn forget_requests(&mut self) {
        self.requests.clear();
        self.asked = None;
    }
}

impl Replica {
    /// Until this moment, no other member can have become leader.
    pub fn lease(&self) -> Moment {
        if !self.takes_proposals() {
            return Moment::PAST;
        }
        let until = |id: NodeId| match self.peers.get(&id).and_then(|peer| peer.confirmed) {
            _ if id == self.me.id => Moment::NEVER,
            Some(sent) => sent + LEASE,
            None => Moment::PAST,
        };
        let each = self.membership.voters().map(until);
        let is_backed = |end: &Moment| {
            each.clone().filter(|other| other >= end).count() >= self.membership.quorum()
        };
        each.clone().filter(is_backed).max().unwrap_or(Moment::PAST)
    }

    /// Notes that reads up to `ticket` wait to be run on this node. Tickets never repeat, even
    /// across restarts.
    pub fn want_reads(&mut self, ticket: u64) {
        self.reads.wanted = self.reads.wanted.max(ticket);
    }

    /// The latest ticket that has become safe to run, given how far the log has been applied.
    pub fn poll_readable(&mut self, applied: u64) -> Option<u64> {
        let ready =
            std::iter::from_fn(|| self.reads.waiting.pop_front_if(|(_, index)| *index <= applied));
        ready.last().map(|(ticket, _)| ticket)
    }

    pub(super) fn confirm_heartbeat(&mut self, from: NodeId, term: u64, stamp: &[u8]) {
        if let (true, Ok(stamp)) = (self.is_leader() && term == self.term(), stamp.try_into())
            && self.membership.get(from).is_some()
        {
            let peer = self.peers.entry(from).or_default();
            peer.confirmed = peer.confirmed.max(Some(Moment(u64::from_le_bytes(stamp))));
            peer.silent_ticks = 0;
        }
    }

    pub(super) fn handle_read_request(&mut self, from: NodeId, ticket: u64) {
        if self.is_leader() && self.membership.get(from).is_some() {
            self.reads.requests.insert(from, ticket);
        }
    }

    pub(super) fn tick_reads(&mut self) {
        if self.timers.ticks.is_multiple_of(ASK_AGAIN_TICKS) {
            self.reads.asked = None;
        }
    }

    /// `now` must have been read after the requests arrived.
    pub(super) fn advance_reads(&mut self, now: Moment) {
        let Reads { wanted, asked, answered, .. } = self.reads;
        if let (true, None, Some(leader)) = (wanted > answered, asked, self.leader())
            && leader != self.me.id
        {
            self.reads.asked = Some(wanted);
            self.send(leader, Body::ReadRequest { ticket: wanted });
        }
        if self.reads.requests.is_empty()
            || !self.raw.raft.commit_to_current_term()
            || now >= self.lease()
        {
            return;
        }
        let index = self.committed();
        for (follower, ticket) in std::mem::take(&mut self.reads.requests) {
            self.send(follower, Body::ReadIndex { ticket, index });
            // It cannot apply what it does not know to be committed.
            if self
                .raw
                .raft
                .prs()
                .get(follower.0)
                .is_some_and(|known| known.committed_index < index)
            {
                self.raw.raft.send_append(follower.0);
            }
        }
    }
}
