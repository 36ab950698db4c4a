//! A consumer group: how far it has read, its consumers, and what they have yet to acknowledge.
//!
//! A consumer has a number that stands for it in memory, so that its name is not repeated for
//! each delivery. Numbers in records are big-endian, and so sort as bytes.

use std::ops::{Range, RangeInclusive};

use super::{StreamId, ranks_of};
use crate::UnixMillis;
use crate::effect::deadline_number;
use crate::value::records::{Records, Rubble, Tree, partition_point};

const WORD_BYTES: usize = 8;

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Progress {
    pub last_id: StreamId,
    /// How many of all the entries ever added come up to there, if that is known.
    pub entries_read: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activity {
    /// When the consumer last asked for entries.
    pub seen: UnixMillis,
    /// When it last got any.
    pub active: Option<UnixMillis>,
}

#[derive(Clone, Copy, Debug)]
pub struct Consumer<'a> {
    pub name: &'a [u8],
    pub activity: Activity,
    number: [u8; WORD_BYTES],
}

/// An entry that was delivered and not acknowledged. It may since have been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Delivery {
    pub id: StreamId,
    /// When it was last delivered.
    pub time: UnixMillis,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub progress: Progress,
    /// `number | seen | active | name`, in order of name.
    consumers: Tree,
    /// `number | name`
    names: Tree,
    /// `ID | consumer's number | time | count`
    pending: Tree,
    /// `consumer's number | ID`
    pending_by_consumer: Tree,
    next_number: u64,
}

fn word(record: &[u8], index: usize) -> [u8; WORD_BYTES] {
    record.as_chunks().0[index]
}

fn number(record: &[u8], index: usize) -> u64 {
    u64::from_be_bytes(word(record, index))
}

fn id_at(record: &[u8], index: usize) -> StreamId {
    StreamId { millis: number(record, index), sequence: number(record, index + 1) }
}

impl<'a> Consumer<'a> {
    fn read(record: &'a [u8]) -> Consumer<'a> {
        let active = number(record, 2).checked_sub(1).map(UnixMillis);
        let activity = Activity { seen: UnixMillis(number(record, 1)), active };
        Consumer { number: word(record, 0), activity, name: &record[3 * WORD_BYTES..] }
    }
}

impl Delivery {
    fn read(record: &[u8]) -> Delivery {
        Delivery {
            id: id_at(record, 0),
            time: UnixMillis(number(record, 3)),
            count: number(record, 4),
        }
    }
}

impl Group {
    pub(super) fn demolish(self, rubble: &mut Rubble) {
        let trees = [self.consumers, self.names, self.pending, self.pending_by_consumer];
        trees.into_iter().for_each(|tree| rubble.add(tree));
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = Consumer<'_>> {
        Records::Tree(&self.consumers).iter().map(Consumer::read)
    }

    pub fn consumer(&self, name: &[u8]) -> Option<Consumer<'_>> {
        self.find_consumer(name).1
    }

    pub fn delivery(&self, id: StreamId) -> Option<Delivery> {
        self.find_pending(id).1.map(Delivery::read)
    }

    /// The name of the consumer that has `id` pending.
    pub fn owner(&self, id: StreamId) -> Option<&[u8]> {
        let record = self.names.seek(&word(self.find_pending(id).1?, 2)).1?;
        Some(&record[WORD_BYTES..])
    }

    pub fn pending(
        &self,
        ids: RangeInclusive<StreamId>,
    ) -> impl DoubleEndedIterator<Item = Delivery> + ExactSizeIterator {
        Records::Tree(&self.pending).range(ranks_of(&self.pending, &[], ids)).map(Delivery::read)
    }

    pub fn pending_for(
        &self,
        consumer: Consumer<'_>,
        ids: RangeInclusive<StreamId>,
    ) -> impl ExactSizeIterator<Item = Delivery> + use<'_> {
        let ranks = ranks_of(&self.pending_by_consumer, &consumer.number, ids);
        Records::Tree(&self.pending_by_consumer)
            .range(ranks)
            .map(|record| self.delivery(id_at(record, 1)).expect("both indexes hold a delivery"))
    }

    pub(super) fn bytes(&self) -> usize {
        let trees = [&self.consumers, &self.names, &self.pending, &self.pending_by_consumer];
        size_of::<Group>() + trees.map(Tree::bytes).iter().sum::<usize>()
    }

    pub(super) fn put_consumer(&mut self, name: &[u8], Activity { seen, active }: Activity) {
        let (ranks, old) = self.find_consumer(name);
        let number = old.map(|old| old.number).unwrap_or_else(|| {
            let (number, end) = (self.next_number.to_be_bytes(), self.names.len());
            self.next_number += 1;
            self.names.splice(end..end, Some(&[&number, name]));
            number
        });
        let times = [seen.0, deadline_number(active)].map(u64::to_be_bytes);
        self.consumers.splice(ranks, Some(&[&number, times.as_flattened(), name]));
    }

    /// Its deliveries go with it.
    pub(super) fn remove_consumer(&mut self, name: &[u8]) {
        let (ranks, Some(consumer)) = self.find_consumer(name) else { return };
        let (number, owned) = (consumer.number, self.pending_for(consumer, StreamId::ALL));
        let owned: Vec<_> = owned.map(|delivery| delivery.id).collect();
        owned.into_iter().for_each(|id| self.acknowledge(id));
        self.names.remove_sorted(&[&number, name].concat());
        self.consumers.splice(ranks, None);
    }

    /// Takes each entry from whichever consumer had it before.
    pub(super) fn deliver(&mut self, name: &[u8], deliveries: impl Iterator<Item = Delivery>) {
        let number = self.consumer(name).expect("a delivery's consumer exists").number;
        for Delivery { id, time, count } in deliveries {
            let (ranks, old) = self.find_pending(id);
            if let Some(owner) = old.map(|record| word(record, 2)) {
                self.pending_by_consumer.remove_sorted(by_consumer(owner, id).as_flattened());
            }
            self.pending_by_consumer.insert_sorted(by_consumer(number, id).as_flattened());
            let rest = [number, time.0.to_be_bytes(), count.to_be_bytes()];
            self.pending.splice(ranks, Some(&[&id.to_bytes(), rest.as_flattened()]));
        }
    }

    pub(super) fn acknowledge(&mut self, id: StreamId) {
        if let (ranks, Some(record)) = self.find_pending(id) {
            self.pending_by_consumer.remove_sorted(by_consumer(word(record, 2), id).as_flattened());
            self.pending.splice(ranks, None);
        }
    }

    /// The rank that it has, or else the empty range where it belongs.
    fn find_consumer(&self, name: &[u8]) -> (Range<usize>, Option<Consumer<'_>>) {
        let at = |rank| Records::Tree(&self.consumers).get(rank).map(Consumer::read);
        let is_before = |rank| at(rank).is_some_and(|consumer| consumer.name < name);
        let rank = partition_point(self.consumers.len(), is_before);
        let found = at(rank).filter(|consumer| consumer.name == name);
        (rank..rank + usize::from(found.is_some()), found)
    }

    /// See [`Group::find_consumer`].
    fn find_pending(&self, id: StreamId) -> (Range<usize>, Option<&[u8]>) {
        let (rank, record) = self.pending.seek(&id.to_bytes());
        let found = record.filter(|record| id_at(record, 0) == id);
        (rank..rank + usize::from(found.is_some()), found)
    }
}

fn by_consumer(number: [u8; WORD_BYTES], id: StreamId) -> [[u8; WORD_BYTES]; 3] {
    [number, id.millis.to_be_bytes(), id.sequence.to_be_bytes()]
}
