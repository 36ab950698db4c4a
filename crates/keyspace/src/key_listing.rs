//! The keys of a database as of one instant, given a page at a time while writes go on.

use std::sync::Arc;

use crate::Slot;
use crate::keyspace::{LOCK_PATIENCE, Stripes};
use crate::table::ListingTerms;

/// From [`crate::Db::begin_listing`]. Dropping it ends it.
pub struct KeyListing {
    pub(crate) stripes: Stripes,
    pub(crate) terms: Arc<ListingTerms>,
    pub(crate) next_stripe: usize,
}

impl KeyListing {
    pub fn is_done(&self) -> bool {
        self.next_stripe == self.stripes.len()
    }

    /// Visits about a page of keys, under one lock. False if that lock stayed taken.
    pub fn step(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        let hidden = self.terms.hidden.as_ref();
        let mut visit = |key: &[u8]| {
            if !hidden.is_some_and(|slots| slots.contains(Slot::of(key))) {
                visit(key);
            }
        };
        let lock = &self.stripes[self.next_stripe].0;
        let Some(mut stripe) = lock.try_lock_for(LOCK_PATIENCE) else { return false };
        if !stripe.walkable().any(|table| table.listing_step(&self.terms, &mut visit)) {
            self.next_stripe += 1;
        }
        true
    }
}
