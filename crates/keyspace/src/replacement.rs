//! A key's next value together with the effects that make it, both made a piece at a time.

use crate::value::REBUILD_BYTES;
use crate::{Cause, Change, DbIndex, Edit, Effect, End, Frozen, ItemBuffer, Items, Kind};
use crate::{Place, Scored, Value, Walk};

/// Room for what a record has after these effects, such as events, so that it need not move.
pub(crate) const SPARE_BYTES: usize = 4 << 10;

/// For [`crate::Db::replace`].
pub struct Replacement {
    pub(crate) value: Frozen,
    pub(crate) effects: Vec<u8>,
    unencoded: Walk,
}

impl Replacement {
    /// For a list, a set or a sorted set. It is whole once [`Replacement::encode_piece`] says so,
    /// or at once if there is no log.
    pub fn of_collection(value: Frozen) -> Replacement {
        Replacement { unencoded: Walk::over(value.value()), value, effects: Vec::new() }
    }

    pub fn value(&self) -> Value<'_> {
        self.value.value()
    }

    /// Encodes some more elements, and gives how many and their size. None if none were left.
    pub fn encode_piece(&mut self, db: DbIndex, key: &[u8]) -> Option<(usize, usize)> {
        if self.unencoded.is_done() {
            return None;
        }
        let (value, place, left) =
            (self.value.value(), Place { db, key }, self.unencoded.ranks.len());
        if self.effects.is_empty() {
            // Growing would copy it all, and a value takes more memory than its effects do.
            self.effects.reserve_exact(self.value.held_bytes() + 2 * key.len() + SPARE_BYTES);
            Effect::Key(place, Change::Delete(Cause::Command)).encode(&mut self.effects);
        }
        let mut piece = ItemBuffer::default();
        self.unencoded.advance(value, |element| {
            match value.kind() {
                Kind::SortedSet => {
                    piece.push(Scored { member: element.name, score: element.score })
                }
                _ => piece.push(element.name),
            }
            // Each piece repeats the key, which must stay a small part of it.
            piece.bytes() < REBUILD_BYTES.max(16 * key.len())
        });
        Effect::Key(place, addition(value.kind(), piece.items::<&[u8]>().stored_bytes()))
            .encode(&mut self.effects);
        Some((left - self.unencoded.ranks.len(), piece.bytes()))
    }

    /// A change of the kind that makes `value`, without its content. None for an empty collection.
    pub(crate) fn summary(value: Value<'_>) -> Option<Change<'static>> {
        (value.elements() > 0).then(|| addition(value.kind(), &[]))
    }
}

fn addition(kind: Kind, items: &[u8]) -> Change<'_> {
    Change::Edit(match kind {
        Kind::List => Edit::Push { end: End::Back, elements: Items::stored(items) },
        Kind::Set => Edit::AddMembers(Items::stored(items)),
        Kind::SortedSet => Edit::PutScores(Items::stored(items)),
        _ => unreachable!("no command builds a {} apart from its key", kind.name()),
    })
}
