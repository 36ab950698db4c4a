//! A big collection as the one or two trees that it is made of.
//!
//! The first tree alone has all the elements. The second is an index: a sorted set's by member, or
//! a hash's by deadline. A stream's groups are apart from this, and stay in memory.

use std::ops::Range;

use triomphe::Arc;

use super::names::NameTree;
use super::records::Tree;
use super::sorted_set::BigSortedSet;
use super::{Big, BigHash, Content, Edit, Kind, Piece, Sweep, Value};
use crate::{Change, HashSeed, Miss, Walk};

/// For a part of a value, in which nothing is looked up.
const UNSEARCHED: HashSeed = HashSeed::new([0; 16]);

impl Big {
    /// None for a string.
    pub(crate) fn empty(kind: Kind, seed: &HashSeed) -> Option<Big> {
        Some(match kind {
            Kind::String => return None,
            Kind::List => Big::List(Arc::default()),
            Kind::Set => Big::Set(Arc::new(NameTree::new(seed))),
            Kind::Hash => Big::Hash(Arc::new(BigHash::new(seed))),
            Kind::SortedSet => Big::SortedSet(Arc::new(BigSortedSet::new(seed))),
            Kind::Stream => Big::Stream(Arc::default()),
        })
    }

    #[inline]
    pub(crate) fn trees(&self) -> impl Iterator<Item = &Tree> {
        let trees = match self {
            Big::String(_) => [None, None],
            Big::List(tree) => [Some(&**tree), None],
            Big::Set(members) => [Some(&members.tree), None],
            Big::Hash(hash) => [Some(&hash.fields.tree), Some(&hash.by_deadline)],
            Big::SortedSet(set) => [Some(&set.by_score), Some(&set.by_hash)],
            Big::Stream(stream) => [Some(&stream.entries), None],
        };
        trees.into_iter().flatten()
    }

    pub(crate) fn tree_mut(&mut self, number: usize) -> Option<&mut Tree> {
        Some(match (self, number) {
            (Big::List(tree), 0) => Arc::make_mut(tree),
            (Big::Set(members), 0) => &mut Arc::make_mut(members).tree,
            (Big::Hash(hash), 0) => &mut Arc::make_mut(hash).fields.tree,
            (Big::Hash(hash), 1) => &mut Arc::make_mut(hash).by_deadline,
            (Big::SortedSet(set), 0) => &mut Arc::make_mut(set).by_score,
            (Big::SortedSet(set), 1) => &mut Arc::make_mut(set).by_hash,
            (Big::Stream(stream), 0) => &mut Arc::make_mut(stream).entries,
            _ => return None,
        })
    }

    /// Whether any of its chunks is on flash.
    #[inline]
    pub fn has_spilled(&self) -> bool {
        self.trees().any(|tree| tree.spilled() > 0)
    }

    /// The memory of its chunks that are not.
    #[inline]
    pub(crate) fn dirty_chunk_bytes(&self) -> usize {
        self.trees().map(Tree::dirty_bytes).sum()
    }

    /// Sweeps its trees from a tree's number and a rank on, and gives where to go on, unless it
    /// came to the end. Every lookup of a hash reads its deadlines, so those stay.
    pub(crate) fn sweep(
        &mut self,
        (first, mut rank): (usize, usize),
        sweep: &mut Sweep<'_>,
    ) -> Option<(usize, usize)> {
        if sweep.spares_viewed && self.identity().1 > 1 {
            return None;
        }
        let trees = if self.kind() == Kind::SortedSet { 2 } else { 1 };
        (first..trees).find_map(|number| {
            Some((number, self.tree_mut(number)?.sweep(std::mem::take(&mut rank), sweep)?))
        })
    }

    /// A value of the next chunks of `walk`, which it takes from that. Gives their ranks in the new
    /// value, and what has to be loaded.
    pub(crate) fn stretch(&self, walk: &mut Walk) -> (Big, Range<usize>, Vec<Miss>) {
        let mut part = Big::empty(self.kind(), &UNSEARCHED).expect("it is a collection");
        let (from, to) =
            self.trees().next().zip(part.tree_mut(0)).expect("every collection has one");
        let (ranks, misses) = from.copy_stretch(walk, to);
        (part, ranks, misses)
    }

    /// Gives the changes that add the elements in one chunk of a first tree.
    pub(crate) fn rebuild_chunk(
        kind: Kind,
        chunk: &[u8],
        len: usize,
        emit: &mut impl FnMut(Change<'_>),
    ) {
        let Some(mut big) = Big::empty(kind, &UNSEARCHED) else { return };
        let piece = Piece { first_prefix: 0, len, content: Content::Bytes(chunk) };
        big.tree_mut(0).expect("every collection has one").push_piece(piece, None);
        match &big {
            Big::Stream(stream) => {
                stream.rebuild_entries(&mut |edit| emit(Change::Edit(Edit::Stream(edit))));
            }
            _ => Value::Big(&big).rebuild(None, emit),
        }
    }
}
