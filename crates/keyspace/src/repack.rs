//! Gives back memory that a few live allocations would pin.
//!
//! The allocator keeps allocations of one size in a slab, and can reuse the slab for other sizes, or
//! return it, only once it is empty. A pass goes over the data and counts what each slab holds. The
//! next one also moves everything out of the emptiest slabs.

use std::collections::{BTreeMap, BTreeSet};

use crate::STRIPES;

/// A slab that is fuller than this many sixteenths is left alone.
const FULL_SIXTEENTHS: usize = 12;
/// How many places are tried for one allocation, before it stays where it is.
const MOST_TRIES: usize = 256;
/// A step's work is counted in bytes copied. Counting an allocation, or a try, is worth this many.
const LOOK_WORK: usize = 256;
const STEP_WORK: usize = 512 << 10;

/// Where mimalloc puts an allocation. With another allocator, repacking only gains less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slab {
    start: usize,
    bytes: usize,
}

impl Slab {
    /// Also gives the room that the allocation takes there. None if it has a slab to itself.
    fn of(address: usize, bytes: usize) -> Option<(Slab, usize)> {
        let slab_bytes = match bytes {
            1..=10240 => 64 << 10,
            10241..=81920 => 512 << 10,
            _ => return None,
        };
        let slab = Slab { start: address - address % slab_bytes, bytes: slab_bytes };
        Some((slab, bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16))))
    }
}

/// What a finished pass found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repacked {
    /// Of pages that were merged, and of slabs that were cleared.
    pub freed_bytes: usize,
    /// Free room in the slabs that the next pass will clear.
    pub promised_bytes: usize,
}

/// Goes through [`crate::Keyspace::repack_step`].
#[derive(Default)]
pub struct Repacker {
    /// The stripe, the table and the place in it that come next.
    pub(crate) stripe: usize,
    pub(crate) table: usize,
    pub(crate) place: usize,
    /// Within a page: the cell, and its collection's tree and rank.
    pub(crate) cell: Option<(usize, usize, usize)>,
    pub(crate) merged_bytes: usize,
    work: usize,
    /// The bytes that this pass has met in each slab.
    census: BTreeMap<Slab, usize>,
    condemned: BTreeSet<Slab>,
    /// Free places in condemned slabs, held so that the allocator offers others.
    plugs: Vec<Box<dyn Send>>,
    promised_bytes: usize,
}

impl Repacker {
    pub(crate) fn begin_step(&mut self) {
        self.work = 0;
    }

    pub(crate) fn is_step_over(&self) -> bool {
        self.work >= STEP_WORK
    }

    pub(crate) fn add_work(&mut self, bytes: usize) {
        self.work += bytes;
    }

    pub(crate) fn add_look(&mut self) {
        self.work += LOOK_WORK;
    }

    /// Counts an allocation. If it should move, gives one of `allocate` that is in a better place.
    pub(crate) fn better_place<T: Send + 'static>(
        &mut self,
        (address, bytes): (usize, usize),
        allocate: impl Fn() -> T,
        address_of: impl Fn(&T) -> usize,
    ) -> Option<T> {
        self.add_look();
        let (mut slab, room_bytes) = Slab::of(address, bytes)?;
        let mut home = None;
        for _ in 0..if self.condemned.contains(&slab) { MOST_TRIES } else { 0 } {
            let offer = allocate();
            let (offered, _) = Slab::of(address_of(&offer), bytes)?;
            self.add_look();
            if !self.condemned.contains(&offered) {
                (slab, home, self.work) = (offered, Some(offer), self.work + bytes);
                break;
            }
            self.plugs.push(Box::new(offer));
        }
        *self.census.entry(slab).or_default() += room_bytes;
        home
    }

    /// Likewise for `capacity` items. What it gives is empty.
    pub(crate) fn new_home<T: Send + 'static>(
        &mut self,
        at: *const T,
        capacity: usize,
    ) -> Option<Vec<T>> {
        let place = (at.addr(), capacity * size_of::<T>());
        self.better_place(place, || Vec::<T>::with_capacity(capacity), |home| home.as_ptr().addr())
    }

    pub(crate) fn rehouse<T: Send + 'static>(&mut self, items: &mut Box<[T]>) {
        if let Some(mut home) = self.new_home(items.as_ptr(), items.len()) {
            home.extend(std::mem::take(items));
            *items = home.into();
        }
    }

    /// After the last stripe: takes out some plugs, and then ends the pass. The next one is to move
    /// at most `quota_bytes`, since it may need that much more memory until it ends.
    pub(crate) fn finish(&mut self, quota_bytes: usize) -> Option<Repacked> {
        debug_assert_eq!(self.stripe, STRIPES);
        if !self.plugs.is_empty() {
            self.plugs.truncate(self.plugs.len().saturating_sub(STEP_WORK / LOOK_WORK));
            return None;
        }
        let Repacker { census, condemned, merged_bytes, promised_bytes, .. } = std::mem::take(self);
        let cleared = condemned.iter().filter(|slab| !census.contains_key(slab)).count();
        let mut sparse = Vec::from_iter(
            census.into_iter().filter(|(slab, bytes)| bytes * 16 < slab.bytes * FULL_SIXTEENTHS),
        );
        sparse.sort_unstable_by_key(|(slab, bytes)| bytes * 1024 / slab.bytes);
        let mut moved_bytes = 0;
        for (slab, bytes) in sparse {
            moved_bytes += bytes;
            if moved_bytes > quota_bytes {
                break;
            }
            self.condemned.insert(slab);
            self.promised_bytes += slab.bytes - bytes;
        }
        Some(Repacked {
            freed_bytes: merged_bytes + promised_bytes / condemned.len().max(1) * cleared,
            promised_bytes: self.promised_bytes,
        })
    }
}
