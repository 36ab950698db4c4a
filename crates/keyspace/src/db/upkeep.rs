//! What the server, and no command, does under locks: expiry, snapshots and replay.

use super::Db;
use crate::recent_writes::RecentWrites;
use crate::{DbIndex, Entry, Listening, SlotStanding, StripeSet, Unloadable, replay};

impl Db<'_> {
    /// Deletes the expired keys of one page in the locked stripes, and some expired fields of each
    /// hash there. False if no page was due.
    pub fn expire_step(&mut self) -> bool {
        /// A hash that has more leaves its page due.
        const FIELDS_EACH: usize = 64;
        /// So many would crowd the table of recent writes, and have reads of other keys wait.
        const PURGE_KEYS: usize = 32;
        let (now, mut expired) = (self.horizon(), Vec::new());
        let due_db = self.locked.set().iter().find_map(|index| {
            self.locked.stripe_mut(index).tables_mut().find_map(|(db, table)| {
                let take = |key: &[u8]| {
                    let is_owned = self.keyspace.standings.of_key(db, key) == SlotStanding::Owned;
                    is_owned.then(|| expired.push(key.to_vec())).is_some()
                };
                table.visit_expired(now, take).then(|| (db, table.has_field_deadlines()))
            })
        });
        let Some((db, may_spare_keys)) = due_db else { return false };
        let (is_purge, noted) =
            (expired.len() >= PURGE_KEYS && !may_spare_keys, self.scratch.written.len());
        self.within(db, |db| db.expire_all(expired, FIELDS_EACH));
        if is_purge {
            self.scratch.written.truncate(noted);
            self.purged = true;
        }
        true
    }

    /// [`crate::Keyspace::used_bytes`], with `stripes` measured now and the others as they last were.
    pub fn used_bytes(&self, stripes: StripeSet) -> usize {
        stripes.iter().for_each(|index| self.keyspace.remeasure(index, self.locked.stripe(index)));
        self.keyspace.last_used_bytes()
    }

    /// Counts what the system database takes in the locked stripes.
    pub fn measure_system(&self) {
        for index in self.locked.set().iter() {
            self.keyspace.measure_system(index, self.locked.stripe(index));
        }
    }

    /// Whether the system database takes less than `bytes`, as far as stripes that are not in use
    /// elsewhere can tell.
    pub fn is_system_within(&self, bytes: usize) -> bool {
        self.measure_system();
        self.keyspace.is_system_within(bytes)
    }

    /// Whether any field of any hash has a deadline. Needs all stripes.
    pub fn has_field_deadlines(&self) -> bool {
        let tables = self.locked.all().flat_map(|stripe| DbIndex::all().map(|db| stripe.table(db)));
        tables.flatten().any(|table| table.has_field_deadlines())
    }

    /// Visits all that a database holds, whatever the time, in no order. Needs all stripes.
    pub fn visit_stored(&self, db: DbIndex, mut visit: impl FnMut(Entry<'_>)) {
        let tables = self.locked.all().filter_map(|stripe| stripe.table(db));
        tables.for_each(|table| table.visit_whole(&mut visit));
    }

    /// Marks this instant for [`crate::Keyspace::snapshot_step`], in place of any earlier one.
    /// Needs all stripes.
    pub fn begin_snapshot(&mut self) {
        for stripe in self.locked.all_mut() {
            stripe.cancel_snapshot();
            stripe.tables_mut().for_each(|(db, table)| table.begin_walk(db));
        }
    }

    /// Applies the effects of committed records, on up to `threads` threads, without recording
    /// them again. Needs all stripes. After an error, only some have been applied.
    pub fn replay<'r>(
        &mut self,
        records: impl Iterator<Item = &'r [u8]>,
        threads: usize,
    ) -> Result<(), Unloadable> {
        // Watches do not outlast the leadership under which they were placed.
        if self.listening().contains(Listening::MARKS) {
            self.keyspace.listeners.set(Listening::MARKS, false);
            self.locked.all_mut().for_each(|stripe| stripe.marks.clear());
        }
        let published = &mut self.scratch.published;
        replay::replay(&mut self.locked, self.keyspace.seed(), records, threads, |message| {
            published.push(message.into())
        })
    }

    /// Forgets everything, in order to load committed state anew. Needs all stripes.
    pub fn reset(&mut self) {
        self.note_sweep();
        for stripe in self.locked.all_mut() {
            DbIndex::all().for_each(|db| stripe.flush(db));
            stripe.recent = RecentWrites::default();
        }
    }
}
