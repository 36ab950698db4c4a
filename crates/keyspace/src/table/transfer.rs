//! The entries that go with some slots.

use super::Table;
use super::heap::Handle;
use crate::{DbIndex, Key, KeyHash, SlotSet, SnapshotSlice, Value, goes_with_its_slot};

impl Table {
    /// Adds to `slice` those from `position` to the end of its segment. Gives the position after
    /// them, unless that was the table's end.
    pub fn copy_segment(
        &self,
        (db, position): (DbIndex, u64),
        slots: &SlotSet,
        slice: &mut SnapshotSlice,
    ) -> Option<u64> {
        self.visit_segment((db, position), slots, |_, handle| self.copy_entry(db, handle, slice))
    }

    /// Likewise, but shows only their keys.
    pub fn list_segment(
        &self,
        from: (DbIndex, u64),
        slots: &SlotSet,
        mut visit: impl FnMut(Key<'_>),
    ) -> Option<u64> {
        self.visit_segment(from, slots, |hash, handle| {
            visit(Key { bytes: self.heap.cell(handle).key, hash })
        })
    }

    pub fn copy_key(&self, db: DbIndex, key: Key<'_>, slice: &mut SnapshotSlice) {
        self.index.find(key, &self.heap).into_iter().for_each(|it| self.copy_entry(db, it, slice));
    }

    fn visit_segment(
        &self,
        (db, position): (DbIndex, u64),
        slots: &SlotSet,
        mut visit: impl FnMut(KeyHash, Handle),
    ) -> Option<u64> {
        self.index.scan_segment(position, &self.heap, |hash, handle| {
            if slots.contains(hash.slot()) && goes_with_its_slot(db, self.heap.cell(handle).key) {
                visit(hash, handle);
            }
        })
    }

    fn copy_entry(&self, db: DbIndex, handle: Handle, slice: &mut SnapshotSlice) {
        let entry = self.heap.entry(handle);
        let is_cold = matches!(entry.value, Value::Cold(_));
        let extent = is_cold.then(|| self.heap.extent(handle)).flatten();
        slice.add(db, entry, self.heap.label(handle), extent);
    }
}
