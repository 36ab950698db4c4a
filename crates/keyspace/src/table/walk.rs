//! One table's part of a snapshot.
//!
//! The walk goes through the pages in order. A write to an entry that it has yet to reach hands it
//! the old version first, and marks the cell as settled so that the walk passes over it.

use super::cold::Position;
use super::heap::{CellSet, Handle, Heap};
use crate::{DbIndex, SnapshotSlice};

pub(super) struct Walk {
    /// The table's database when the snapshot began; it may have been swapped or flushed since.
    db: DbIndex,
    next_page: usize,
    /// For each page that existed at the start, the cells that the snapshot no longer needs.
    settled: Vec<CellSet>,
    handed: SnapshotSlice,
    /// How far the writing of its values to flash has come, until that is over.
    pub write_back: Option<Position>,
}

impl Walk {
    pub fn new(db: DbIndex, heap: &Heap) -> Walk {
        let settled = vec![CellSet::default(); heap.page_limit()];
        Walk {
            db,
            next_page: 0,
            settled,
            handed: SnapshotSlice::default(),
            write_back: Some(Position::default()),
        }
    }

    pub fn needs(&self, handle: Handle) -> bool {
        let ahead = self.settled.get(handle.page()).filter(|_| handle.page() >= self.next_page);
        ahead.is_some_and(|settled| !settled.contains(handle.cell()))
    }

    /// Marks a cell as not needed, and says whether it was needed until now.
    pub fn settle(&mut self, handle: Handle) -> bool {
        let was_needed = self.needs(handle);
        if was_needed {
            self.settled[handle.page()].insert(handle.cell());
        }
        was_needed
    }

    pub fn before_change(&mut self, handle: Handle, heap: &Heap) {
        if self.settle(handle) {
            self.hand_over(handle, heap);
        }
    }

    pub fn hand_over(&mut self, handle: Handle, heap: &Heap) {
        self.handed.add(self.db, heap.entry(handle), heap.label(handle), heap.extent(handle));
    }

    pub fn give_handed(&mut self, slice: &mut SnapshotSlice) {
        slice.append(std::mem::take(&mut self.handed));
    }

    /// Gives what writes handed over, then walks on until `slice` is full. True once it is done.
    pub fn step(&mut self, heap: &Heap, slice: &mut SnapshotSlice) -> bool {
        self.give_handed(slice);
        // At least one page a step, however much writes hand over.
        while let Some(settled) = self.settled.get(self.next_page) {
            for handle in heap.handles(self.next_page).filter(|h| !settled.contains(h.cell())) {
                slice.add(self.db, heap.entry(handle), heap.label(handle), heap.extent(handle));
            }
            self.next_page += 1;
            if slice.is_full() {
                break;
            }
        }
        self.next_page == self.settled.len()
    }
}
