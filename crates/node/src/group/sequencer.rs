//! Drives the replica: proposes the workers' records, opens the gate as they commit, and decides
//! when this node serves. It never waits for a stripe's lock or for the disk.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use consensus::probe::{self, Bug, Path};
use consensus::{
    Bell, Checkpoint, Claim, DiskEvent, Message, Moment, NodeId, Position, Refusal, Replica,
    Result, TICK,
};
use keyspace::Seq;
use tracing::warn;

use super::View;
use super::gathering::Gathering;
use super::journal::Merger;
use super::repair::Repairer;
use crate::peer::Content;
use crate::recorder::Vigil;
use crate::{Durability, Node};

/// The most that is proposed and not yet both committed and on this node's disk.
const MAX_PENDING_BYTES: usize = 16 << 20;
/// How many batches may be on their way to followers. Fewer make each one bigger and cheaper; a
/// node that is alone sends one at a time, since its disk takes no more.
const BATCHES_IN_FLIGHT: usize = 2;
/// The tick of a node that is alone. With asynchronous durability it is also the pace of syncs.
const LONE_TICK: Duration = Duration::from_millis(100);
/// With asynchronous durability, replies wait once a record has been off the disk this long.
const MAX_ASYNC_LAG: Duration = Duration::from_millis(500);
/// A leader that cannot get its records committed in this time hands over regardless.
const MAX_DRAIN: Duration = Duration::from_secs(1);
/// A leader hands over once its disk has written nothing for so many ticks, and others' disks have.
const STALLED_DISK_TICKS: u32 = 300;

pub(crate) enum Operation {
    Remove(NodeId),
    SetVote(NodeId, bool),
    Transfer(Option<NodeId>),
}

pub(crate) enum Input {
    Peer(NodeId, Message),
    Disk(DiskEvent),
    Checkpoint(Arc<Checkpoint>, Vec<Claim>),
    /// The cell is told whether it was begun.
    Operation(Operation, Arc<OnceLock<std::result::Result<(), Refusal>>>),
    SpaceIsShort,
    /// A read from flash has failed.
    Damage,
    Resign,
    Seal,
}

/// An entry that this node proposed and has not seen committed.
struct Proposed {
    position: Position,
    through: Seq,
    bytes: usize,
    /// None of its records was run before this.
    since: Moment,
    ends_batch: bool,
    is_cut: bool,
}

pub struct Sequencer {
    node: Arc<Node>,
    replica: Replica,
    merger: Merger,
    gathering: Gathering,
    repairer: Repairer,
    vigil: Vigil,
    proposed: VecDeque<Proposed>,
    /// The term in which this node ran commands, until an entry of a later one commits. Entries of
    /// that term are in the keyspace already.
    own_term: Option<u64>,
    /// Whom leadership goes to, once what was run has committed or the moment has come.
    handover: Option<(NodeId, Moment)>,
    /// What was committed when this node first found itself a member.
    load_through: Option<u64>,
    /// When the journal was last emptied, and the time before that.
    taken_at: [Moment; 2],
    /// How far its own disk has come, and for how many ticks it has stayed there, behind a majority.
    disk_lag: (u64, u32),
    /// Whether the applier has been rung in this tick, and whether it has had more to do since.
    has_called_applier: bool,
    is_applier_due: bool,
    next_tick: Moment,
    is_sealing: bool,
    is_finished: bool,
}

impl Sequencer {
    pub(crate) fn new(node: Arc<Node>, mut replica: Replica) -> Sequencer {
        if node.is_in_cluster() && node.is_root() {
            replica.expect_crowd();
        }
        Sequencer {
            node,
            replica,
            merger: Merger::default(),
            gathering: Gathering::Open,
            repairer: Repairer::default(),
            vigil: Vigil::default(),
            proposed: VecDeque::new(),
            own_term: None,
            handover: None,
            load_through: None,
            taken_at: [Moment::PAST; 2],
            disk_lag: (0, 0),
            has_called_applier: false,
            is_applier_due: false,
            next_tick: Moment::PAST,
            is_sealing: false,
            is_finished: false,
        }
    }

    pub fn bell(&self) -> &Bell {
        &self.node.group.inputs.bell
    }

    /// After [`Node::seal_log`]: whether everything is on disk.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Gives the time to wait for the bell before the next step. After an error the node must stop.
    pub fn step(&mut self) -> Result<Duration> {
        let inputs = self.node.group.inputs.take();
        let now = self.node.host.now();
        for input in inputs {
            self.handle(input, now)?;
        }
        let is_tick = now >= self.next_tick;
        if is_tick {
            self.replica.advance(now)?;
            self.replica.handle_tick(now);
            self.watch_health(now);
            self.watch_own_disk(now);
            if self.repairer.wants_handover {
                self.repairer.wants_handover =
                    self.operate(Operation::Transfer(None), now).is_err();
            }
        }
        self.replica.want_reads(self.node.group.read_ticket.load(SeqCst));
        let applied = self.node.group.applied.load(SeqCst);
        self.replica.handle_applied(applied);
        self.replica.set_tail_read(self.node.feed.is_in_use());
        self.replica.advance(now)?;

        let mut is_news = self.publish_view(now);
        is_news |= self.settle(now);
        if is_tick {
            self.vigil.look(&self.node, self.proposed.front().map(|it| it.position.index), now);
        }
        self.call_applier(is_tick);
        is_news |= self.repairer.advance(&self.node.group, &mut self.replica, self.own_term);
        is_news |= self.update_service(now);
        is_news |= self.propose(now, is_tick);
        self.replica.advance(now)?;
        // The lease is withdrawn before any message goes out that lets another node lead.
        self.node.group.lease.store(self.replica.lease().0, SeqCst);
        for (to, message) in self.replica.poll_messages() {
            self.node.send(to, Content::Consensus(message));
        }
        if is_news {
            self.node.notify();
        }
        if is_news || applied != self.node.group.applied.load(SeqCst) {
            self.node.feed.handle_progress();
        }
        if self.node.is_in_cluster() {
            self.node.pass_on_commits();
        }
        if self.replica.poll_wants_checkpoint() {
            self.node.group.checkpoints.request_unless_under_way();
        }
        if self.is_sealing && (self.is_drained() || !self.replica.takes_proposals()) {
            self.is_finished = self.replica.seal(now);
        }
        let period = if self.replica.needs_ticks() { TICK } else { LONE_TICK };
        self.next_tick = if is_tick { now + period } else { self.next_tick.min(now + period) };
        Ok(self.next_tick.min(self.gathering.deadline()).since(now))
    }

    fn handle(&mut self, input: Input, now: Moment) -> Result {
        match input {
            Input::Peer(from, message) => self.replica.handle_message(from, message, now)?,
            Input::Disk(event) => self.replica.handle_disk(event, now),
            Input::Checkpoint(checkpoint, claims) => {
                self.replica.adopt(checkpoint, self.node.shipping.unarchived(), &claims)
            }
            Input::Operation(operation, outcome) => {
                outcome.get_or_init(|| self.operate(operation, now));
                self.node.notify();
            }
            // With nobody to hand over to, there is nothing to do.
            Input::Resign => drop(self.operate(Operation::Transfer(None), now)),
            Input::SpaceIsShort => self.replica.release_spare_files(),
            Input::Damage => self.repairer.handle_damage(&self.node.group, &mut self.replica),
            Input::Seal => self.is_sealing = true,
        }
        Ok(())
    }

    fn operate(&mut self, operation: Operation, now: Moment) -> std::result::Result<(), Refusal> {
        match operation {
            _ if self.handover.is_some() => Err(Refusal::Busy),
            Operation::Remove(id) => self.replica.remove_member(id),
            Operation::SetVote(id, votes) => self.replica.set_vote(id, votes),
            Operation::Transfer(wanted) => {
                self.handover = Some((self.replica.successor(wanted)?, now + MAX_DRAIN));
                Ok(())
            }
        }
    }

    /// Probes the links, and makes way if the group finds this leader slow.
    fn watch_health(&mut self, now: Moment) {
        let (node, membership) = (&self.node, self.replica.membership());
        if node.is_root() {
            node.relay.watch(self.replica.missed(now));
            node.relay.handle_tick(&*node.host);
        }
        if membership.voters().any(|id| id == node.id()) {
            let map = node.map().filter(|_| !node.is_root());
            let process = |id| map.as_ref().map_or(Some(id), |map| Some(map.host_of(id)?.0));
            let others = membership.voters().filter(|&id| id != node.id()).filter_map(process);
            self.replica.handle_round_trips(node.relay.round_trips(others));
        }
        self.replica.heed_health(node.settings().avoid_slow_leaders);
        if let Some((ailment, successor)) = self.replica.relief()
            && self.operate(Operation::Transfer(Some(successor)), now).is_ok()
        {
            probe::reach(Path::SlowLeaderRelieved);
            warn!("handing over: this node's {ailment} is far slower than the others'");
        }
    }

    /// Followers can commit without the leader's disk only until [`MAX_PENDING_BYTES`] wait for it,
    /// and its heartbeats would keep them from electing another.
    fn watch_own_disk(&mut self, now: Moment) {
        let (index, (last_index, ticks)) = (self.replica.applicable(), self.disk_lag);
        let is_stalled =
            self.replica.is_leader() && index == last_index && index < self.replica.committed();
        self.disk_lag = (index, if is_stalled { ticks.saturating_add(1) } else { 0 });
        if self.disk_lag.1 >= STALLED_DISK_TICKS
            && self.operate(Operation::Transfer(None), now).is_ok()
        {
            warn!("handing over: this node's disk has stalled");
        }
    }

    /// Says whether a waiting session could care.
    fn publish_view(&mut self, now: Moment) -> bool {
        let (replica, mut view) = (&self.replica, self.node.group.view.lock());
        let leader = replica.leader();
        let new = View {
            role: replica.role(),
            term: replica.term(),
            leader,
            leader_seen: if leader.is_some() { now } else { view.leader_seen },
            membership: replica.membership().clone(),
            committed: replica.committed(),
            progress: replica.progress(),
            health: replica.health().collect(),
            is_removed: replica.is_removed(),
        };
        if !Arc::ptr_eq(&new.membership, &view.membership) && self.node.is_root() {
            self.node.host.membership_changed(&new.membership);
            self.node.relay.set_members(&new.membership);
        }
        let is_news = (new.leader, new.term) != (view.leader, view.term);
        *view = new;
        is_news
    }

    /// Passes on what has committed: own records to the gate, others' entries to the applier.
    fn settle(&mut self, now: Moment) -> bool {
        let (group, replica) = (&self.node.group, &mut self.replica);
        let has_committed = |entry: &mut Proposed| {
            let Position { index, term } = entry.position;
            (index <= replica.committed()
                || probe::is_planted(Bug::ReplyBeforeCommit) && !entry.is_cut)
                && replica.term_at(index) == Some(term)
        };
        let mut is_news = false;
        while let Some(entry) = self.proposed.pop_front_if(has_committed) {
            if entry.is_cut {
                group.checkpoints.cut_committed(entry.through, entry.position);
            }
            group.gate.commit(entry.through);
            is_news = true;
        }
        let oldest = self.proposed.front().map_or(self.taken_at[0], |oldest| oldest.since);
        group.gate.is_behind.store(now.since(oldest) > MAX_ASYNC_LAG, SeqCst);

        let mut applied = group.applied.load(SeqCst);
        if self.own_term.is_some() {
            while applied < replica.applicable() && replica.term_at(applied + 1) == self.own_term {
                applied += 1;
            }
            group.applied.store(applied, SeqCst);
        }
        if applied < replica.applicable() {
            if self.own_term.take().is_some() {
                // Serving must end before the applier looks at what was run.
                group.is_serving.store(false, SeqCst);
                self.proposed.clear();
                self.merger.discard();
            }
            self.is_applier_due |=
                group.apply_through.swap(replica.applicable(), SeqCst) != replica.applicable();
        }
        let unproven =
            probe::is_planted(Bug::ReadWithoutReadIndex).then(|| group.read_ticket.load(SeqCst));
        if let Some(ticket) = unproven.or(replica.poll_readable(applied)) {
            probe::reach(Path::FollowerReadAllowed);
            group.readable_ticket.store(ticket, SeqCst);
            is_news = true;
        }
        is_news
    }

    /// A cluster's node follows several groups. While nobody waits for one's entries, its applier is
    /// woken once in a tick.
    fn call_applier(&mut self, is_tick: bool) {
        let (node, group) = (&self.node, &self.node.group);
        self.has_called_applier &= !is_tick;
        let can_wait = || {
            !node.is_root()
                && node.is_loaded()
                && !self.replica.is_leader()
                && group.read_ticket.load(SeqCst) == group.readable_ticket.load(SeqCst)
                && group.keyspace.listeners.get().is_empty()
                && !node.channels.has_any()
                && !node.feed.is_in_use()
        };
        if self.is_applier_due && !(self.has_called_applier && can_wait()) {
            (self.has_called_applier, self.is_applier_due) = (true, false);
            group.applier_bell.ring();
        }
    }

    /// Starts or stops serving. Says whether anything changed.
    fn update_service(&mut self, now: Moment) -> bool {
        let (group, term) = (&self.node.group, self.replica.term());
        // In this order: the applier sets `applied` back before it says that it has reloaded.
        let awaits_reload = self.repairer.awaits_reload(group);
        let applied = group.applied.load(SeqCst);
        self.handover.take_if(|_| !self.replica.takes_proposals());
        // Having applied an entry of its own term, a leader has every committed write.
        let may_serve = self.replica.takes_proposals()
            && !self.node.is_retired()
            && self.handover.is_none()
            && !awaits_reload
            && (self.own_term == Some(term)
                || (self.replica.term_at(applied) == Some(term)
                    && applied >= group.apply_through.load(SeqCst)));
        if may_serve && self.own_term.replace(term).is_none() {
            *group.exact_position.lock() = None;
            self.taken_at = [now; 2];
            group.gate.is_behind.store(false, SeqCst);
        }
        let mut is_news = group.is_serving.swap(may_serve, SeqCst) != may_serve;

        // Once every lock has been free, no command that saw this node serving is still running.
        let is_due = |&(_, by): &(NodeId, Moment)| {
            now >= by || (group.keyspace.is_quiet() && self.is_drained())
        };
        if let Some((successor, _)) = self.handover.filter(is_due) {
            self.replica.transfer_to(successor);
        }

        if !self.node.is_loaded() {
            let (membership, me) = (self.replica.membership(), self.node.id());
            if membership.get(me).is_some() || self.replica.is_removed() {
                let load_through = *self.load_through.get_or_insert(self.replica.committed());
                let is_loaded =
                    applied >= load_through && (may_serve || !membership.voters().eq([me]));
                group.is_loaded.store(is_loaded, SeqCst);
                is_news |= is_loaded;
            }
        }
        is_news
    }

    fn is_drained(&self) -> bool {
        self.node.group.journal.last() == self.node.group.gate.passage().committed
    }

    /// Says whether it made room for workers that had none.
    fn propose(&mut self, now: Moment, is_tick: bool) -> bool {
        let journal = &self.node.group.journal;
        let most_batches = if self.replica.needs_ticks() { BATCHES_IN_FLIGHT } else { 1 };
        let was_full = journal.is_any_full();
        let is_paced =
            self.node.durability == Durability::Async && !(is_tick || was_full || self.is_sealing);
        let is_open = self.own_term == Some(self.replica.term()) && self.replica.takes_proposals();
        let mut pending_bytes = self.proposed.iter().map(|entry| entry.bytes).sum::<usize>();
        pending_bytes = pending_bytes.max(self.replica.unsynced_bytes());
        let mut batches = self.proposed.iter().filter(|entry| entry.ends_batch).count();

        let may_take = is_open && !is_paced && batches < most_batches && !self.merger.has_records();
        // Set before looking: a record that this step misses is one whose worker rings.
        journal.is_awaited.store(may_take && self.node.durability == Durability::Sync, SeqCst);
        let committed = self.node.group.gate.passage().committed;
        self.gathering.advance(committed, journal.last(), now);
        if !is_open || was_full || self.is_sealing || self.handover.is_some() {
            self.gathering = Gathering::Open;
        }
        let may_take = may_take && self.gathering == Gathering::Open;
        let gathers = !self.node.is_root() && self.replica.needs_ticks();
        let after = self.proposed.back().map_or(committed, |entry| entry.through);
        let bytes_before = pending_bytes;
        if may_take && self.merger.take_from(journal) {
            self.taken_at = [now, self.taken_at[0]];
        }
        while is_open
            && pending_bytes < MAX_PENDING_BYTES
            && let Some(entry) = self.merger.next_entry()
        {
            let (through, is_cut, bytes) = (entry.through, entry.is_cut, entry.records.len());
            let position = self.replica.propose(entry.records);
            let ends_batch = !self.merger.has_records();
            self.proposed.push_back(Proposed {
                position,
                through,
                bytes,
                since: self.taken_at[1],
                ends_batch,
                is_cut,
            });
            pending_bytes += bytes;
            batches += usize::from(ends_batch);
            if gathers && ends_batch {
                self.gathering =
                    Gathering::after_batch(after, through, pending_bytes - bytes_before, now);
            }
        }
        self.replica.expect_more(self.gathering.expects_more());
        // A commit is near, which brings the next look.
        if batches >= most_batches || matches!(self.gathering, Gathering::Behind { .. }) {
            journal.is_awaited.store(false, SeqCst);
        }
        may_take && was_full
    }
}
