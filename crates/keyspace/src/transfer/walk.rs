//! A way through some slots that changes to their keys do not disturb.

use std::collections::BTreeSet;

use crate::locked::Locked;
use crate::table::Table;
use crate::{DbIndex, KeyHash, Slot, SlotSet};

/// It takes slots in ascending order: first the server's keys of each, then the clients'.
#[derive(Default)]
pub struct SlotWalk {
    ahead: BTreeSet<Slot>,
    /// The slot that it is within, and the first database and position that it has yet to pass.
    within: Option<(Slot, DbIndex, u64)>,
}

impl SlotWalk {
    pub fn add(&mut self, slots: &SlotSet) {
        self.ahead.extend(slots.iter());
    }

    pub fn is_done(&self) -> bool {
        self.ahead.is_empty() && self.within.is_none()
    }

    pub(crate) fn is_within_slot(&self) -> bool {
        self.within.is_some()
    }

    /// Whether a key is in the part of the present slot that it has passed.
    pub(crate) fn has_just_passed(&self, db: DbIndex, hash: KeyHash) -> bool {
        self.within.is_some_and(|(slot, next_db, next)| {
            slot == hash.slot() && (db, hash.position()) < (next_db, next)
        })
    }

    /// Passes one bucket, by a `scan` like [`Table::scan`]. Gives the slot that this ends, if any.
    pub(crate) fn step(
        &mut self,
        locked: &Locked<'_>,
        scan: impl FnOnce(DbIndex, &Table, u64) -> Option<u64>,
    ) -> Option<Slot> {
        let start = |slot: Slot, db| (slot, db, slot.first_position());
        let (slot, db, position) =
            self.within.or_else(|| Some(start(self.ahead.pop_first()?, DbIndex::SYSTEM)))?;
        let table = locked.stripe(slot.stripe()).table(db).filter(|it| it.count_in(slot).keys > 0);
        self.within = match table.and_then(|table| scan(db, table, position)) {
            Some(next) if slot.has_position(next) => Some((slot, db, next)),
            _ => (db == DbIndex::SYSTEM).then(|| start(slot, DbIndex::FIRST)),
        };
        self.within.is_none().then_some(slot)
    }
}
