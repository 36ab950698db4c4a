//! The union of two big sets by a merge, since both are in one order. It searches for nothing.

use std::cmp::Ordering;
use std::iter::Peekable;

use triomphe::Arc;

use super::names::NameTree;
use super::records::{Iter, Records};
use super::{Big, Value};
use crate::{Builder, HashSeed, Litter};

pub struct SetMerge {
    /// The ranks that it has reached.
    ranks: [usize; 2],
    union: Builder,
}

impl SetMerge {
    pub(crate) fn new(seed: &HashSeed, litter: &Litter) -> SetMerge {
        let empty = Big::Set(Arc::new(NameTree::new(seed)));
        SetMerge { ranks: [0; 2], union: Builder::starting_with(Value::Big(&empty), seed, litter) }
    }

    /// A packed set is in no order, and what a merge read from flash would stay in memory.
    pub fn suits(set: Value<'_>) -> bool {
        matches!(set, Value::Big(big @ Big::Set(_)) if !big.has_spilled())
    }

    /// Merges a chunk's worth of `sets`, which suit it and are the same each time. Gives how many members
    /// it has passed and the memory that they took, or none at the end.
    pub fn step(&mut self, sets: [Value<'_>; 2]) -> Option<(usize, usize)> {
        let records = sets.map(|set| match set {
            Value::Big(Big::Set(members)) => Records::Tree(members.tree()),
            _ => unreachable!("only big sets are in order"),
        });
        let mut sides = [0, 1].map(|at| records[at].range(self.ranks[at]..usize::MAX).peekable());
        let (before, before_bytes) = (self.ranks, self.union.bytes());
        let Big::Set(union) = self.union.big_mut() else { unreachable!("it was made so") };
        // A leaf looks at one record more than it takes, so the ranks lag by one.
        let merged = std::iter::from_fn(|| {
            self.ranks = [0, 1].map(|at| records[at].len() - sides[at].len());
            least(&mut sides)
        });
        Arc::make_mut(union).tree_mut().append_leaf(&mut merged.peekable());
        let passed = self.ranks[0] - before[0] + self.ranks[1] - before[1];
        (passed > 0).then(|| (passed, self.union.bytes() - before_bytes))
    }

    pub fn finish(self) -> Builder {
        self.union
    }
}

#[inline]
fn least<'a>([first, second]: &mut [Peekable<Iter<'a>>; 2]) -> Option<&'a [u8]> {
    let (Some(one), Some(other)) = (first.peek(), second.peek()) else {
        return first.next().or_else(|| second.next());
    };
    // Their hashes nearly always decide.
    let hash = |record: &[u8]| record.first_chunk().copied().map(u32::from_be_bytes);
    match hash(one).cmp(&hash(other)).then_with(|| one.cmp(other)) {
        Ordering::Less => first.next(),
        Ordering::Greater => second.next(),
        Ordering::Equal => second.next().and(first.next()),
    }
}
