//! One table's part of a snapshot.
//!
//! The walk goes through the pages in order. A write to an entry that it has yet to reach hands it
//! the old version first, and marks the cell as settled so that the walk passes over it.

use super::heap::{CellSet, Handle, Heap};
use crate::{DbIndex, SnapshotSlice};

pub(super) struct Walk {
    /// The table's database when the snapshot began; it may have been swapped or flushed since.
    db: DbIndex,
    next_page: usize,
    /// For each page that existed at the start, the cells that the snapshot no longer needs.
    settled: Vec<CellSet>,
    handed: SnapshotSlice,
}

impl Walk {
    pub fn new(db: DbIndex, heap: &Heap) -> Walk {
        let settled = vec![CellSet::default(); heap.page_limit()];
        Walk { db, next_page: 0, settled, handed: SnapshotSlice::default() }
    }

    /// Marks a cell as not needed, and says whether it was needed until now.
    pub fn settle(&mut self, handle: Handle) -> bool {
        let ahead = self.settled.get_mut(handle.page()).filter(|_| handle.page() >= self.next_page);
        let Some(settled) = ahead else { return false };
        let was_needed = !settled.contains(handle.cell());
        settled.insert(handle.cell());
        was_needed
    }

    pub fn before_change(&mut self, handle: Handle, heap: &Heap) {
        if self.settle(handle) {
            self.handed.add(self.db, heap.entry(handle), heap.label(handle));
        }
    }

    /// Gives what writes handed over, then walks on until `slice` is full. True once it is done.
    pub fn step(&mut self, heap: &Heap, slice: &mut SnapshotSlice) -> bool {
        slice.append(std::mem::take(&mut self.handed));
        // At least one page a step, however much writes hand over.
        while let Some(settled) = self.settled.get(self.next_page) {
            for handle in heap.handles(self.next_page).filter(|h| !settled.contains(h.cell())) {
                slice.add(self.db, heap.entry(handle), heap.label(handle));
            }
            self.next_page += 1;
            if slice.is_full() {
                break;
            }
        }
        self.next_page == self.settled.len()
    }
}
