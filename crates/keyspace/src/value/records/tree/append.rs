//! Builds a tree from its start, a whole leaf at a time.

use std::iter::Peekable;

use triomphe::Arc;

use super::{Child, Leaf, MAX_CHILDREN, Node, Tree, halves, weight};

impl Tree {
    /// Adds as many of `records` as one leaf holds, after all that it has.
    pub(crate) fn append_leaf<'a>(
        &mut self,
        records: &mut Peekable<impl Iterator<Item = &'a [u8]>>,
    ) {
        let Some(leaf) = Leaf::filled_from(records) else { return };
        self.weight.dirty_bytes += weight(&leaf);
        let child = Child::leaf(leaf);
        self.len += child.len;
        append(&mut self.root, child);
        self.fit_root();
    }
}

fn append(children: &mut Vec<Child>, leaf: Child) {
    let Some(Child { node: Node::Branch(below), len, .. }) = children.last_mut() else {
        return children.push(leaf);
    };
    *len += leaf.len;
    let below = Arc::make_mut(below);
    append(below, leaf);
    if below.len() > MAX_CHILDREN {
        let halves = halves(std::mem::take(below));
        children.pop();
        children.extend(halves);
    }
}
