//! Goes through any collection by rank, a piece at a time.
//!
//! Every long read gets its elements here. Between two pieces it holds only ranks, and no chunk.

use std::ops::Range;

use super::{Collection, End, Hash, Items, Kind, List, Set, SortedSet, Stream, StreamEntry};
use super::{StreamId, Value};
use crate::UnixMillis;

/// An element of a collection of any type.
#[derive(Clone, Copy, Debug)]
pub struct Element<'a> {
    /// A list's element, a member, or a field's name.
    pub name: &'a [u8],
    /// A field's value.
    pub value: &'a [u8],
    /// Outside a sorted set it is 1.
    pub score: f64,
    pub deadline: Option<UnixMillis>,
    id: StreamId,
}

impl<'a> Element<'a> {
    #[inline]
    fn named(name: &'a [u8]) -> Element<'a> {
        Element { name, value: &[], score: 1.0, deadline: None, id: StreamId::MIN }
    }

    /// For an element of a stream.
    #[inline]
    pub fn entry(self) -> StreamEntry<'a> {
        StreamEntry { id: self.id, fields: Items::stored(self.value) }
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.name.len() + self.value.len()
    }
}

/// What is left of a walk.
#[derive(Clone, Debug)]
pub struct Walk {
    pub ranks: Range<usize>,
    pub from: End,
}

impl Walk {
    #[inline]
    pub fn over(value: Value<'_>) -> Walk {
        Walk::forward(0..value.elements())
    }

    #[inline]
    pub fn forward(ranks: Range<usize>) -> Walk {
        Walk { ranks, from: End::Front }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.ranks.is_empty()
    }

    /// Visits the next elements of `value`, for as long as `visit` gives true.
    #[inline]
    pub fn advance<'a>(&mut self, value: Value<'a>, visit: impl FnMut(Element<'a>) -> bool) {
        let (ranks, named) = (self.ranks.clone(), Element::named);
        match value.kind() {
            Kind::String => unreachable!("a string is no collection"),
            Kind::List => self.take(value.view::<List>().range(ranks).map(named), visit),
            Kind::Set => self.take(value.view::<Set>().range(ranks).map(named), visit),
            Kind::Hash => {
                let fields = value.view::<Hash>().range(ranks);
                let elements = fields.map(|field| Element {
                    value: field.value,
                    deadline: field.deadline,
                    ..named(field.name)
                });
                self.take(elements, visit)
            }
            Kind::SortedSet => {
                let members = value.view::<SortedSet>().range(ranks);
                self.take(members.map(|at| Element { score: at.score, ..named(at.member) }), visit)
            }
            Kind::Stream => {
                let entries = Stream::of(value).expect("a stream is never packed").at(ranks);
                let elements = entries.map(|StreamEntry { id, fields }| Element {
                    id,
                    value: fields.stored_bytes(),
                    ..named(&[])
                });
                self.take(elements, visit)
            }
        }
    }

    #[inline]
    fn take<'a>(
        &mut self,
        mut elements: impl DoubleEndedIterator<Item = Element<'a>> + ExactSizeIterator,
        mut visit: impl FnMut(Element<'a>) -> bool,
    ) {
        assert_eq!(elements.len(), self.ranks.len(), "a walk stays within its collection");
        self.from.walk(&mut elements).all(&mut visit);
        match self.from {
            End::Front => self.ranks.start = self.ranks.end - elements.len(),
            End::Back => self.ranks.end = self.ranks.start + elements.len(),
        }
    }
}

impl Value<'_> {
    /// How many a collection has. A string has none.
    #[inline]
    pub fn elements(self) -> usize {
        match self.kind() {
            Kind::String => 0,
            Kind::List => self.view::<List>().len(),
            Kind::Set => self.view::<Set>().len(),
            Kind::Hash => self.view::<Hash>().len(),
            Kind::SortedSet => self.view::<SortedSet>().len(),
            Kind::Stream => Stream::of(self).map_or(0, Stream::len),
        }
    }

    pub fn has_field_deadlines(self) -> bool {
        self.expiring_hash().is_some()
    }
}
