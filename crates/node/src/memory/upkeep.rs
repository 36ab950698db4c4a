//! When to repack the data, and to have the allocator give back what that frees.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use consensus::Moment;
use keyspace::Repacker;

use crate::Node;

/// After a pass that gained little, the rest is at least this long, and this many times its work.
const LEAST_REST: Duration = Duration::from_millis(50);
const REST_PER_WORK: u32 = 30;
/// A pass is worth its while if it frees this share of the limit, and this much.
const WORTHWHILE_SHARE: usize = 128;
const WORTHWHILE_BYTES: usize = 2 << 20;
/// A pass moves at most this share of the limit.
const MOVED_SHARE: usize = 24;

#[derive(Default)]
pub(super) struct Upkeep {
    repacker: Repacker,
    is_in_pass: bool,
    work: Duration,
    rests_until: Option<Moment>,
    /// The size of the data after a pass that gained little. Until that changes, none follows.
    settled_bytes: Option<usize>,
}

impl Node {
    /// Repacks for a moment if the process is near `limit_bytes`. Says whether there is more to do.
    pub(crate) fn repack(&self, limit_bytes: usize, now: Moment) -> bool {
        let (memory, keyspace) = (&self.memory, &self.group.keyspace);
        let Some(mut upkeep) = memory.upkeep.try_lock() else { return false };
        let is_due = upkeep.rests_until.is_none_or(|end| now >= end)
            && memory.resident_bytes.load(Relaxed) as usize > limit_bytes / 8 * 7
            && upkeep.settled_bytes != Some(keyspace.last_used_bytes());
        if !(upkeep.is_in_pass || is_due) {
            return false;
        }
        let began = self.host.now();
        let ended = keyspace.repack_step(&mut upkeep.repacker, limit_bytes / MOVED_SHARE);
        let now = self.host.now();
        upkeep.work += now.since(began);
        upkeep.is_in_pass = ended.is_none();
        let Some(pass) = ended else { return true };
        let worthwhile_bytes = (limit_bytes / WORTHWHILE_SHARE).max(WORTHWHILE_BYTES);
        let [has_gained, is_promising] =
            [pass.freed_bytes, pass.promised_bytes].map(|bytes| bytes >= worthwhile_bytes);
        // What is promised may be pinned by something else than data.
        let is_first = upkeep.rests_until.take().is_some();
        let work = std::mem::take(&mut upkeep.work);
        if has_gained || memory.is_swollen(limit_bytes as u64) {
            memory.releases.fetch_add(1, Relaxed);
            // On a leader it sleeps, and still has the memory of all that it loaded.
            self.group.applier_bell.ring();
        }
        if has_gained || (is_promising && is_first) {
            return true;
        }
        upkeep.rests_until = Some(now + LEAST_REST.max(work * REST_PER_WORK));
        upkeep.settled_bytes = Some(keyspace.last_used_bytes());
        false
    }

    /// The allocator gives back a thread's memory only when that thread asks. `seen` is the
    /// thread's own count of the calls for it.
    pub(crate) fn release_memory_if_called(&self, seen: &mut u64) {
        let called = self.memory.releases.load(Relaxed);
        if std::mem::replace(seen, called) != called {
            self.host.release_memory();
        }
    }
}
