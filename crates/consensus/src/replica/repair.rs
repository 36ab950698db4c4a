//! Replaces a member's checkpoint, whose flash segments are damaged, by another member's.
//!
//! Any member's checkpoint is of committed state. One that lies between this member's own and the
//! end of its log can be adopted like its own, so Raft takes no part and the member keeps its vote.

use std::collections::BTreeMap;
use std::sync::Arc;

use storage::CheckpointId;
use tracing::{info, warn};

use super::Replica;
use super::catch_up::OFFER_TICKS;
use crate::courier::Errand;
use crate::message::Body;
use crate::probe::{self, Path};
use crate::writer::Job;
use crate::{Checkpoint, NodeId};

/// With nothing stored for this long, the next member is asked, and nobody waits for the repair.
const PATIENCE_TICKS: u64 = 1000;
/// How long a checkpoint is kept for a borrower that has stopped asking.
const LOAN_TICKS: u64 = 300;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Sound,
    /// As of the last progress: the tick, and how much had been stored.
    Borrowing {
        since: u64,
        stored_bytes: u64,
    },
    Adopting(CheckpointId),
    /// The current checkpoint is sound, and the node has yet to be told.
    Replaced,
}

#[derive(Default)]
pub(super) struct Repair {
    stage: Stage,
    /// What other members are borrowing, and the tick at which each last asked.
    lent: BTreeMap<NodeId, (Arc<Checkpoint>, u64)>,
}

impl Repair {
    pub fn lent_to(&self, id: NodeId) -> Option<Arc<Checkpoint>> {
        self.lent.get(&id).map(|(checkpoint, _)| checkpoint.clone())
    }

    pub fn handle_adopted(&mut self, id: CheckpointId) {
        if self.stage == Stage::Adopting(id) {
            self.stage = Stage::Replaced;
        }
    }

    /// The leader's checkpoint serves as well as a borrowed one.
    pub fn handle_installed(&mut self) {
        if self.stage != Stage::Sound {
            self.stage = Stage::Replaced;
        }
    }
}

impl Replica {
    /// Begins to look for a sound checkpoint, and says so, unless it is alone or has begun.
    pub fn begin_repair(&mut self) -> bool {
        let begins = self.repair.stage == Stage::Sound && !self.others().is_empty();
        if begins {
            info!("asking the other members for a sound copy of the data");
            self.repair.stage = Stage::Borrowing { since: self.timers.ticks, stored_bytes: 0 };
        }
        begins
    }

    /// For when the damage has gone in another way.
    pub fn cancel_repair(&mut self) {
        if let Stage::Borrowing { .. } = self.repair.stage {
            self.repair.stage = Stage::Sound;
            self.abandon_download_if(|download| download.term.is_none());
        }
    }

    pub fn is_repairing(&self) -> bool {
        self.repair.stage != Stage::Sound
    }

    /// Whether damage, known or not, is likely to be repaired soon.
    pub fn can_repair(&self) -> bool {
        match self.repair.stage {
            Stage::Sound => self.membership.members.len() > 1,
            Stage::Borrowing { since, .. } => self.timers.ticks <= since + PATIENCE_TICKS,
            Stage::Adopting(_) | Stage::Replaced => true,
        }
    }

    /// Whether the data should now be loaded anew from the current checkpoint. Asking clears it.
    pub fn poll_repaired(&mut self) -> bool {
        let is_repaired = self.repair.stage == Stage::Replaced
            && self.applicable() >= self.newest_checkpoint_index();
        if is_repaired {
            probe::reach(Path::Repaired);
            self.repair.stage = Stage::Sound;
        }
        is_repaired
    }

    pub(super) fn tick_repair(&mut self) {
        let now = self.timers.ticks;
        if !now.is_multiple_of(OFFER_TICKS) {
            return;
        }
        let is_over = |_: &NodeId, (_, asked): &mut (_, u64)| now > *asked + LOAN_TICKS;
        for (_, (checkpoint, _)) in self.repair.lent.extract_if(.., is_over) {
            self.wiring.errands.send(Errand::Release(checkpoint));
        }
        let Stage::Borrowing { since, stored_bytes } = &mut self.repair.stage else { return };
        if let Some(download) = self.download.as_ref().filter(|it| it.stored_bytes != *stored_bytes)
        {
            (*since, *stored_bytes) = (now, download.stored_bytes);
        }
        let idle_ticks = now - *since;
        if idle_ticks >= PATIENCE_TICKS && idle_ticks % PATIENCE_TICKS < OFFER_TICKS {
            if idle_ticks < 2 * PATIENCE_TICKS {
                warn!("no other member has given a sound copy of the data so far");
            }
            self.abandon_download_if(|download| download.term.is_none());
        }
        let others = self.others();
        let next = others.get((now / OFFER_TICKS) as usize % others.len().max(1)).copied();
        let lender = match &self.download {
            Some(download) => download.term.is_none().then_some(download.from),
            None => next,
        };
        if let Some(lender) = lender {
            self.send(lender, Body::Borrow { index: self.newest_checkpoint_index() });
        }
    }

    pub(super) fn handle_borrow(&mut self, from: NodeId, index: u64) {
        if self.is_repairing() {
            return;
        }
        let mut held = self.repair.lent_to(from).into_iter().chain(self.entries.checkpoint());
        let Some(lent) = held.find(|held| held.position().index >= index) else {
            self.catch_up.wants_checkpoint |= self.applicable() >= index;
            return;
        };
        self.send(from, Body::Loan { checkpoint: lent.file.id(), bytes: lent.parcel_bytes() });
        if let Some((before, _)) = self.repair.lent.insert(from, (lent, self.timers.ticks)) {
            self.wiring.errands.send(Errand::Release(before));
        }
    }

    pub(super) fn handle_loan(&mut self, from: NodeId, offered: CheckpointId, bytes: u64) {
        let is_free = self.download.as_ref().is_none_or(|it| it.term.is_none() && it.from == from);
        if is_free && self.would_repair(offered.index) {
            self.pursue(from, None, offered, bytes);
        }
    }

    pub(super) fn handle_borrowed(&mut self, copy: Arc<Checkpoint>) {
        if !self.would_repair(copy.position().index) {
            return self.wiring.jobs.send(Job::Discard(copy.file.id()));
        }
        self.repair.stage = Stage::Adopting(copy.file.id());
        // No log is given up that a backup might need.
        self.adopt(copy, 0, &[]);
    }

    fn would_repair(&self, index: u64) -> bool {
        matches!(self.repair.stage, Stage::Borrowing { .. })
            && (self.newest_checkpoint_index()..=self.applicable()).contains(&index)
    }
}
