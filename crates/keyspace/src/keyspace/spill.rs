//! Makes room by moving data to flash, and takes back what has been read from there.
//!
//! Flat values are ranked by key, as for eviction. A collection's key may be hot while most of its
//! chunks are cold, so chunks have a clock of their own, whose hand keeps pace with the other.

use std::sync::Arc;

use flash::Flash;

use super::{Keyspace, LOCK_PATIENCE};
use crate::eviction::{Balance, Order, Policy, Scope, Search, Tenure};
use crate::table::Position;
use crate::tier::{Miss, Target, Tier};
use crate::value::{Sweep, Urge};
use crate::{Access, DbIndex, Key, STRIPES, Scratch, StripeSet};

const BY_USAGE: Policy = Policy { order: Order::Usage, is_volatile: false };
/// Whatever can go has gone after this many laps: each takes one of a key's or a chunk's uses.
const MOST_VAIN_LAPS: usize = 6;
/// Chunks that were loaded once may take this share of the memory before all else.
const UNPROVEN_SHARE: usize = 16;
/// What a few pipelines may load while one write to flash is under way.
const LEAST_OVERDRAFT_BYTES: usize = 4 << 20;

/// What a step of making room came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spilling {
    /// Another may make more.
    Unfinished,
    /// Flash has to catch up first, or a lock is taken.
    Blocked,
    /// Nothing is left that could go.
    Exhausted,
}

/// Where the hand for chunks is, on its way round the stripes and their databases.
#[derive(Clone, Copy, Debug, Default)]
struct Hand {
    stripe: usize,
    db: usize,
    within: Position,
    /// The share of a lap that it has been credited with since it last came round.
    credited: f64,
    /// How often it has come round since it last freed anything.
    vain_laps: usize,
    /// The memory of all chunks when it last came round.
    lapped_bytes: usize,
}

pub(super) struct Spiller {
    values: Balance,
    /// How many values have been judged since one last went.
    vain_judgements: usize,
    hand: Hand,
    /// By how many laps the hand for chunks is behind that for values.
    lag: f64,
    /// How things stood when nothing more could go. Until they change, looking again is in vain.
    exhausted: Option<Standing>,
}

#[derive(Clone, Copy)]
struct Standing {
    used_bytes: usize,
    spillable_bytes: usize,
    may_write: bool,
}

impl Standing {
    fn is_near(self, other: Standing, slack_bytes: usize) -> bool {
        self.used_bytes.abs_diff(other.used_bytes) <= slack_bytes
            && self.spillable_bytes.abs_diff(other.spillable_bytes) <= slack_bytes
            && self.may_write == other.may_write
    }
}

impl Spiller {
    pub fn new(random_seed: u64) -> Spiller {
        let values = Balance::new(STRIPES, random_seed);
        Spiller { values, vain_judgements: 0, hand: Hand::default(), lag: 0.0, exhausted: None }
    }
}

impl Keyspace {
    /// Whether values spill to flash.
    #[inline]
    pub fn is_tiered(&self) -> bool {
        self.tier.is_some()
    }

    /// What its checkpoints refer to.
    pub fn flash(&self) -> Option<&Arc<Flash>> {
        self.flash.as_ref()
    }

    /// The part of [`Keyspace::last_used_bytes`] that could spill, or is on flash already.
    pub fn spillable_bytes(&self) -> usize {
        self.spillable_bytes.total() + self.chunk_bytes()
    }

    /// Takes the bytes that were read for a miss. It does nothing if the key has changed since, or
    /// if its stripe stays taken and it `gives_up`.
    pub fn install(&self, miss: Miss, bytes: Vec<u8>, gives_up: impl Fn() -> bool) {
        match miss.0 {
            Target::Chunk(chunk) => _ = chunk.install(bytes),
            Target::Value { db, key, hash, extent } => {
                let free = self.stripes[hash.stripe()].0.try_lock();
                if let Some(mut stripe) = free.or_else(|| self.wait_for(hash.stripe(), &gives_up)) {
                    stripe.table_mut(db).install(Key { bytes: &key, hash }, &extent, bytes);
                    self.remeasure(hash.stripe(), &stripe);
                }
            }
        }
    }

    /// One bounded step towards `target_bytes`, which deletes nothing.
    pub fn spill_step(&self, target_bytes: usize, scratch: &mut Scratch) -> Spilling {
        self.spill_step_by(target_bytes, true, |search| {
            // It asks before it waits, and again after.
            let has_waited = std::cell::Cell::new(false);
            let stripe = StripeSet::single(search.stripe);
            let db = self.lock_unless(stripe, Access::UPKEEP, scratch, || has_waited.replace(true));
            db.map(|mut db| db.spill(search, None)).is_some()
        })
    }

    /// Likewise, for a cache. `visit` locks a search's stripe for [`crate::Db::spill`], and says
    /// whether it could. Unless it `may_write`, no chunk is written.
    pub fn spill_step_by(
        &self,
        target_bytes: usize,
        may_write: bool,
        visit: impl FnOnce(&mut Search) -> bool,
    ) -> Spilling {
        let Some(tier) = &self.tier else { return Spilling::Exhausted };
        let Some(mut spiller) = self.spiller.try_lock_for(LOCK_PATIENCE) else {
            return Spilling::Blocked;
        };
        let (used_bytes, slack_bytes) = (self.last_used_bytes(), target_bytes / 256);
        // Reads go on loading values while writes wait. Dropping clean ones then is a last resort,
        // since it takes them out of their order.
        let is_far_over = used_bytes > target_bytes + (8 * slack_bytes).max(LEAST_OVERDRAFT_BYTES);
        let (is_busy, is_full) = (tier.flash.is_busy(), tier.flash.is_full());
        let may_write = may_write && !is_busy && !is_full;
        let stuck = if is_busy { Spilling::Blocked } else { Spilling::Exhausted };
        let standing = Standing { used_bytes, spillable_bytes: self.spillable_bytes(), may_write };
        spiller.exhausted.take_if(|then| !then.is_near(standing, slack_bytes));
        if (is_busy && !is_far_over) || spiller.exhausted.is_some() {
            return stuck;
        }
        let scope = if is_busy || is_full { Scope::Clean } else { Scope::Spillable };
        let urge = if may_write { Urge::Spill } else { Urge::DropClean };
        if self.chunk_bytes() > spiller.hand.lapped_bytes + slack_bytes {
            spiller.hand.vain_laps = 0;
        }
        let has_chunks = self.chunk_bytes() > 0 && spiller.hand.vain_laps < MOST_VAIN_LAPS;
        if has_chunks
            && tier.unproven_bytes() > target_bytes / UNPROVEN_SHARE
            && spiller.hand.vain_laps == 0
        {
            return self.sweep_chunks(tier, &mut spiller, Urge::DropUnproven);
        }
        if !(has_chunks && spiller.lag > 0.0)
            && let Some(spilling) = self.search_values(&mut spiller, scope, visit)
        {
            return spilling;
        }
        if has_chunks {
            return self.sweep_chunks(tier, &mut spiller, urge);
        }
        spiller.exhausted = Some(standing);
        (spiller.vain_judgements, spiller.hand.vain_laps) = (0, 0);
        stuck
    }

    /// Calls for room until there is enough or no more, and does flash's work itself where that has
    /// to catch up. For a thread that loads data, and holds no lock.
    pub fn spill_now(
        &self,
        target_bytes: usize,
        scratch: &mut Scratch,
    ) -> Result<(), storage::Error> {
        /// Then it is no longer flash's own work that is in the way.
        const MOST_DRAINS: usize = 4;
        let Some(tier) = &self.tier else { return Ok(()) };
        let mut drains = 0;
        while self.last_used_bytes() > target_bytes && drains < MOST_DRAINS {
            match self.spill_step(target_bytes, scratch) {
                Spilling::Unfinished if !tier.flash.is_busy() => drains = 0,
                Spilling::Unfinished | Spilling::Blocked => {
                    tier.flash.drain()?;
                    drains += 1;
                }
                Spilling::Exhausted => break,
            }
        }
        Ok(())
    }

    fn chunk_bytes(&self) -> usize {
        self.dirty_chunk_bytes.total() + self.tier.as_ref().map_or(0, |tier| tier.loaded_bytes())
    }

    /// None if no value can go.
    fn search_values(
        &self,
        spiller: &mut Spiller,
        scope: Scope,
        visit: impl FnOnce(&mut Search) -> bool,
    ) -> Option<Spilling> {
        let survey =
            |stripe: usize| Some(self.stripes[stripe].0.try_lock()?.field(BY_USAGE, scope));
        let mut search = spiller.values.plan((BY_USAGE, scope), survey)?;
        let contenders = spiller.values.contenders().max(1);
        if spiller.vain_judgements > MOST_VAIN_LAPS * (contenders + STRIPES) {
            return None;
        }
        let is_visited = visit(&mut search);
        let judged = search.findings.judged;
        let is_vain = search.findings.freed_bytes == 0;
        spiller.vain_judgements = if is_vain { spiller.vain_judgements + judged } else { 0 };
        if search.among == Tenure::Settled {
            spiller.lag = (spiller.lag + judged as f64 / contenders as f64).min(1.0);
        }
        spiller.values.learn(search);
        Some(if is_visited { Spilling::Unfinished } else { Spilling::Blocked })
    }

    fn sweep_chunks(&self, tier: &Arc<Tier>, spiller: &mut Spiller, urge: Urge) -> Spilling {
        let (hand, chunk_bytes) = (&mut spiller.hand, self.chunk_bytes().max(1));
        let (mut sweep, mut has_lapped) = (Sweep::new(tier, urge), false);
        sweep.spares_viewed = hand.vain_laps < MOST_VAIN_LAPS / 2;
        while !has_lapped {
            let Some(mut stripe) = self.stripes[hand.stripe].0.try_lock_for(LOCK_PATIENCE) else {
                return Spilling::Blocked;
            };
            let is_through = stripe.tables_mut().all(|(db, table)| {
                let Some(db) = DbIndex::number(db) else { return true };
                if db > hand.db {
                    (hand.db, hand.within) = (db, Position::default());
                }
                db < hand.db || table.sweep(&mut hand.within, &mut sweep)
            });
            self.remeasure(hand.stripe, &stripe);
            if !is_through {
                break;
            }
            (hand.stripe, hand.db, hand.within) =
                ((hand.stripe + 1) % STRIPES, 0, Position::default());
            has_lapped = hand.stripe == 0;
        }
        // Some of the chunks' memory is out of its reach, but a lap is still a lap.
        let passed = sweep.passed_bytes as f64 / chunk_bytes as f64;
        let credit = if has_lapped { passed.max(1.0 - hand.credited) } else { passed };
        hand.credited = if has_lapped { 0.0 } else { hand.credited + credit };
        hand.vain_laps =
            if sweep.freed_bytes > 0 { 0 } else { hand.vain_laps + usize::from(has_lapped) };
        if has_lapped {
            hand.lapped_bytes = self.chunk_bytes();
        }
        if sweep.freed_bytes > 0 {
            spiller.vain_judgements = 0;
        }
        if urge != Urge::DropUnproven {
            spiller.lag = (spiller.lag - credit).max(-1.0);
        }
        Spilling::Unfinished
    }
}
