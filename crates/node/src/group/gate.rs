//! Decides when something that depends on a record may be shown.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use keyspace::Seq;

#[derive(Default)]
pub(crate) struct Gate {
    committed: AtomicU64,
    lost_through: AtomicU64,
    /// With asynchronous durability: the disk is so far behind that replies must wait after all.
    pub is_behind: AtomicBool,
}

/// The gate at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Passage {
    pub committed: Seq,
    lost_through: Seq,
}

impl Gate {
    pub fn new(origin: Seq) -> Gate {
        Gate { committed: AtomicU64::new(origin.0), ..Gate::default() }
    }

    pub fn passage(&self) -> Passage {
        // In the opposite order to `give_up`, so that a lost record never passes for committed.
        let committed = Seq(self.committed.load(SeqCst));
        Passage { committed, lost_through: Seq(self.lost_through.load(SeqCst)) }
    }

    pub fn commit(&self, through: Seq) {
        self.committed.fetch_max(through.0, SeqCst);
    }

    /// Whatever still waits for a record up to `through` will never learn its fate.
    pub fn give_up(&self, through: Seq) {
        self.lost_through.store(through.0, SeqCst);
        self.commit(through);
    }
}

impl Passage {
    pub fn is_lost(self, seq: Seq) -> bool {
        seq != Seq::NONE && seq <= self.lost_through
    }

    pub fn has_committed(self, seq: Seq) -> bool {
        seq <= self.committed && !self.is_lost(seq)
    }
}
