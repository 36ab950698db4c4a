//! Which slots' keys a keyspace serves.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use crate::{DbIndex, SLOTS, Slot, SlotSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotStanding {
    Owned,
    /// Its owner is about to change. Requests for it wait, and none of its keys expires or is evicted.
    Paused,
    /// Whatever keys it has here are on their way in or out. Nothing shows them, and only a move
    /// changes them.
    Foreign,
}

/// A slot's changes only under its stripe's lock.
pub(crate) struct Standings {
    /// None if keys do not lie by slot.
    all: Option<Box<[AtomicU8; SLOTS]>>,
    foreign_count: AtomicUsize,
}

impl Standings {
    pub fn new(is_by_slot: bool) -> Standings {
        let all = is_by_slot.then(|| Box::new([const { AtomicU8::new(0) }; SLOTS]));
        Standings { all, foreign_count: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> SlotStanding {
        match self.all.as_ref().map_or(0, |all| all[slot.number() % SLOTS].load(Relaxed)) {
            0 => SlotStanding::Owned,
            1 => SlotStanding::Paused,
            _ => SlotStanding::Foreign,
        }
    }

    pub fn set(&self, slot: Slot, standing: SlotStanding) {
        let all = self.all.as_ref().expect("only keys that lie by slot can be told apart by it");
        let was_foreign =
            all[slot.number()].swap(standing as u8, Relaxed) == SlotStanding::Foreign as u8;
        match (was_foreign, standing == SlotStanding::Foreign) {
            (false, true) => self.foreign_count.fetch_add(1, Relaxed),
            (true, false) => self.foreign_count.fetch_sub(1, Relaxed),
            _ => return,
        };
    }

    pub fn are_all_foreign(&self) -> bool {
        self.foreign_count.load(Relaxed) == SLOTS
    }

    #[inline]
    pub fn of_key(&self, db: DbIndex, key: &[u8]) -> SlotStanding {
        match self.all.is_some() && goes_with_its_slot(db, key) {
            true => self.get(Slot::of(key)),
            false => SlotStanding::Owned,
        }
    }

    /// None if there is none.
    pub fn foreign(&self) -> Option<SlotSet> {
        self.all.as_ref()?;
        let foreign = Slot::all().filter(|&slot| self.get(slot) == SlotStanding::Foreign);
        Some(SlotSet::from_iter(foreign)).filter(|set| !set.is_empty())
    }
}

/// The server's own keys stay with their group, unless they begin with a hash tag.
#[inline]
pub fn goes_with_its_slot(db: DbIndex, key: &[u8]) -> bool {
    db != DbIndex::SYSTEM || key.starts_with(b"{")
}
