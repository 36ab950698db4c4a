//! The keys of one database in one stripe.

mod cell;
mod cold;
mod deadlines;
mod directory;
mod entry;
mod heap;
mod index;
mod listing;
mod ranking;
mod repack;
mod store;
mod tally;
mod transfer;
mod victims;
mod walk;

use std::sync::Arc;

use flash::Extent;

use self::cell::Cell;
pub(crate) use self::cold::Position;
use self::deadlines::Deadlines;
pub use self::entry::Entry;
pub(crate) use self::heap::Thrift;
use self::heap::{Handle, Heap};
use self::index::Index;
use self::listing::Listing;
pub(crate) use self::listing::ListingTerms;
use self::ranking::Ranking;
use self::victims::Hand;
use self::walk::Walk;
use crate::key::SLOT_POSITION_BITS;
use crate::tier::Tier;
use crate::value::Draft;
use crate::{
    Census, Change, DbIndex, Edit, HashSeed, Key, KeyHash, Kind, Label, Litter, Prefetch, Slot,
    SnapshotSlice, UnixMillis, Value,
};

/// An entry that is out of its table.
pub(crate) struct Detached {
    pub held: Held,
    pub deadline: Option<UnixMillis>,
    pub label: Label,
    /// A copy of the value on flash.
    pub extent: Option<Extent>,
}

pub(crate) enum Held {
    Draft(Draft),
    Cold(Kind),
}

/// The keys that a table has in one slot.
#[derive(Clone, Copy, Default)]
pub(crate) struct SlotCount {
    pub keys: u32,
    pub with_deadline: u32,
}

pub(crate) struct Table {
    index: Index,
    heap: Heap,
    len: usize,
    with_deadline: usize,
    deadline_sum: u128,
    /// Only where keys lie by slot.
    slots: Option<Box<[SlotCount; 1 << SLOT_POSITION_BITS]>>,
    deadlines: Deadlines,
    walk: Option<Box<Walk>>,
    ranking: Option<Box<Ranking>>,
    hand: Hand,
    listings: Vec<Listing>,
    /// Lent to the packed value that is being edited.
    spare: Vec<u8>,
}

impl Table {
    pub fn new(seed: HashSeed, tier: Option<Arc<Tier>>) -> Table {
        Table {
            index: Index::new(seed),
            heap: Heap::new(tier),
            len: 0,
            with_deadline: 0,
            deadline_sum: 0,
            slots: seed.is_by_slot().then(|| Box::new([SlotCount::default(); _])),
            deadlines: Deadlines::default(),
            walk: None,
            ranking: None,
            hand: Hand::default(),
            listings: Vec::new(),
            spare: Vec::new(),
        }
    }

    pub fn littering(mut self, litter: &Litter) -> Table {
        self.heap.litter = litter.clone();
        self
    }

    pub fn census(&self) -> Census {
        let Table { len: keys, with_deadline, deadline_sum, .. } = *self;
        Census {
            keys,
            with_deadline,
            deadline_sum,
            bytes: self.used_bytes() + self.heap.spare_bytes(),
        }
    }

    pub fn count_in(&self, slot: Slot) -> SlotCount {
        self.slots.as_ref().map_or(SlotCount::default(), |slots| slots[slot.rank_in_stripe()])
    }

    /// Its memory, but for the cells that new entries could take.
    pub fn used_bytes(&self) -> usize {
        let ranking_bytes = self.ranking.as_ref().map_or(0, |ranking| ranking.bytes());
        self.heap.bytes() - self.heap.spare_bytes() + self.index.bytes() + ranking_bytes
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash, what: Prefetch) {
        match what {
            Prefetch::Bucket | Prefetch::BucketAndLastWrite => self.index.prefetch_bucket(hash),
            Prefetch::Entry => self.index.prefetch_entry(hash, &self.heap),
        }
    }

    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<Entry<'_>> {
        self.index.find(key, &self.heap).map(|handle| self.heap.entry(handle))
    }

    #[inline]
    pub fn get_labelled(&self, key: Key<'_>) -> Option<(Entry<'_>, Label)> {
        let handle = self.index.find(key, &self.heap)?;
        Some((self.heap.entry(handle), self.heap.label(handle)))
    }

    /// Whether `key` is there, and it or any of its fields is past its deadline.
    #[inline]
    pub fn is_due(&self, key: Key<'_>, now: UnixMillis) -> bool {
        (self.with_deadline > 0 || self.heap.has_expiring_hashes())
            && self.get(key).and_then(|e| e.next_deadline()).is_some_and(|at| at.has_passed(now))
    }

    pub fn has_field_deadlines(&self) -> bool {
        self.heap.has_expiring_hashes()
    }

    /// See [`Index::scan`].
    pub fn scan<'a>(&'a self, position: u64, mut visit: impl FnMut(Entry<'a>)) -> Option<u64> {
        self.index.scan(position, &self.heap, |handle| visit(self.heap.entry(handle)))
    }

    /// Every entry, in the order of memory.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let handles = (0..self.heap.page_limit()).flat_map(|page| self.heap.handles(page));
        handles.map(|handle| self.heap.entry(handle))
    }

    #[inline]
    pub fn apply(&mut self, key: Key<'_>, change: &Change<'_>) {
        let old = self.open(key);
        match (*change, old) {
            (Change::PutString { value, deadline }, _) => {
                self.store_string(key, old, deadline, None, value)
            }
            (Change::PutLabelled { value, deadline, label }, _) => {
                self.store_string(key, old, deadline, label.pack().as_ref(), value)
            }
            (Change::Edit(edit), _) => _ = self.edit_at(key, old, &edit),
            (Change::SetDeadline(deadline), Some(handle)) => {
                let detached = Detached { deadline, ..self.detach(handle) };
                self.store_detached(key, old, detached);
            }
            (Change::SetLabel(label), Some(handle)) => {
                let detached = Detached { label, ..self.detach(handle) };
                self.store_detached(key, old, detached);
            }
            (Change::Delete(_), Some(handle)) => self.remove(key.hash, handle),
            (Change::SetDeadline(_) | Change::SetLabel(_) | Change::Delete(_), None) => {}
        }
    }

    /// Says whether the edit emptied a collection, and so deleted its key.
    #[inline]
    pub fn edit(&mut self, key: Key<'_>, edit: &Edit<'_>) -> bool {
        let old = self.open(key);
        self.edit_at(key, old, edit)
    }

    pub fn take(&mut self, key: Key<'_>) -> Option<Detached> {
        let handle = self.open(key)?;
        let detached = self.detach(handle);
        self.remove(key.hash, handle);
        Some(Detached { label: detached.label.outdated(), ..detached })
    }

    pub fn copy(&self, key: Key<'_>) -> Option<Detached> {
        let handle = self.index.find(key, &self.heap)?;
        let Entry { deadline, value, .. } = self.heap.entry(handle);
        Some(Detached {
            held: if let Value::Cold(kind) = value {
                Held::Cold(kind)
            } else {
                Held::Draft(value.into())
            },
            deadline,
            label: self.heap.label(handle).outdated(),
            extent: self.heap.extent(handle),
        })
    }

    pub fn put(&mut self, key: Key<'_>, detached: Detached) {
        let old = self.open(key);
        self.store_detached(key, old, detached);
    }

    /// Visits the keys of one page that [are due](Table::is_due), which the caller then sees to.
    /// If it says that it will not, the key comes up again a little later. False if no page was due.
    pub fn visit_expired(&mut self, now: UnixMillis, mut take: impl FnMut(&[u8]) -> bool) -> bool {
        const RETRY_MILLIS: u64 = 1000;
        let Some(page) = self.deadlines.pop_due(now) else { return false };
        for entry in self.heap.handles(page).map(|handle| self.heap.entry(handle)) {
            match entry.next_deadline() {
                Some(deadline) if deadline.has_passed(now) && take(entry.key) => {}
                Some(deadline) if deadline.has_passed(now) => {
                    self.deadlines.note(page, UnixMillis(now.0 + RETRY_MILLIS));
                }
                Some(deadline) => self.deadlines.note(page, deadline),
                None => {}
            }
        }
        true
    }

    /// Frees one thinly used page by moving its entries into others. False if none is worth it.
    pub fn compact_step(&mut self, thrift: Thrift) -> bool {
        let Some(page) = self.heap.close_sparse_page(thrift) else { return false };
        for old in self.heap.handles(page) {
            self.before_change(old);
            let (big, _extent) = (self.heap.take_big(old), self.heap.extent(old));
            let mut copy = std::mem::take(&mut self.spare);
            copy.resize(self.heap.cell(old).bytes(), 0);
            self.heap.cell(old).write(&mut copy);
            let cell = Cell::read(&copy);
            let new = self.place(self.index.seed().hash(cell.key), Some(old), &cell);
            self.fill(new, &cell, big);
            self.spare = copy;
        }
        true
    }

    /// Frees a little of a table that was thrown away. False once nothing is left.
    pub fn dismantle_step(&mut self) -> bool {
        self.heap.drop_last_page() | self.index.drop_last_segment()
    }

    pub fn begin_walk(&mut self, db: DbIndex) {
        self.walk = Some(Box::new(Walk::new(db, &self.heap)));
    }

    pub fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    /// Whether a snapshot or a listing has yet to get some of its entries.
    pub fn is_needed(&self) -> bool {
        self.is_walking() || !self.listings.is_empty()
    }

    pub fn walk_step(&mut self, slice: &mut SnapshotSlice) {
        if slice.writes_back && !self.write_back_step(slice) {
            return;
        }
        self.walk.take_if(|walk| walk.step(&self.heap, slice));
    }

    pub fn cancel_walk(&mut self) {
        self.walk = None;
    }

    /// Finds an entry in order to change it.
    #[inline]
    fn open(&mut self, key: Key<'_>) -> Option<Handle> {
        let handle = self.index.find(key, &self.heap)?;
        self.before_change(handle);
        if let Some(ranking) = &mut self.ranking {
            ranking.note_change(handle, &self.heap);
        }
        Some(handle)
    }

    #[inline]
    fn before_change(&mut self, handle: Handle) {
        if let Some(walk) = &mut self.walk {
            walk.before_change(handle, &self.heap);
        }
        self.listings.iter_mut().for_each(|listing| listing.before_change(handle, &self.heap));
    }
}
