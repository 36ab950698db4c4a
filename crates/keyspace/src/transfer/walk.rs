//! A way through some slots that changes to their keys do not disturb.

use crate::locked::Locked;
use crate::table::Table;
use crate::{DbIndex, KeyHash, STRIPES, SlotSet};

/// The stripe, the database and the position that come next.
type Cursor = (usize, DbIndex, u64);

/// It goes by stripes and not by slots, since small slots share the segments of an index.
#[derive(Default)]
pub struct SlotWalk {
    slots: SlotSet,
    /// None once it is done.
    next: Option<Cursor>,
}

impl SlotWalk {
    /// It begins anew, with these slots and any that it has not finished.
    pub fn add(&mut self, slots: &SlotSet) {
        self.slots = if self.is_done() { slots.clone() } else { self.slots.union(slots) };
        self.next = Some((0, DbIndex::SYSTEM, 0)).filter(|_| !self.slots.is_empty());
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    pub(crate) fn has_passed(&self, db: DbIndex, hash: KeyHash) -> bool {
        self.slots.contains(hash.slot())
            && self.next.is_none_or(|next| (hash.stripe(), db, hash.position()) < next)
    }

    /// Passes at most one segment, by a `visit` like [`Table::copy_segment`].
    pub(crate) fn step(
        &mut self,
        locked: &Locked<'_>,
        visit: impl FnOnce(&Table, (DbIndex, u64), &SlotSet) -> Option<u64>,
    ) {
        let Some((stripe, db, position)) = self.next else { return };
        let beyond = locked.stripe(stripe).table(db).and_then(|table| {
            let mut slots = KeyHash::at(stripe, position).slot().and_later_in_stripe();
            let slot = slots.find(|&it| self.slots.contains(it) && table.count_in(it).keys > 0)?;
            visit(table, (db, position.max(slot.first_position())), &self.slots)
        });
        self.next = match (beyond, db) {
            (Some(position), _) => Some((stripe, db, position)),
            (None, DbIndex::SYSTEM) => Some((stripe, DbIndex::FIRST, 0)),
            (None, _) => (stripe + 1 < STRIPES).then_some((stripe + 1, DbIndex::SYSTEM, 0)),
        };
    }
}
