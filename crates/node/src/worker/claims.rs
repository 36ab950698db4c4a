//! The keys that a long write is being prepared from, whose writers had better wait.
//!
//! Nothing but speed depends on a claim. Expiry, a flush or a script may change a claimed key, and
//! the write then finds that it has to begin anew.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use commands::{KeyUse, Spec};
use keyspace::{DbIndex, KeyHash};
use parking_lot::Mutex;
use wire::Request;

use crate::Node;

#[derive(Default)]
pub(crate) struct Claims {
    /// With how many claims each has.
    keys: Mutex<BTreeMap<(DbIndex, KeyHash), usize>>,
    is_any: AtomicBool,
}

impl Claims {
    #[inline]
    pub fn is_any(&self) -> bool {
        self.is_any.load(Relaxed)
    }

    /// Whether a request may change a key that is claimed.
    #[cold]
    pub fn hold_off(&self, node: &Node, spec: &Spec, request: Request<'_>, db: DbIndex) -> bool {
        spec.may_write()
            && keys(node, spec, request, false).any(|key| self.keys.lock().contains_key(&(db, key)))
    }
}

/// The keys that a request only reads, or else its others.
fn keys(
    node: &Node,
    spec: &Spec,
    request: Request<'_>,
    read: bool,
) -> impl Iterator<Item = KeyHash> {
    let specs = spec.keys.iter().filter(move |keys| keys.usage.contains(KeyUse::RO) == read);
    let names = specs.flat_map(move |keys| keys.positions(request));
    names.filter_map(move |at| request.get(at)).map(|name| node.group.keyspace.seed().hash(name))
}

/// On the keys that a request reads, until it is dropped.
pub(super) struct Claim {
    node: Arc<Node>,
    keys: Vec<(DbIndex, KeyHash)>,
}

impl Claim {
    pub fn new(node: &Arc<Node>, spec: &Spec, request: Request<'_>, db: DbIndex) -> Claim {
        let keys = Vec::from_iter(keys(node, spec, request, true).map(|key| (db, key)));
        let mut claimed = node.claims.keys.lock();
        keys.iter().for_each(|&key| *claimed.entry(key).or_default() += 1);
        node.claims.is_any.store(!claimed.is_empty(), Relaxed);
        Claim { node: node.clone(), keys }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.node.claims.keys.lock();
        for key in &self.keys {
            if let Some(count @ 2..) = claimed.remove(key) {
                claimed.insert(*key, count - 1);
            }
        }
        self.node.claims.is_any.store(!claimed.is_empty(), Relaxed);
        drop(claimed);
        self.node.notify();
    }
}
