//! A tree's part in a pass of a [`Repacker`].

use triomphe::Arc;

use super::{Child, Node, Tree, locate};
use crate::Repacker;

impl Tree {
    /// Offers its leaves from `rank` on. Gives the rank to go on from, unless it came to the end.
    pub(crate) fn rehouse(&mut self, rank: usize, repacker: &mut Repacker) -> Option<usize> {
        rehouse(&mut self.root, rank, repacker)
    }
}

fn rehouse(children: &mut [Child], from: usize, repacker: &mut Repacker) -> Option<usize> {
    let len = children.iter().map(|child| child.len).sum();
    let (first, mut offset) = (from < len).then(|| locate(children, len, from))?;
    let mut start = from - offset;
    for child in &mut children[first..] {
        match &mut child.node {
            _ if repacker.is_step_over() => return Some(start + offset),
            Node::Branch(below) => {
                let rank = Arc::get_mut(below).and_then(|below| rehouse(below, offset, repacker));
                if let Some(rank) = rank {
                    return Some(start + rank);
                }
            }
            Node::Leaf(leaf) => leaf.rehouse(repacker),
            // One that is loaded goes by itself, once it is no longer used.
            Node::Spilled(_) => repacker.add_look(),
        }
        (start, offset) = (start + child.len, 0);
    }
    None
}
