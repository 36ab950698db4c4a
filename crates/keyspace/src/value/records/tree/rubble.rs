//! Trees that are being freed, a few nodes at a time.

use triomphe::Arc;

use super::{Child, Node, Tree};

#[derive(Default)]
pub(crate) struct Rubble(Vec<Child>);

impl Rubble {
    pub fn add(&mut self, tree: Tree) {
        self.0.extend(tree.root);
    }

    /// Lets go of up to `nodes` nodes, and says whether any are left. A shared subtree counts as one.
    pub fn clear(&mut self, nodes: usize) -> bool {
        for _ in 0..nodes {
            let Some(child) = self.0.pop() else { break };
            if let Node::Branch(branch) = child.node {
                self.0.extend(Arc::try_unwrap(branch).unwrap_or_default());
            }
        }
        !self.0.is_empty()
    }
}
