//! Reads. Each notes the uncommitted writes that it could have seen, and none shows an expired key.

use super::{Db, Mirroring, Mode, WrongType};
use crate::key::STRIPE_BITS;
use crate::{
    Cause, Census, Change, DbIndex, Edit, Entry, ItemBuffer, Items, Key, KeyHash, Prefetch,
    STRIPES, Seq, SlotStanding, patiently,
};

/// A cursor is a hash without these low bits, so that it is exact even as a JavaScript number.
const CURSOR_SHIFT: u32 = 12;

impl Db<'_> {
    /// Starts fetching what the lookups of these keys will need: first all their buckets, then all
    /// their entries, so that the cache misses overlap. Keys of other stripes are passed over.
    pub fn prefetch(&self, hashes: &[KeyHash], for_logged_writes: bool) {
        for &what in Prefetch::passes(for_logged_writes) {
            for &hash in hashes {
                if let Some(stripe) = self.locked.get(hash.stripe()) {
                    stripe.prefetch(self.access.db, hash, what);
                }
            }
        }
    }

    /// Looks a key up. One that is past its deadline is deleted, so that no failover to a node
    /// with a slower clock can bring it back.
    #[inline]
    pub fn get(&mut self, key: Key<'_>) -> Option<Entry<'_>> {
        self.touch(key);
        self.sample_read(key);
        let table = self.locked.stripe_mut(key.hash.stripe()).existing_table_mut(self.access.db);
        let entry = table.and_then(|table| table.get_for_use(key));
        self.scratch.counters.count_lookup(entry.is_some());
        entry
    }

    /// As [`Db::get`], for all but the value. It never reads flash, and so may give
    /// [`crate::Value::Cold`]. Nor is it a use of the key.
    #[inline]
    pub fn glance(&mut self, key: Key<'_>) -> Option<Entry<'_>> {
        self.settle(key);
        self.sample_glance(key);
        let table = self.locked.stripe(key.hash.stripe()).table(self.access.db);
        let entry = table.and_then(|table| table.get(key));
        self.scratch.counters.count_lookup(entry.is_some());
        entry
    }

    /// Does what [`Db::get`] does before it looks. [`Db::peek`] can then hold several keys at once.
    #[inline]
    pub fn touch(&mut self, key: Key<'_>) {
        self.settle(key);
        if self.is_tiered() {
            self.warm(key);
        }
    }

    /// Likewise for [`Db::glance`].
    #[inline]
    pub fn settle(&mut self, key: Key<'_>) {
        let stripe = self.locked.stripe(key.hash.stripe());
        let expired = stripe.table(self.access.db).is_some_and(|table| table.is_due(key, self.now));
        if stripe.recent.last() > self.access.committed {
            let purge = Some(stripe.recent.last_purge())
                .filter(|&purge| purge > self.access.committed && self.peek(key).is_none());
            self.depend_on(stripe.recent.last_to(key.hash).max(purge.unwrap_or_default()));
        }
        if expired {
            self.expire(key, usize::MAX);
        }
    }

    /// Looks up a key that was [touched](Db::touch) or got before.
    #[inline(always)]
    pub fn peek(&self, key: Key<'_>) -> Option<Entry<'_>> {
        self.locked.stripe(key.hash.stripe()).table(self.access.db)?.get(key)
    }

    #[inline]
    pub fn contains(&mut self, key: Key<'_>) -> bool {
        self.glance(key).is_some()
    }

    #[inline]
    pub fn string(&mut self, key: Key<'_>) -> Result<Option<&[u8]>, WrongType> {
        self.get(key).map(|entry| entry.value.as_string().ok_or(WrongType)).transpose()
    }

    /// The size of a database. Needs all stripes.
    pub fn census(&mut self, db: DbIndex) -> Census {
        self.depend_on_everything();
        let tables = self.locked.all().filter_map(|stripe| stripe.table(db));
        self.without_foreign(db, tables.map(|table| table.census()).sum())
    }

    /// Visits every key, in no order, and loads no value. Needs all stripes.
    pub fn for_each(&mut self, mut visit: impl FnMut(Entry<'_>)) {
        self.depend_on_everything();
        let mut expired = Vec::new();
        let tables = self.locked.all().filter_map(|stripe| stripe.table(self.access.db));
        for entry in tables.flat_map(|table| table.entries()).filter(|entry| self.shows(entry.key))
        {
            if entry.is_expired(self.horizon()) {
                expired.push(entry.key.to_vec())
            } else {
                visit(entry)
            }
        }
        self.expire_all(expired, usize::MAX);
    }

    /// Visits about `count` keys from `cursor` on, and gives the next cursor, or 0 at the end.
    /// From 0 to 0, a key that is there throughout is visited exactly once. Needs all stripes.
    pub fn scan(&mut self, cursor: u64, count: usize, mut visit: impl FnMut(Entry<'_>)) -> u64 {
        self.depend_on_everything();
        if cursor.leading_zeros() < CURSOR_SHIFT {
            return 0;
        }
        let hash = cursor << CURSOR_SHIFT;
        let (mut stripe, mut position) =
            ((hash >> (64 - STRIPE_BITS)) as usize, hash << STRIPE_BITS);
        let (mut seen, mut expired) = (0, Vec::new());
        while stripe < STRIPES && seen < count {
            let table = self.locked.stripe(stripe).table(self.access.db);
            let next = table.filter(|table| table.census().keys > 0).and_then(|table| {
                table.scan(self.next_to_scan(table, stripe, position)?, |entry| {
                    seen += 1;
                    match entry.is_expired(self.horizon()) {
                        true => expired.push(entry.key.to_vec()),
                        false if self.shows(entry.key) => visit(entry),
                        false => {}
                    }
                })
            });
            (stripe, position) = next.map_or((stripe + 1, 0), |next| (stripe, next));
        }
        self.expire_all(expired, usize::MAX);
        // Past the last stripe, this shifts to zero.
        ((stripe as u64) << (64 - STRIPE_BITS) | position >> STRIPE_BITS) >> CURSOR_SHIFT
    }

    /// A cursor at a random place.
    pub fn random_cursor(&mut self) -> u64 {
        let bits =
            if self.is_by_slot() { self.random_hash_by_slot().0 } else { self.random().u64(..) };
        bits >> CURSOR_SHIFT
    }

    #[inline]
    fn shows(&self, key: &[u8]) -> bool {
        self.keyspace.standings.of_key(self.access.db, key) != SlotStanding::Foreign
    }

    #[inline]
    pub(super) fn depend_on(&mut self, seq: Seq) {
        if seq > self.access.committed {
            self.outcome.depends_on = self.outcome.depends_on.max(seq);
        }
    }

    fn depend_on_everything(&mut self) {
        let last = self.locked.all().map(|stripe| stripe.recent.last()).max();
        self.depend_on(last.unwrap_or_default());
    }

    pub(super) fn expire_all(&mut self, keys: Vec<Vec<u8>>, fields_each: usize) {
        keys.iter().for_each(|key| self.expire(self.key(key), fields_each));
    }

    /// Deletes a key that is past its deadline, or else up to `fields` of its fields that are.
    #[cold]
    fn expire(&mut self, key: Key<'_>, fields: usize) {
        let standing = self.keyspace.standings.of_key(self.access.db, key.bytes);
        if self.mirroring() != Mirroring::Off || standing != SlotStanding::Owned {
            return;
        }
        let (now, is_made) = (self.now, u64::from(self.access.mode != Mode::ReadOnly));
        let lasting = self.peek(key).filter(|e| !e.deadline.is_some_and(|at| at.has_passed(now)));
        let Some(hash) = lasting.and_then(|entry| entry.value.expiring_hash()) else {
            let is_shown = self.access.db != DbIndex::SYSTEM;
            self.scratch.counters.expired_keys += is_made * u64::from(is_shown);
            return self.change(key, Change::Delete(Cause::Expiry));
        };
        let due = hash.deadlines().take_while(|(deadline, _)| deadline.has_passed(now));
        let buffer: ItemBuffer = due.take(fields).map(|(_, name)| name).collect();
        let names = buffer.items();
        self.scratch.counters.expired_fields += is_made * names.iter().count() as u64;
        let mut remove = |names: Items<'_>| {
            patiently(|| self.edit(key, Edit::RemoveFields { names, cause: Cause::Expiry }))
        };
        // A field in a damaged chunk has to stay, and is an error to whoever comes to it.
        if remove(names).is_err() {
            names.iter().for_each(|name| _ = remove(ItemBuffer::from_iter([name]).items()));
        }
    }
}

impl KeyHash {
    /// The last cursor from which a scan visits this key.
    pub fn cursor(self) -> u64 {
        self.0 >> CURSOR_SHIFT
    }
}
