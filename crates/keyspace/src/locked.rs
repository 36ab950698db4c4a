//! Stripes whose locks are held, and how an effect applies to them.

use parking_lot::MutexGuard;

use crate::stripe::Stripe;
use crate::table::{Detached, Table};
use crate::{DbIndex, Effect, HashSeed, Key, Place, STRIPES, StripeSet};

const UNDECLARED: &str = "a command touches only the stripes that it declared";

#[derive(Default)]
pub(crate) struct Locked<'a> {
    set: StripeSet,
    /// In the order of `set`. Most work has only the first, and then allocates nothing.
    first: Option<MutexGuard<'a, Stripe>>,
    others: Vec<MutexGuard<'a, Stripe>>,
}

impl<'a> Locked<'a> {
    /// False if `lock` gave up on a stripe.
    #[inline(always)]
    pub fn acquire(
        &mut self,
        set: StripeSet,
        lock: impl Fn(usize) -> Option<MutexGuard<'a, Stripe>>,
    ) -> bool {
        let mut indexes = set.iter();
        let Some(first) = indexes.next() else { return true };
        (self.set, self.first) = (set, lock(first));
        if self.first.is_none() || set.is_single() {
            return self.first.is_some();
        }
        self.others.reserve_exact(STRIPES);
        indexes.all(|index| lock(index).map(|guard| self.others.push(guard)).is_some())
    }

    pub fn set(&self) -> StripeSet {
        self.set
    }

    #[inline]
    pub fn stripe(&self, index: usize) -> &Stripe {
        match self.set.rank(index).expect(UNDECLARED) {
            0 => self.first.as_ref().expect(UNDECLARED),
            rank => &self.others[rank - 1],
        }
    }

    #[inline]
    pub fn stripe_mut(&mut self, index: usize) -> &mut Stripe {
        match self.set.rank(index).expect(UNDECLARED) {
            0 => self.first.as_mut().expect(UNDECLARED),
            rank => &mut self.others[rank - 1],
        }
    }

    #[inline]
    pub fn table_of(&mut self, db: DbIndex, key: Key<'_>) -> &mut Table {
        self.stripe_mut(key.hash.stripe()).table_mut(db)
    }

    /// Every stripe of the keyspace, in order.
    pub fn all(&self) -> impl Iterator<Item = &Stripe> {
        assert_eq!(self.set, StripeSet::ALL, "{UNDECLARED}");
        self.first.iter().chain(&self.others).map(|guard| &**guard)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Stripe> {
        assert_eq!(self.set, StripeSet::ALL, "{UNDECLARED}");
        self.first.iter_mut().chain(&mut self.others).map(|guard| &mut **guard)
    }

    pub fn apply(&mut self, effect: &Effect<'_>, seed: &HashSeed) {
        match *effect {
            Effect::Key(place, change) => {
                let key = seed.key(place.key);
                self.table_of(place.db, key).apply(key, &change);
            }
            Effect::Move { from, to } => {
                let key = seed.key(from.key);
                let detached = self.table_of(from.db, key).take(key);
                self.put(to, detached, seed);
            }
            Effect::Copy { from, to } => {
                let key = seed.key(from.key);
                let entry = self.table_of(from.db, key).get(key);
                let detached = entry.map(|entry| (entry.value.into(), entry.deadline));
                self.put(to, detached, seed);
            }
            Effect::Publish(_) => {}
            Effect::Flush(db) => self.all_mut().for_each(|stripe| stripe.flush(db)),
            Effect::Swap(first, second) => {
                self.all_mut().for_each(|stripe| stripe.swap(first, second))
            }
        }
    }

    fn put(&mut self, to: Place<'_>, detached: Option<Detached>, seed: &HashSeed) {
        if let Some(detached) = detached {
            let key = seed.key(to.key);
            self.table_of(to.db, key).put(key, detached);
        }
    }
}
