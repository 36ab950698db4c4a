//! A counted, copy-on-write B-tree of records.
//!
//! It is a sequence, addressed by rank. If its owner keeps the records in byte order, it can be
//! searched too: branches keep the first eight bytes under each child, and look further only on a
//! tie. A leaf may be on flash, while its branch still knows its prefix and length.

mod append;
mod repack;
mod rubble;
mod spill;

use std::hint::select_unpredictable;
use std::ops::Range;

use triomphe::Arc;

pub(crate) use self::rubble::Rubble;
pub(crate) use self::spill::{Content, Piece, Sweep, Urge};
use super::leaf::Leaf;
use super::{Chunk, Parts, Probe, prefix_of};
use crate::tier::Spilled;

const MAX_CHILDREN: usize = if cfg!(test) { 6 } else { 32 };
/// A leaf's entry in its branch, and an allowance for spare entries and the branches above.
const BRANCH_BYTES_PER_LEAF: usize = size_of::<Child>() * 5 / 4;
/// What stays in memory of a leaf that is on flash.
const SPILLED_BYTES: usize = BRANCH_BYTES_PER_LEAF + size_of::<(usize, Spilled)>();
/// From this size on, spare room in the leaves at a tree's edges is a small share of it.
const GROWING_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Tree {
    root: Vec<Child>,
    len: usize,
    weight: Weight,
}

/// What a tree's leaves add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Weight {
    /// The memory of those that are not on flash.
    dirty_bytes: usize,
    /// How many are.
    spilled: usize,
}

impl Weight {
    #[inline]
    fn of(node: &Node) -> Weight {
        match node {
            Node::Leaf(leaf) => Weight { dirty_bytes: weight(leaf), spilled: 0 },
            Node::Spilled(_) => Weight { dirty_bytes: 0, spilled: 1 },
            Node::Branch(_) => unreachable!("leaves are at one depth"),
        }
    }

    #[inline]
    fn exchange(&mut self, old: Weight, new: Weight) {
        self.dirty_bytes = self.dirty_bytes + new.dirty_bytes - old.dirty_bytes;
        self.spilled = self.spilled + new.spilled - old.spilled;
    }

    /// Puts `new` in the place of a leaf.
    fn replace(&mut self, leaf: &mut Node, new: Node) {
        self.exchange(Weight::of(leaf), Weight::of(&new));
        *leaf = new;
    }
}

/// A subtree, which is never empty.
#[derive(Clone, Debug)]
struct Child {
    first_prefix: u64,
    len: usize,
    node: Node,
}

#[derive(Clone, Debug)]
enum Node {
    Leaf(Leaf),
    Spilled(Arc<Spilled>),
    Branch(Arc<Vec<Child>>),
}

impl Child {
    fn leaf(leaf: Leaf) -> Child {
        let chunk = leaf.chunk();
        Child { first_prefix: prefix_of(chunk.get(0)), len: chunk.len(), node: Node::Leaf(leaf) }
    }

    fn branch(children: Vec<Child>) -> Child {
        Child {
            first_prefix: children[0].first_prefix,
            len: children.iter().map(|child| child.len).sum(),
            node: Node::Branch(Arc::new(children)),
        }
    }

    /// Of a leaf. If it is cold, this gives way or waits.
    #[inline(always)]
    fn chunk(&self) -> Chunk<'_> {
        match &self.node {
            Node::Leaf(leaf) => leaf.chunk(),
            Node::Spilled(spilled) => Chunk::new(Spilled::bytes(spilled)),
            Node::Branch(_) => unreachable!("leaves are at one depth"),
        }
    }

    fn first(&self) -> &[u8] {
        match &self.node {
            Node::Branch(children) => children[0].first(),
            _ => self.chunk().get(0),
        }
    }
}

impl Tree {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Its memory, but for chunks that are on flash too, which their tier counts.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.weight.dirty_bytes + self.weight.spilled * SPILLED_BYTES
    }

    /// The chunk that holds the record at `rank`, and its index there.
    #[inline]
    pub(super) fn chunk_at(&self, rank: usize) -> (Chunk<'_>, usize) {
        let (leaf, index) = self.leaf_at(rank);
        (leaf.chunk(), index)
    }

    #[inline]
    fn leaf_at(&self, mut rank: usize) -> (&Child, usize) {
        let (mut children, mut len) = (&self.root, self.len);
        loop {
            let (index, offset) = locate(children, len, rank);
            let Node::Branch(below) = &children[index].node else {
                return (&children[index], offset);
            };
            (children, len, rank) = (below, children[index].len, offset);
        }
    }

    /// The rank of the first record that does not sort before `key`, and that record.
    pub(crate) fn seek(&self, key: &[u8]) -> (usize, Option<&[u8]>) {
        let (probe, mut children, mut rank) = (Probe::new(key), &self.root, 0);
        // The subtree after the path so far, in case the path's leaf has only earlier records.
        let mut next = None;
        loop {
            let Some(later) = children.get(1..) else { return (0, None) };
            let (mut index, skipped) = skip_earlier(children, probe.prefix);
            rank += skipped;
            if later.get(index).is_some_and(|child| child.first_prefix == probe.prefix) {
                let tied = later[index..].partition_point(|child| {
                    probe.follows_lazily(child.first_prefix, || child.first())
                });
                rank += children[index..][..tied].iter().map(|child| child.len).sum::<usize>();
                index += tied;
            }
            next = later.get(index).or(next);
            let chunk = match &children[index].node {
                Node::Branch(below) => {
                    children = below;
                    continue;
                }
                Node::Leaf(leaf) => {
                    leaf.prefetch();
                    leaf.chunk()
                }
                Node::Spilled(_) => children[index].chunk(),
            };
            let offset = chunk.rank_of(probe);
            let here = (offset < chunk.len()).then(|| chunk.get(offset));
            return (rank + offset, here.or_else(|| next.map(Child::first)));
        }
    }

    /// Adds a record in its place in byte order.
    pub(crate) fn insert_sorted(&mut self, record: &[u8]) {
        let (rank, _) = self.seek(record);
        self.splice(rank..rank, Some(&[record]));
    }

    /// Removes a record that is there, from a tree in byte order.
    pub(crate) fn remove_sorted(&mut self, record: &[u8]) {
        let (rank, found) = self.seek(record);
        assert!(found == Some(record), "an index holds every record of its collection");
        self.splice(rank..rank + 1, None);
    }

    /// Replaces the records at `removed` by at most one, with a descent for each leaf concerned.
    pub(crate) fn splice(&mut self, mut removed: Range<usize>, mut new: Option<Parts<'_>>) {
        assert!(removed.end <= self.len, "an edit stays within its collection");
        while !removed.is_empty() || new.is_some() {
            let at_edge = removed.start == 0 || removed.start == self.len;
            let mut step = Step { removed: removed.len(), new, at_edge, weight: &mut self.weight };
            step.descend(&mut self.root, self.len, removed.start);
            let added = usize::from(new.take().is_some());
            self.len = self.len + added - step.removed;
            removed = removed.start + added..removed.end + added - step.removed;
            self.fit_root();
        }
    }

    #[inline]
    fn fit_root(&mut self) {
        if self.root.len() > MAX_CHILDREN {
            self.root = halves(std::mem::take(&mut self.root)).into();
        }
        while let [Child { node: Node::Branch(only), .. }] = &self.root[..] {
            self.root = only.to_vec();
        }
    }
}

/// How many children hold only records with smaller prefixes, as far as the next child's first
/// shows, and how many records they have.
///
/// A binary search would mispredict every other step, and wait for one cache line after another.
#[inline]
fn skip_earlier(children: &[Child], prefix: u64) -> (usize, usize) {
    children.iter().zip(&children[1..]).fold((0, 0), |(count, records), (child, next)| {
        let is_earlier = next.first_prefix < prefix;
        (count + usize::from(is_earlier), records + select_unpredictable(is_earlier, child.len, 0))
    })
}

/// The child that holds `rank`, and the rank within it. One past the end is in the last child.
#[inline]
fn locate(children: &[Child], len: usize, rank: usize) -> (usize, usize) {
    // Counting from the nearer end makes both ends of a list cheap.
    let (mut index, mut start) = (0, 0);
    if rank < len / 2 {
        while start + children[index].len <= rank {
            (index, start) = (index + 1, start + children[index].len);
        }
    } else {
        index = children.len() - 1;
        start = len - children[index].len;
        while start > rank {
            (index, start) = (index - 1, start - children[index - 1].len);
        }
    }
    (index, rank - start)
}

fn halves(mut children: Vec<Child>) -> [Child; 2] {
    let second = children.split_off(children.len() / 2);
    children.shrink_to_fit();
    [Child::branch(children), Child::branch(second)]
}

fn replace(
    children: &mut Vec<Child>,
    old: Range<usize>,
    new: impl ExactSizeIterator<Item = Child>,
) {
    children.reserve_exact(new.len().saturating_sub(old.len()));
    children.splice(old, new);
}

#[inline]
fn weight(leaf: &Leaf) -> usize {
    leaf.bytes() + BRANCH_BYTES_PER_LEAF
}

/// The part of a splice that falls in one leaf.
struct Step<'a> {
    /// How many records to remove; afterwards, how many of them the leaf had.
    removed: usize,
    new: Option<Parts<'a>>,
    /// Whether it is at either end of the whole tree.
    at_edge: bool,
    /// The tree's total.
    weight: &'a mut Weight,
}

impl Step<'_> {
    fn descend(&mut self, children: &mut Vec<Child>, len: usize, rank: usize) {
        if let (0, Some(new)) = (len, self.new) {
            return self.put_leaves(children, 0..0, vec![Leaf::new(&[new])]);
        }
        let (index, offset) = locate(children, len, rank);
        let (child, added) = (&mut children[index], usize::from(self.new.is_some()));
        match &mut child.node {
            // One that goes whole is not read.
            Node::Spilled(_) if added == 0 && offset == 0 && self.removed >= child.len => {
                self.removed = child.len;
                return self.put_leaves(children, index..index + 1, Vec::new());
            }
            Node::Spilled(spilled) => {
                let leaf = Leaf::copy_of(Spilled::bytes(spilled));
                self.weight.replace(&mut child.node, Node::Leaf(leaf));
                return self.descend(children, len, rank);
            }
            Node::Branch(below) => {
                let below = Arc::make_mut(below);
                self.descend(below, child.len, offset);
                child.len = child.len + added - self.removed;
                if below.len() > MAX_CHILDREN {
                    let halves = halves(std::mem::take(below));
                    return replace(children, index..index + 1, halves.into_iter());
                }
                match below.first() {
                    Some(first) => child.first_prefix = first.first_prefix,
                    None => _ = children.remove(index),
                }
            }
            Node::Leaf(leaf) => {
                self.removed = self.removed.min(child.len - offset);
                let (removed, old_weight) = (offset..offset + self.removed, weight(leaf));
                if child.len + added == self.removed {
                    return self.put_leaves(children, index..index + 1, Vec::new());
                }
                if !leaf.splice(removed.clone(), self.new) {
                    let leaves = self.overflow(leaf, removed);
                    return self.put_leaves(children, index..index + 1, leaves);
                }
                self.weight.dirty_bytes = self.weight.dirty_bytes + weight(leaf) - old_weight;
                child.len = child.len + added - self.removed;
                if offset == 0 {
                    child.first_prefix = prefix_of(leaf.chunk().get(0));
                }
            }
        }
        if self.removed > added {
            self.merge(children, index + 1);
            self.merge(children, index);
        }
    }

    /// The leaves to take the place of one that is too full for this step.
    #[cold]
    fn overflow(&self, leaf: &Leaf, removed: Range<usize>) -> Vec<Leaf> {
        let new = self.new.expect("only a new record takes room");
        // Growth at an edge leaves full leaves behind it, and a lone long record is never copied.
        if removed.is_empty() && (self.at_edge || leaf.chunk().len() == 1) {
            let is_growing = self.at_edge && self.weight.dirty_bytes >= GROWING_BYTES;
            let fresh = if is_growing { Leaf::roomy(&[new]) } else { Leaf::new(&[new]) };
            let mut leaves = vec![leaf.clone(), fresh];
            leaves.rotate_left(usize::from(removed.start == 0));
            return leaves;
        }
        leaf.split(removed, new)
    }

    fn put_leaves(&mut self, children: &mut Vec<Child>, old: Range<usize>, leaves: Vec<Leaf>) {
        for child in &children[old.clone()] {
            self.weight.exchange(Weight::of(&child.node), Weight::default());
        }
        self.weight.dirty_bytes += leaves.iter().map(weight).sum::<usize>();
        let (start, end) = (old.start, old.start + leaves.len());
        replace(children, old, leaves.into_iter().map(Child::leaf));
        self.merge(children, end);
        self.merge(children, start);
    }

    /// Joins the children on either side of `boundary`, if there are two and both are small.
    #[inline]
    fn merge(&mut self, children: &mut Vec<Child>, boundary: usize) {
        let pair = boundary.saturating_sub(1)..boundary + 1;
        let Some([left, right]) = children.get(pair.clone()) else { return };
        match (&left.node, &right.node) {
            (Node::Leaf(first), Node::Leaf(second)) => {
                if let Some(both) = first.merged(second, left.len + right.len) {
                    self.put_leaves(children, pair, vec![both]);
                }
            }
            (Node::Branch(first), Node::Branch(second))
                if first.len() + second.len() <= MAX_CHILDREN / 2 =>
            {
                let mut both = [&first[..], second].concat();
                self.merge(&mut both, first.len());
                children.splice(pair, [Child::branch(both)]);
            }
            // A leaf on flash is not worth reading for this.
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
