//! Distinct names, each with a payload: the members of sets and the fields of hashes.
//!
//! ```text
//! hash (only in a tree) | name length | name | payload
//! ```
//!
//! A packed value is searched from end to end. A tree is in byte order, so in [`hash_order`].

use std::ops::Range;

use super::hash_order::{self, HASH_BYTES, hash_of};
use super::records::{Chunk, Records, Rubble, Tree, remove_packed, splice_packed};
use super::short_buffer::ShortBuffer;
use crate::HashSeed;
use crate::codec::{Number, Reader};

/// A record's name and payload.
pub(super) type Named<'a> = (&'a [u8], &'a [u8]);

#[inline]
fn split(record: &[u8]) -> Named<'_> {
    let mut reader = Reader(record);
    (reader.bytes().expect("a record starts with its name"), reader.0)
}

#[inline]
fn find_packed<'a>(chunk: Chunk<'a>, name: &[u8]) -> Option<(usize, &'a [u8])> {
    // Names tend to differ in their last byte, and testing that first saves most calls of memcmp.
    let is_it = |found: &[u8]| found.last() == name.last() && found == name;
    let mut records = chunk.iter().map(split).enumerate();
    records.find(|(_, (found, _))| is_it(found)).map(|(index, (_, payload))| (index, payload))
}

/// Replaces the payload of `name`, or adds it at the index that `place` picks. False, with
/// nothing changed, if the result is too big to stay packed.
#[must_use]
pub(super) fn put_packed(
    packed: &mut Vec<u8>,
    (name, payload): Named<'_>,
    place: impl FnOnce(Names<'_>) -> usize,
) -> bool {
    let replaced = match find_packed(Chunk::new(packed), name) {
        Some((index, _)) => index..index + 1,
        None => {
            let index = place(Names::packed(packed));
            index..index
        }
    };
    splice_packed(packed, replaced, Some(&[&Number::new(name.len() as u64), name, payload]))
}

pub(super) fn remove_from_packed(packed: &mut Vec<u8>, name: &[u8]) {
    if let Some((index, _)) = find_packed(Chunk::new(packed), name) {
        remove_packed(packed, index..index + 1);
    }
}

#[derive(Clone, Debug)]
pub struct NameTree {
    seed: HashSeed,
    pub(super) tree: Tree,
}

/// Where a name is, or would go. It holds until its tree is changed.
pub(super) struct Slot {
    /// A record up to its payload.
    key: ShortBuffer<48>,
    rank: usize,
    taken: bool,
}

impl NameTree {
    pub(super) fn new(seed: &HashSeed) -> NameTree {
        NameTree { seed: *seed, tree: Tree::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.tree.bytes()
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    /// For records of another with the same seed, in their order.
    pub(super) fn tree_mut(&mut self) -> &mut Tree {
        &mut self.tree
    }

    pub(super) fn demolish(self, rubble: &mut Rubble) {
        rubble.add(self.tree);
    }

    /// The slot of `name`, and its payload if it is there.
    #[inline]
    pub(super) fn find(&self, name: &[u8]) -> (Slot, Option<&[u8]>) {
        let mut key = ShortBuffer::default();
        key.put(&hash_of(name, &self.seed));
        key.put_number(name.len() as u64);
        key.put(name);
        let (rank, record) = self.tree.seek(&key);
        let payload = record.and_then(|record| record.strip_prefix(&key[..]));
        (Slot { key, rank, taken: payload.is_some() }, payload)
    }

    #[inline]
    pub(super) fn put(&mut self, slot: &Slot, payload: [&[u8]; 2]) {
        let replaced = slot.rank..slot.rank + usize::from(slot.taken);
        self.tree.splice(replaced, Some(&[&slot.key, payload[0], payload[1]]));
    }

    pub(super) fn remove(&mut self, slot: &Slot) {
        self.tree.splice(slot.rank..slot.rank + usize::from(slot.taken), None);
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Names<'a> {
    Packed(Chunk<'a>),
    Tree(&'a NameTree),
}

impl Default for Names<'_> {
    fn default() -> Self {
        Names::Packed(Chunk::default())
    }
}

impl<'a> Names<'a> {
    #[inline]
    pub fn packed(bytes: &'a [u8]) -> Names<'a> {
        Names::Packed(Chunk::new(bytes))
    }

    #[inline]
    pub fn len(self) -> usize {
        self.records().len()
    }

    #[inline]
    pub fn payload(self, name: &[u8]) -> Option<&'a [u8]> {
        match self {
            Names::Packed(chunk) => find_packed(chunk, name).map(|(_, payload)| payload),
            Names::Tree(names) => names.find(name).1,
        }
    }

    pub fn at(self, rank: usize) -> Option<Named<'a>> {
        self.records().get(rank).map(|record| self.read(record))
    }

    #[inline]
    pub fn range(
        self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Named<'a>> + ExactSizeIterator {
        self.records().range(ranks).map(move |record| self.read(record))
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Named<'a>> {
        self.range(0..self.len())
    }

    /// Visits about `count` names from `cursor` on, and gives the next cursor, or 0 at the end.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Named<'a>)) -> u64 {
        let Names::Tree(names) = self else {
            self.iter().for_each(visit);
            return 0;
        };
        hash_order::scan(&names.tree, cursor, count, |rest| visit(split(rest)))
    }

    #[inline]
    fn records(self) -> Records<'a> {
        match self {
            Names::Packed(chunk) => Records::Packed(chunk),
            Names::Tree(names) => Records::Tree(&names.tree),
        }
    }

    #[inline]
    fn read(self, record: &'a [u8]) -> Named<'a> {
        split(if matches!(self, Names::Tree(_)) { &record[HASH_BYTES..] } else { record })
    }
}
