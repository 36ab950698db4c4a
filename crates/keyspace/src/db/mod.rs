//! The one way to read and change data.

mod collections;
mod evict;
mod labels;
mod listen;
mod mirror;
mod notify;
mod read;
mod sample;
mod slots;
mod spill;
mod tiered;
mod touch;
mod transfer;
mod upkeep;
mod views;
mod write;

use std::collections::VecDeque;

use parking_lot::MutexGuard;

pub use self::listen::{Audience, Published};
pub use self::mirror::Mirroring;
use self::notify::CommandEvents;
pub use self::notify::Naming;
pub use self::spill::Admission;
pub use self::touch::{Actor, Touch};

use crate::locked::Locked;
use crate::sizing::Sightings;
use crate::stripe::Stripe;
use crate::{
    DbIndex, HashSeed, Key, KeyHash, Keyspace, Miss, Seq, StagedString, StripeSet, UnixMillis,
};

/// A key holds another type than the command works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongType;

/// What becomes of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// They are applied, and encoded for the log.
    Logged,
    /// They are only applied: there is no log.
    Unlogged,
    /// They are not made, and [`Outcome::needs_leader`] says so. Even a read may need one, to
    /// delete a key that it found expired.
    ReadOnly,
}

/// The terms on which a piece of work runs.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub db: DbIndex,
    pub mode: Mode,
    /// A position known to be committed; it only saves looking for dependencies up to it.
    pub committed: Seq,
}

impl Access {
    /// For work that records nothing, and shows nothing that must wait for a commit.
    pub const UPKEEP: Access =
        Access { db: DbIndex::FIRST, mode: Mode::ReadOnly, committed: Seq(u64::MAX) };
}

/// Running totals of one [`Scratch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub hits: u64,
    pub misses: u64,
    pub changes: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
    pub evicted_keys: u64,
}

impl Counters {
    #[inline(always)]
    fn count_lookup(&mut self, is_found: bool) {
        *(if is_found { &mut self.hits } else { &mut self.misses }) += 1;
    }
}

/// What one thread's successive [`Db`]s reuse.
pub struct Scratch {
    effects: Vec<u8>,
    written: Vec<KeyHash>,
    woken: VecDeque<(DbIndex, KeyHash)>,
    published: Vec<Published>,
    events: Option<CommandEvents>,
    trail: Vec<Touch>,
    noted_bytes: usize,
    random: fastrand::Rng,
    pub(crate) sightings: Sightings,
    /// See [`Db::let_give_way`].
    rerun_seed: Option<u64>,
    misses: Vec<Miss>,
    pub counters: Counters,
    /// Whether its work is that of the server whose data is being mirrored.
    pub speaks_for_source: bool,
    /// For the next request, which must name the key and database that it was made for.
    pub staged: Option<Box<StagedString>>,
}

impl Scratch {
    pub fn new(random_seed: u64) -> Scratch {
        Scratch {
            effects: Vec::new(),
            written: Vec::new(),
            woken: VecDeque::new(),
            published: Vec::new(),
            events: None,
            trail: Vec::new(),
            noted_bytes: 0,
            random: fastrand::Rng::with_seed(random_seed),
            sightings: Sightings::default(),
            rerun_seed: None,
            misses: Vec::new(),
            counters: Counters::default(),
            speaks_for_source: false,
            staged: None,
        }
    }
}

/// What a finished piece of work asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome {
    /// Nothing that the work produced may be shown before this record has committed.
    pub depends_on: Seq,
    /// The work ran in [`Mode::ReadOnly`] and needed a change: its result must be thrown away.
    pub needs_leader: bool,
}

/// The locked stripes of one command, transaction or script, whose changes make one atomic record.
///
/// It may touch only keys of the stripes that it locked; whatever concerns a whole database needs
/// all of them. Time stands still while it lives.
pub struct Db<'a> {
    keyspace: &'a Keyspace,
    locked: Locked<'a>,
    scratch: &'a mut Scratch,
    access: Access,
    now: UnixMillis,
    outcome: Outcome,
    /// Whether keys were changed without being named, as by a flush.
    swept: bool,
    /// Whether keys were deleted without being noted as written.
    purged: bool,
    shows_time: bool,
    actor: Actor,
}

impl<'a> Db<'a> {
    #[inline(always)]
    pub(crate) fn new(keyspace: &'a Keyspace, access: Access, scratch: &'a mut Scratch) -> Self {
        debug_assert!(scratch.effects.is_empty(), "a Db that changed something was not finished");
        let outcome = Outcome { depends_on: Seq::NONE, needs_leader: false };
        let (locked, now) = (Locked::default(), UnixMillis::default());
        Db {
            keyspace,
            locked,
            scratch,
            access,
            now,
            outcome,
            swept: false,
            purged: false,
            shows_time: false,
            actor: Actor::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn acquire(
        &mut self,
        stripes: StripeSet,
        lock: impl Fn(usize) -> Option<MutexGuard<'a, Stripe>>,
    ) -> bool {
        let has_all = self.locked.acquire(stripes, lock);
        // The time is read under the locks, so that it never goes back for any one key.
        self.now = self.keyspace.now();
        has_all
    }

    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// Chance, to be resolved before it becomes an effect.
    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.scratch.random
    }

    #[inline]
    pub fn seed(&self) -> &'a HashSeed {
        self.keyspace.seed()
    }

    #[inline]
    pub fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.keyspace.seed().key(bytes)
    }

    #[inline]
    pub fn selected(&self) -> DbIndex {
        self.access.db
    }

    pub fn select(&mut self, db: DbIndex) {
        self.access.db = db;
    }

    /// Does `work` in another database.
    pub fn within<T>(&mut self, db: DbIndex, work: impl FnOnce(&mut Self) -> T) -> T {
        let selected = std::mem::replace(&mut self.access.db, db);
        let result = work(self);
        self.access.db = selected;
        result
    }

    /// For a mode that can only be known under the locks. Call it before any change.
    #[inline]
    pub fn set_mode(&mut self, mode: Mode) {
        self.access.mode = mode;
    }

    #[inline]
    pub fn counters(&mut self) -> &mut Counters {
        &mut self.scratch.counters
    }

    /// Whether there are effects to log.
    pub fn has_effects(&self) -> bool {
        !self.scratch.effects.is_empty()
    }

    /// The memory that they take until then.
    pub fn effect_bytes(&self) -> usize {
        self.scratch.effects.len() + size_of_val(&*self.scratch.written)
    }

    /// Ends the work and releases its locks. If it changed anything, `log` is first called with
    /// its time and encoded effects, and gives the record its place in the order.
    #[inline(always)]
    pub fn finish(mut self, log: impl FnOnce(UnixMillis, &[u8]) -> Seq) -> Outcome {
        self.seal(|time, effects| log(time, effects))
    }

    /// As [`Db::finish`], but the locks last until it is dropped, and `log` may keep the buffer.
    #[inline(always)]
    pub fn seal(&mut self, log: impl FnOnce(UnixMillis, &mut Vec<u8>) -> Seq) -> Outcome {
        const EFFECT_BYTES_KEPT: usize = 64 << 10;
        if self.has_effects() {
            let is_roomy = self.scratch.effects.capacity() > EFFECT_BYTES_KEPT;
            if self.keyspace.tap.is_open() {
                self.keyspace.tap.handle_record(&self.scratch.effects, &self.locked, self.seed());
            }
            let seq = log(self.now, &mut self.scratch.effects);
            for hash in self.scratch.written.drain(..) {
                self.locked.stripe_mut(hash.stripe()).recent.note(hash, seq);
            }
            if self.purged {
                let stripes = self.locked.set().iter();
                stripes.for_each(|index| self.locked.stripe_mut(index).recent.note_purge(seq));
            }
            if self.swept {
                self.locked.all_mut().for_each(|stripe| stripe.recent.note_sweeping(seq));
            }
            self.scratch.effects.clear();
            if is_roomy {
                (self.scratch.effects, self.scratch.written) = Default::default();
            }
            self.outcome.depends_on = seq;
        }
        self.outcome
    }
}
