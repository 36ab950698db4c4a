//! Lists. Each element is a record.

use std::ops::Range;

use triomphe::Arc;

use super::records::{Chunk, Records, Tree, splice_packed};
use super::{Big, Collection, Draft, Kind, Value};

/// An end of a list. A sorted set has its lowest score at the front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl End {
    /// The ranks of the `count` elements at this end of `len`, or of all if there are fewer.
    #[inline]
    pub fn ranks(self, count: usize, len: usize) -> Range<usize> {
        match self {
            End::Front => 0..count.min(len),
            End::Back => len.saturating_sub(count)..len,
        }
    }

    /// Goes through `items` from this end.
    #[inline]
    pub fn walk<T>(self, mut items: impl DoubleEndedIterator<Item = T>) -> impl Iterator<Item = T> {
        std::iter::from_fn(
            move || if self == End::Front { items.next() } else { items.next_back() },
        )
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct List<'a>(Records<'a>);

impl<'a> Collection<'a> for List<'a> {
    #[inline]
    fn of(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Packed(Kind::List, bytes) => Some(List(Records::Packed(Chunk::new(bytes)))),
            Value::Big(Big::List(tree)) => Some(List(Records::Tree(tree))),
            _ => None,
        }
    }

    #[inline]
    fn len(self) -> usize {
        self.0.len()
    }
}

impl<'a> List<'a> {
    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.0.get(index)
    }

    #[inline]
    pub fn range(
        self,
        indexes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.0.range(indexes)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.0.iter()
    }
}

/// Replaces the elements at `removed` by at most one.
pub(super) fn splice(draft: &mut Draft, removed: Range<usize>, element: Option<&[u8]>) {
    let new = element.as_ref().map(std::slice::from_ref);
    if let Draft::Packed(_, packed) = draft {
        if splice_packed(packed, removed.clone(), new) {
            return;
        }
        let mut tree = Tree::default();
        for (index, element) in Chunk::new(packed).iter().enumerate() {
            tree.splice(index..index, Some(&[element]));
        }
        *draft = Draft::Big(Big::List(Arc::new(tree)));
    }
    let Draft::Big(Big::List(tree)) = draft else { unreachable!("the edit's kind was checked") };
    Arc::make_mut(tree).splice(removed, new);
}

#[inline]
pub(super) fn push(draft: &mut Draft, end: End, element: &[u8]) {
    splice(draft, end.ranks(0, draft.view::<List>().len()), Some(element));
}

#[inline]
pub(super) fn pop(draft: &mut Draft, end: End, count: usize) {
    splice(draft, end.ranks(count, draft.view::<List>().len()), None);
}

pub(super) fn remove_equal(draft: &mut Draft, from: End, count: usize, element: &[u8]) {
    let equal = from.walk(draft.view::<List>().iter().enumerate()).filter(|at| at.1 == element);
    let mut indexes: Vec<usize> = equal.take(count).map(|(index, _)| index).collect();
    indexes.sort_unstable();
    for run in indexes.chunk_by(|index, next| index + 1 == *next).rev() {
        splice(draft, run[0]..run[0] + run.len(), None);
    }
}
