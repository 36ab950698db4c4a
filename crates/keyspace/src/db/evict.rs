//! Eviction: deleting the victims of a search, as effects.

use std::sync::atomic::Ordering::Relaxed;

use super::{Db, Mirroring};
use crate::eviction::Search;
use crate::{Cause, Change, DbIndex, Key, SlotStanding, StripeSet};

impl Db<'_> {
    /// Deletes the victims of `search`, whose stripe is locked, until they come to `wanted_bytes`.
    pub fn evict(&mut self, search: &mut Search, wanted_bytes: usize) {
        let (mut freed_bytes, mut name) = (0, Vec::new());
        // A copy loses a key only when its source says so.
        let is_own = self.mirroring() == Mirroring::Off;
        for db in self.locked.stripe_mut(search.stripe).join_search(search).filter(|_| is_own) {
            let is_owned =
                |key: &[u8]| self.keyspace.standings.of_key(db, key) == SlotStanding::Owned;
            while freed_bytes < wanted_bytes
                && let Some((victim, entry)) = self
                    .locked
                    .stripe_mut(search.stripe)
                    .table_mut(db)
                    .next_to_evict(search, is_owned)
            {
                freed_bytes += entry.bytes();
                entry.key.clone_into(&mut name);
                self.delete_victim(db, Key { bytes: &name, hash: victim.hash });
            }
        }
        search.findings.field =
            Some(self.locked.stripe(search.stripe).field(search.policy, search.scope));
        self.used_bytes(StripeSet::single(search.stripe));
    }

    /// How often `key` was used lately, as far as eviction tells uses apart. Asking is not a use.
    pub fn uses(&mut self, key: Key<'_>) -> Option<u8> {
        self.settle(key);
        self.locked.stripe(key.hash.stripe()).table(self.access.db)?.uses(key)
    }

    pub fn shows_uses(&self) -> bool {
        self.keyspace.shows_uses.load(Relaxed)
    }

    /// Counts a use of `key` without needing its value, and says whether it is there.
    pub fn count_use(&mut self, key: Key<'_>) -> bool {
        let is_there = self.contains(key);
        self.note_use(key);
        is_there
    }

    pub(super) fn delete_victim(&mut self, db: DbIndex, key: Key<'_>) {
        self.scratch.counters.evicted_keys += 1;
        self.within(db, |db| db.change_unsampled(key, Change::Delete(Cause::Eviction)));
    }
}
