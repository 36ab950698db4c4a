//! Streams: records of `ID | fields and values`, in order of ID, and consumer groups.
//!
//! A stream has only the big form, and outlives its entries.

mod edit;
mod group;
mod id;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use triomphe::Arc;

pub use self::edit::StreamEdit;
pub use self::group::{Activity, Consumer, Delivery, Group, Progress};
pub use self::id::StreamId;
use super::records::{Records, Rubble, Tree};
use super::{Big, Items, Value};

/// What a stream remembers of entries that it may no longer have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamHistory {
    /// No entry's ID is greater, and the next one's must be.
    pub last_id: StreamId,
    /// The greatest ID that was deleted by name, as opposed to trimmed.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    /// Each field's name, and then its value.
    pub fields: Items<'a>,
}

impl<'a> StreamEntry<'a> {
    #[inline]
    fn read(record: &'a [u8]) -> StreamEntry<'a> {
        let (id, fields) = record.split_first_chunk().expect("a record starts with its ID");
        StreamEntry { id: StreamId::from_bytes(*id), fields: Items::stored(fields) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub(super) entries: Tree,
    history: StreamHistory,
    groups: BTreeMap<Arc<[u8]>, Arc<Group>>,
    group_bytes: usize,
}

impl Stream {
    /// None if the value is of another type.
    #[inline]
    pub fn of(value: Value<'_>) -> Option<&Stream> {
        match value {
            Value::Big(Big::Stream(stream)) => Some(stream),
            _ => None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn history(&self) -> StreamHistory {
        self.history
    }

    pub fn get(&self, id: StreamId) -> Option<StreamEntry<'_>> {
        self.entries.seek(&id.to_bytes()).1.map(StreamEntry::read).filter(|entry| entry.id == id)
    }

    /// How many entries have a smaller ID.
    pub fn count_before(&self, id: StreamId) -> usize {
        self.entries.seek(&id.to_bytes()).0
    }

    pub fn range(
        &self,
        ids: RangeInclusive<StreamId>,
    ) -> impl DoubleEndedIterator<Item = StreamEntry<'_>> + ExactSizeIterator + Clone {
        self.at(self.ranks(ids))
    }

    /// The ranks of the entries with `ids`.
    pub fn ranks(&self, ids: RangeInclusive<StreamId>) -> Range<usize> {
        ranks_of(&self.entries, &[], ids)
    }

    #[inline]
    pub(super) fn at(
        &self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = StreamEntry<'_>> + ExactSizeIterator + Clone {
        Records::Tree(&self.entries).range(ranks).map(StreamEntry::read)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = StreamEntry<'_>> + ExactSizeIterator {
        Records::Tree(&self.entries).iter().map(StreamEntry::read)
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(name).map(|group| &**group)
    }

    /// In order of name.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.groups.iter().map(|(name, group)| (&**name, &**group))
    }

    /// About how many chunks hold its entries, known without a walk.
    pub fn chunks(&self) -> usize {
        self.entries.dirty_bytes().div_ceil(2048) + self.entries.spilled()
    }

    pub(super) fn demolish(self, rubble: &mut Rubble) {
        rubble.add(self.entries);
        let groups = self.groups.into_values().filter_map(|group| Arc::try_unwrap(group).ok());
        groups.for_each(|group| group.demolish(rubble));
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.bytes() + self.group_bytes
    }
}

/// The ranks of the records that start with `prefix` and then one of `ids`.
fn ranks_of(tree: &Tree, prefix: &[u8], ids: RangeInclusive<StreamId>) -> Range<usize> {
    let seek = |id: StreamId| {
        let mut buffer = [0; 24];
        let key = &mut buffer[..prefix.len() + 16];
        key[..prefix.len()].copy_from_slice(prefix);
        key[prefix.len()..].copy_from_slice(&id.to_bytes());
        let (rank, record) = tree.seek(key);
        (rank, record.is_some_and(|record| record.starts_with(key)))
    };
    let (start, (last, has_last)) = (seek(*ids.start()).0, seek(*ids.end()));
    start..(last + usize::from(has_last)).max(start)
}
