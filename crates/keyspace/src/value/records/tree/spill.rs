//! Moves a tree's leaves to flash, and takes a tree apart and puts it together without them.

use std::ops::Range;

use flash::{Extent, NoRoom};
use triomphe::Arc;

use super::{Child, Leaf, MAX_CHILDREN, Node, Tree, Weight, halves, locate, replace};
use crate::tier::{Interruption, Miss, Spilled, Target, Tier, may_give_way};
use crate::value::{End, Walk};

/// How many chunks a long walk has in hand.
const STRETCH_CHUNKS: usize = 64;

/// One leaf, apart from its tree.
#[derive(Debug)]
pub(crate) struct Piece<'a> {
    pub first_prefix: u64,
    pub len: usize,
    pub content: Content<'a>,
}

#[derive(Debug)]
pub(crate) enum Content<'a> {
    Bytes(&'a [u8]),
    OnFlash(Extent),
}

/// What a sweep is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urge {
    /// To give every chunk a copy on flash. All stay in memory.
    WriteBack,
    /// To drop what was loaded once and not wanted again, and leave the rest undisturbed.
    DropUnproven,
    /// To drop what has a copy on flash, and was not used since the last sweep.
    DropClean,
    /// To spill all that was not used since the last sweep.
    Spill,
}

/// A bounded stretch of a hand's way over chunks.
pub(crate) struct Sweep<'a> {
    pub tier: &'a std::sync::Arc<Tier>,
    pub urge: Urge,
    /// Whether it passes over a collection that a view holds. The view would keep the chunks, and a
    /// result that is being made from it would have to be made again.
    pub spares_viewed: bool,
    /// How much more it may do: looking at a leaf counts one.
    pub effort: usize,
    /// The memory of the chunks that it has looked at, and of those that it freed.
    pub passed_bytes: usize,
    pub freed_bytes: usize,
    /// Why a chunk could not be written, if one could not.
    pub refusal: Option<NoRoom>,
}

impl<'a> Sweep<'a> {
    /// What one does under a lock: about 64 KiB written, or as many looks as take as long.
    const EFFORT: usize = 1024;
    const BYTES_PER_LOOK: usize = 64;

    pub fn new(tier: &'a std::sync::Arc<Tier>, urge: Urge) -> Sweep<'a> {
        Sweep {
            tier,
            urge,
            spares_viewed: true,
            effort: Sweep::EFFORT,
            passed_bytes: 0,
            freed_bytes: 0,
            refusal: None,
        }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Option<Extent> {
        self.effort = self.effort.saturating_sub(bytes.len() / Sweep::BYTES_PER_LOOK);
        self.tier.flash.put(bytes).inspect_err(|&refusal| self.refusal = Some(refusal)).ok()
    }

    /// What should take a leaf's place, if anything.
    fn visit(&mut self, node: &mut Node) -> Option<Spilled> {
        self.effort = self.effort.saturating_sub(1);
        match (node, self.urge) {
            (Node::Leaf(leaf), _) if leaf.content().len() < self.tier.least_bytes => None,
            (Node::Leaf(leaf), Urge::WriteBack) => {
                Some(Spilled::clean(self.tier, self.put(leaf.content())?, leaf.content()))
            }
            (Node::Leaf(leaf), Urge::Spill) => {
                self.passed_bytes += leaf.bytes();
                if std::mem::take(&mut leaf.is_written) {
                    return None;
                }
                let extent = self.put(leaf.content())?;
                self.freed_bytes += leaf.bytes();
                Some(Spilled::cold(self.tier, extent))
            }
            (Node::Spilled(spilled), Urge::DropUnproven | Urge::DropClean | Urge::Spill) => {
                let bytes = spilled.loaded()?.len();
                self.passed_bytes += bytes;
                let goes = spilled.is_unproven()
                    || (self.urge != Urge::DropUnproven && !spilled.take_use());
                self.freed_bytes += bytes * usize::from(goes);
                goes.then(|| spilled.unloaded())
            }
            _ => None,
        }
    }

    /// Gives the rank at which its effort ran out, if it did.
    fn descend(
        &mut self,
        children: &mut [Child],
        from: usize,
        weight: &mut Weight,
    ) -> Option<usize> {
        let len = children.iter().map(|child| child.len).sum();
        let (first, mut offset) = (from < len).then(|| locate(children, len, from))?;
        let mut start = from - offset;
        for child in &mut children[first..] {
            match &mut child.node {
                _ if self.effort == 0 => return Some(start + offset),
                Node::Branch(below) => {
                    let below: &mut Vec<_> = Arc::make_mut(below);
                    if let Some(rank) = self.descend(below, offset, weight) {
                        return Some(start + rank);
                    }
                }
                leaf => match self.visit(leaf) {
                    Some(spilled) => weight.replace(leaf, Node::Spilled(Arc::new(spilled))),
                    None if self.refusal == Some(NoRoom::Busy) => return Some(start),
                    None => {}
                },
            }
            (start, offset) = (start + child.len, 0);
        }
        None
    }
}

impl Tree {
    /// How many of its leaves are on flash.
    #[inline]
    pub(crate) fn spilled(&self) -> usize {
        self.weight.spilled
    }

    /// The memory of the others.
    #[inline]
    pub(crate) fn dirty_bytes(&self) -> usize {
        self.weight.dirty_bytes
    }

    /// Sweeps from `rank` on. Gives the rank to go on from, unless it came to the end.
    pub(crate) fn sweep(&mut self, rank: usize, sweep: &mut Sweep<'_>) -> Option<usize> {
        sweep.descend(&mut self.root, rank, &mut self.weight)
    }

    /// If the chunk at one end of `ranks` is cold and the work may give way, it does, for all that
    /// are cold among that many `chunks` from that end.
    #[inline(never)]
    pub(in crate::value) fn read_ahead(&self, mut ranks: Range<usize>, from: End, chunks: usize) {
        let mut misses = Vec::new();
        for _ in 0..if may_give_way() { chunks } else { 0 } {
            let Some(rank) = from.walk(ranks.clone()).next() else { break };
            let (leaf, index) = self.leaf_at(rank);
            match &leaf.node {
                Node::Spilled(spilled) if spilled.loaded().is_none() => {
                    misses.push(Miss(Target::Chunk(spilled.clone())));
                }
                _ if misses.is_empty() => return,
                _ => {}
            }
            pass(&mut ranks, from, rank - index..rank - index + leaf.len);
        }
        if !misses.is_empty() {
            Interruption::Missed(misses).raise();
        }
    }

    /// Gives `part` the next leaves of `walk`, with cold ones of its own, and takes them from the
    /// walk. Gives their ranks in `part`, and what has to be loaded.
    pub(crate) fn copy_stretch(
        &self,
        walk: &mut Walk,
        part: &mut Tree,
    ) -> (Range<usize>, Vec<Miss>) {
        let (whole, mut leaves, mut misses) = (walk.ranks.clone(), Vec::new(), Vec::new());
        while leaves.len() < STRETCH_CHUNKS
            && let Some(rank) = walk.from.walk(walk.ranks.clone()).next()
        {
            let (leaf, index) = self.leaf_at(rank);
            pass(&mut walk.ranks, walk.from, rank - index..rank - index + leaf.len);
            leaves.push((rank - index, leaf));
        }
        leaves.sort_by_key(|&(start, _)| start);
        for &(_, leaf) in &leaves {
            let mut leaf = leaf.clone();
            if let Node::Spilled(spilled) = &mut leaf.node
                && spilled.loaded().is_none()
            {
                *spilled = Arc::new(spilled.unloaded());
                misses.push(Miss(Target::Chunk(spilled.clone())));
            }
            part.push_leaf(leaf);
        }
        let start = leaves.first().map_or(0, |&(start, _)| start);
        (whole.start.saturating_sub(start)..part.len.min(whole.end - start), misses)
    }

    /// The leaf that begins at `rank`, without reading it.
    pub(crate) fn piece_at(&self, rank: usize) -> Option<Piece<'_>> {
        let (&Child { first_prefix, len, ref node }, _) =
            (rank < self.len).then(|| self.leaf_at(rank))?;
        let content = match node {
            Node::Leaf(leaf) => Content::Bytes(leaf.content()),
            Node::Spilled(spilled) => Content::OnFlash(spilled.extent()),
            Node::Branch(_) => unreachable!("leaves are at one depth"),
        };
        Some(Piece { first_prefix, len, content })
    }

    /// Adds a leaf after all others. One that is on flash needs its `tier`.
    pub(crate) fn push_piece(&mut self, piece: Piece<'_>, tier: Option<&std::sync::Arc<Tier>>) {
        let node = match piece.content {
            Content::Bytes(bytes) => Node::Leaf(Leaf::copy_of(bytes)),
            Content::OnFlash(extent) => {
                Node::Spilled(Arc::new(Spilled::cold(tier.expect("the caller checked"), extent)))
            }
        };
        self.push_leaf(Child { first_prefix: piece.first_prefix, len: piece.len, node });
    }

    fn push_leaf(&mut self, leaf: Child) {
        self.weight.exchange(Weight::default(), Weight::of(&leaf.node));
        self.len += leaf.len;
        push(&mut self.root, leaf);
        self.fit_root();
    }
}

/// Takes a leaf's ranks off one end of `ranks`.
fn pass(ranks: &mut Range<usize>, from: End, leaf: Range<usize>) {
    match from {
        End::Front => ranks.start = leaf.end.min(ranks.end),
        End::Back => ranks.end = leaf.start.max(ranks.start),
    }
}

fn push(children: &mut Vec<Child>, leaf: Child) {
    let end = children.len();
    let Some(Child { node: Node::Branch(below), len, .. }) = children.last_mut() else {
        return replace(children, end..end, std::iter::once(leaf));
    };
    let below = Arc::make_mut(below);
    *len += leaf.len;
    push(below, leaf);
    if below.len() > MAX_CHILDREN {
        let halves = halves(std::mem::take(below));
        replace(children, end - 1..end, halves.into_iter());
    }
}
