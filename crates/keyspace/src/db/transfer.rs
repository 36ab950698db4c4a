//! A leader's work on slots that are moving. All of it needs all stripes, and no listener hears of it.

use std::sync::atomic::Ordering::Relaxed;

use super::Db;
use crate::codec::Reader;
use crate::transfer::{MARK, Tap};
use crate::{
    Cause, Change, Consignment, Effect, Key, Place, Prefetch, SlotSet, SlotStanding, SlotWalk,
    StripeSet, Unloadable, patiently,
};

/// A step of discarding ends with the segment in which it reaches this many keys.
const DISCARDED_KEYS: usize = 512;
/// How many effects ahead a lookup is prepared.
const LOOKAHEAD: usize = 8;

impl Db<'_> {
    /// Makes this work a record of a move's own, even if it changes nothing. Call it first.
    pub fn mark_as_move(&mut self) {
        if !self.has_effects() {
            MARK.encode(&mut self.scratch.effects);
        }
    }

    /// Counts the times that keys were changed without being named. No move outlasts one.
    pub fn sweeps(&self) -> u64 {
        self.keyspace.sweeps.load(Relaxed)
    }

    pub(super) fn note_sweep(&mut self) {
        self.keyspace.sweeps.fetch_add(1, Relaxed);
        if self.keyspace.tap.is_open() {
            self.close_tap();
        }
    }

    /// It takes the place of any earlier tap.
    pub fn open_tap(&mut self, slots: &SlotSet) {
        self.keyspace.tap.set(Some(Tap::new(slots)));
    }

    pub fn close_tap(&mut self) {
        self.keyspace.tap.set(None);
    }

    /// Has the tap copy some more keys, and says whether any are left.
    pub fn copy_step(&mut self) -> bool {
        self.keyspace.tap.lock().as_mut().is_some_and(|tap| tap.copy_step(&self.locked))
    }

    /// Takes what the tap holds. None if a flush or too many changes have broken it.
    pub fn drain_tap(&mut self) -> Option<Consignment> {
        self.keyspace.tap.lock().as_mut().map(|tap| std::mem::take(&mut tap.held))
    }

    /// Applies and records a parcel of another keyspace's [`Consignment`]. After an error, it has
    /// recorded the part that it applied.
    pub fn take_in(&mut self, parcel: &[u8]) -> Result<(), Unloadable> {
        self.mark_as_move();
        let (seed, mut reader, mut steps) = (self.seed(), Reader(parcel), Vec::new());
        while !reader.is_empty() {
            let effect = Effect::decode(&mut reader)?;
            let (Effect::Key(to, _) | Effect::Move { to, .. } | Effect::Copy { to, .. }) = effect
            else {
                return Err(crate::codec::Malformed.into());
            };
            steps.push((effect, to.db, seed.key(to.key), parcel.len() - reader.0.len()));
        }
        let mut applied_bytes = 0;
        let applied = patiently(|| {
            for (at, &(ref effect, db, key, end)) in steps.iter().enumerate() {
                if let Some(&(_, db, ahead, _)) = steps.get(at + LOOKAHEAD) {
                    let stripe = self.locked.stripe(ahead.hash.stripe());
                    stripe.prefetch(db, ahead.hash, Prefetch::Bucket);
                }
                match effect {
                    Effect::Key(_, change) => self.locked.table_of(db, key).apply(key, change),
                    _ => self.locked.apply(effect, seed),
                }
                applied_bytes = end;
            }
        });
        self.scratch.effects.extend_from_slice(&parcel[..applied_bytes]);
        self.used_bytes(StripeSet::ALL);
        Ok(applied?)
    }

    /// Deletes some keys of the slots that `walk` has ahead, but only of foreign ones.
    pub fn discard_step(&mut self, walk: &mut SlotWalk) {
        let mut found = Vec::new();
        while found.len() < DISCARDED_KEYS && !walk.is_done() {
            walk.step(&self.locked, |table, from @ (db, _), slots| {
                table
                    .list_segment(from, slots, |key| found.push((db, key.bytes.to_vec(), key.hash)))
            });
        }
        for (db, name, hash) in found {
            let (key, change) = (Key { bytes: &name, hash }, Change::Delete(Cause::Command));
            if self.standing(key.hash.slot()) == SlotStanding::Foreign {
                self.mark_as_move();
                Effect::Key(Place { db, key: &name }, change).encode(&mut self.scratch.effects);
                self.locked.table_of(db, key).apply(key, &change);
            }
        }
        self.used_bytes(StripeSet::ALL);
    }

    /// Ends the watches on keys of `slots`, which may have been written while they were elsewhere.
    pub fn forget_marks(&mut self, slots: &SlotSet) {
        self.locked.all_mut().for_each(|stripe| stripe.marks.forget(slots));
    }
}
