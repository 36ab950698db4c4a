//! From a key's hash to its entry: extendible hashing over 4 KiB segments.
//!
//! A full segment splits in two and two thin ones merge, so no step depends on the table's size.
//! Segments and their buckets lie in the order of hashes. A scan's cursor is therefore just a
//! position in that order, and means the same however the table is resized.

use super::directory::Directory;
use super::heap::{Handle, Heap};
use crate::key::SLOT_POSITION_BITS;
use crate::prefetch::prefetch;
use crate::{HashSeed, Key, KeyHash, Repacker, Slot};

const SLOTS: usize = 12;
const BUCKET_BITS: u32 = 6;
const BUCKETS: usize = 1 << BUCKET_BITS;
const SPLIT_AT: usize = SLOTS * BUCKETS * 5 / 6;
const MERGE_BELOW: usize = SPLIT_AT / 4;
const EMPTY: u8 = 0;

/// One cache line.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    tags: [u8; SLOTS],
    /// How many entries passed this bucket because it was full. While none did, a search ends here.
    passed: u32,
    handles: [Handle; SLOTS],
}

impl Bucket {
    /// The slots whose tag is `tag`, found for all of them at once.
    #[inline(always)]
    fn matching(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        const ONES: u128 = (u128::MAX / 0xff) >> (128 - 8 * SLOTS);
        const LOW_BITS: u128 = ONES * 0x7f;
        let mut padded = [0; 16];
        padded[..SLOTS].copy_from_slice(&self.tags);
        let differences = u128::from_le_bytes(padded) ^ u128::from_le_bytes([tag; 16]);
        let mut equal = !(((differences & LOW_BITS) + LOW_BITS) | differences) & (ONES << 7);
        std::iter::from_fn(move || {
            let slot = (equal != 0).then(|| equal.trailing_zeros() as usize / 8)?;
            equal &= equal - 1;
            Some(slot)
        })
    }

    fn occupants(&self) -> impl Iterator<Item = Handle> {
        self.tags
            .iter()
            .zip(self.handles)
            .filter(|(tag, _)| **tag != EMPTY)
            .map(|(_, handle)| handle)
    }
}

#[inline]
fn tag_of(hash: KeyHash) -> u8 {
    (hash.0 as u8).max(1)
}

/// Holds the positions whose top `depth` bits are those of `start`.
struct Segment {
    buckets: Box<[Bucket; BUCKETS]>,
    start: u64,
    depth: u8,
    /// How many top bits play no part in picking a bucket. Those of a slot never do: its keys
    /// would crowd into one.
    shared_bits: u8,
    len: u32,
}

impl Segment {
    fn new(start: u64, depth: u8, seed: HashSeed) -> Segment {
        let shared_bits = depth.max(if seed.is_by_slot() { SLOT_POSITION_BITS as u8 } else { 0 });
        Segment {
            buckets: Box::new([Bucket::default(); BUCKETS]),
            start,
            depth,
            shared_bits,
            len: 0,
        }
    }

    #[inline]
    fn home(&self, position: u64) -> usize {
        (position << self.shared_bits >> (64 - BUCKET_BITS)) as usize
    }

    /// The bucket and slot of the first entry with `hash`'s tag that `wanted` accepts.
    #[inline(always)]
    fn search(
        &self,
        hash: KeyHash,
        mut wanted: impl FnMut(Handle) -> bool,
    ) -> Option<(usize, usize)> {
        let home = self.home(hash.position());
        for step in 0..BUCKETS {
            let at = (home + step) % BUCKETS;
            let bucket = &self.buckets[at];
            for slot in bucket.matching(tag_of(hash)) {
                if wanted(bucket.handles[slot]) {
                    return Some((at, slot));
                }
            }
            if bucket.passed == 0 {
                break;
            }
        }
        None
    }

    fn locate(&self, hash: KeyHash, handle: Handle) -> (usize, usize) {
        self.search(hash, |found| found == handle).expect("every entry is indexed")
    }

    fn insert(&mut self, hash: KeyHash, handle: Handle) {
        let mut at = self.home(hash.position());
        loop {
            let bucket = &mut self.buckets[at];
            if let Some(slot) = bucket.matching(EMPTY).next() {
                (bucket.tags[slot], bucket.handles[slot]) = (tag_of(hash), handle);
                self.len += 1;
                return;
            }
            bucket.passed += 1;
            at = (at + 1) % BUCKETS;
        }
    }

    fn remove(&mut self, hash: KeyHash, handle: Handle) {
        let (found_at, slot) = self.locate(hash, handle);
        self.buckets[found_at].tags[slot] = EMPTY;
        self.len -= 1;
        let mut at = self.home(hash.position());
        while at != found_at {
            self.buckets[at].passed -= 1;
            at = (at + 1) % BUCKETS;
        }
    }

    fn entries(&self, heap: &Heap, seed: HashSeed) -> impl Iterator<Item = (KeyHash, Handle)> {
        let handles = || self.buckets.iter().flat_map(Bucket::occupants);
        handles().for_each(|handle| heap.prefetch(handle));
        handles().map(move |handle| (seed.hash(heap.cell(handle).key), handle))
    }
}

pub(super) struct Index {
    seed: HashSeed,
    directory: Directory,
    segments: Vec<Segment>,
}

impl Index {
    pub fn new(seed: HashSeed) -> Index {
        Index {
            seed,
            directory: Directory::new(seed.is_by_slot()),
            segments: vec![Segment::new(0, 0, seed)],
        }
    }

    pub fn seed(&self) -> HashSeed {
        self.seed
    }

    pub fn bytes(&self) -> usize {
        self.segments.len() * size_of::<(Segment, [Bucket; BUCKETS])>() + self.directory.bytes()
    }

    #[inline]
    fn number_at(&self, position: u64) -> usize {
        self.directory.number_at(position)
    }

    #[inline]
    fn segment_at(&self, position: u64) -> &Segment {
        &self.segments[self.number_at(position)]
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        let segment = self.segment_at(hash.position());
        prefetch(&segment.buckets[segment.home(hash.position())]);
    }

    #[inline]
    pub fn prefetch_entry(&self, hash: KeyHash, heap: &Heap) {
        self.segment_at(hash.position()).search(hash, |handle| {
            heap.prefetch(handle);
            true
        });
    }

    #[inline(always)]
    pub fn find(&self, key: Key<'_>, heap: &Heap) -> Option<Handle> {
        let segment = self.segment_at(key.hash.position());
        let (at, slot) = segment.search(
            key.hash,
            #[inline(always)]
            |handle| heap.cell(handle).key == key.bytes,
        )?;
        Some(segment.buckets[at].handles[slot])
    }

    /// Adds an entry whose key is absent.
    pub fn insert(&mut self, hash: KeyHash, handle: Handle, heap: &Heap) {
        while self.segment_at(hash.position()).len as usize >= SPLIT_AT {
            self.split(self.number_at(hash.position()), heap);
        }
        let number = self.number_at(hash.position());
        self.segments[number].insert(hash, handle);
    }

    pub fn replace(&mut self, hash: KeyHash, old: Handle, new: Handle) {
        let number = self.number_at(hash.position());
        let (at, slot) = self.segments[number].locate(hash, old);
        self.segments[number].buckets[at].handles[slot] = new;
    }

    pub fn remove(&mut self, hash: KeyHash, handle: Handle, heap: &Heap) {
        let number = self.number_at(hash.position());
        self.segments[number].remove(hash, handle);
        while self.merge(self.number_at(hash.position()), heap) {}
    }

    /// Visits the entries from `position` to the end of its bucket's range, and gives the position
    /// after them, unless that was the table's end.
    pub fn scan(&self, position: u64, heap: &Heap, mut visit: impl FnMut(Handle)) -> Option<u64> {
        let segment = self.segment_at(position);
        let last = position | (u64::MAX >> (u32::from(segment.shared_bits) + BUCKET_BITS));
        // Most keys in a bucket may be of other slots, which is quicker to tell than a hash.
        let rank = (position >> (64 - SLOT_POSITION_BITS)) as usize;
        let is_wanted = |key| {
            (segment.shared_bits == segment.depth || Slot::of(key).rank_in_stripe() == rank)
                && (position..=last).contains(&self.seed.hash(key).position())
        };
        let home = segment.home(position);
        for step in 0..BUCKETS {
            let bucket = &segment.buckets[(home + step) % BUCKETS];
            bucket.occupants().for_each(|handle| heap.prefetch(handle));
            for handle in bucket.occupants() {
                if is_wanted(heap.cell(handle).key) {
                    visit(handle);
                }
            }
            if bucket.passed == 0 {
                break;
            }
        }
        last.checked_add(1)
    }

    /// Likewise to the end of its segment, in no order.
    pub fn scan_segment(
        &self,
        position: u64,
        heap: &Heap,
        mut visit: impl FnMut(KeyHash, Handle),
    ) -> Option<u64> {
        let segment = self.segment_at(position);
        let ahead = segment.entries(heap, self.seed).filter(|(it, _)| it.position() >= position);
        ahead.for_each(|(hash, handle)| visit(hash, handle));
        (position | u64::MAX.unbounded_shr(segment.depth.into())).checked_add(1)
    }

    /// A random entry, unless a few tries met only empty buckets.
    pub fn sample(&self, random: &mut fastrand::Rng) -> Option<Handle> {
        (0..BUCKETS).find_map(|_| {
            let segment = match self.seed.is_by_slot() {
                true => &self.segments[random.usize(..self.segments.len())],
                false => self.segment_at(random.u64(..)),
            };
            let bucket = &segment.buckets[random.usize(..BUCKETS)];
            let count = bucket.occupants().count();
            bucket.occupants().nth(random.usize(..count.max(1)))
        })
    }

    /// Offers `repacker` a segment, and says whether there is one of that number.
    pub fn rehouse(&mut self, number: usize, repacker: &mut Repacker) -> bool {
        let Some(Segment { buckets, .. }) = self.segments.get_mut(number) else { return false };
        if let Some(mut home) = repacker.new_home(buckets.as_ptr(), BUCKETS) {
            home.extend_from_slice(&**buckets);
            *buckets = home.try_into().ok().expect("it has every bucket");
        }
        true
    }

    /// Frees a segment of a table that is being thrown away, and says whether there was one.
    pub fn drop_last_segment(&mut self) -> bool {
        self.segments.pop().is_some()
    }

    fn split(&mut self, number: usize, heap: &Heap) {
        let Segment { start, depth, .. } = self.segments[number];
        let middle = start | 1 << (63 - depth);
        let mut halves = [start, middle].map(|start| Segment::new(start, depth + 1, self.seed));
        for (hash, handle) in self.segments[number].entries(heap, self.seed) {
            halves[usize::from(hash.position() >= middle)].insert(hash, handle);
        }
        let [low, high] = halves;
        self.segments[number] = low;
        self.segments.push(high);
        self.publish(self.segments.len() - 1);
    }

    /// Merges a segment with its sibling if both are thin, and says whether it did.
    fn merge(&mut self, number: usize, heap: &Heap) -> bool {
        let Segment { start, depth, len, .. } = self.segments[number];
        if depth == 0 || len as usize >= MERGE_BELOW {
            return false;
        }
        let sibling = self.number_at(start ^ 1 << (64 - depth));
        let pair = [&self.segments[number], &self.segments[sibling]];
        if pair[1].depth != depth || (len + pair[1].len) as usize >= MERGE_BELOW {
            return false;
        }
        let mut merged = Segment::new(start.min(pair[1].start), depth - 1, self.seed);
        for (hash, handle) in pair.iter().flat_map(|segment| segment.entries(heap, self.seed)) {
            merged.insert(hash, handle);
        }
        let (kept, dropped) = (number.min(sibling), number.max(sibling));
        self.segments[kept] = merged;
        self.segments.swap_remove(dropped);
        self.publish(kept);
        if dropped < self.segments.len() {
            self.publish(dropped);
        }
        true
    }

    /// Points the directory at a segment for its whole range.
    fn publish(&mut self, number: usize) {
        let Segment { start, depth, .. } = self.segments[number];
        self.directory.assign(start, depth.into(), number as u32);
    }
}
