//! Making room in memory: ahead of need between requests, and before a write if that was too slow.

use std::sync::atomic::Ordering::Relaxed;

use keyspace::{DbIndex, Mirroring, StripeSet};

use super::runner::Runner;
use crate::diagnosis::Caller;

/// A slice ends once it has passed this many cells. Taking a lock and a victim count as several.
const SLICE_STEPS: usize = 4096;
const LOCK_STEPS: usize = 4;
const VICTIM_STEPS: usize = 8;

/// What a slice of making room came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Made,
    /// Another slice would make more.
    Unfinished,
    /// Nothing can give way.
    Exhausted,
    /// This is not the time, or not the node, to make it.
    Deferred,
}

impl Runner {
    /// Makes room for the planned writes, for a moment. Says whether they have to wait for more.
    #[inline]
    pub fn lacks_room(&mut self) -> bool {
        self.conditions.budget_bytes.is_some_and(|budget| {
            if self.has_writes && self.node.memory.is_swollen(self.conditions.settings.maxmemory.0)
            {
                self.repack();
            }
            self.has_writes
                && self.conditions.is_over_budget(&self.node)
                && self.make_room(budget) == Room::Unfinished
                && self.conditions.is_over_budget(&self.node)
        })
    }

    /// Keeps a little of the budget free, for a moment. Says whether there is more to do.
    pub fn make_room_ahead(&mut self) -> bool {
        self.conditions
            .budget_bytes
            .is_some_and(|budget| self.make_room(budget) == Room::Unfinished)
    }

    /// Works against fragmentation, for a moment. Says whether there is more to do.
    pub fn repack(&mut self) -> bool {
        self.conditions.budget_bytes.is_some() && {
            self.node.release_memory_if_called(&mut self.seen_releases);
            self.node.repack(self.conditions.settings.maxmemory.0 as usize, self.conditions.now)
        }
    }

    /// One bounded slice of bringing the keyspace a little under its budget.
    #[inline(never)]
    fn make_room(&mut self, budget_bytes: usize) -> Room {
        let was_over = self.conditions.is_over_budget(&self.node);
        // They are for the work that waits for this.
        let hashes = std::mem::take(&mut self.hashes);
        let room = self.evict(target_bytes(budget_bytes));
        self.hashes = hashes;
        if was_over && !self.conditions.is_over_budget(&self.node) {
            self.node.notify();
        }
        let is_exhausted = &self.node.memory.is_exhausted;
        if room != Room::Deferred && is_exhausted.load(Relaxed) != (room == Room::Exhausted) {
            is_exhausted.store(room == Room::Exhausted, Relaxed);
        }
        room
    }

    fn evict(&mut self, target_bytes: usize) -> Room {
        let node = self.node.clone();
        let (keyspace, mut steps) = (&node.group.keyspace, 0);
        while let wanted_bytes @ 1.. = keyspace.last_used_bytes().saturating_sub(target_bytes) {
            let policy = self.conditions.settings.maxmemory_policy.eviction();
            let Some(policy) = policy.filter(|_| keyspace.mirroring() == Mirroring::Off) else {
                return Room::Exhausted;
            };
            if !node.group.is_serving() || self.conditions.is_any_paused() || self.is_backlogged() {
                return Room::Deferred;
            }
            if steps >= SLICE_STEPS {
                return Room::Unfinished;
            }
            let Some(mut search) = keyspace.plan_search(policy) else { return Room::Exhausted };
            let (stripe, caller) = (StripeSet::single(search.stripe), Caller::Member(node.id()));
            let before = self.scratch.counters.evicted_keys;
            let evicted = self
                .lead(stripe, DbIndex::FIRST, caller, |db, _| db.evict(&mut search, wanted_bytes));
            let victims = (self.scratch.counters.evicted_keys - before) as usize;
            steps += LOCK_STEPS + search.steps() + victims * VICTIM_STEPS;
            keyspace.end_search(search);
            if evicted.is_none() {
                return Room::Deferred;
            }
        }
        Room::Made
    }
}

/// A little under the budget, so that writes seldom have to make room themselves.
fn target_bytes(budget_bytes: usize) -> usize {
    budget_bytes - (budget_bytes / 256).min(4 << 20)
}
