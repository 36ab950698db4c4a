//! Sorted sets: records of `score | member`, in byte order.

mod big;
mod score;

use std::ops::Range;

use triomphe::Arc;

use super::short_buffer::ShortBuffer;

pub use self::big::BigSortedSet;
use self::score::{ScoreBytes, split_score};
use super::records::{Chunk, Records, partition_point, remove_packed, splice_packed};
use super::{Big, Collection, Draft, Kind, Value};
use crate::HashSeed;

/// A member and its score, which is never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scored<'a> {
    pub member: &'a [u8],
    pub score: f64,
}

impl<'a> Scored<'a> {
    #[inline]
    fn read(record: &'a [u8]) -> Scored<'a> {
        let (score, member) = split_score(record);
        Scored { member, score }
    }

    #[inline]
    fn record(self) -> ShortBuffer<48> {
        let mut record = ShortBuffer::default();
        record.put(&ScoreBytes::new(self.score));
        record.put(self.member);
        record
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SortedSet<'a> {
    by_score: Records<'a>,
    big: Option<&'a BigSortedSet>,
}

impl<'a> Collection<'a> for SortedSet<'a> {
    #[inline]
    fn of(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Packed(Kind::SortedSet, bytes) => {
                Some(SortedSet { by_score: Records::Packed(Chunk::new(bytes)), big: None })
            }
            Value::Big(Big::SortedSet(big)) => {
                Some(SortedSet { by_score: big.by_score(), big: Some(big) })
            }
            _ => None,
        }
    }

    #[inline]
    fn len(self) -> usize {
        self.by_score.len()
    }
}

impl<'a> SortedSet<'a> {
    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.big {
            Some(big) => big.score(member),
            None => find_packed(self.by_score, member).map(|(_, score)| score),
        }
    }

    /// How many members come before `member`, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        let score = self.score(member)?;
        Some((self.by_score.rank_of(&Scored { member, score }.record()), score))
    }

    /// How many members have a lower score, or with `or_equal` no higher one.
    pub fn count_below(self, score: f64, or_equal: bool) -> usize {
        let bound = if or_equal { ScoreBytes::above(score) } else { ScoreBytes::new(score) };
        self.by_score.rank_of(&bound)
    }

    /// How many members sort before `member`, or with `or_equal` not after it. It makes sense
    /// only if the members are in their own order, as when all have one score.
    pub fn count_before(self, member: &[u8], or_equal: bool) -> usize {
        let is_before = |at: Scored| at.member < member || (or_equal && at.member == member);
        partition_point(self.len(), |rank| self.at(rank).is_some_and(is_before))
    }

    pub fn at(self, rank: usize) -> Option<Scored<'a>> {
        self.by_score.get(rank).map(Scored::read)
    }

    pub fn range(
        self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Scored<'a>> + ExactSizeIterator {
        self.by_score.range(ranks).map(Scored::read)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Scored<'a>> + ExactSizeIterator {
        self.range(0..self.len())
    }

    /// See [`crate::Set::scan`].
    pub fn scan(self, cursor: u64, count: usize, visit: impl FnMut(Scored<'a>)) -> u64 {
        let Some(big) = self.big else {
            self.iter().for_each(visit);
            return 0;
        };
        big.scan(cursor, count, visit)
    }
}

#[inline]
fn find_packed(records: Records<'_>, member: &[u8]) -> Option<(usize, f64)> {
    // The test of the last byte spares nearly every other record the reading of its score.
    let may_be = |record: &[u8]| member.is_empty() || record.last() == member.last();
    let candidates = records.iter().enumerate().filter(|(_, record)| may_be(record));
    let mut candidates = candidates.map(|(rank, record)| (rank, Scored::read(record)));
    candidates.find(|(_, at)| at.member == member).map(|(rank, at)| (rank, at.score))
}

pub(super) fn put(draft: &mut Draft, new: Scored<'_>, seed: &HashSeed) {
    if let Draft::Packed(_, packed) = draft {
        remove_from_packed(packed, new.member);
        let record = new.record();
        let rank = Records::Packed(Chunk::new(packed)).rank_of(&record);
        if splice_packed(packed, rank..rank, Some(&[&record])) {
            return;
        }
        let mut big = BigSortedSet::new(seed);
        draft.view::<SortedSet>().iter().for_each(|old| big.put(old));
        *draft = Draft::Big(Big::SortedSet(Arc::new(big)));
    }
    big(draft).put(new);
}

pub(super) fn remove(draft: &mut Draft, member: &[u8]) {
    match draft {
        Draft::Packed(_, packed) => remove_from_packed(packed, member),
        Draft::Big(_) => big(draft).remove(member),
    }
}

pub(super) fn remove_ranks(draft: &mut Draft, ranks: Range<usize>) {
    match draft {
        Draft::Packed(_, packed) => remove_packed(packed, ranks),
        Draft::Big(_) => big(draft).remove_ranks(ranks),
    }
}

fn remove_from_packed(packed: &mut Vec<u8>, member: &[u8]) {
    if let Some((rank, _)) = find_packed(Records::Packed(Chunk::new(packed)), member) {
        remove_packed(packed, rank..rank + 1);
    }
}

fn big(draft: &mut Draft) -> &mut BigSortedSet {
    let Draft::Big(Big::SortedSet(big)) = draft else {
        unreachable!("the edit's kind was checked")
    };
    Arc::make_mut(big)
}
