//! Big values that no key holds any more: those that wait to be freed, and those that views keep.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Big;
use crate::value::Rubble;

/// A value up to this size is freed on the spot. So is a string, which is one allocation.
const FREED_AT_ONCE_BYTES: usize = 16 << 10;
const NODES_PER_SWEEP: usize = 256;

/// A clone is the same litter.
#[derive(Clone, Default)]
pub struct Litter(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// With the memory that each had.
    waiting: Mutex<VecDeque<(Rubble, usize)>>,
    values: AtomicUsize,
    bytes: AtomicUsize,
    /// How many frozen views there are of the value at each address.
    views: Mutex<BTreeMap<usize, usize>>,
}

impl Litter {
    /// How many values wait to be freed.
    #[inline]
    pub fn values(&self) -> usize {
        self.0.values.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    /// Frees a little, and says whether there was anything.
    #[inline]
    pub fn sweep(&self) -> bool {
        if self.values() == 0 {
            return false;
        }
        let Some((mut rubble, bytes)) = self.0.waiting.lock().pop_front() else { return false };
        if rubble.clear(NODES_PER_SWEEP) {
            self.0.waiting.lock().push_front((rubble, bytes));
        } else {
            self.0.values.fetch_sub(1, Relaxed);
            self.0.bytes.fetch_sub(bytes, Relaxed);
        }
        true
    }

    #[inline(never)]
    pub(crate) fn discard(&self, big: Big) {
        let bytes = big.bytes();
        if bytes > FREED_AT_ONCE_BYTES
            && let Some(rubble) = big.into_rubble()
        {
            self.0.values.fetch_add(1, Relaxed);
            self.0.bytes.fetch_add(bytes, Relaxed);
            self.0.waiting.lock().push_back((rubble, bytes));
        }
    }

    pub(crate) fn add_view(&self, big: &Big) {
        *self.0.views.lock().entry(big.identity().0).or_default() += 1;
    }

    pub(crate) fn remove_view(&self, big: &Big) {
        let (mut views, (address, _)) = (self.0.views.lock(), big.identity());
        let count = views.get_mut(&address).expect("the view was added");
        *count -= 1;
        if *count == 0 {
            views.remove(&address);
        }
    }

    /// One view's share of a value that only views hold. It counts whole, although a key that was
    /// edited since may still have most of its chunks.
    pub(crate) fn pinned_bytes(&self, big: &Big) -> usize {
        let (address, holders) = big.identity();
        let views = self.0.views.lock()[&address];
        if holders > views { 0 } else { big.bytes() / views }
    }
}
