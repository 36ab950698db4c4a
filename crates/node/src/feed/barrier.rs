//! Waits until a replica has every write that was acknowledged before it was first asked.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use consensus::Moment;
use keyspace::Seq;

use super::call::NO_LEADER;
use super::feeder::{Halt, Poll};
use crate::Node;

/// After this, another replica had better be asked.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Barrier {
    began: Option<Moment>,
    /// On a leader: the last record that it had run, and then an index that covers it.
    record: Option<Seq>,
    index: Option<u64>,
    /// On a follower.
    ticket: Option<u64>,
}

impl Barrier {
    /// Gives an index that covers those writes.
    pub fn poll(&mut self, node: &Node) -> Poll<u64> {
        let (group, now) = (&node.group, node.host.now());
        let began = *self.began.get_or_insert(now);
        self.index = self.index.or_else(|| self.find_index(node, now));
        match self.index {
            Some(index) if index <= group.applied.load(SeqCst) => Ok(index),
            _ if now.since(began) > PATIENCE => Err(NO_LEADER.into()),
            _ => Err(Halt::Waiting),
        }
    }

    fn find_index(&mut self, node: &Node, now: Moment) -> Option<u64> {
        let group = &node.group;
        if group.is_serving() && group.has_lease(now) {
            // With asynchronous durability, records are acknowledged before they commit.
            let record = *self.record.get_or_insert_with(|| group.journal.last());
            let has_committed = record <= group.gate.passage().committed;
            return has_committed.then(|| group.view.lock().committed);
        }
        let ticket = *self.ticket.get_or_insert_with(|| {
            let ticket = group.read_ticket.fetch_add(1, SeqCst) + 1;
            group.inputs.bell.ring();
            ticket
        });
        (ticket <= group.readable_ticket.load(SeqCst)).then(|| group.applied.load(SeqCst))
    }
}
