//! Stripes whose locks are held, and how an effect applies to them.

use parking_lot::MutexGuard;

use crate::stripe::Stripe;
use crate::table::{Detached, Table};
use crate::{DbIndex, Effect, HashSeed, Key, Place, STRIPES, StripeSet};

const UNDECLARED: &str = "a command touches only the stripes that it declared";

type Guard<'a> = MutexGuard<'a, Stripe>;

#[derive(Default)]
pub(crate) struct Locked<'a> {
    set: StripeSet,
    /// Most work has one stripe, and then allocates nothing.
    only: Option<Guard<'a>>,
    /// Otherwise there is a place for each.
    several: Option<Box<[Option<Guard<'a>>; STRIPES]>>,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        // Going by the set spares the processor a guess at each place.
        if let Some(guards) = &mut self.several {
            self.set.iter().for_each(|index| guards[index] = None);
        }
    }
}

impl<'a> Locked<'a> {
    /// False if `lock` gave up on a stripe.
    #[inline(always)]
    pub fn acquire(&mut self, set: StripeSet, lock: impl Fn(usize) -> Option<Guard<'a>>) -> bool {
        self.set = set;
        if set.is_single() {
            self.only = set.iter().next().and_then(lock);
            return self.only.is_some();
        }
        let guards = self.several.insert(Box::new([const { None }; STRIPES]));
        set.iter().all(|index| lock(index).map(|guard| guards[index] = Some(guard)).is_some())
    }

    pub fn set(&self) -> StripeSet {
        self.set
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Stripe> {
        match &self.several {
            Some(guards) => guards[index].as_deref(),
            None => self.only.as_deref().filter(|_| self.set == StripeSet::single(index)),
        }
    }

    #[inline(always)]
    pub fn stripe(&self, index: usize) -> &Stripe {
        self.get(index).expect(UNDECLARED)
    }

    #[inline(always)]
    pub fn stripe_mut(&mut self, index: usize) -> &mut Stripe {
        let stripe = match &mut self.several {
            Some(guards) => guards[index].as_deref_mut(),
            None => self.only.as_deref_mut().filter(|_| self.set == StripeSet::single(index)),
        };
        stripe.expect(UNDECLARED)
    }

    #[inline]
    pub fn table_of(&mut self, db: DbIndex, key: Key<'_>) -> &mut Table {
        self.stripe_mut(key.hash.stripe()).table_mut(db)
    }

    /// Every stripe of the keyspace, in order.
    pub fn all(&self) -> impl Iterator<Item = &Stripe> {
        assert_eq!(self.set, StripeSet::ALL, "{UNDECLARED}");
        self.several.iter().flat_map(|guards| guards.iter().flatten()).map(|guard| &**guard)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Stripe> {
        assert_eq!(self.set, StripeSet::ALL, "{UNDECLARED}");
        self.several
            .iter_mut()
            .flat_map(|guards| guards.iter_mut().flatten())
            .map(|guard| &mut **guard)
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
                let detached = self.table_of(from.db, key).copy(key);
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
