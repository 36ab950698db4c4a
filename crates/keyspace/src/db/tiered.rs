//! Work on data of which some may be on flash.

use super::{Db, Mode, Scratch};
use crate::tier::{self, Damaged, Interruption, Miss, Patience, Target};
use crate::{Edit, Entry, Key, StripeSet, Value};

impl Scratch {
    /// What the last work that gave way has to have loaded.
    pub fn take_misses(&mut self) -> Vec<Miss> {
        std::mem::take(&mut self.misses)
    }
}

impl Db<'_> {
    #[inline(always)]
    pub fn is_tiered(&self) -> bool {
        self.keyspace.tier.is_some()
    }

    /// Lets the next [`Db::attempt`] give way. Its chance comes from `seed`, so that with the same
    /// seed it needs the same data again, and does not come to prefer what is in memory.
    #[inline]
    pub fn let_give_way(&mut self, seed: Option<u64>) {
        self.scratch.rerun_seed = seed;
    }

    /// Runs one command. None if it gave way: see [`Scratch::take_misses`]. A `sure` key is one
    /// whose value it is known to need, which saves starting it in vain.
    pub fn attempt<T>(
        &mut self,
        sure: Option<Key<'_>>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Result<Option<T>, Damaged> {
        let (selected, seed) = (self.access.db, self.scratch.rerun_seed.take());
        if seed.is_some() && sure.is_some_and(|key| self.ask_for(key)) {
            return Ok(None);
        }
        let own = seed.map(|seed| std::mem::replace(self.random(), fastrand::Rng::with_seed(seed)));
        let patience = if seed.is_some() { Patience::GivesWay } else { Patience::Waits };
        let result = tier::attempt(patience, || work(self));
        own.into_iter().for_each(|own| *self.random() = own);
        result.map(Some).or_else(|interruption| {
            self.access.db = selected;
            match interruption {
                Interruption::Missed(misses) => self.scratch.misses.extend(misses),
                Interruption::Damaged(damaged) => return Err(damaged),
            }
            Ok(None)
        })
    }

    /// Adds the value of `key` to the misses if it is cold, and says whether it is.
    pub fn ask_for(&mut self, key: Key<'_>) -> bool {
        let table = self.locked.stripe(key.hash.stripe()).table(self.access.db);
        let is_wanted = |_: &_| !table.is_some_and(|table| table.is_due(key, self.now));
        let miss = self.miss_of(key).filter(is_wanted);
        miss.map(|miss| self.scratch.misses.push(miss)).is_some()
    }

    /// Whether the value of `key` is a collection with chunks on flash.
    pub fn has_spilled(&self, key: Key<'_>) -> bool {
        matches!(self.peek(key), Some(Entry { value: Value::Big(big), .. }) if big.has_spilled())
    }

    #[inline]
    fn miss_of(&self, key: Key<'_>) -> Option<Miss> {
        let db = self.access.db;
        let extent = self.locked.stripe(key.hash.stripe()).table(db)?.cold_extent(key)?;
        Some(Miss(Target::Value { db, key: key.bytes.into(), hash: key.hash, extent }))
    }

    /// Sees to it that the value of `key` is not cold.
    #[inline(never)]
    pub(super) fn warm(&mut self, key: Key<'_>) {
        let Some(miss) = self.miss_of(key) else { return };
        if tier::may_give_way() {
            Interruption::Missed(vec![miss]).raise();
        }
        let extent = miss.extent();
        let bytes = tier::read_in_place(&extent, Some(key.bytes));
        self.locked.table_of(self.access.db, key).install(key, &extent, bytes);
        self.used_bytes(StripeSet::of(key.hash));
    }

    /// Says whether the edit emptied a collection. All reading comes before the record.
    #[inline(never)]
    pub(super) fn edit_tiered(&mut self, key: Key<'_>, edit: &Edit<'_>) -> bool {
        let may_change = self.access.mode != Mode::ReadOnly;
        let edited =
            may_change.then(|| self.locked.table_of(self.access.db, key).try_edit(key, edit));
        self.record_edit(key, edit)
            && match edited.flatten() {
                Some(edited) => self.locked.table_of(self.access.db, key).put_edited(key, edited),
                None => self.locked.table_of(self.access.db, key).edit(key, edit),
            }
    }
}
