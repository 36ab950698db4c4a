//! One member's side of the protocol.
//!
//! Raft itself is never ticked. Its timers draw on the thread's own randomness and its leases are
//! unsafe after a pause, so elections, heartbeats and leases are timed here.

mod catch_up;
mod checkup;
mod crowd;
mod download;
mod leases;
mod members;
mod persist;
mod repair;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::{Entry, Message as RaftMessage, MessageType};
use raft::{RaftState, RawNode, StateRole};
use storage::HardState;

use self::catch_up::CatchUp;
use self::checkup::Checkup;
pub use self::checkup::Health;
use self::download::Download;
use self::leases::Reads;
pub use self::members::Refusal;
use self::persist::Persist;
use self::repair::Repair;
pub use self::timers::TICK;
use self::timers::Timers;
use crate::courier::Errand;
use crate::limits::Limits;
use crate::message::Body;
use crate::raft_store::RaftStore;
use crate::writer::Job;
use crate::{
    Checkpoint, Entries, Error, Identity, Mailbox, Member, Membership, Message, Moment, NodeId,
    Position, Progress, Result,
};

/// How many appends may be on their way to one follower.
const APPENDS_IN_FLIGHT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Candidate,
    /// It has no vote: not yet, not ever, or no longer.
    Learner,
}

pub(crate) struct Wiring {
    pub jobs: Arc<Mailbox<Job>>,
    pub errands: Arc<Mailbox<Errand>>,
}

/// What the leader knows of another member, beyond what Raft tracks. It lasts one term.
#[derive(Default)]
struct Peer {
    /// When the last heartbeat that it answered was sent.
    confirmed: Option<Moment>,
    silent_ticks: u32,
    /// The checkpoint that it is fetching, kept open even if a newer one replaces it.
    fetching: Option<Arc<Checkpoint>>,
}

pub struct Replica {
    raw: RawNode<RaftStore>,
    identity: Identity,
    me: Member,
    entries: Arc<Entries>,
    wiring: Wiring,
    limits: Limits,
    membership: Arc<Membership>,
    /// An index at which `membership` was in force.
    membership_index: u64,
    is_removed: bool,
    is_crowd: bool,
    /// The term that `peers` and `timers` were last set up for, and whether as its leader.
    seen: (u64, bool),
    peers: BTreeMap<NodeId, Peer>,
    /// As the leader last reported it.
    progress: Vec<Progress>,
    timers: Timers,
    persist: Persist,
    reads: Reads,
    catch_up: CatchUp,
    download: Option<Download>,
    repair: Repair,
    checkup: Checkup,
    outbox: Vec<(NodeId, Message)>,
}

impl Replica {
    pub(crate) fn new(
        identity: Identity,
        me: Member,
        entries: Arc<Entries>,
        mut stored: HardState,
        wiring: Wiring,
        limits: Limits,
        random: fastrand::Rng,
    ) -> Result<Replica> {
        let checkpoint = entries.checkpoint();
        let applied = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.position().index);
        let membership = checkpoint.map(|found| found.membership.clone()).unwrap_or_default();
        stored.commit = stored.commit.clamp(applied, entries.window().last_index());
        let HardState { term, vote, commit } = stored;
        let hard_state = raft::prelude::HardState { term, vote, commit, ..Default::default() };
        let store = RaftStore {
            entries: entries.clone(),
            initial: RaftState::new(hard_state, membership.conf_state()),
            fetched: BTreeMap::new(),
            wants: Default::default(),
        };
        let config = raft::Config {
            id: me.id.0,
            applied,
            pre_vote: true,
            max_size_per_msg: limits.message_bytes,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            skip_bcast_commit: true,
            ..Default::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut replica = Replica {
            raw: RawNode::new(&config, store, &logger)
                .expect("the configuration is fixed and valid"),
            is_removed: membership.removed.contains(&me.id),
            is_crowd: false,
            identity,
            me,
            entries,
            wiring,
            limits,
            membership: Arc::new(membership),
            membership_index: applied,
            seen: (term, false),
            peers: BTreeMap::new(),
            progress: Vec::new(),
            timers: Timers::new(random),
            persist: Persist::new(stored),
            reads: Reads::default(),
            catch_up: CatchUp::default(),
            download: None,
            repair: Repair::default(),
            checkup: Checkup::default(),
            outbox: Vec::new(),
        };
        replica.advance(Moment::PAST)?;
        Ok(replica)
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// As of [`Replica::applicable`].
    pub fn membership(&self) -> &Arc<Membership> {
        &self.membership
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn role(&self) -> Role {
        match self.raw.raft.state {
            StateRole::Leader => Role::Leader,
            _ if self.is_removed || !self.raw.raft.promotable() => Role::Learner,
            StateRole::Follower => Role::Follower,
            StateRole::PreCandidate | StateRole::Candidate => Role::Candidate,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// The leader, while it is heard from.
    pub fn leader(&self) -> Option<NodeId> {
        let id = self.raw.raft.leader_id;
        let is_heard = self.is_leader() || self.timers.hears_leader(self.rest_ticks(self.me.id));
        (id != raft::INVALID_ID && is_heard).then_some(NodeId(id))
    }

    /// On a leader this may be ahead of its own disk.
    pub fn committed(&self) -> u64 {
        self.raw.raft.raft_log.committed
    }

    /// The last index that is both committed and on this node's disk.
    pub fn applicable(&self) -> u64 {
        self.raw.raft.raft_log.applied
    }

    pub fn last_index(&self) -> u64 {
        self.raw.raft.raft_log.last_index()
    }

    /// The term of an entry that is still in the log.
    pub fn term_at(&self, index: u64) -> Option<u64> {
        self.raw.raft.raft_log.term(index).ok().filter(|&term| term != 0)
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.entries.window().unsynced_bytes
    }

    /// Of every member; empty while no leader has reported it.
    pub fn progress(&self) -> Vec<Progress> {
        if !self.is_leader() {
            return self.leader().map(|_| self.progress.clone()).unwrap_or_default();
        }
        let of = |id: NodeId| Progress {
            id,
            synced: self.matched(id),
            reachable: self.is_reachable(id),
        };
        self.membership.members.iter().map(|member| of(member.id)).collect()
    }

    /// Whether [`Replica::propose`] may be called.
    pub fn takes_proposals(&self) -> bool {
        self.is_leader() && !self.timers.is_transferring()
    }

    /// Appends an entry of records.
    pub fn propose(&mut self, records: Bytes) -> Position {
        assert!(self.takes_proposals(), "Raft would pass the proposal on, or drop it");
        let mut proposal = self.local_message(MessageType::MsgPropose, self.me.id);
        proposal.entries.push(Entry { data: records, ..Entry::default() });
        self.raw.step(proposal).expect("a leader accepts proposals");
        Position { index: self.last_index(), term: self.term() }
    }

    /// After an error the node must stop.
    pub fn handle_message(&mut self, from: NodeId, Message(body): Message, now: Moment) -> Result {
        if self.membership.removed.contains(&from)
            && body != Body::Removed
            && self.leader() != Some(from)
        {
            self.send(from, Body::Removed);
            return Ok(());
        }
        match body {
            Body::Raft(message) => self.handle_raft(from, *message)?,
            Body::Announce(member) => self.handle_announcement(from, member),
            Body::Removed => self.is_removed = true,
            Body::Progress(progress) if self.leader() == Some(from) => self.progress = progress,
            Body::Progress(_) => {}
            Body::ReadRequest { ticket } => self.handle_read_request(from, ticket),
            Body::ReadIndex { ticket, index } => self.reads.confirm(ticket, index),
            Body::Offer { term, checkpoint, bytes } => {
                self.handle_offer(from, term, checkpoint, bytes)
            }
            Body::Fetch { checkpoint, offset } => self.handle_fetch(from, checkpoint, offset),
            Body::Chunk { checkpoint, offset, data } => self.handle_chunk(checkpoint, offset, data),
            Body::Borrow { index } => self.handle_borrow(from, index),
            Body::Loan { checkpoint, bytes } => self.handle_loan(from, checkpoint, bytes),
            Body::Report { vitals, objects } => self.handle_report(from, vitals, objects, now),
            Body::Reports(all) => self.handle_reports(from, all, now),
        }
        // A change of role must be seen before the next message is judged by it.
        if self.seen != (self.term(), self.is_leader()) { self.advance(now) } else { Ok(()) }
    }

    /// The messages to send, in order. Call [`Replica::advance`] first.
    pub fn poll_messages(&mut self) -> impl Iterator<Item = (NodeId, Message)> {
        self.outbox.drain(..)
    }

    fn handle_raft(&mut self, from: NodeId, mut message: RaftMessage) -> Result {
        use MessageType::*;
        (message.from, message.to) = (from.0, self.me.id.0);
        let (kind, term) = (message.msg_type, message.term);
        match kind {
            MsgRequestVote | MsgRequestPreVote if self.withholds_vote(&message) => return Ok(()),
            MsgAppend if self.unsynced_bytes() as u64 > self.limits.unsynced_bytes => return Ok(()),
            // A heartbeat's commit index is at most what this member has acknowledged.
            MsgHeartbeat if term >= self.term() && message.commit > self.last_index() => {
                return Err(Error::Forgetful);
            }
            MsgHeartbeatResponse => self.confirm_heartbeat(from, term, &message.take_context()),
            MsgTimeoutNow => {
                self.timers.summons = Some(message);
                return Ok(());
            }
            _ => {}
        }
        // The only failure is an answer from a node that is no longer a member.
        let _ = self.raw.step(message);
        if term == self.term() {
            match kind {
                MsgAppend | MsgHeartbeat => self.timers.heard_leader(),
                MsgRequestVote if self.raw.raft.vote == from.0 => self.timers.postpone_campaign(),
                _ => {}
            }
        }
        Ok(())
    }

    fn local_message(&self, msg_type: MessageType, from: NodeId) -> RaftMessage {
        RaftMessage { msg_type, from: from.0, to: self.me.id.0, ..RaftMessage::default() }
    }

    fn send(&mut self, to: NodeId, body: Body) {
        self.outbox.push((to, Message(body)));
    }

    fn others(&self) -> Vec<NodeId> {
        self.membership
            .members
            .iter()
            .map(|member| member.id)
            .filter(|&id| id != self.me.id)
            .collect()
    }

    /// On a leader: how much of its log is known to be on a member's disk.
    fn matched(&self, id: NodeId) -> u64 {
        self.raw.raft.prs().get(id.0).map_or(0, |progress| progress.matched)
    }
}
