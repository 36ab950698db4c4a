//! Tells [`crate::Sizing`] what becomes of the keys that it follows.

use super::Db;
use crate::sizing::{Held, Sighting};
use crate::{DbIndex, Key, KeyHash, Value};

/// A key's share of empty slots in the index, of rounding, and of what eviction remembers.
const SLACK_BYTES: usize = 8;

impl Db<'_> {
    #[inline(always)]
    pub(super) fn sample_read(&mut self, key: Key<'_>) {
        if self.keyspace.sizing.follows(key.hash) {
            self.sample(self.access.db, key, Sighting::Read);
        }
    }

    /// With flash, this never misses.
    #[inline(always)]
    pub(super) fn sample_glance(&mut self, key: Key<'_>) {
        if self.keyspace.sizing.follows(key.hash) && !self.is_tiered() {
            self.sample(self.access.db, key, |db, hash, _| Sighting::Glanced(db, hash));
        }
    }

    /// Call it after the write.
    #[inline(always)]
    pub(super) fn sample_write(&mut self, db: DbIndex, key: Key<'_>) {
        if self.keyspace.sizing.follows(key.hash) {
            self.sample(db, key, Sighting::Written);
        }
    }

    pub(super) fn sample_emptying(&mut self, db: DbIndex) {
        if self.keyspace.sizing.is_on() {
            self.scratch.sightings.add(Sighting::Emptied(db));
        }
    }

    /// Counts a read that is made by [`Db::peek`], as [`Db::get`] would for eviction.
    #[inline]
    pub fn note_use(&mut self, key: Key<'_>) {
        // Both are on while memory has a limit.
        if self.keyspace.sizing.is_on() {
            self.sample_read(key);
            let stripe = self.locked.stripe_mut(key.hash.stripe());
            stripe.existing_table_mut(self.access.db).and_then(|table| table.get_for_use(key));
        }
    }

    #[cold]
    fn sample(
        &mut self,
        db: DbIndex,
        key: Key<'_>,
        sighting: fn(DbIndex, KeyHash, Option<Held>) -> Sighting,
    ) {
        let table = self.locked.stripe(key.hash.stripe()).table(db);
        let entry = table.and_then(|table| table.get(key));
        let bytes = match (&self.keyspace.tier, entry) {
            (_, None) => None,
            (None, Some(entry)) => Some(entry.bytes() + SLACK_BYTES),
            // With flash, keys and short values stay whatever the limit, and only the rest competes.
            (Some(tier), Some(entry)) => match entry.value {
                Value::Packed(_, bytes) => Some(bytes.len()).filter(|&it| it >= tier.least_bytes),
                Value::Big(big) => Some(big.bytes()),
                Value::Cold(_) => return,
            },
        };
        let held = bytes.map(|bytes| Held {
            bytes: bytes.try_into().unwrap_or(u32::MAX),
            deadline: entry.and_then(|entry| entry.deadline),
        });
        match sighting(db, key.hash, held) {
            _ if db == DbIndex::SYSTEM => {}
            Sighting::Read(.., None) if self.is_tiered() => {}
            sighting => self.scratch.sightings.add(sighting),
        }
    }
}
