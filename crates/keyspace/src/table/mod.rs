//! The keys of one database in one stripe.

mod cell;
mod cold;
mod deadlines;
mod heap;
mod index;
mod listing;
mod ranking;
mod repack;
mod tally;
mod victims;
mod walk;

use flash::Extent;
use triomphe::Arc;

use self::cell::{Body, Cell, Form};
pub(crate) use self::cold::Position;
use self::deadlines::Deadlines;
pub(crate) use self::heap::Thrift;
use self::heap::{Handle, Heap};
use self::index::Index;
use self::listing::Listing;
pub(crate) use self::listing::ListingTerms;
use self::ranking::Ranking;
use self::victims::Hand;
use self::walk::Walk;
use crate::label::PackedLabel;
use crate::tier::Tier;
use crate::value::{Draft, MAX_PACKED_BYTES};
use crate::{
    Big, Census, Change, DbIndex, Edit, HashSeed, Key, KeyHash, Kind, Label, Litter, Prefetch,
    SnapshotSlice, UnixMillis, Value,
};

/// A stored key.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub value: Value<'a>,
}

impl Entry<'_> {
    /// The memory that it takes, without a label, or its share of spare room in pages and buckets.
    pub fn bytes(&self) -> usize {
        let (body, big_bytes) = match self.value {
            Value::Packed(kind, bytes) => (Body::Packed(kind, bytes), 0),
            Value::Big(big) => (Body::Big, big.bytes()),
            Value::Cold(kind) => (Body::Cold(kind), 0),
        };
        // A tag and a handle.
        const INDEX_BYTES: usize = 1 + size_of::<Handle>();
        INDEX_BYTES
            + Cell { key: self.key, deadline: self.deadline, body, label: None, extent: None }
                .bytes()
            + big_bytes
    }

    /// Whether it is past its deadline, or is a hash whose every field is.
    #[inline]
    pub(crate) fn is_expired(&self, now: UnixMillis) -> bool {
        let of_fields = self.value.expiring_hash().and_then(|hash| hash.last_deadline());
        [self.deadline, of_fields].into_iter().flatten().any(|deadline| deadline.has_passed(now))
    }

    /// The earliest deadline, its own or a field's.
    #[inline]
    fn next_deadline(&self) -> Option<UnixMillis> {
        match self.value.first_field_deadline() {
            None => self.deadline,
            Some(first) => Some(self.deadline.map_or(first, |own| own.min(first))),
        }
    }
}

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

pub(crate) struct Table {
    index: Index,
    heap: Heap,
    len: usize,
    with_deadline: usize,
    deadline_sum: u128,
    deadlines: Deadlines,
    walk: Option<Box<Walk>>,
    ranking: Option<Box<Ranking>>,
    hand: Hand,
    listings: Vec<Listing>,
    /// Lent to the packed value that is being edited.
    spare: Vec<u8>,
}

impl Table {
    pub fn new(seed: HashSeed, tier: Option<std::sync::Arc<Tier>>) -> Table {
        Table {
            index: Index::new(seed),
            heap: Heap::new(tier),
            len: 0,
            with_deadline: 0,
            deadline_sum: 0,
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
    /// False if no page was due.
    pub fn visit_expired(&mut self, now: UnixMillis, mut visit: impl FnMut(&[u8])) -> bool {
        let Some(page) = self.deadlines.pop_due(now) else { return false };
        for entry in self.heap.handles(page).map(|handle| self.heap.entry(handle)) {
            match entry.next_deadline() {
                Some(deadline) if deadline.has_passed(now) => visit(entry.key),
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

    /// Takes an entry's value out. The caller stores it again or removes the entry.
    fn detach(&mut self, handle: Handle) -> Detached {
        let held = self.take_value(handle);
        let Cell { deadline, label, .. } = self.heap.cell(handle);
        Detached { held, deadline, label: Label::unpack(label), extent: self.heap.extent(handle) }
    }

    #[inline]
    fn take_value(&mut self, handle: Handle) -> Held {
        match self.heap.cell(handle).body {
            Body::Packed(kind, bytes) => {
                let mut packed = std::mem::take(&mut self.spare);
                bytes.clone_into(&mut packed);
                Held::Draft(Draft::Packed(kind, packed))
            }
            Body::Big => Held::Draft(Draft::Big(
                self.heap.take_big(handle).expect("a big value is beside its cell"),
            )),
            Body::Cold(kind) => Held::Cold(kind),
        }
    }

    fn edit_at(&mut self, key: Key<'_>, old: Option<Handle>, edit: &Edit<'_>) -> bool {
        if let Some(edited) = self.edited_copy(old, edit) {
            return self.store_copy(key, old, edited);
        }
        let mut draft = match old.map(|handle| self.take_value(handle)) {
            Some(Held::Draft(draft)) => draft,
            Some(Held::Cold(_)) => unreachable!("a cold value is edited as a copy"),
            None => {
                self.spare.clear();
                Draft::Packed(edit.kind(), std::mem::take(&mut self.spare))
            }
        };
        edit.apply(&mut draft, &self.index.seed());
        self.store_edited(key, old, draft)
    }

    /// Says whether the edit emptied a collection, and so deleted its key.
    #[inline]
    fn store_edited(&mut self, key: Key<'_>, old: Option<Handle>, draft: Draft) -> bool {
        if draft.is_emptied() {
            if let Draft::Packed(_, lent) = draft {
                self.spare = lent;
            }
            return old.map(|handle| self.remove(key.hash, handle)).is_some();
        }
        let cell = old.map(|handle| self.heap.cell(handle));
        let stays = cell.is_some_and(|it| {
            matches!(it, Cell { body: Body::Big, label: None, extent: None, .. })
        });
        match (old, draft) {
            (Some(handle), Draft::Big(big)) if stays => self.put_big(handle, big),
            (_, draft) => {
                let label = Label::unpack(cell.and_then(|cell| cell.label)).outdated();
                let deadline = cell.and_then(|cell| cell.deadline);
                let held = Held::Draft(draft);
                self.store_detached(key, old, Detached { held, deadline, label, extent: None });
            }
        }
        false
    }

    #[inline]
    fn store_detached(&mut self, key: Key<'_>, old: Option<Handle>, detached: Detached) -> Handle {
        let (label, extent) = (detached.label.pack(), detached.extent.as_ref().map(Extent::id));
        let (deadline, label) = (detached.deadline, label.as_ref());
        let cell = Cell { key: key.bytes, deadline, body: Body::Big, label, extent };
        match detached.held {
            Held::Draft(Draft::Packed(kind, bytes)) => {
                let cell = Cell { body: Body::Packed(kind, &bytes), ..cell };
                let handle = self.store(key.hash, old, &cell, None);
                self.spare = bytes;
                handle
            }
            Held::Draft(Draft::Big(big)) => self.store(key.hash, old, &cell, Some(big)),
            Held::Cold(kind) => {
                self.store(key.hash, old, &Cell { body: Body::Cold(kind), ..cell }, None)
            }
        }
    }

    #[inline(always)]
    fn store_string(
        &mut self,
        key: Key<'_>,
        old: Option<Handle>,
        deadline: Option<UnixMillis>,
        label: Option<&PackedLabel>,
        value: &[u8],
    ) {
        let cell = |body| Cell { key: key.bytes, deadline, body, label, extent: None };
        match value.len() <= MAX_PACKED_BYTES {
            true => self.store(key.hash, old, &cell(Body::Packed(Kind::String, value)), None),
            false => {
                let big = Big::String(Arc::new(value.to_vec()));
                self.store(key.hash, old, &cell(Body::Big), Some(big))
            }
        };
    }

    /// Stores a cell, with its value if that is `big`, in the place of the entry `old`.
    #[inline]
    fn store(
        &mut self,
        hash: KeyHash,
        old: Option<Handle>,
        cell: &Cell<'_>,
        big: Option<Big>,
    ) -> Handle {
        self.count_deadline(old.and_then(|old| self.heap.cell(old).deadline), cell.deadline);
        let handle = match old {
            Some(old) if self.heap.fits(old, cell) => {
                self.heap.vacate(old);
                old
            }
            _ => self.place(hash, old, cell),
        };
        self.fill(handle, cell, big);
        handle
    }

    /// Gives a key a new cell, and frees its `old` one.
    fn place(&mut self, hash: KeyHash, old: Option<Handle>, cell: &Cell<'_>) -> Handle {
        let new = self.heap.allocate(cell);
        let is_cold = |handle: Handle| {
            self.heap.tier.is_some() && self.heap.form_of(handle.page()) == Form::Cold
        };
        let (was_cold, is_cold) = (old.is_some_and(is_cold), is_cold(new));
        if let Some(walk) = &mut self.walk {
            walk.settle(new);
        }
        self.listings.iter_mut().for_each(|listing| _ = listing.settle(new));
        if let Some(old) = old {
            self.index.replace(hash, old, new);
            self.heap.free(old);
        } else {
            self.index.insert(hash, new, &self.heap);
            self.len += 1;
        }
        // Only what is in memory is ranked.
        let departed = old.filter(|_| was_cold || is_cold);
        departed.into_iter().for_each(|old| self.note_departure(old));
        if !is_cold {
            self.note_placed(hash, old.filter(|_| !was_cold), new);
        }
        new
    }

    #[inline]
    fn fill(&mut self, handle: Handle, cell: &Cell<'_>, big: Option<Big>) {
        self.heap.write(handle, cell);
        if let Some(big) = big {
            self.put_big(handle, big);
        }
        if let Some(deadline) = cell.deadline {
            self.deadlines.note(handle.page(), deadline);
        }
    }

    #[inline]
    fn put_big(&mut self, handle: Handle, big: Big) {
        if let Some(deadline) = Value::Big(&big).first_field_deadline() {
            self.deadlines.note(handle.page(), deadline);
        }
        self.heap.put_big(handle, big);
    }

    fn remove(&mut self, hash: KeyHash, handle: Handle) {
        self.count_deadline(self.heap.cell(handle).deadline, None);
        self.index.remove(hash, handle, &self.heap);
        self.heap.free(handle);
        self.note_departure(handle);
        self.len -= 1;
    }

    #[inline]
    fn count_deadline(&mut self, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        if let Some(old) = old {
            self.with_deadline -= 1;
            self.deadline_sum -= u128::from(old.0);
        }
        if let Some(new) = new {
            self.with_deadline += 1;
            self.deadline_sum += u128::from(new.0);
        }
    }
}
