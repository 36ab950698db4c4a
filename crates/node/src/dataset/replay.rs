//! The state that a snapshot and the records after it lead to.

use std::sync::Arc;

use consensus::{Error, Stored};
use flash::Flash;
use keyspace::codec::Malformed;
use keyspace::{
    Access, Damaged, Db, DbIndex, HashSeed, Keyspace, Mode, OWNERSHIP, STRIPES, Scratch, SlotSet,
    SnapshotSlice, StripeSet, UnixMillis, Unloadable,
};

use crate::Handover;
use crate::cluster::{HANDOVER, MAP_KEYS};
use crate::feed::{LINEAGE, SUBSCRIPTIONS};
use crate::group::records::{self, Assembler};
use crate::group::unloadable;
use crate::upstream::{CopyState, Upstream};

/// The keys of the system database that concern one group's nodes and links, and not its data.
const TIES: &[&[u8]] =
    &[b"receipt:", crate::upstream::KEY, MAP_KEYS, OWNERSHIP, HANDOVER, LINEAGE, SUBSCRIPTIONS];

const LEAST_SPILLED_BYTES: usize = 64;

/// It holds all of the data, as a node would. Nothing in it expires.
pub struct Replay {
    keyspace: Keyspace,
    scratch: Scratch,
    most_bytes: usize,
    /// When the records that it has applied gave which slots away.
    pub(super) cessions: Vec<(UnixMillis, SlotSet)>,
}

/// Where a [`Replay`] keeps the values that do not fit in `memory_bytes`.
pub struct Overflow {
    pub flash: Arc<Flash>,
    pub memory_bytes: usize,
}

impl Replay {
    pub fn new(seed: HashSeed, overflow: Overflow) -> Replay {
        let keyspace = Keyspace::with_flash(seed, Some(overflow.flash), LEAST_SPILLED_BYTES);
        Replay {
            keyspace,
            scratch: Scratch::new(0),
            most_bytes: overflow.memory_bytes,
            cessions: Vec::new(),
        }
    }

    /// Applies a directory's checkpoint, and its log up to the index `through`. Gives the time that
    /// it has reached.
    pub fn add_stored(&mut self, stored: &Stored, through: u64) -> consensus::Result<UnixMillis> {
        let mut reached = UnixMillis(0);
        let near = |index: u64| format!("the data near entry {index}");
        let (mut first, mut block, mut assembler) = (1, Vec::new(), Assembler::default());
        if let Some(checkpoint) = stored.entries.checkpoint() {
            (first, reached) = (checkpoint.position().index + 1, checkpoint.time);
            let mut number = 0;
            while checkpoint.file.read_block(number, &mut block)? {
                let mut rest = &block[..];
                while !rest.is_empty() {
                    let effects = keyspace::expand(&mut rest, Some(&stored.flash));
                    let added = effects.and_then(|effects| self.add_block(&effects));
                    added.map_err(|error| unloadable(error, near(first - 1)))?;
                }
                number += 1;
            }
        }
        for index in first..=through {
            let unreadable = || Error::Unreadable(near(index));
            let (term, entry) = stored.entries.records(index)?.ok_or_else(unreadable)?;
            let whole = assembler.add(term, entry).map_err(|Malformed| unreadable())?;
            let added = whole.map(|whole| self.add_records(&whole, UnixMillis(u64::MAX)));
            let added = added.transpose().map_err(|error| unloadable(error, near(index)))?;
            reached = added.and_then(|(time, _)| time).unwrap_or(reached);
        }
        Ok(reached)
    }

    /// Applies a block of effects from a snapshot, which may have been taken under another seed.
    pub fn add_block(&mut self, block: &[u8]) -> Result<(), Unloadable> {
        self.apply([block].into_iter())
    }

    fn apply<'r>(&mut self, records: impl Iterator<Item = &'r [u8]>) -> Result<(), Unloadable> {
        let mut db = self.lock();
        db.replay(records, 1)?;
        db.take_published();
        db.used_bytes(StripeSet::ALL);
        while db.litter().sweep() {}
        drop(db);
        Ok(self.keyspace.spill_now(self.most_bytes, &mut self.scratch)?)
    }

    /// Applies those of an entry's whole records that are no later than `until`. Gives the time of
    /// the last that was applied, and whether any was left.
    pub fn add_records(
        &mut self,
        entry: &[u8],
        until: UnixMillis,
    ) -> Result<(Option<UnixMillis>, bool), Unloadable> {
        let (mut due, mut reached) = (Vec::new(), None);
        let last = records::split(entry, |time, effects| {
            if time <= until {
                let cession = Handover::in_record(effects).filter(|it| !it.is_arrival);
                self.cessions.extend(cession.map(|it| (time, it.slots)));
                due.push(effects);
                reached = Some(time);
            }
        })?;
        self.apply(due.into_iter())?;
        Ok((reached, last > until))
    }

    /// Whether the data is part of a full copy from another server, and so nothing that ever was.
    pub fn is_half_copied(&mut self) -> bool {
        Upstream::read(&mut self.lock()).is_some_and(|it| it.copy == CopyState::Filling)
    }

    /// Whether it is of a cluster's group, and so has only some of the data.
    pub fn is_part_of_cluster(&mut self) -> bool {
        !self.ownership_record().is_empty()
    }

    pub(super) fn ownership_record(&mut self) -> Vec<u8> {
        let read = |db: &mut Db<'_>| Some(db.peek(db.key(OWNERSHIP))?.value.as_string()?.to_vec());
        self.lock().within(DbIndex::SYSTEM, read).unwrap_or_default()
    }

    /// Forgets what a new group must not inherit.
    pub fn cut_ties(&mut self) {
        self.delete_where(DbIndex::SYSTEM, |key| TIES.iter().any(|prefix| key.starts_with(prefix)));
    }

    pub(super) fn delete_where(&mut self, index: DbIndex, mut goes: impl FnMut(&[u8]) -> bool) {
        let (mut db, mut keys) = (self.lock(), Vec::new());
        db.select(index);
        db.for_each(|entry| keys.extend(goes(entry.key).then(|| entry.key.to_vec())));
        keys.iter().for_each(|key| _ = db.delete(db.key(key)));
    }

    pub fn keys(&mut self) -> usize {
        let mut db = self.lock();
        DbIndex::selectable().map(|index| db.census(index).keys).sum()
    }

    pub fn has_field_deadlines(&mut self) -> bool {
        self.lock().has_field_deadlines()
    }

    /// Gives `sink` each block of a snapshot, with its stripe.
    pub fn snapshot<E: From<Damaged>>(
        mut self,
        mut sink: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.lock().begin_snapshot();
        let mut slice = SnapshotSlice::default();
        for stripe in 0..STRIPES {
            let mut is_done = false;
            while !is_done {
                is_done = self.keyspace.snapshot_step(stripe, &mut slice);
                slice.drain_whole(|block| sink(stripe, block))?;
            }
        }
        Ok(())
    }

    fn lock(&mut self) -> Db<'_> {
        let access = Access { mode: Mode::Unlogged, ..Access::UPKEEP };
        self.keyspace.lock(StripeSet::ALL, access, &mut self.scratch)
    }
}
