//! Which uncommitted write, if any, a read of a key depends on.

use crate::KeyHash;
use crate::prefetch::prefetch;

const SLOTS: usize = 256;

/// A record's place in the order in which this process ran them. It never leaves the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub u64);

impl Seq {
    /// Before every record: what depends on it need not wait.
    pub const NONE: Seq = Seq(0);
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Slot {
    hash: KeyHash,
    last: Seq,
    /// The last write to any other key of this slot. With it, a read waits needlessly only when
    /// two uncommitted writes share its slot, where one would do in a plain array.
    displaced: Seq,
}

/// The last writes to one stripe, in fixed memory. An answer may be too late, never too early.
pub(crate) struct RecentWrites {
    last: Seq,
    /// The last write that changed keys without naming them, such as a flush.
    sweeping: Seq,
    /// The last write that removed too many keys to note. It concerns only keys that are absent.
    purge: Seq,
    slots: Box<[Slot; SLOTS]>,
}

impl Default for RecentWrites {
    fn default() -> Self {
        let slots = Box::new([Slot::default(); SLOTS]);
        RecentWrites { last: Seq::NONE, sweeping: Seq::NONE, purge: Seq::NONE, slots }
    }
}

impl RecentWrites {
    #[inline]
    pub fn last(&self) -> Seq {
        self.last
    }

    #[inline]
    pub fn last_to(&self, hash: KeyHash) -> Seq {
        let slot = &self.slots[slot_of(hash)];
        self.sweeping.max(if slot.hash == hash { slot.last } else { slot.displaced })
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        let slot = &self.slots[slot_of(hash)];
        prefetch(&slot.hash);
        prefetch(&slot.displaced);
    }

    #[inline]
    pub fn note(&mut self, hash: KeyHash, seq: Seq) {
        let slot = &mut self.slots[slot_of(hash)];
        let displaced = if slot.hash == hash { slot.displaced } else { slot.last };
        *slot = Slot { hash, last: seq, displaced };
        self.last = seq;
    }

    #[inline]
    pub fn last_purge(&self) -> Seq {
        self.purge
    }

    pub fn note_purge(&mut self, seq: Seq) {
        (self.purge, self.last) = (seq, seq);
    }

    pub fn note_sweeping(&mut self, seq: Seq) {
        self.sweeping = seq;
        self.last = seq;
    }
}

#[inline]
fn slot_of(hash: KeyHash) -> usize {
    (hash.0 >> 8) as usize % SLOTS
}
