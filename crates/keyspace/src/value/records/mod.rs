//! What every collection is made of: a sequence of byte strings, its records.
//!
//! A small sequence is one flat [`Chunk`], and a big one a [`Tree`] of them. [`Records`] reads
//! either. Each type of collection decides what its records hold and in what order they stand.

mod chunk;
mod leaf;
mod tree;

use std::ops::Range;

pub(super) use self::chunk::Chunk;
pub(crate) use self::tree::Rubble;
pub use self::tree::Tree;
pub(crate) use self::tree::{Content, Piece, Sweep, Urge};
use super::{End, MAX_PACKED_BYTES};

/// The most chunks that one miss asks for.
const MOST_READ_AHEAD: usize = 1024;

/// A record to be written, in pieces, so that it is put together only in its place.
pub(super) type Parts<'a> = &'a [&'a [u8]];

#[inline]
fn parts_bytes(parts: Parts<'_>) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

/// Replaces some records of a packed value by at most one. False, with nothing changed, if the
/// result is too big to stay packed.
#[must_use]
pub(super) fn splice_packed(
    packed: &mut Vec<u8>,
    removed: Range<usize>,
    new: Option<Parts>,
) -> bool {
    let (used, (count, bytes)) = (packed.len(), Chunk::new(packed).size_after(&removed, new));
    if count > chunk::MAX_RECORDS || bytes > MAX_PACKED_BYTES {
        return false;
    }
    if count > 0 {
        packed.resize(used.max(bytes), 0);
        chunk::splice(packed, used, removed, new);
    }
    packed.truncate(bytes);
    true
}

pub(super) fn remove_packed(packed: &mut Vec<u8>, removed: Range<usize>) {
    assert!(splice_packed(packed, removed, None), "a removal takes no room");
}

/// The first index below `len` of which `is_before` is false, given that it is true up to there.
#[inline]
pub(super) fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut span) = (0, len);
    while span > 1 {
        let half = span / 2;
        low += std::hint::select_unpredictable(is_before(low + half - 1), half, 0);
        span -= half;
    }
    low + usize::from(span == 1 && is_before(low))
}

/// The first eight bytes of a record, as a number that sorts as they do.
#[inline]
fn prefix_of(record: &[u8]) -> u64 {
    match record.first_chunk() {
        Some(&first) => u64::from_be_bytes(first),
        None => record.iter().rfold(0, |prefix, &byte| prefix >> 8 | u64::from(byte) << 56),
    }
}

/// A key that is being searched for.
#[derive(Clone, Copy)]
struct Probe<'a> {
    key: &'a [u8],
    prefix: u64,
}

impl<'a> Probe<'a> {
    #[inline]
    fn new(key: &'a [u8]) -> Probe<'a> {
        Probe { key, prefix: prefix_of(key) }
    }

    #[inline]
    fn follows(self, record: &[u8]) -> bool {
        self.follows_lazily(prefix_of(record), || record)
    }

    /// Fetches the record only if its prefix does not decide.
    #[inline]
    fn follows_lazily<'r>(self, prefix: u64, record: impl FnOnce() -> &'r [u8]) -> bool {
        if prefix == self.prefix { record() < self.key } else { prefix < self.prefix }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Records<'a> {
    Packed(Chunk<'a>),
    Tree(&'a Tree),
}

impl Default for Records<'_> {
    fn default() -> Self {
        Records::Packed(Chunk::default())
    }
}

impl<'a> Records<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Records::Packed(chunk) => chunk.len(),
            Records::Tree(tree) => tree.len(),
        }
    }

    #[inline]
    pub fn get(self, rank: usize) -> Option<&'a [u8]> {
        (rank < self.len()).then(|| self.chunk_at(rank)).map(|(chunk, index)| chunk.get(index))
    }

    /// How many records sort before `key`, in a sequence that is in byte order.
    pub fn rank_of(self, key: &[u8]) -> usize {
        match self {
            Records::Packed(chunk) => chunk.rank_of(Probe::new(key)),
            Records::Tree(tree) => tree.seek(key).0,
        }
    }

    /// Those of `ranks` that exist.
    #[inline]
    pub fn range(self, ranks: Range<usize>) -> Iter<'a> {
        let ranks = ranks.start..ranks.end.min(self.len());
        Iter { records: self, ranks, chunk: Chunk::default(), chunk_rank: 0, chunks_read: 0 }
    }

    pub fn iter(self) -> Iter<'a> {
        self.range(0..self.len())
    }

    #[inline]
    fn chunk_at(self, rank: usize) -> (Chunk<'a>, usize) {
        match self {
            Records::Packed(chunk) => (chunk, rank),
            Records::Tree(tree) => tree.chunk_at(rank),
        }
    }
}

/// Goes through a range of ranks, with one descent for each chunk.
#[derive(Clone)]
pub(crate) struct Iter<'a> {
    records: Records<'a>,
    ranks: Range<usize>,
    /// The chunk last read, and the rank of its first record.
    chunk: Chunk<'a>,
    chunk_rank: usize,
    /// Of a tree with chunks on flash. A walk that has gone far is likely to go as far again.
    chunks_read: usize,
}

impl<'a> Iter<'a> {
    #[inline]
    fn at(&mut self, rank: usize, from: End) -> &'a [u8] {
        if rank.wrapping_sub(self.chunk_rank) >= self.chunk.len() {
            if let Records::Tree(tree) = self.records
                && tree.spilled() > 0
            {
                let ranks = self.ranks.start.min(rank)..self.ranks.end.max(rank + 1);
                tree.read_ahead(ranks, from, self.chunks_read.min(MOST_READ_AHEAD));
                self.chunks_read += 1;
            }
            let (chunk, index) = self.records.chunk_at(rank);
            (self.chunk, self.chunk_rank) = (chunk, rank - index);
        }
        self.chunk.get(rank - self.chunk_rank)
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.ranks.next().map(|rank| self.at(rank, End::Front))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.ranks.next_back().map(|rank| self.at(rank, End::Back))
    }
}

impl ExactSizeIterator for Iter<'_> {}
