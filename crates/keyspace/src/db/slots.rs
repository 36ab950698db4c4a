//! The keys of single slots, where keys lie by slot.

use super::Db;
use crate::table::{SlotCount, Table};
use crate::{Census, DbIndex, KeyHash, Slot, SlotSet, SlotStanding};

impl Db<'_> {
    /// Whether this is part of a cluster.
    #[inline]
    pub fn is_by_slot(&self) -> bool {
        self.seed().is_by_slot()
    }

    #[inline]
    pub fn standing(&self, slot: Slot) -> SlotStanding {
        self.keyspace.standing(slot)
    }

    /// Needs the stripes of `slots`.
    pub fn set_standing(&mut self, slots: &SlotSet, standing: SlotStanding) {
        for slot in slots.iter() {
            assert!(self.locked.get(slot.stripe()).is_some(), "a standing changes under its lock");
            self.keyspace.standings.set(slot, standing);
        }
    }

    /// How many keys the selected database shows in `slot`. Needs its stripe.
    pub fn count_in_slot(&mut self, slot: Slot) -> usize {
        self.depend_on(self.locked.stripe(slot.stripe()).recent.last());
        self.shown_in(self.access.db, slot).keys as usize
    }

    /// Visits up to `most` of them. Needs the slot's stripe.
    pub fn keys_in_slot(&mut self, slot: Slot, most: usize, mut visit: impl FnMut(&[u8])) {
        let (mut left, mut expired) = (most.min(self.count_in_slot(slot)), Vec::new());
        let Some(table) = self.locked.stripe(slot.stripe()).table(self.access.db) else { return };
        let mut next = Some(slot.first_position());
        while let Some(position) = next.filter(|&at| left > 0 && slot.has_position(at)) {
            next = table.scan(position, |entry| match entry.is_expired(self.horizon()) {
                true => expired.push(entry.key.to_vec()),
                false if left == 0 => {}
                false => {
                    left -= 1;
                    visit(entry.key);
                }
            });
        }
        self.expire_all(expired, usize::MAX);
    }

    fn shown_in(&self, db: DbIndex, slot: Slot) -> SlotCount {
        let table = self.locked.stripe(slot.stripe()).table(db);
        let shown = table.filter(|_| self.standing(slot) != SlotStanding::Foreign);
        shown.map_or(SlotCount::default(), |table| table.count_in(slot))
    }

    /// Leaves foreign slots out of a client's database. Those are taken to have the mean deadline.
    pub(super) fn without_foreign(&self, db: DbIndex, all: Census) -> Census {
        if !self.is_by_slot() || db == DbIndex::SYSTEM || all.keys == 0 {
            return all;
        }
        let (mut keys, mut with_deadline) = (0, 0);
        for count in Slot::all().map(|slot| self.shown_in(db, slot)) {
            keys += count.keys as usize;
            with_deadline += count.with_deadline as usize;
        }
        let mean = all.mean_deadline().map_or(0, |mean| u128::from(mean.0));
        Census { keys, with_deadline, deadline_sum: mean * with_deadline as u128, ..all }
    }

    /// The first position from `position` on at which a scan of `table` can find anything to show.
    pub(super) fn next_to_scan(&self, table: &Table, stripe: usize, position: u64) -> Option<u64> {
        if !self.is_by_slot() {
            return Some(position);
        }
        let may_show = |slot| {
            self.access.db == DbIndex::SYSTEM || self.standing(slot) != SlotStanding::Foreign
        };
        let mut slots = KeyHash::at(stripe, position).slot().and_later_in_stripe();
        let slot = slots.find(|&slot| table.count_in(slot).keys > 0 && may_show(slot))?;
        Some(position.max(slot.first_position()))
    }

    /// Slots differ in size, so one is drawn by its keys.
    pub(super) fn random_hash_by_slot(&mut self) -> KeyHash {
        let db = self.access.db;
        let keys = self.census(db).keys;
        let (mut rank, bits) = (self.random().usize(..keys.max(1)), self.random().u64(..));
        let drawn = Slot::all().find(|&slot| {
            let beyond = rank.checked_sub(self.shown_in(db, slot).keys as usize);
            beyond.inspect(|&beyond| rank = beyond).is_none()
        });
        KeyHash::in_slot(drawn.unwrap_or_default(), bits)
    }
}
