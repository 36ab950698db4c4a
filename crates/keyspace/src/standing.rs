//! Which slots' keys a keyspace serves.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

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
pub(crate) struct Standings(Option<Box<[AtomicU8; SLOTS]>>);

impl Standings {
    pub fn new(is_by_slot: bool) -> Standings {
        Standings(is_by_slot.then(|| Box::new([const { AtomicU8::new(0) }; SLOTS])))
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> SlotStanding {
        match self.0.as_ref().map_or(0, |all| all[slot.number() % SLOTS].load(Relaxed)) {
            0 => SlotStanding::Owned,
            1 => SlotStanding::Paused,
            _ => SlotStanding::Foreign,
        }
    }

    pub fn set(&self, slot: Slot, standing: SlotStanding) {
        let all = self.0.as_ref().expect("only keys that lie by slot can be told apart by it");
        all[slot.number()].store(standing as u8, Relaxed);
    }

    #[inline]
    pub fn of_key(&self, db: DbIndex, key: &[u8]) -> SlotStanding {
        match self.0.is_some() && goes_with_its_slot(db, key) {
            true => self.get(Slot::of(key)),
            false => SlotStanding::Owned,
        }
    }

    /// None if there is none.
    pub fn foreign(&self) -> Option<SlotSet> {
        self.0.as_ref()?;
        let foreign = Slot::all().filter(|&slot| self.get(slot) == SlotStanding::Foreign);
        Some(SlotSet::from_iter(foreign)).filter(|set| !set.is_empty())
    }
}

/// The server's own keys stay with their group, unless they begin with a hash tag.
#[inline]
pub fn goes_with_its_slot(db: DbIndex, key: &[u8]) -> bool {
    db != DbIndex::SYSTEM || key.starts_with(b"{")
}
