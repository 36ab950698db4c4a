//! Bringing a member up to date from the disk, and deciding how much log to keep for it.
//!
//! A member that the log no longer reaches is offered a checkpoint and pulls it in chunks. It asks
//! again from where it stands whenever nothing comes, so a broken link costs only a pause.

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
use crate::{Checkpoint, NodeId};

const OFFER_TICKS: u64 = 20;
const CHUNKS_IN_FLIGHT: u64 = 4;
/// The most offers that pass with nothing stored before chunks are asked for again.
const MAX_PATIENCE_OFFERS: u32 = 32;
/// A checkpoint stays open this long for a member that has fallen silent.
const FETCHER_PATIENCE_TICKS: u32 = 3000;

struct Download {
    from: NodeId,
    term: u64,
    offered: CheckpointId,
    total_bytes: u64,
    stored_bytes: u64,
    asked_bytes: u64,
    /// Offers since anything was stored, and after how many to ask again. That doubles each time,
    /// or a slow link would fill up with repeats.
    idle_offers: u32,
    patience_offers: u32,
}

#[derive(Default)]
pub(super) struct CatchUp {
    download: Option<Download>,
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
    wants_checkpoint: bool,
}

impl Replica {
    /// Makes a checkpoint of this node's own state current, and trims the log behind it. A backup
    /// that has yet to read the entries from `unarchived` on is treated like a member that lags.
    pub fn adopt(&mut self, checkpoint: Arc<Checkpoint>, unarchived: u64) {
        let index = checkpoint.position().index;
        let window = self.entries.window();
        let newest = self.catch_up.accepted.as_ref().or(window.checkpoint.as_ref());
        if newest.is_some_and(|newest| newest.position().index > index) {
            return self.wiring.jobs.send(Job::Discard(checkpoint.file.id()));
        }
        let limits = self.limits;
        let live_bytes = limits.live_retention_bytes.max(4 * checkpoint.file.bytes());
        let needs = |id: NodeId| match self.peers.get(&id).and_then(|peer| peer.fetching.as_ref()) {
            _ if !self.is_leader() => window.affordable_from(0, limits.follower_retention_bytes),
            Some(fetching) => window.affordable_from(fetching.position().index, live_bytes),
            None if self.is_reachable(id) => window.affordable_from(self.matched(id), live_bytes),
            None => window.affordable_from(self.matched(id), limits.silent_retention_bytes),
        };
        let for_backups = window.affordable_from(unarchived, live_bytes);
        let keep_from = self.others().into_iter().map(needs).fold(for_backups, u64::min);
        self.wiring.jobs.send(Job::Adopt { checkpoint, keep_from });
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

    pub(super) fn handle_adopted(&mut self, checkpoint: Arc<Checkpoint>, first_index: u64) {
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
        window.evict(unwanted, self.limits.cache_bytes);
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
        if self.catch_up.download.take_if(|download| download.term != term).is_some() {
            self.wiring.errands.send(Errand::AbandonDownload);
        }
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
                    bytes: offered.file.bytes(),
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
        if let Some(checkpoint) = offered.filter(|offered| offered.file.id() == id)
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
        data: Bytes,
    ) {
        self.catch_up.reading.remove(&(to, offset));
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
        let is_same = |download: &Download| (download.term, download.offered) == (term, offered);
        let mut download = self.catch_up.download.take().filter(is_same).unwrap_or_else(|| {
            probe::reach(Path::DownloadBegun);
            info!("fetching the leader's checkpoint of {total_bytes} bytes");
            Download {
                from,
                term,
                offered,
                total_bytes,
                stored_bytes: 0,
                asked_bytes: 0,
                idle_offers: 0,
                patience_offers: 2,
            }
        });
        download.idle_offers += 1;
        if download.idle_offers > download.patience_offers {
            probe::reach(Path::DownloadResumed);
            (download.asked_bytes, download.idle_offers) = (download.stored_bytes, 0);
            download.patience_offers = MAX_PATIENCE_OFFERS.min(2 * download.patience_offers);
        }
        self.catch_up.download = Some(download);
        self.ask_for_chunks();
    }

    pub(super) fn handle_chunk(&mut self, offered: CheckpointId, offset: u64, data: Bytes) {
        if let Some(download) = self.catch_up.download.as_ref().filter(|d| d.offered == offered) {
            let total_bytes = download.total_bytes;
            self.wiring.errands.send(Errand::StoreChunk { offered, total_bytes, offset, data });
        }
    }

    pub(super) fn handle_chunk_stored(&mut self, offered: CheckpointId, bytes: u64) {
        if let Some(download) = self.catch_up.download.as_mut().filter(|d| d.offered == offered) {
            if bytes > download.stored_bytes {
                download.idle_offers = 0;
            }
            download.stored_bytes = bytes;
            self.ask_for_chunks();
        }
    }

    fn ask_for_chunks(&mut self) {
        while let Some(download) = &mut self.catch_up.download {
            let window_end = download.stored_bytes + CHUNKS_IN_FLIGHT * self.limits.message_bytes;
            let (to, checkpoint, offset) = (download.from, download.offered, download.asked_bytes);
            if offset >= window_end.min(download.total_bytes) {
                break;
            }
            download.asked_bytes += self.limits.message_bytes;
            self.send(to, Body::Fetch { checkpoint, offset });
        }
    }

    pub(super) fn handle_downloaded(&mut self, offered: CheckpointId, copy: Arc<Checkpoint>) {
        let download = self.catch_up.download.take_if(|download| download.offered == offered);
        if let Some(download) = download.filter(|download| download.term == self.term())
            && self.catch_up.accepted.is_none()
            && offered.index > self.committed()
        {
            let mut message = self.local_message(MessageType::MsgSnapshot, download.from);
            message.term = download.term;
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
        self.wiring.jobs.send(Job::Reset { checkpoint: checkpoint.file.id(), hard_state });
        self.take_membership(checkpoint.membership.clone(), checkpoint.position().index);
        let replaced = self.entries.checkpoint();
        self.entries.window().reset_to(checkpoint);
        replaced.into_iter().for_each(|old| self.wiring.errands.send(Errand::Release(old)));
    }
}
