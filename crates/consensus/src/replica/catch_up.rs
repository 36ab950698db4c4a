//! Bringing a member up to date from the disk, and deciding how much log to keep for it.
//!
//! A member that the log no longer reaches is offered a checkpoint, which it downloads.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::MessageType;
use raft::{GetEntriesContext, ProgressState, SnapshotStatus};
use storage::CheckpointId;
use tracing::info;

use super::Replica;
use crate::courier::Errand;
use crate::message::Body;
use crate::probe::{self, Path};
use crate::raft_store::to_snapshot;
use crate::writer::Job;
use crate::{Checkpoint, Claim, NodeId};

pub(super) const OFFER_TICKS: u64 = 20;
/// A checkpoint stays open this long for a member that has fallen silent.
const FETCHER_PATIENCE_TICKS: u32 = 3000;

#[derive(Default)]
pub(super) struct CatchUp {
    /// A downloaded checkpoint that Raft has accepted, until its next ready.
    accepted: Option<Arc<Checkpoint>>,
    /// The first indexes of the reads that the courier has under way.
    fetching: BTreeSet<u64>,
    /// The chunks that it is reading, by receiver and offset.
    reading: BTreeSet<(NodeId, u64)>,
    /// The log is gone from the disk up to here.
    trimmed: u64,
    /// How far the node has applied, and so needs no entry in memory.
    applied: u64,
    /// Whether the newest entries stay in memory all the same.
    is_tail_read: bool,
    pub wants_checkpoint: bool,
    /// Of the last checkpoint that the log was told to adopt.
    adopting: u64,
}

impl Replica {
    /// Makes a checkpoint of this node's own state current, and trims the log behind it. A backup
    /// that has yet to read the entries from `unarchived` on is treated like a member that lags.
    pub fn adopt(&mut self, checkpoint: Arc<Checkpoint>, unarchived: u64, claims: &[Claim]) {
        let index = checkpoint.position().index;
        if self.newest_checkpoint_index() > index {
            return self.wiring.jobs.send(Job::Discard(checkpoint.file.id()));
        }
        self.catch_up.adopting = index;
        let window = self.entries.window();
        let limits = self.limits;
        let live_bytes = limits.live_retention_bytes.max(4 * checkpoint.file.bytes());
        let needs = |id: NodeId| match self.peers.get(&id).and_then(|peer| peer.fetching.as_ref()) {
            _ if !self.is_leader() => window.affordable_from(0, limits.follower_retention_bytes),
            Some(fetching) => window.affordable_from(fetching.position().index, live_bytes),
            None if self.is_reachable(id) => window.affordable_from(self.matched(id), live_bytes),
            None => window.affordable_from(self.matched(id), limits.silent_retention_bytes),
        };
        let for_backups = window.affordable_from(unarchived, live_bytes);
        let claimed = claims.iter().map(|it| window.affordable_from(it.from, it.most_bytes));
        let keep_from =
            self.others().into_iter().map(needs).chain(claimed).fold(for_backups, u64::min);
        self.wiring.jobs.send(Job::Adopt { checkpoint, keep_from });
    }

    /// Counting those that are about to become current.
    pub(super) fn newest_checkpoint_index(&self) -> u64 {
        let newest = self.catch_up.accepted.clone().or_else(|| self.entries.checkpoint());
        newest.map_or(0, |newest| newest.position().index).max(self.catch_up.adopting)
    }

    /// Deletes the log files that are kept for reuse, because their space is needed.
    pub fn release_spare_files(&mut self) {
        self.wiring.jobs.send(Job::ReleaseSpares);
    }

    /// Whether a member waits for a newer checkpoint than there is. Asking clears it.
    pub fn poll_wants_checkpoint(&mut self) -> bool {
        std::mem::take(&mut self.catch_up.wants_checkpoint)
    }

    /// Notes how far the node has applied the log.
    pub fn handle_applied(&mut self, index: u64) {
        self.catch_up.applied = index;
    }

    /// Notes whether readers follow the log, and would go to the disk for what has just committed.
    pub fn set_tail_read(&mut self, is_read: bool) {
        self.catch_up.is_tail_read = is_read;
    }

    pub(super) fn handle_adopted(&mut self, checkpoint: Arc<Checkpoint>, first_index: u64) {
        self.repair.handle_adopted(checkpoint.file.id());
        let mut window = self.entries.window();
        let mut unused = Some(checkpoint);
        let index_of = |found: &Option<Arc<Checkpoint>>| found.as_ref().map(|c| c.position().index);
        // The leader's checkpoint may have been installed meanwhile.
        if index_of(&unused) >= index_of(&window.checkpoint) {
            std::mem::swap(&mut window.checkpoint, &mut unused);
            probe::reach(Path::CheckpointAdopted);
            self.catch_up.trimmed = first_index - 1;
            self.catch_up.wants_checkpoint = false;
        }
        unused.into_iter().for_each(|old| self.wiring.errands.send(Errand::Release(old)));
    }

    pub(super) fn advance_catch_up(&mut self) {
        let wants = self.raw.store().wants.take();
        self.catch_up.wants_checkpoint |= wants.checkpoint;
        for (first, context) in wants.entries {
            if self.catch_up.fetching.insert(first) {
                let most_bytes = self.limits.message_bytes as usize;
                self.wiring.errands.send(Errand::Fetch { first, most_bytes, context });
            }
        }
        let followers = self.peers.keys().filter(|&&id| self.is_reachable(id));
        let unwanted = followers.map(|&id| self.matched(id)).fold(self.catch_up.applied, u64::min);
        let mut window = self.entries.window();
        let tail_bytes = if self.catch_up.is_tail_read { self.limits.tail_bytes } else { 0 };
        window.evict(unwanted, tail_bytes, self.limits.cache_bytes);
        // A leader's checkpoint can be ahead of what it has applied, and it tells its own entries
        // by their terms.
        window
            .trim_through(self.catch_up.trimmed.min(self.applicable()).min(self.catch_up.applied));
    }

    pub(super) fn handle_fetched(
        &mut self,
        first: u64,
        found: Vec<(u64, Bytes)>,
        context: GetEntriesContext,
    ) {
        self.catch_up.fetching.remove(&first);
        self.raw.mut_store().fetched = (first..).zip(found).collect();
        self.raw.on_entries_fetched(context);
        self.raw.mut_store().fetched.clear();
    }

    pub(super) fn begin_offer(&mut self, to: NodeId, index: u64) {
        let current = self.entries.checkpoint().filter(|current| current.position().index == index);
        if self.is_leader() && self.membership.get(to).is_some() {
            probe::reach(Path::CheckpointOffered);
            info!("offering {to} the checkpoint at index {index}");
            self.peers.entry(to).or_default().fetching = current;
            self.offer(to);
        }
    }

    pub(super) fn tick_catch_up(&mut self) {
        if !self.timers.ticks.is_multiple_of(OFFER_TICKS) {
            return;
        }
        Vec::from_iter(self.peers.keys().copied()).into_iter().for_each(|id| self.offer(id));
        let term = self.term();
        self.abandon_download_if(|download| download.term.is_some_and(|its| its != term));
    }

    /// Repeats the offer to a member that Raft is sending a checkpoint, or ends it.
    fn offer(&mut self, to: NodeId) {
        let term = self.term();
        let is_waiting =
            self.raw.raft.prs().get(to.0).is_some_and(|p| p.state == ProgressState::Snapshot);
        let Some(peer) = self.peers.get_mut(&to) else { return };
        match &peer.fetching {
            Some(offered) if is_waiting && peer.silent_ticks < FETCHER_PATIENCE_TICKS => {
                let offer = Body::Offer {
                    term,
                    checkpoint: offered.file.id(),
                    bytes: offered.parcel_bytes(),
                };
                self.send(to, offer);
            }
            _ => {
                peer.fetching
                    .take()
                    .into_iter()
                    .for_each(|old| self.wiring.errands.send(Errand::Release(old)));
                if is_waiting {
                    self.raw.report_snapshot(to.0, SnapshotStatus::Failure);
                    // Raft offers nothing more until it hears from the member again.
                    self.raw.raft.mut_prs().get_mut(to.0).expect("it is tracked").recent_active =
                        false;
                }
            }
        }
    }

    pub(super) fn release_checkpoints(&mut self) {
        let held = self.peers.values_mut().filter_map(|peer| peer.fetching.take());
        held.for_each(|checkpoint| self.wiring.errands.send(Errand::Release(checkpoint)));
    }

    pub(super) fn handle_fetch(&mut self, to: NodeId, id: CheckpointId, offset: u64) {
        let offered = self.peers.get(&to).and_then(|peer| peer.fetching.clone());
        let mut held = offered.into_iter().chain(self.repair.lent_to(to));
        if let Some(checkpoint) = held.find(|held| held.file.id() == id)
            && self.catch_up.reading.insert((to, offset))
        {
            self.wiring.errands.send(Errand::ReadChunk {
                to,
                checkpoint,
                offset,
                bytes: self.limits.message_bytes as usize,
            });
        }
    }

    pub(super) fn handle_chunk_read(
        &mut self,
        to: NodeId,
        checkpoint: CheckpointId,
        offset: u64,
        data: Option<Bytes>,
    ) {
        self.catch_up.reading.remove(&(to, offset));
        let Some(data) = data else {
            // The next offer is of the newest checkpoint, which may do without the damaged segment.
            let offered = self.peers.get_mut(&to).and_then(|peer| peer.fetching.take());
            return offered
                .into_iter()
                .for_each(|old| self.wiring.errands.send(Errand::Release(old)));
        };
        self.send(to, Body::Chunk { checkpoint, offset, data });
    }

    pub(super) fn handle_offer(
        &mut self,
        from: NodeId,
        term: u64,
        offered: CheckpointId,
        total_bytes: u64,
    ) {
        if term != self.term() || self.leader() != Some(from) {
            return;
        }
        if offered.index <= self.committed() || self.term_at(offered.index) == Some(offered.term) {
            // Nothing needs fetching. An empty append at that position makes Raft say so.
            let mut probe = self.local_message(MessageType::MsgAppend, from);
            (probe.term, probe.index, probe.log_term) = (term, offered.index, offered.term);
            let _ = self.raw.step(probe);
            return;
        }
        self.pursue(from, Some(term), offered, total_bytes);
    }

    pub(super) fn handle_downloaded(&mut self, offered: CheckpointId, copy: Arc<Checkpoint>) {
        let download = self.download.take_if(|download| download.offered == offered);
        if download.as_ref().is_some_and(|download| download.term.is_none()) {
            return self.handle_borrowed(copy);
        }
        if let Some(download) = download.filter(|download| download.term == Some(self.term()))
            && self.catch_up.accepted.is_none()
            && offered.index > self.committed()
        {
            let mut message = self.local_message(MessageType::MsgSnapshot, download.from);
            message.term = self.term();
            message.set_snapshot(to_snapshot(&copy));
            let _ = self.raw.step(message);
            if self.raw.snap().is_some() {
                self.catch_up.accepted = Some(copy);
                return;
            }
        }
        self.wiring.jobs.send(Job::Discard(copy.file.id()));
    }

    pub(super) fn install_checkpoint(&mut self) {
        let checkpoint =
            self.catch_up.accepted.take().expect("Raft restores only what it was given");
        probe::reach(Path::CheckpointInstalled);
        info!("installing the leader's checkpoint at index {}", checkpoint.position().index);
        // Entries that follow it are written next; until then nothing past it is known to be here.
        let hard_state =
            storage::HardState { commit: checkpoint.position().index, ..self.hard_state() };
        self.wiring.jobs.send(Job::Reset { checkpoint: checkpoint.clone(), hard_state });
        self.repair.handle_installed();
        self.take_membership(checkpoint.membership.clone(), checkpoint.position().index);
        let replaced = self.entries.checkpoint();
        self.entries.window().reset_to(checkpoint);
        replaced.into_iter().for_each(|old| self.wiring.errands.send(Errand::Release(old)));
    }
}
