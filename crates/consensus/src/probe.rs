//! What the simulator adds to the real code: bugs that it can switch on, to show that it catches
//! them, and counts of the rare paths that it reached.
//!
//! Without the `simulation` feature both compile to nothing. With it, they belong to one thread.

/// A mistake that the simulator must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    ReplyBeforeCommit,
    ReadWithoutLease,
    AckBeforeSync,
    NoReceiptCheck,
    NoReloadAfterLostRecords,
    ReadWithoutReadIndex,
    MoveDropsLastChanges,
    AdoptBeforeCessionCommits,
}

/// Code that only a fault or a race leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    CheckpointAdopted,
    CheckpointOffered,
    CheckpointInstalled,
    ChunkRead,
    DownloadBegun,
    DownloadResumed,
    EntriesReadFromDisk,
    EntriesReplaced,
    FollowerReadAllowed,
    LeaderRemovedItself,
    LeadershipHandedOver,
    LogWriteRefused,
    LongRecordAssembled,
    OrderSliced,
    RecordsLost,
    Relayed,
    Reloaded,
    Repaired,
    RepeatAnsweredFromReceipt,
    ReplicaDamaged,
    ReplySliced,
    SegmentCleaned,
    SegmentDamaged,
    SegmentsLoaded,
    SegmentsReceived,
    SlowLeaderRelieved,
    SourcesChanged,
}

#[cfg(feature = "simulation")]
pub use self::active::{is_planted, plant, reach, take_reached};

#[cfg(not(feature = "simulation"))]
#[inline(always)]
pub fn is_planted(_: Bug) -> bool {
    false
}

#[cfg(not(feature = "simulation"))]
#[inline(always)]
pub fn reach(_: Path) {}

#[cfg(feature = "simulation")]
mod active {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeMap;

    use super::{Bug, Path};

    thread_local! {
        static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
        static REACHED: RefCell<BTreeMap<Path, u64>> = const { RefCell::new(BTreeMap::new()) };
    }

    pub fn plant(bug: Option<Bug>) {
        PLANTED.set(bug);
    }

    pub fn is_planted(bug: Bug) -> bool {
        PLANTED.get() == Some(bug)
    }

    pub fn reach(path: Path) {
        REACHED.with_borrow_mut(|counts| *counts.entry(path).or_default() += 1);
    }

    /// The counts since the last call.
    pub fn take_reached() -> BTreeMap<Path, u64> {
        REACHED.take()
    }
}
