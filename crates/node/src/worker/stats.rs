//! What workers count, for `INFO`.

use keyspace::Counters;

use crate::Node;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    pub forwarded_commands: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub input_limit_closures: u64,
    pub output_limit_closures: u64,
    pub keyspace: Counters,
}

impl Node {
    /// Of all workers together.
    pub(crate) fn stats(&self) -> Stats {
        let mut total = Stats::default();
        self.posts.iter().for_each(|post| total.add(&post.stats.lock()));
        total
    }
}

impl Stats {
    pub fn add(&mut self, more: &Stats) {
        self.connections += more.connections;
        self.rejected_connections += more.rejected_connections;
        self.commands += more.commands;
        self.forwarded_commands += more.forwarded_commands;
        self.received_bytes += more.received_bytes;
        self.sent_bytes += more.sent_bytes;
        self.input_limit_closures += more.input_limit_closures;
        self.output_limit_closures += more.output_limit_closures;
        self.keyspace.hits += more.keyspace.hits;
        self.keyspace.misses += more.keyspace.misses;
        self.keyspace.changes += more.keyspace.changes;
        self.keyspace.expired_keys += more.keyspace.expired_keys;
        self.keyspace.expired_fields += more.keyspace.expired_fields;
        self.keyspace.evicted_keys += more.keyspace.evicted_keys;
    }
}
