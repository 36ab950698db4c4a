//! The sum of a figure that each stripe has, readable without their locks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::STRIPES;

pub(crate) struct Meter {
    parts: [AtomicUsize; STRIPES],
    total: AtomicUsize,
}

impl Meter {
    pub fn new() -> Meter {
        Meter { parts: [const { AtomicUsize::new(0) }; STRIPES], total: AtomicUsize::new(0) }
    }

    /// Call it under the stripe's lock.
    pub fn set(&self, stripe: usize, figure: usize) {
        let before = self.parts[stripe].load(Relaxed);
        if before != figure {
            self.parts[stripe].store(figure, Relaxed);
            self.total.fetch_add(figure.wrapping_sub(before), Relaxed);
        }
    }

    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }
}
