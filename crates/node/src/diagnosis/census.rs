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
        if !self.is_in_cluster() {
            return self.own_databases();
        }
        // As a primary, it has what it leads. No one record stands for that.
        let led = self.seats().into_iter().filter(|node| node.group.is_serving());
        let parts = Vec::from_iter(led.flat_map(|node| node.own_databases().0));
        let census: Census = parts.iter().map(|part| part.census).sum();
        let left =
            census.mean_deadline().map_or(0, |mean| mean.0.saturating_sub(self.wall_clock().0));
        let all =
            (census.keys > 0).then_some(Database { number: 0, census, mean_millis_left: left });
        (Vec::from_iter(all), Seq::NONE)
    }

    /// Likewise, of this member's group alone.
    pub(crate) fn own_databases(&self) -> (Vec<Database>, Seq) {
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
