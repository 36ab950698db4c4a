//! One table's part of a [`crate::KeyListing`].
//!
//! As a snapshot's walk does, it goes through the pages in order, and a write ahead of it hands
//! over the key first. It needs no values, and a table can have any number of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::heap::{CellSet, Handle, Heap};
use super::{Entry, Table};
use crate::{ItemBuffer, SlotSet, UnixMillis};

/// Handed keys are kept, and given, in pieces of about this size.
const PIECE_BYTES: usize = 8 << 10;

/// What all parts of one listing share. They end when it is gone.
pub(crate) struct ListingTerms {
    /// The time against which deadlines are judged.
    pub horizon: UnixMillis,
    /// The slots that were foreign then.
    pub hidden: Option<SlotSet>,
}

pub(super) struct Listing {
    terms: Weak<ListingTerms>,
    horizon: UnixMillis,
    /// The pages that it has yet to visit.
    pages: std::ops::Range<usize>,
    /// Their cells that it must pass over.
    settled: BTreeMap<usize, CellSet>,
    handed: Vec<ItemBuffer>,
}

impl Listing {
    /// Marks a cell as not needed, and says whether it was needed until now.
    pub fn settle(&mut self, handle: Handle) -> bool {
        if !self.pages.contains(&handle.page()) {
            return false;
        }
        let settled = self.settled.entry(handle.page()).or_default();
        let was_needed = !settled.contains(handle.cell());
        settled.insert(handle.cell());
        was_needed
    }

    #[inline(never)]
    pub fn before_change(&mut self, handle: Handle, heap: &Heap) {
        if self.settle(handle)
            && let Some(key) = self.key_of(heap.entry(handle))
        {
            match self.handed.last_mut() {
                Some(piece) if piece.bytes() < PIECE_BYTES => piece.push(key),
                _ => self.handed.push(ItemBuffer::from_iter([key])),
            }
        }
    }

    #[inline]
    fn key_of<'a>(&self, entry: Entry<'a>) -> Option<&'a [u8]> {
        (!entry.is_expired(self.horizon)).then_some(entry.key)
    }

    /// Visits the keys of one page, or some that were handed over. False if none were left.
    fn step(&mut self, heap: &Heap, visit: &mut impl FnMut(&[u8])) -> bool {
        if let Some(page) = self.pages.next() {
            let settled = self.settled.remove(&page).unwrap_or_default();
            let handles = heap.handles(page).filter(|handle| !settled.contains(handle.cell()));
            handles.filter_map(|handle| self.key_of(heap.entry(handle))).for_each(visit);
            return true;
        }
        self.handed.pop().map(|piece| piece.items::<&[u8]>().iter().for_each(visit)).is_some()
    }
}

impl Table {
    pub fn begin_listing(&mut self, terms: &Arc<ListingTerms>) {
        self.listings.push(Listing {
            terms: Arc::downgrade(terms),
            horizon: terms.horizon,
            pages: 0..self.heap.page_limit(),
            settled: BTreeMap::new(),
            handed: Vec::new(),
        });
    }

    /// False if it has no more keys for this listing.
    pub fn listing_step(
        &mut self,
        terms: &Arc<ListingTerms>,
        visit: &mut impl FnMut(&[u8]),
    ) -> bool {
        let is_it = |listing: &Listing| listing.terms.as_ptr() == Arc::as_ptr(terms);
        let Some(at) = self.listings.iter().position(is_it) else { return false };
        let has_more = self.listings[at].step(&self.heap, visit);
        if !has_more {
            self.listings.swap_remove(at);
        }
        has_more
    }

    pub fn drop_abandoned_listings(&mut self) {
        self.listings.retain(|listing| listing.terms.strong_count() > 0);
    }
}
