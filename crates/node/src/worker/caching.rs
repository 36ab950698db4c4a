//! A session's side of client tracking: which of its reads count.

use keyspace::Actor;

use super::session::State;
use crate::Node;
use crate::tracking::Scope;

/// `CLIENT CACHING`, which makes an exception of the next command or transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Exception {
    #[default]
    None,
    /// Set by the command itself; it becomes `Now` as that command ends.
    Next,
    Now,
}

impl State {
    #[inline]
    pub(super) fn actor(&self) -> Actor {
        let tracks_reads = self.tracking.is_some_and(|mode| match mode.scope {
            Scope::AllReads => true,
            Scope::OptIn => self.exception != Exception::None,
            Scope::OptOut => self.exception == Exception::None,
            Scope::Broadcast => false,
        });
        Actor { client: Some(self.client.id), tracks_reads }
    }

    #[inline]
    pub(super) fn age_exception(&mut self) {
        self.exception = match self.exception {
            Exception::None => return,
            Exception::Now if self.transaction.is_none() => Exception::None,
            Exception::Next | Exception::Now => Exception::Now,
        };
    }

    /// A queued `CLIENT CACHING` runs after the transaction's reads, so all of those are tracked.
    pub(super) fn track_transaction(&mut self) {
        let is_opt_in = self.tracking.is_some_and(|mode| mode.scope == Scope::OptIn);
        self.exception = if is_opt_in { Exception::Now } else { Exception::None };
    }

    pub fn stop_tracking(&mut self, node: &Node) {
        self.exception = Exception::None;
        if self.tracking.take().is_some() {
            node.tracking.stop(node, &self.client);
        }
    }
}
