//! How much of `maxmemory` the keyspace may use.

mod policy;
mod reserve;
mod sizing;
mod upkeep;
mod write_budget;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use consensus::Moment;
use keyspace::Scratch;
use parking_lot::Mutex;

pub use self::policy::MemoryPolicy;
use self::reserve::Reserve;
pub(crate) use self::sizing::Point;
use self::upkeep::Upkeep;
use self::write_budget::WriteBudget;
use crate::{Node, Settings};

/// Data may use this much of a limit whatever else the process needs, so that a limit below the
/// size of an empty process is still of use.
const ASSURED_BYTES: u64 = 32 << 20;
/// A limit is raised by an eighth, and by this much at most, for what an empty process takes.
const MOST_ALLOWANCE_BYTES: u64 = 16 << 20;
const SAMPLE_PERIOD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Memory {
    reserve: Mutex<Reserve>,
    write_budget: Mutex<WriteBudget>,
    /// What the process needs besides its data.
    reserved_bytes: AtomicU64,
    upkeep: Mutex<Upkeep>,
    /// How often threads were called on to give back free memory.
    releases: AtomicU64,
    resident_bytes: AtomicU64,
    /// What the process's other groups use, and how many have data, with this one.
    others_bytes: AtomicU64,
    sharers: AtomicU64,
    /// The [`Moment`] of the last sample.
    sampled: AtomicU64,
    /// Whether the last attempt to make room found nothing that could give way.
    pub is_exhausted: AtomicBool,
}

impl Memory {
    /// The bytes that the keyspace may use now, as [`keyspace::Keyspace::used_bytes`] counts them.
    /// None without a limit.
    pub fn budget_bytes(&self, settings: &Settings) -> Option<usize> {
        let all = self.whole_budget_bytes(settings)? as u64;
        // Another group gives back what it has beyond its share, if anything of it can give way.
        let can_reclaim =
            settings.maxmemory_policy.eviction().is_some() || settings.flash_size.0 > 0;
        let share = if can_reclaim { all / self.sharers.load(Relaxed).max(1) } else { 0 };
        Some(all.saturating_sub(self.others_bytes.load(Relaxed)).max(share) as usize)
    }

    /// Likewise, for all the process's groups together.
    pub fn whole_budget_bytes(&self, settings: &Settings) -> Option<usize> {
        (settings.maxmemory.0 != 0).then(|| self.budget_under(settings.maxmemory.0) as usize)
    }

    /// Whether the process is so far over its limit that writes must help to repack.
    pub fn is_swollen(&self, limit_bytes: u64) -> bool {
        self.resident_bytes.load(Relaxed)
            > ceiling_bytes(limit_bytes).saturating_add(limit_bytes / 32)
    }

    fn budget_under(&self, limit_bytes: u64) -> u64 {
        let least = limit_bytes.min(ASSURED_BYTES).max(limit_bytes / 2);
        ceiling_bytes(limit_bytes)
            .saturating_sub(self.reserved_bytes.load(Relaxed))
            .clamp(least, limit_bytes)
    }
}

/// The size at which the process is held.
fn ceiling_bytes(limit_bytes: u64) -> u64 {
    limit_bytes.saturating_add((limit_bytes / 8).min(MOST_ALLOWANCE_BYTES))
}

impl Node {
    /// Keeps the budget current. Whoever adds data calls it often, without holding a stripe.
    pub(crate) fn watch_memory(&self, settings: &Settings, now: Moment) {
        let memory = &self.memory;
        let elapsed = now.since(Moment(memory.sampled.load(Relaxed)));
        if settings.maxmemory.0 == 0 || elapsed < SAMPLE_PERIOD {
            return;
        }
        let Some(mut reserve) = memory.reserve.try_lock() else { return };
        memory.sampled.store(now.0, Relaxed);
        let others =
            Vec::from_iter(self.seats().into_iter().filter(|other| other.seat != self.seat));
        let others_bytes: usize = others.iter().map(|it| it.group.keyspace.last_used_bytes()).sum();
        let sharers = 1 + others.iter().filter(|other| other.group.keyspace.has_slots()).count();
        memory.others_bytes.store(others_bytes as u64, Relaxed);
        memory.sharers.store(sharers as u64, Relaxed);
        let (resident, used) =
            (self.host.resident_bytes(), self.group.keyspace.used_bytes() + others_bytes);
        let reserved =
            reserve.revise(ceiling_bytes(settings.maxmemory.0), resident, used as u64, elapsed);
        memory.reserved_bytes.store(reserved, Relaxed);
        memory.resident_bytes.store(resident, Relaxed);
    }

    /// For a thread that applies data which has been accepted already, and holds no stripe. It
    /// waits for flash if it must.
    pub(crate) fn spill_now(&self, scratch: &mut Scratch) -> storage::Result<()> {
        let settings = self.settings();
        self.watch_memory(&settings, self.host.now());
        let Some(budget_bytes) = self.memory.budget_bytes(&settings) else { return Ok(()) };
        self.group.keyspace.spill_now(budget_bytes, scratch)
    }

    /// Of all the process's groups.
    pub(crate) fn data_bytes(&self, of: impl Fn(&keyspace::Keyspace) -> usize) -> usize {
        self.seats().iter().map(|node| of(&node.group.keyspace)).sum()
    }

    /// Whether a cache is within `flash-write-budget`.
    pub(crate) fn may_write_flash(&self, settings: &Settings, now: Moment) -> bool {
        let (Some(flash), rate @ 1..) =
            (self.group.keyspace.flash(), settings.flash_write_budget.0)
        else {
            return true;
        };
        self.memory.write_budget.lock().allows(rate, now, || {
            let stats = flash.stats();
            stats.put_bytes + stats.moved_bytes
        })
    }

    /// Has the keyspace remember how keys are used, if the settings give that a purpose. A stripe
    /// that is in use is left for the next call.
    pub(crate) fn rank_keys(&self, settings: &Settings) {
        let keyspace = &self.group.keyspace;
        let has_purpose = settings.maxmemory_policy.goes_by_usage() || keyspace.is_tiered();
        keyspace.set_ranked(settings.maxmemory.0 != 0 && has_purpose);
        keyspace.shows_uses.store(settings.maxmemory_policy.is_lfu(), Relaxed);
        keyspace.sizing.ask(self.sizing_question(settings));
    }
}

/// A little under the budget, so that writes seldom have to make room themselves.
pub(crate) fn target_bytes(budget_bytes: usize) -> usize {
    budget_bytes - (budget_bytes / 256).min(4 << 20)
}

/// Values spill while the keyspace takes more than this.
pub(crate) fn spill_target_bytes(budget_bytes: usize, settings: &Settings) -> usize {
    target_bytes(budget_bytes) / 100 * usize::from(settings.flash_spill_percent)
}
