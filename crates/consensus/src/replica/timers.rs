//! Elections, heartbeats and handing over.
//!
//! Time is counted in ticks, and ticks that were missed are not made up. A count of ticks is thus a
//! lower bound on the time passed, and a pause of the whole machine does not look like a dead leader.

use std::ops::Range;
use std::time::Duration;

use raft::StateRole;
use raft::prelude::{Message as RaftMessage, MessageType};
use tracing::{info, warn};

use super::{Replica, Role};
use crate::message::Body;
use crate::probe::{self, Path};
use crate::{Moment, NodeId};

/// The least time between two calls of [`Replica::handle_tick`].
pub const TICK: Duration = Duration::from_millis(10);

/// By the clock, so that a leader which gets few ticks is still heard, and can hand over in order.
const HEARTBEAT: Duration = Duration::from_millis(50);
/// For this long after hearing from a leader, or after starting, a member votes for nobody.
pub(super) const LOYALTY_TICKS: u32 = 25;
/// The silence after which a member stands for election.
const ELECTION_TICKS: Range<u32> = 28..40;
/// A pre-vote disturbs nobody, so one that failed is soon tried again.
const RETRY_TICKS: Range<u32> = 5..15;
/// The silence after which a member counts as unreachable; without a quorum a leader steps down.
const UNREACHABLE_TICKS: u32 = 60;
/// A slow member lets the others stand first, for this long.
const DEFERENCE_TICKS: u32 = 30;
const TRANSFER_TICKS: u32 = 100;
const ANNOUNCE_TICKS: u64 = 20;

pub(super) struct Timers {
    random: fastrand::Rng,
    pub ticks: u64,
    elected_at_tick: u64,
    next_heartbeat: Moment,
    since_leader: u32,
    campaign_in: u32,
    /// Real elections in a row that this member stood in; slow disks need longer ones.
    elections: u32,
    transfer_left: Option<u32>,
    /// A leader's call to take over, until the disk allows it.
    pub summons: Option<RaftMessage>,
}

impl Timers {
    pub fn new(mut random: fastrand::Rng) -> Timers {
        let campaign_in = random.u32(ELECTION_TICKS);
        Timers {
            random,
            ticks: 0,
            elected_at_tick: 0,
            next_heartbeat: Moment::PAST,
            since_leader: 0,
            campaign_in,
            elections: 0,
            transfer_left: None,
            summons: None,
        }
    }

    pub fn heard_leader(&mut self) {
        (self.since_leader, self.elections) = (0, 0);
        self.postpone_campaign();
    }

    pub fn postpone_campaign(&mut self) {
        self.campaign_in = self.random.u32(ELECTION_TICKS) * (1 + self.elections.min(8));
    }

    pub fn hears_leader(&self, rest_ticks: u32) -> bool {
        self.since_leader < ELECTION_TICKS.end + rest_ticks
    }

    pub fn has_led_for(&self, span: Duration) -> bool {
        TICK * (self.ticks - self.elected_at_tick).min(u32::MAX.into()) as u32 >= span
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer_left.is_some()
    }
}

impl Replica {
    /// Whether the replica has anyone to keep time for. If not, ticks may be far apart.
    pub fn needs_ticks(&self) -> bool {
        !self.is_leader() || self.membership.members.len() > 1
    }

    pub fn handle_tick(&mut self, now: Moment) {
        self.timers.ticks += 1;
        if self.is_leader() {
            self.tick_leader(now)
        } else {
            self.tick_follower()
        }
        if self.timers.ticks % ANNOUNCE_TICKS == 1 {
            self.announce(self.timers.ticks / ANNOUNCE_TICKS);
        }
        self.tick_catch_up();
        self.tick_repair();
        self.tick_reads();
        self.tick_seal(now);
        self.tick_checkup(now);
    }

    /// Hands leadership to a voter. Everything proposed so far should have committed. From now
    /// on there is no lease in this term; if the handover fails, the leader steps down.
    pub fn transfer_to(&mut self, successor: NodeId) {
        info!("handing leadership to {successor}");
        probe::reach(Path::LeadershipHandedOver);
        self.timers.transfer_left = Some(TRANSFER_TICKS);
        self.raw.transfer_leader(successor.0);
    }

    pub(super) fn withholds_vote(&self, request: &RaftMessage) -> bool {
        // A leader that hands over has given up its lease.
        let is_transfer = request.context == raft::CAMPAIGN_TRANSFER;
        !is_transfer && (self.is_leader() || self.timers.since_leader < LOYALTY_TICKS)
    }

    pub(super) fn is_reachable(&self, id: NodeId) -> bool {
        let is_heard = |peer: &super::Peer| {
            peer.confirmed.is_some() && peer.silent_ticks < UNREACHABLE_TICKS + self.rest_ticks(id)
        };
        id == self.me.id || self.peers.get(&id).is_some_and(is_heard)
    }

    /// Sets the timers up after a change of term or of leadership.
    pub(super) fn notice_role(&mut self) {
        let (was_leader, role) = (self.seen.1, (self.term(), self.is_leader()));
        if std::mem::replace(&mut self.seen, role) == role {
            return;
        }
        self.release_checkpoints();
        self.peers.clear();
        self.progress.clear();
        self.checkup.objectors.clear();
        self.timers.transfer_left = None;
        self.reads.forget_requests();
        if self.is_leader() {
            info!("leading in term {}", self.term());
            (self.timers.elections, self.timers.elected_at_tick) = (0, self.timers.ticks);
            self.raw.ping();
        } else if was_leader {
            info!("no longer leading, in term {}", self.term());
            self.timers.postpone_campaign();
        } else if self.raw.raft.state == StateRole::Candidate {
            self.timers.postpone_campaign();
            self.timers.elections += 1;
        }
    }

    /// Stands for election at once if called on to, or as the only voter.
    pub(super) fn campaign_if_due(&mut self) {
        if !self.persist.is_idle() {
            return;
        }
        if let Some(summons) = self.timers.summons.take() {
            // Raft ignores it if its term has passed.
            let _ = self.raw.step(summons);
        } else if !self.is_leader() && self.membership.voters().eq([self.me.id]) {
            self.raw.campaign().expect("a campaign only sends messages");
        }
    }

    fn tick_follower(&mut self) {
        self.timers.since_leader = self.timers.since_leader.saturating_add(1);
        self.timers.campaign_in = self.timers.campaign_in.saturating_sub(1);
        if (self.checkup.shuns(self.me.id) || self.checkup.has_given_up)
            && self.timers.since_leader < ELECTION_TICKS.end + DEFERENCE_TICKS
        {
            return;
        }
        // Raft requires a winner's whole log to be on its disk.
        if self.timers.campaign_in == 0 && self.role() != Role::Learner && self.persist.is_idle() {
            self.timers.campaign_in =
                self.timers.random.u32(RETRY_TICKS) * (1 + self.timers.elections.min(8));
            self.raw.campaign().expect("a campaign only sends messages");
        }
    }

    fn tick_leader(&mut self, now: Moment) {
        for id in self.others() {
            let peer = self.peers.entry(id).or_default();
            peer.silent_ticks = peer.silent_ticks.saturating_add(1);
        }
        let is_silent =
            |id| self.peers.get(&id).is_some_and(|p| p.silent_ticks >= UNREACHABLE_TICKS);
        let heard = self.membership.voters().filter(|&id| !is_silent(id)).count();
        self.timers.transfer_left = self.timers.transfer_left.map(|left| left.saturating_sub(1));
        if heard < self.membership.quorum() {
            self.step_down("a majority does not answer");
        } else if self.timers.transfer_left == Some(0) {
            self.step_down("the successor did not take over");
        } else if now >= self.timers.next_heartbeat {
            self.timers.next_heartbeat = now + HEARTBEAT;
            self.raw.ping();
            let progress = self.progress();
            for id in self.others() {
                if !self.is_resting(id, now) {
                    self.send(id, Body::Progress(self.progress_for(id, &progress)));
                }
            }
            self.promote_learner();
        }
    }

    pub fn step_down(&mut self, reason: &str) {
        warn!("stepping down: {reason}");
        let term = self.term();
        self.raw.raft.become_follower(term, raft::INVALID_ID);
    }

    /// Marks an outgoing heartbeat with its time, which the answer echoes.
    pub(super) fn stamp(message: &mut RaftMessage, now: Moment) {
        if message.msg_type == MessageType::MsgHeartbeat {
            message.context = now.0.to_le_bytes().to_vec().into();
        }
    }
}
