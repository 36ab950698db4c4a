//! How many keys this node's own copy has.

use keyspace::{Access, Census, DbIndex, Scratch, Seq, StripeSet};

use crate::Node;

pub(crate) struct Database {
    pub number: usize,
    pub census: Census,
    /// Of the keys that expire.
    pub mean_millis_left: u64,
}

impl Node {
    /// The databases that have keys, and the record that the counts depend on. There are none while
    /// the data loads, or a slow script has it.
    pub(crate) fn databases(&self) -> (Vec<Database>, Seq) {
        let (group, mut scratch) = (&self.group, Scratch::new(0));
        let access = Access { committed: group.gate.passage().committed, ..Access::UPKEEP };
        let gives_up = || self.scripts.is_slow(self);
        if !self.is_loaded() {
            return Default::default();
        }
        let Some(mut db) =
            group.keyspace.lock_unless(StripeSet::ALL, access, &mut scratch, gives_up)
        else {
            return Default::default();
        };
        let found =
            Vec::from_iter(DbIndex::selectable().enumerate().filter_map(|(number, index)| {
                let census = db.census(index);
                let left =
                    census.mean_deadline().map_or(0, |mean| mean.0.saturating_sub(db.now().0));
                (census.keys > 0).then_some(Database { number, census, mean_millis_left: left })
            }));
        (found, db.finish(|_, _| unreachable!("a read-only Db has no effects")).depends_on)
    }
}
