//! Changes. Every one passes through [`Db::record`], so none can miss the log.

use super::{Db, Mode};
use crate::{Cause, Change, DbIndex, Edit, Effect, Key, Place, UnixMillis, tier};

impl Db<'_> {
    /// Replaces whatever is at `key`, and its deadline.
    #[inline]
    pub fn put_string(&mut self, key: Key<'_>, value: &[u8], deadline: Option<UnixMillis>) {
        if self.scratch.staged.is_none() || !self.put_staged(key, value, deadline) {
            self.change(key, Change::PutString { value, deadline });
        }
    }

    /// Changes part of a value, or creates it. The caller has looked the key up, and found it
    /// absent or of the edit's type.
    ///
    /// An edit that empties a collection deletes its key. That is recorded too, so that a reader
    /// of the log learns of it without knowing the value.
    #[inline]
    pub fn edit(&mut self, key: Key<'_>, edit: Edit<'_>) {
        let has_emptied = match self.is_tiered() {
            true => self.edit_tiered(key, &edit),
            false => {
                self.record_edit(key, &edit)
                    && self.locked.table_of(self.access.db, key).edit(key, &edit)
            }
        };
        if has_emptied {
            let cause =
                if let Edit::RemoveFields { cause, .. } = edit { cause } else { Cause::Command };
            self.record(&Effect::Key(self.place(key), Change::Delete(cause)), &[]);
        }
        self.sample_write(self.access.db, key);
    }

    /// Sets or removes the deadline of a key that the caller has found.
    pub fn set_deadline(&mut self, key: Key<'_>, deadline: Option<UnixMillis>) {
        self.change(key, Change::SetDeadline(deadline));
    }

    /// Says whether there was such a key.
    pub fn delete(&mut self, key: Key<'_>) -> bool {
        let found = self.contains(key);
        if found {
            self.change(key, Change::Delete(Cause::Command));
        } else {
            // With more memory, it might have been there.
            self.sample_write(self.access.db, key);
        }
        found
    }

    /// Deletes a key, if there is one, for which a command gave a deadline that has passed.
    pub fn expire_now(&mut self, key: Key<'_>) {
        if self.contains(key) {
            self.scratch.counters.expired_keys += 1;
            self.change(key, Change::Delete(Cause::Expiry));
        }
    }

    /// Moves a key that the caller has found, replacing whatever is at `to` in `to_db`.
    pub fn rename(&mut self, from: Key<'_>, to_db: DbIndex, to: Key<'_>) {
        let to_place = Place { db: to_db, key: to.bytes };
        self.apply(Effect::Move { from: self.place(from), to: to_place }, &[from, to]);
        self.sample_write(self.access.db, from);
        self.sample_write(to_db, to);
    }

    /// Copies a key that the caller has found, replacing whatever is at `to` in `to_db`.
    pub fn copy(&mut self, from: Key<'_>, to_db: DbIndex, to: Key<'_>) {
        let to_place = Place { db: to_db, key: to.bytes };
        self.apply(Effect::Copy { from: self.place(from), to: to_place }, &[to]);
        self.sample_write(to_db, to);
    }

    /// Empties a database. Needs all stripes.
    pub fn flush(&mut self, db: DbIndex) {
        self.swept = true;
        if self.is_by_slot() && db == DbIndex::FIRST {
            self.within(DbIndex::SYSTEM, Db::restate_ownership);
        }
        self.apply(Effect::Flush(db), &[]);
        self.sample_emptying(db);
    }

    /// Tells a reader of the log which slots the next effect concerns.
    fn restate_ownership(&mut self) {
        let key = self.key(crate::OWNERSHIP);
        if let Some(value) = self.peek(key).and_then(|it| it.value.as_string().map(<[u8]>::to_vec))
        {
            self.change(key, Change::PutString { value: &value, deadline: None });
        }
    }

    /// Exchanges the contents of two databases. Needs all stripes.
    pub fn swap(&mut self, first: DbIndex, second: DbIndex) {
        if first != second {
            self.swept = true;
            self.apply(Effect::Swap(first, second), &[]);
        }
    }

    /// Makes a change that was worked out elsewhere. An edit must suit what is at `key`.
    #[inline]
    pub fn change(&mut self, key: Key<'_>, change: Change<'_>) {
        self.change_unsampled(key, change);
        self.sample_write(self.access.db, key);
    }

    #[inline(always)]
    pub(super) fn change_unsampled(&mut self, key: Key<'_>, change: Change<'_>) {
        if self.record(&Effect::Key(self.place(key), change), &[key]) {
            self.locked.table_of(self.access.db, key).apply(key, &change);
        }
    }

    fn apply(&mut self, effect: Effect<'_>, written: &[Key<'_>]) {
        if self.record(&effect, written) {
            if written.is_empty() {
                self.note_sweep();
            }
            self.locked.apply(&effect, self.keyspace.seed());
        }
    }

    #[inline(always)]
    pub(super) fn record_edit(&mut self, key: Key<'_>, edit: &Edit<'_>) -> bool {
        self.record(&Effect::Key(self.place(key), Change::Edit(*edit)), &[key])
    }

    /// Notes an effect that is about to be applied. False if it must not be.
    #[inline(always)]
    pub(super) fn record(&mut self, effect: &Effect<'_>, written: &[Key<'_>]) -> bool {
        match self.access.mode {
            Mode::Logged => {
                effect.encode(&mut self.scratch.effects);
                self.scratch.written.extend(written.iter().map(|key| key.hash));
            }
            Mode::Unlogged => {}
            Mode::ReadOnly => {
                self.outcome.needs_leader = true;
                return false;
            }
        }
        self.scratch.counters.changes += 1;
        if self.is_tiered() {
            tier::stop_giving_way();
        }
        if !self.listening().is_empty() {
            self.tell_listeners(effect, written);
        }
        true
    }

    #[inline]
    pub(super) fn place<'k>(&self, key: Key<'k>) -> Place<'k> {
        Place { db: self.access.db, key: key.bytes }
    }
}
