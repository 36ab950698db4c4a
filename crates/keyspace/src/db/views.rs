//! What work needs to go on without its locks, and to come back with a result.

use std::sync::Arc;

use super::{Db, Mode, WrongType};
use crate::table::{Detached, Held, ListingTerms};
use crate::value::{Draft, MAX_PACKED_BYTES};
use crate::{
    Big, Change, Effect, Frozen, Key, KeyListing, Kind, Label, Litter, Replacement, StagedString,
    UnixMillis, Value,
};

impl<'a> Db<'a> {
    #[inline]
    pub fn litter(&self) -> &'a Litter {
        &self.keyspace.litter
    }

    /// The value of a collection of `kind`. An absent key gives an empty one.
    #[inline]
    pub fn collection(&mut self, key: Key<'_>, kind: Kind) -> Result<Value<'_>, WrongType> {
        let value = self.get(key).map_or(Value::Packed(kind, &[]), |entry| entry.value);
        if value.kind() == kind { Ok(value) } else { Err(WrongType) }
    }

    /// A view of a value of one of `kinds`. An absent key gives an empty one of the first.
    pub fn freeze(&mut self, key: Key<'_>, kinds: &[Kind]) -> Result<Frozen, WrongType> {
        let litter = self.litter();
        let value = self.get(key).map_or(Value::Packed(kinds[0], &[]), |entry| entry.value);
        if kinds.contains(&value.kind()) { Ok(Frozen::new(value, litter)) } else { Err(WrongType) }
    }

    /// Marks this instant for a listing of the selected database. Needs all stripes.
    ///
    /// A listing leaves out expired keys without deleting them. What keeps a leader with a slower
    /// clock from bringing them back is a record of this time, so the work asks for one.
    pub fn begin_listing(&mut self) -> KeyListing {
        if self.census(self.access.db).with_deadline > 0 || self.has_field_deadlines() {
            self.outcome.needs_leader |= self.access.mode == Mode::ReadOnly;
            self.shows_time = self.access.mode == Mode::Logged;
        }
        let hidden = self.keyspace.standings.foreign();
        let (db, terms) =
            (self.access.db, Arc::new(ListingTerms { horizon: self.horizon(), hidden }));
        for stripe in self.locked.all_mut().filter(|stripe| stripe.table(db).is_some()) {
            stripe.table_mut(db).begin_listing(&terms);
        }
        KeyListing { stripes: self.keyspace.stripes.clone(), terms, next_stripe: 0 }
    }

    /// Whether its results need a record, even an empty one, to put its time into the log.
    #[inline]
    pub fn shows_time(&self) -> bool {
        self.shows_time
    }

    /// Whether its changes are encoded.
    pub fn is_logged(&self) -> bool {
        self.access.mode == Mode::Logged
    }

    /// Puts a value that was made without locks in the place of whatever is at `key`, in a time
    /// that does not depend on its size. An empty collection only deletes.
    pub fn replace(&mut self, key: Key<'_>, replacement: Replacement) {
        let Replacement { value, effects, .. } = replacement;
        let Some(change) = Replacement::summary(value.value()) else {
            self.delete(key);
            return;
        };
        self.settle(key);
        let earlier_bytes = self.scratch.effects.len();
        self.delete(key);
        self.put_ready(key, (change, earlier_bytes), effects, (value.into_draft(), None));
    }

    /// False if what was staged is not `value`.
    #[cold]
    pub(super) fn put_staged(
        &mut self,
        key: Key<'_>,
        value: &[u8],
        deadline: Option<UnixMillis>,
    ) -> bool {
        let staged = self.scratch.staged.take_if(|staged| staged.is_copy_of(value));
        let Some(StagedString { value, mut effects, .. }) = staged.map(|it| *it) else {
            return false;
        };
        if deadline.is_some() && self.is_logged() {
            Effect::Key(self.place(key), Change::SetDeadline(deadline)).encode(&mut effects);
        }
        let draft = match value.len() {
            ..=MAX_PACKED_BYTES => Draft::Packed(Kind::String, value),
            _ => Draft::Big(Big::String(value.into())),
        };
        let summary = (Change::PutString { value: &[], deadline }, self.scratch.effects.len());
        self.put_ready(key, summary, effects, (draft, deadline));
        true
    }

    /// Listeners hear of `summary`, but from `earlier_bytes` on the record is `effects`.
    fn put_ready(
        &mut self,
        key: Key<'_>,
        (summary, earlier_bytes): (Change<'_>, usize),
        mut effects: Vec<u8>,
        (draft, deadline): (Draft, Option<UnixMillis>),
    ) {
        if self.record(&Effect::Key(self.place(key), summary), &[key]) {
            self.scratch.effects.truncate(earlier_bytes);
            match earlier_bytes {
                0 if self.is_logged() => self.scratch.effects = effects,
                _ => self.scratch.effects.append(&mut effects),
            }
            let (held, label) = (Held::Draft(draft), Label::default());
            let detached = Detached { held, deadline, label, extent: None };
            self.locked.table_of(self.access.db, key).put(key, detached);
        }
    }
}
