//! The stripes of one group, and the work on them that changes nothing a client can see.

mod load;
mod spill;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flash::Flash;
use parking_lot::{Mutex, MutexGuard};

use self::spill::Spiller;
pub use self::spill::Spilling;
use crate::eviction::{Balance, Policy, Scope, Search};
use crate::meter::Meter;
use crate::standing::Standings;
use crate::stripe::Stripe;
use crate::tier::Tier;
use crate::transfer::TapPoint;
use crate::{
    Access, Audience, Db, DbIndex, HashSeed, KeyHash, Listeners, Litter, Repacked, Repacker,
    STRIPES, Scratch, Sizing, Slot, SlotStanding, SnapshotSlice, StripeSet, UnixMillis,
};

/// How long work that can be put off waits for a lock, which a script may hold for any time.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_millis(5);

/// Keeps neighbouring locks off each other's cache lines.
#[repr(align(128))]
pub(crate) struct Padded(pub Mutex<Stripe>);

pub(crate) type Stripes = Arc<[Padded]>;

pub struct Keyspace {
    seed: HashSeed,
    pub(crate) standings: Standings,
    pub(crate) tap: TapPoint,
    pub(crate) sweeps: AtomicU64,
    pub(crate) stripes: Stripes,
    pub litter: Litter,
    /// What checkpoints refer to, and the same again if values are to spill there.
    flash: Option<Arc<Flash>>,
    pub(crate) tier: Option<Arc<Tier>>,
    spiller: Mutex<Spiller>,
    dirty_chunk_bytes: Meter,
    spillable_bytes: Meter,
    /// The group's time. It never goes back, whatever the machines' clocks do.
    clock: AtomicU64,
    pub(crate) mirroring: AtomicU8,
    held_bytes: Meter,
    pub(crate) used_bytes: Meter,
    system_bytes: Meter,
    system_turn: AtomicUsize,
    balance: Mutex<Balance>,
    pub sizing: Sizing,
    /// Whether clients may ask how often a key is used, as under Valkey's LFU policies.
    pub shows_uses: AtomicBool,
    pub listeners: Listeners,
    pub(crate) audience: OnceLock<Arc<dyn Audience>>,
}

/// The two cache misses of a lookup. Starting each for a whole batch of keys overlaps their waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prefetch {
    Bucket,
    BucketAndLastWrite,
    Entry,
}

impl Prefetch {
    pub fn passes(for_logged_writes: bool) -> &'static [Prefetch] {
        match for_logged_writes {
            true => &[Prefetch::BucketAndLastWrite, Prefetch::Entry],
            false => &[Prefetch::Bucket, Prefetch::Entry],
        }
    }
}

/// The size of a database. Keys count until their deletion, even past their deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub keys: usize,
    pub with_deadline: usize,
    pub(crate) deadline_sum: u128,
    pub bytes: usize,
}

impl Census {
    pub fn mean_deadline(&self) -> Option<UnixMillis> {
        self.deadline_sum
            .checked_div(self.with_deadline as u128)
            .map(|mean| UnixMillis(mean as u64))
    }
}

impl std::iter::Sum for Census {
    fn sum<I: Iterator<Item = Census>>(parts: I) -> Census {
        parts.fold(Census::default(), |total, part| Census {
            keys: total.keys + part.keys,
            with_deadline: total.with_deadline + part.with_deadline,
            deadline_sum: total.deadline_sum + part.deadline_sum,
            bytes: total.bytes + part.bytes,
        })
    }
}

impl Keyspace {
    pub fn new(seed: HashSeed) -> Keyspace {
        Keyspace::with_flash(seed, None, 0)
    }

    /// Values and chunks of `least_bytes` or more spill to `flash`. If that has no size, what a
    /// checkpoint has there is read into memory.
    pub fn with_flash(seed: HashSeed, flash: Option<Arc<Flash>>, least_bytes: usize) -> Keyspace {
        let roomy = flash.clone().filter(|flash| flash.size_bytes() > 0);
        let tier = roomy.map(|flash| Arc::new(Tier::new(flash, least_bytes)));
        let litter = Litter::default();
        let stripe = |_| Padded(Mutex::new(Stripe::new(seed, litter.clone(), tier.clone())));
        Keyspace {
            seed,
            standings: Standings::new(seed.is_by_slot()),
            tap: TapPoint::default(),
            sweeps: AtomicU64::new(0),
            stripes: (0..STRIPES).map(stripe).collect(),
            litter,
            flash,
            tier,
            spiller: Mutex::new(Spiller::new(seed.scramble(b"spilling"))),
            dirty_chunk_bytes: Meter::new(),
            spillable_bytes: Meter::new(),
            clock: AtomicU64::new(0),
            mirroring: AtomicU8::new(0),
            held_bytes: Meter::new(),
            used_bytes: Meter::new(),
            system_bytes: Meter::new(),
            system_turn: AtomicUsize::new(0),
            balance: Mutex::new(Balance::new(STRIPES, seed.scramble(b"eviction"))),
            sizing: Sizing::new(HashSeed::new(seed.secret())),
            shows_uses: AtomicBool::new(false),
            listeners: Listeners::default(),
            audience: OnceLock::new(),
        }
    }

    /// Without one, nothing that is published has receivers.
    pub fn set_audience(&self, audience: Arc<dyn Audience>) {
        self.audience.get_or_init(|| audience);
    }

    #[inline]
    pub fn seed(&self) -> &HashSeed {
        &self.seed
    }

    /// It counts only if read under the lock of the slot's stripe.
    #[inline]
    pub fn standing(&self, slot: Slot) -> SlotStanding {
        self.standings.get(slot)
    }

    /// False for a cluster's group that has given all its slots away, or has yet to get one.
    pub fn has_slots(&self) -> bool {
        !self.standings.are_all_foreign()
    }

    #[inline]
    pub fn now(&self) -> UnixMillis {
        UnixMillis(self.clock.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn advance_clock(&self, to: UnixMillis) {
        if to > self.now() {
            self.clock.fetch_max(to.0, Ordering::Relaxed);
        }
    }

    /// Locks `stripes`, in order, for one atomic piece of work.
    #[inline(always)]
    pub fn lock<'a>(
        &'a self,
        stripes: StripeSet,
        access: Access,
        scratch: &'a mut Scratch,
    ) -> Db<'a> {
        let mut db = Db::new(self, access, scratch);
        db.acquire(stripes, |index| Some(self.stripes[index].0.lock()));
        db
    }

    /// As [`Keyspace::lock`], but while a stripe stays taken it keeps asking whether to give up.
    #[inline(always)]
    pub fn lock_unless<'a>(
        &'a self,
        stripes: StripeSet,
        access: Access,
        scratch: &'a mut Scratch,
        gives_up: impl Fn() -> bool,
    ) -> Option<Db<'a>> {
        let mut db = Db::new(self, access, scratch);
        let lock = |index: usize| {
            self.stripes[index].0.try_lock().or_else(|| self.wait_for(index, &gives_up))
        };
        db.acquire(stripes, lock).then_some(db)
    }

    #[cold]
    fn wait_for(
        &self,
        index: usize,
        gives_up: &dyn Fn() -> bool,
    ) -> Option<MutexGuard<'_, Stripe>> {
        while !gives_up() {
            if let Some(guard) = self.stripes[index].0.try_lock_for(LOCK_PATIENCE) {
                return Some(guard);
            }
        }
        None
    }

    /// Whether every lock has been free at some moment of this call. It never waits.
    pub fn is_quiet(&self) -> bool {
        self.stripes.iter().all(|stripe| stripe.0.try_lock().is_some())
    }

    /// As [`Db::prefetch`], holding each lock only for a moment. A key whose stripe is in use is
    /// passed over, since a hint is not worth a wait.
    pub fn prefetch(&self, db: DbIndex, hashes: &[KeyHash], for_logged_writes: bool) {
        for &what in Prefetch::passes(for_logged_writes) {
            for &hash in hashes {
                if let Some(stripe) = self.stripes[hash.stripe()].0.try_lock() {
                    stripe.prefetch(db, hash, what);
                }
            }
        }
    }

    /// The memory of all data. Stripes are visited in turn, so this is not of one instant, and one
    /// that is in use counts as it did the last time.
    pub fn bytes(&self) -> usize {
        self.measure(&self.held_bytes, Stripe::bytes) + self.litter.bytes() + self.tier_bytes()
    }

    /// Likewise, the part of it that only a deletion would free.
    pub fn used_bytes(&self) -> usize {
        for (index, stripe) in self.stripes.iter().enumerate() {
            stripe.0.try_lock().into_iter().for_each(|stripe| self.remeasure(index, &stripe));
        }
        self.last_used_bytes()
    }

    /// Likewise, with every stripe as it was last measured.
    #[inline]
    pub fn last_used_bytes(&self) -> usize {
        self.used_bytes.total() + self.tier_bytes()
    }

    /// Call it under the stripe's lock.
    #[inline]
    pub(crate) fn remeasure(&self, index: usize, stripe: &Stripe) {
        self.used_bytes.set(index, stripe.used_bytes());
        if self.tier.is_some() {
            self.dirty_chunk_bytes.set(index, stripe.dirty_chunk_bytes());
            self.spillable_bytes.set(index, stripe.spillable_bytes());
        }
    }

    /// Call it under the stripe's lock.
    pub(crate) fn measure_system(&self, index: usize, stripe: &Stripe) {
        self.system_bytes.set(index, stripe.table(DbIndex::SYSTEM).map_or(0, |it| it.used_bytes()));
    }

    pub(crate) fn is_system_within(&self, bytes: usize) -> bool {
        // A refusal must not go by old figures. Otherwise the stripes take turns to be measured.
        let turn = self.system_turn.fetch_add(1, Ordering::Relaxed) % STRIPES;
        let due = if self.system_bytes.total() < bytes { turn..turn + 1 } else { 0..STRIPES };
        for index in due {
            self.stripes[index]
                .0
                .try_lock()
                .into_iter()
                .for_each(|it| self.measure_system(index, &it));
        }
        self.system_bytes.total() < bytes
    }

    #[inline]
    fn tier_bytes(&self) -> usize {
        self.tier.as_ref().map_or(0, |tier| tier.bytes())
    }

    /// Starts or stops remembering how keys are used, in the stripes that are not in use.
    pub fn set_ranked(&self, is_ranked: bool) {
        let free = self.stripes.iter().filter_map(|stripe| stripe.0.try_lock());
        free.for_each(|mut stripe| stripe.set_ranked(is_ranked));
    }

    /// Where to look for victims next. None if `policy` lets no key go.
    pub fn plan_search(&self, policy: Policy) -> Option<Search> {
        let survey = |stripe: usize| {
            Some(self.stripes[stripe].0.try_lock()?.field(policy, Scope::Everything))
        };
        self.balance.lock().plan((policy, Scope::Everything), survey)
    }

    pub fn end_search(&self, search: Search) {
        self.balance.lock().learn(search);
    }

    /// How many big values and flushed keys wait to be freed, but for those of stripes in use.
    pub fn unfreed_values(&self) -> usize {
        let stripes = self.stripes.iter().filter_map(|stripe| stripe.0.try_lock());
        self.litter.values() + stripes.map(|stripe| stripe.discarded_keys()).sum::<usize>()
    }

    fn measure(&self, meter: &Meter, figure: fn(&Stripe) -> usize) -> usize {
        for (index, stripe) in self.stripes.iter().enumerate() {
            stripe.0.try_lock().into_iter().for_each(|stripe| meter.set(index, figure(&stripe)));
        }
        meter.total()
    }

    /// Gives back about a page of one stripe's memory that flushes or deletions left unused.
    /// False if there is none to give, or the stripe is in use.
    pub fn reclaim_step(&self, stripe: usize) -> bool {
        self.stripes[stripe].0.try_lock().is_some_and(|mut stripe| stripe.reclaim_step())
    }

    /// A moment of a pass, whose outcome the last step gives. A stripe that is in use for long is
    /// left out. The next pass moves at most `quota_bytes`.
    pub fn repack_step(&self, repacker: &mut Repacker, quota_bytes: usize) -> Option<Repacked> {
        const PATIENCE: Duration = Duration::from_micros(200);
        repacker.begin_step();
        let Some(stripe) = self.stripes.get(repacker.stripe) else {
            return repacker.finish(quota_bytes);
        };
        if stripe.0.try_lock_for(PATIENCE).is_none_or(|mut stripe| stripe.repack(repacker)) {
            (repacker.stripe, repacker.table, repacker.place) = (repacker.stripe + 1, 0, 0);
            repacker.cell = None;
        }
        None
    }

    /// Adds some of a stripe's entries, as they were at [`Db::begin_snapshot`], to `slice`. True
    /// once the stripe has given them all. Visiting the stripes in turn keeps small what writes
    /// have handed over.
    pub fn snapshot_step(&self, stripe: usize, slice: &mut SnapshotSlice) -> bool {
        self.stripes[stripe].0.lock().snapshot_step(slice)
    }

    pub fn cancel_snapshot(&self) {
        self.stripes.iter().for_each(|stripe| stripe.0.lock().cancel_snapshot());
    }
}
