//! The log as it is read: recent entries from memory, older ones from disk.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use keyspace::codec::Reader;
use parking_lot::{Mutex, MutexGuard};
use storage::{Entry, EntryMeta, Location, LogReader};

use crate::probe::{self, Path};
use crate::{Checkpoint, Error, Membership, Result};

// Stored kinds of entry: never change or reuse one.
pub(crate) const RECORDS: u8 = 0;
pub(crate) const MEMBERSHIP: u8 = 1;

/// An entry's place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub index: u64,
    pub term: u64,
}

pub(crate) struct Slot {
    pub term: u64,
    pub kind: u8,
    pub bytes: u32,
    /// None until it is on disk.
    pub location: Option<Location>,
    /// None once it is only on disk. Memberships always stay.
    pub data: Option<Bytes>,
}

impl Slot {
    /// With its term. None if they are only on disk.
    fn records(&self) -> Option<(u64, Bytes)> {
        let data = self.data.as_ref()?;
        Some((self.term, if self.kind == RECORDS { data.clone() } else { Bytes::new() }))
    }
}

/// A wish that the log be kept from an index on, as far back as that takes `most_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub from: u64,
    pub most_bytes: u64,
}

/// Changed only by the replica.
pub(crate) struct Window {
    /// The position just before the first slot.
    pub base: Position,
    slots: VecDeque<Slot>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// Records up to here are only on disk.
    evicted: u64,
    cached_bytes: usize,
    pub unsynced_bytes: usize,
}

pub struct Entries {
    window: Mutex<Window>,
    reader: LogReader,
}

impl Entries {
    pub(crate) fn recovered(
        reader: LogReader,
        checkpoint: Option<Arc<Checkpoint>>,
        stored: Vec<EntryMeta>,
    ) -> Result<Entries> {
        let mut base = checkpoint.as_ref().map(|found| found.position()).unwrap_or_default();
        let mut stored = stored.into_iter().peekable();
        // The term before the first entry is unknown, so that entry can only serve as the base.
        if let Some(first) = stored.next_if(|first| first.index <= base.index) {
            base = Position { index: first.index, term: first.term };
        }
        let mut slots = VecDeque::new();
        for EntryMeta { term, kind, bytes, location, .. } in stored {
            let data = (kind == MEMBERSHIP).then(|| reader.read(location)).transpose()?;
            let data = data.map(|entry| entry.data);
            slots.push_back(Slot { term, kind, bytes, location: Some(location), data });
        }
        let evicted = base.index + slots.len() as u64;
        let window =
            Window { base, slots, checkpoint, evicted, cached_bytes: 0, unsynced_bytes: 0 };
        Ok(Entries { window: Mutex::new(window), reader })
    }

    pub(crate) fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock()
    }

    pub fn checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.window().checkpoint.clone()
    }

    /// The records that are in memory.
    pub fn cached_bytes(&self) -> usize {
        self.window().cached_bytes
    }

    /// The membership after every entry up to `index`, which is at or past the checkpoint.
    pub fn membership_at(&self, index: u64) -> Result<Membership> {
        self.window().membership_at(index)
    }

    /// Of the oldest entry, or with none, of the next.
    pub fn first_index(&self) -> u64 {
        self.window().base.index + 1
    }

    /// As [`Entries::records`], if that needs no disk.
    pub fn records_in_memory(&self, index: u64) -> Option<(u64, Bytes)> {
        self.window().get(index)?.records()
    }

    /// The term and records of an entry; other kinds of entry have no records. None if it is no
    /// longer in the log, and the checkpoint stands for it. It may wait for the disk.
    pub fn records(&self, index: u64) -> Result<Option<(u64, Bytes)>> {
        let window = self.window();
        let Some(slot @ &Slot { term, location, .. }) = window.get(index) else { return Ok(None) };
        if let Some(records) = slot.records() {
            return Ok(Some(records));
        }
        drop(window);
        match self.reader.read(location.expect("an entry is in memory until it is on disk")) {
            Ok(entry) => Ok(Some((term, entry.data))),
            Err(storage::Error::Trimmed) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Window {
    pub fn last_index(&self) -> u64 {
        self.base.index + self.slots.len() as u64
    }

    pub fn get(&self, index: u64) -> Option<&Slot> {
        self.slots.get(index.checked_sub(self.base.index + 1)? as usize)
    }

    fn get_mut(&mut self, index: u64) -> Option<&mut Slot> {
        self.slots.get_mut(index.checked_sub(self.base.index + 1)? as usize)
    }

    pub fn term(&self, index: u64) -> Option<u64> {
        if index == self.base.index { Some(self.base.term) } else { Some(self.get(index)?.term) }
    }

    pub fn membership_at(&self, index: u64) -> Result<Membership> {
        let slots = (self.base.index + 1..=index).rev().filter_map(|index| self.get(index));
        match slots.filter(|slot| slot.kind == MEMBERSHIP).find_map(|slot| slot.data.as_ref()) {
            Some(data) => decode_membership(data),
            None => Ok(self.checkpoint.as_ref().map(|c| c.membership.clone()).unwrap_or_default()),
        }
    }

    /// The earliest index, not before `wanted`, from which the log takes at most `budget_bytes`.
    pub fn affordable_from(&self, wanted: u64, budget_bytes: u64) -> u64 {
        let (mut from, mut bytes) = (self.last_index() + 1, 0);
        while let Some(slot) = self.get(from - 1).filter(|_| from > wanted) {
            bytes += u64::from(slot.bytes).next_multiple_of(storage::BLOCK_BYTES as u64);
            if bytes > budget_bytes {
                break;
            }
            from -= 1;
        }
        from
    }

    /// Adds an entry, in the place of any from its index on.
    pub fn push(&mut self, entry: &Entry) {
        while self.last_index() >= entry.index {
            let replaced = self.slots.pop_back().expect("no entry reaches into the checkpoint");
            self.forget(&replaced);
            probe::reach(Path::EntriesReplaced);
        }
        self.evicted = self.evicted.min(entry.index - 1);
        let Entry { term, kind, ref data, .. } = *entry;
        self.cached_bytes += if kind == RECORDS { data.len() } else { 0 };
        self.unsynced_bytes += data.len();
        let bytes = data.len() as u32;
        self.slots.push_back(Slot { term, kind, bytes, location: None, data: Some(data.clone()) });
    }

    /// Notes where an entry was written, unless it has been replaced since.
    pub fn locate(&mut self, position: Position, location: Location) {
        if let Some(slot) = self.get_mut(position.index).filter(|slot| slot.term == position.term)
            && slot.location.replace(location).is_none()
        {
            self.unsynced_bytes -= slot.bytes as usize;
        }
    }

    /// Frees the memory of synced records up to `unwanted`, while more than `tail_bytes` are left.
    /// It frees more if the cache is too big.
    pub fn evict(&mut self, unwanted: u64, tail_bytes: u64, cache_bytes: u64) {
        self.evicted = self.evicted.max(self.base.index);
        while (self.evicted < unwanted && self.cached_bytes as u64 >= tail_bytes)
            || self.cached_bytes as u64 > cache_bytes
        {
            let next = self.get_mut(self.evicted + 1).filter(|slot| slot.location.is_some());
            let Some(slot) = next else { break };
            if slot.kind == RECORDS {
                self.cached_bytes -= slot.data.take().map_or(0, |data| data.len());
            }
            self.evicted += 1;
        }
    }

    pub fn trim_through(&mut self, index: u64) {
        while self.base.index < index {
            let Some(slot) = self.slots.pop_front() else { break };
            self.base = Position { index: self.base.index + 1, term: slot.term };
            self.forget(&slot);
        }
    }

    /// Replaces the whole log by a checkpoint.
    pub fn reset_to(&mut self, checkpoint: Arc<Checkpoint>) {
        self.trim_through(u64::MAX);
        self.base = checkpoint.position();
        self.evicted = self.base.index;
        self.checkpoint = Some(checkpoint);
    }

    fn forget(&mut self, slot: &Slot) {
        let bytes = slot.bytes as usize;
        self.cached_bytes -= if slot.kind == RECORDS && slot.data.is_some() { bytes } else { 0 };
        self.unsynced_bytes -= if slot.location.is_none() { bytes } else { 0 };
    }
}

pub(crate) fn decode_membership(data: &[u8]) -> Result<Membership> {
    Membership::decode(&mut Reader(data))
        .or(Err(Error::Unreadable("a membership entry of the log".to_owned())))
}
