//! Making room in memory: ahead of need between requests, and before a write if that was too slow.

use std::sync::atomic::Ordering::Relaxed;

use keyspace::{Admission, DbIndex, Mirroring, Policy, Spilling, StripeSet};

use super::runner::Runner;
use crate::diagnosis::Caller;
use crate::memory::{spill_target_bytes, target_bytes};

/// A slice ends once it has passed this many cells. Taking a lock and a victim count as several.
const SLICE_STEPS: usize = 4096;
const LOCK_STEPS: usize = 4;
const VICTIM_STEPS: usize = 8;
/// How many steps of spilling make a slice.
const SPILL_STEPS: usize = 2;
/// Over the budget, it has more for each value that reads have loaded, since many steps free
/// nothing. Otherwise a pipeline of misses would keep writes waiting for as long as it went on.
const STEPS_PER_LOAD: usize = 8;
const MOST_LOAD_STEPS: usize = 256;

/// What a slice of making room came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Made,
    /// Another slice would make more.
    Unfinished,
    /// More can be made once flash has caught up.
    Blocked,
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
                && matches!(self.make_room(budget), Room::Unfinished | Room::Blocked)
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
        let room = match self.node.group.keyspace.is_tiered() {
            true => self.spill_or_evict(budget_bytes),
            false => self.evict(target_bytes(budget_bytes)),
        };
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

    /// Each member spills by itself. Only the leader of a cache also deletes.
    fn spill_or_evict(&mut self, budget_bytes: usize) -> Room {
        let (node, settings) = (self.node.clone(), &self.conditions.settings);
        let (keyspace, spilled_bytes) =
            (&node.group.keyspace, spill_target_bytes(budget_bytes, settings));
        let loads = std::mem::take(&mut self.parking.loads);
        if keyspace.last_used_bytes() <= spilled_bytes {
            return Room::Made;
        }
        let policy = settings.maxmemory_policy.eviction().filter(|_| self.may_evict());
        // Cold keys have to go too, before they take all of flash or nearly all of memory.
        let is_crowded = keyspace.flash().is_some_and(|flash| flash.is_full())
            || keyspace.last_used_bytes().saturating_sub(keyspace.spillable_bytes())
                > budget_bytes / 4 * 3;
        if policy.is_some()
            && is_crowded
            && let room @ (Room::Made | Room::Unfinished) = self.evict(target_bytes(budget_bytes))
        {
            return room;
        }
        for step in 0..SPILL_STEPS + (loads * STEPS_PER_LOAD).min(MOST_LOAD_STEPS) {
            if step >= SPILL_STEPS && keyspace.last_used_bytes() <= budget_bytes {
                break;
            }
            match self.spill_step(spilled_bytes, policy) {
                _ if keyspace.last_used_bytes() <= spilled_bytes => return Room::Made,
                Spilling::Unfinished => {}
                Spilling::Blocked => return Room::Blocked,
                Spilling::Exhausted => return self.evict(target_bytes(budget_bytes)),
            }
        }
        Room::Unfinished
    }

    fn spill_step(&mut self, target_bytes: usize, policy: Option<Policy>) -> Spilling {
        let node = self.node.clone();
        let Some(Policy { is_volatile, .. }) = policy else {
            return node.group.keyspace.spill_step(target_bytes, &mut self.scratch);
        };
        let may_write = node.may_write_flash(&self.conditions.settings, self.conditions.now);
        node.group.keyspace.spill_step_by(target_bytes, may_write, |search| {
            let (stripe, caller) = (StripeSet::single(search.stripe), Caller::Member(node.id()));
            let admission = Some(Admission { is_volatile, may_write });
            self.lead(stripe, DbIndex::FIRST, caller, |db, _| db.spill(search, admission)).is_some()
        })
    }

    fn may_evict(&self) -> bool {
        let group = &self.node.group;
        group.is_serving()
            && group.keyspace.mirroring() == Mirroring::Off
            && !self.conditions.is_any_paused()
            && !self.is_backlogged()
    }

    fn evict(&mut self, target_bytes: usize) -> Room {
        let node = self.node.clone();
        let (keyspace, mut steps) = (&node.group.keyspace, 0);
        while let wanted_bytes @ 1.. = keyspace.last_used_bytes().saturating_sub(target_bytes) {
            let policy = self.conditions.settings.maxmemory_policy.eviction();
            let Some(policy) = policy.filter(|_| keyspace.mirroring() == Mirroring::Off) else {
                return Room::Exhausted;
            };
            if !self.may_evict() {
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
