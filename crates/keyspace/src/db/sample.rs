//! Tells [`crate::Sizing`] what becomes of the keys that it follows.

use super::Db;
use crate::sizing::{Held, Sighting};
use crate::{DbIndex, Key, KeyHash};

/// A key's share of empty slots in the index, of rounding, and of what eviction remembers.
const SLACK_BYTES: usize = 8;

impl Db<'_> {
    #[inline(always)]
    pub(super) fn sample_read(&mut self, key: Key<'_>) {
        if self.keyspace.sizing.follows(key.hash) {
            self.sample(self.access.db, key, Sighting::Read);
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
        let held = table.and_then(|table| table.get(key)).map(|entry| Held {
            bytes: (entry.bytes() + SLACK_BYTES).try_into().unwrap_or(u32::MAX),
            deadline: entry.deadline,
        });
        if db != DbIndex::SYSTEM {
            self.scratch.sightings.add(sighting(db, key.hash, held));
        }
    }
}
