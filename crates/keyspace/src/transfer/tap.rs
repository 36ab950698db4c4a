//! Copies keys, and follows those that it has copied.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::{Consignment, SlotWalk, is_move_record};
use crate::locked::Locked;
use crate::{
    Cause, Change, DbIndex, Effect, Effects, HashSeed, Place, SlotSet, SnapshotSlice,
    goes_with_its_slot,
};

/// A tap that holds more than this is given up, since writes are outrunning the move.
const MAX_HELD_BYTES: usize = 256 << 20;

/// Where a keyspace has its one tap. That is opened and closed under all locks.
#[derive(Default)]
pub(crate) struct TapPoint {
    is_open: AtomicBool,
    tap: Mutex<Option<Tap>>,
}

pub(crate) struct Tap {
    walk: SlotWalk,
    pub held: Consignment,
}

impl TapPoint {
    pub fn set(&self, tap: Option<Tap>) {
        self.is_open.store(tap.is_some(), Relaxed);
        *self.tap.lock() = tap;
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn lock(&self) -> MutexGuard<'_, Option<Tap>> {
        self.tap.lock()
    }

    /// Takes a record that has been applied, while its locks are still held.
    #[cold]
    pub fn handle_record(&self, effects: &[u8], locked: &Locked<'_>, seed: &HashSeed) {
        if !is_move_record(effects) {
            self.lock().take_if(|tap| {
                tap.follow(effects, locked, seed);
                tap.held.change_bytes() > MAX_HELD_BYTES
            });
        }
    }
}

impl Tap {
    pub fn new(slots: &SlotSet) -> Tap {
        let mut walk = SlotWalk::default();
        walk.add(slots);
        Tap { walk, held: Consignment::default() }
    }

    /// Copies a slice of keys, and says whether any are left.
    pub fn copy_step(&mut self, locked: &Locked<'_>) -> bool {
        let mut slice = SnapshotSlice::default();
        while !slice.is_full() && !self.walk.is_done() {
            self.walk
                .step(locked, |table, from, slots| table.copy_segment(from, slots, &mut slice));
        }
        self.held.add_copies(slice);
        !self.walk.is_done()
    }

    /// A key that gets its value from one that the destination lacks is copied anew, as the record
    /// leaves it. What the record does to it in between is left out.
    fn follow(&mut self, effects: &[u8], locked: &Locked<'_>, seed: &HashSeed) {
        let Tap { walk, held } = self;
        let is_copied = |Place { db, key }: Place<'_>| {
            goes_with_its_slot(db, key) && walk.has_passed(db, seed.hash(key))
        };
        let mut outdated = BTreeSet::<(DbIndex, &[u8])>::new();
        for effect in Effects::new(effects).flatten() {
            let is_followed = |it: Place<'_>| is_copied(it) && !outdated.contains(&(it.db, it.key));
            match effect {
                Effect::Key(place, _) if is_followed(place) => held.add_change(&effect),
                Effect::Move { from, to } | Effect::Copy { from, to } => {
                    match (is_followed(from), is_followed(to)) {
                        (true, true) => held.add_change(&effect),
                        (false, true) => _ = outdated.insert((to.db, to.key)),
                        (true, false) if matches!(effect, Effect::Move { .. }) => {
                            held.add_change(&Effect::Key(from, Change::Delete(Cause::Command)))
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        for (db, key) in outdated {
            held.add_change(&Effect::Key(Place { db, key }, Change::Delete(Cause::Command)));
            let (key, mut slice) = (seed.key(key), SnapshotSlice::default());
            let table = locked.stripe(key.hash.stripe()).table(db);
            table.into_iter().for_each(|table| table.copy_key(db, key, &mut slice));
            held.add_copies(slice);
        }
    }
}
