//! Sets: names without payloads.

use std::ops::Range;

use triomphe::Arc;
use wire::parse_i64;

use super::names::{NameTree, Names, put_packed, remove_from_packed};
use super::{Big, Collection, Draft, Kind, Value};
use crate::HashSeed;

#[derive(Clone, Copy, Debug, Default)]
pub struct Set<'a>(Names<'a>);

impl<'a> Collection<'a> for Set<'a> {
    #[inline]
    fn of(value: Value<'a>) -> Option<Self> {
        match value {
            Value::Packed(Kind::Set, bytes) => Some(Set(Names::packed(bytes))),
            Value::Big(Big::Set(members)) => Some(Set(Names::Tree(members))),
            _ => None,
        }
    }

    #[inline]
    fn len(self) -> usize {
        self.0.len()
    }
}

impl<'a> Set<'a> {
    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        self.0.payload(member).is_some()
    }

    /// The member that [`Set::iter`] gives after `rank` others.
    pub fn at(self, rank: usize) -> Option<&'a [u8]> {
        self.0.at(rank).map(|(member, _)| member)
    }

    #[inline]
    pub(super) fn range(
        self,
        ranks: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.0.range(ranks).map(|(member, _)| member)
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.0.iter().map(|(member, _)| member)
    }

    /// Visits about `count` members from `cursor` on, and gives the next cursor, or 0 at the end.
    /// From 0 to 0, a member that is there throughout is visited.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8])) -> u64 {
        self.0.scan(cursor, count, |(member, _)| visit(member))
    }
}

pub(super) fn add(draft: &mut Draft, member: &[u8], seed: &HashSeed) {
    if let Draft::Packed(_, packed) = draft {
        if put_packed(packed, (member, &[]), |members| place(Set(members), member)) {
            return;
        }
        let mut members = NameTree::new(seed);
        draft.view::<Set>().iter().for_each(|member| add_to_tree(&mut members, member));
        *draft = Draft::Big(Big::Set(Arc::new(members)));
    }
    let Draft::Big(Big::Set(members)) = draft else { unreachable!("the edit's kind was checked") };
    add_to_tree(Arc::make_mut(members), member);
}

fn add_to_tree(members: &mut NameTree, member: &[u8]) {
    if let (slot, None) = members.find(member) {
        members.put(&slot, [&[], &[]]);
    }
}

/// Programs have come to expect a small set in the order of its making, or, while it holds only
/// integers, in theirs.
fn place(set: Set<'_>, member: &[u8]) -> usize {
    let smaller = parse_i64(member).and_then(|new| {
        set.iter().map(|old| Some(usize::from(parse_i64(old)? < new))).sum::<Option<usize>>()
    });
    smaller.unwrap_or(set.len())
}

pub(super) fn remove(draft: &mut Draft, member: &[u8]) {
    match draft {
        Draft::Packed(_, packed) => remove_from_packed(packed, member),
        Draft::Big(Big::Set(members)) => {
            let (slot, _) = members.find(member);
            Arc::make_mut(members).remove(&slot);
        }
        Draft::Big(_) => unreachable!("the edit's kind was checked"),
    }
}
