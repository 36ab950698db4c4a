//! What the simulator needs to see of a node, to check its invariants.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;

use keyspace::{Access, DbIndex, Scratch, StripeSet};

use crate::Node;

impl Node {
    /// Whether it would now answer a read without asking any other member.
    pub fn holds_lease(&self) -> bool {
        self.host.now().0 < self.group.lease.load(SeqCst)
    }

    /// The index of the log that the data is exactly at, if any. No part may be within a step.
    pub fn exact_index(&self) -> Option<u64> {
        let group = &self.group;
        let applied = group.applied.load(SeqCst);
        let is_exact = match *group.exact_position.lock() {
            Some(position) => position.index == applied,
            None => {
                group.is_serving()
                    && group.journal.last() == group.gate.passage().committed
                    && group.view.lock().committed == applied
            }
        };
        is_exact.then_some(applied)
    }

    /// A hash of every database. Whether a key with a deadline can be read depends on this node's
    /// clock, so of such keys only the number and the mean deadline count.
    pub fn fingerprint(&self) -> u64 {
        let (hasher, mut scratch) =
            (BuildHasherDefault::<DefaultHasher>::default(), Scratch::new(0));
        let mut db = self.group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut scratch);
        let mut sum = 0u64;
        for index in DbIndex::selectable().chain([DbIndex::SYSTEM]) {
            let (census, number) = (db.census(index), index.number());
            if census.keys == 0 {
                continue;
            }
            let mean_deadline = census.mean_deadline().map(|mean| mean.0);
            sum = sum.wrapping_add(hasher.hash_one((number, census.keys, mean_deadline)));
            db.select(index);
            db.for_each(|entry| {
                if entry.deadline.is_none() {
                    let content = (number, entry.key, entry.value.as_string());
                    sum = sum.wrapping_add(hasher.hash_one(content));
                }
            });
        }
        sum
    }
}
