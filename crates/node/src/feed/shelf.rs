//! Committed entries of any group. What had to be read from a disk or fetched from another node is
//! kept for a while, so readers that are near each other share the work.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use cluster::GroupId;
use commands::Error;
use consensus::Moment;
use parking_lot::Mutex;

use super::call::{Call, SILENCE, UNEXPECTED};
use super::feeder::{Halt, Poll, Turn};
use super::message::{Answer, Question};
use super::track::Assembly;
use crate::Node;

const SHELF_BYTES: usize = 8 << 20;
/// What an entry costs besides its records: to keep or to look at, and to read from the disk.
const ENTRY_BYTES: usize = 128;
const READ_BYTES: usize = 1024;
/// A replica that has not known of a leader for this long may be missing changes.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

/// A term and records.
pub(super) type Entry = (u64, Bytes);
type Address = (GroupId, u64);

#[derive(Default)]
struct Kept {
    entries: BTreeMap<Address, Entry>,
    arrivals: VecDeque<Address>,
    bytes: usize,
}

impl Kept {
    fn insert(&mut self, address: Address, entry: &Entry) {
        if self.entries.insert(address, entry.clone()).is_none() {
            self.arrivals.push_back(address);
            self.bytes += ENTRY_BYTES + entry.1.len();
        }
        while self.bytes > SHELF_BYTES
            && let Some((_, records)) =
                self.arrivals.pop_front().and_then(|it| self.entries.remove(&it))
        {
            self.bytes -= ENTRY_BYTES + records.len();
        }
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    kept: Mutex<Kept>,
    /// Each with when a reader last waited for it.
    fetches: Mutex<BTreeMap<Address, (Call, Moment)>>,
    /// By their first entries.
    assemblies: Mutex<BTreeMap<Address, Weak<Mutex<Assembly>>>>,
}

impl Shelf {
    /// `own` is this process's replica of the group, if it has one.
    pub fn entry(
        &self,
        (group, own): (GroupId, Option<&Node>),
        index: u64,
        turn: &mut Turn<'_>,
    ) -> Poll<Entry> {
        let found = match own {
            Some(node) if index <= node.group.applied.load(SeqCst) => {
                self.own_entry(node, index, turn)?
            }
            Some(node) if is_in_touch(node) => return Err(Halt::Waiting),
            _ => self.kept_entry((group, index), turn),
        };
        found.map_or_else(|| self.fetch((group, index), turn), Ok)
    }

    /// Of an index that `node` has applied. None if its log has been trimmed.
    pub fn own_entry(&self, node: &Node, index: u64, turn: &mut Turn<'_>) -> Poll<Option<Entry>> {
        let Some(log) = node.shipping.entries.get() else { return Ok(None) };
        if let Some(entry) = log.records_in_memory(index) {
            turn.spend(ENTRY_BYTES + entry.1.len());
            return Ok(Some(entry));
        }
        let kept = self.kept_entry((node.group_id, index), turn);
        if kept.is_some() || index < log.first_index() {
            return Ok(kept);
        }
        turn.take_time()?;
        let read = log.records(index).map_err(|error| Error::from(format!("ERR {error}")))?;
        Ok(read.inspect(|entry| {
            turn.spend(READ_BYTES + entry.1.len());
            self.kept.lock().insert((node.group_id, index), entry);
        }))
    }

    /// Of the long record that begins at `address`.
    pub fn assembly(&self, address: Address) -> Arc<Mutex<Assembly>> {
        let mut assemblies = self.assemblies.lock();
        assemblies.retain(|_, assembly| assembly.strong_count() > 0);
        assemblies.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let assembly = Arc::new(Mutex::new(Assembly::new(address.1)));
            assemblies.insert(address, Arc::downgrade(&assembly));
            assembly
        })
    }

    fn kept_entry(&self, address: Address, turn: &mut Turn<'_>) -> Option<Entry> {
        let entry = self.kept.lock().entries.get(&address).cloned();
        entry.inspect(|(_, records)| turn.spend(ENTRY_BYTES + records.len()))
    }

    fn fetch(&self, address @ (group, first): Address, turn: &mut Turn<'_>) -> Poll<Entry> {
        let (mut fetches, now) = (self.fetches.lock(), turn.now);
        loop {
            let begin = || (Call::new(group, Question::Entries(first), now), now);
            let (call, awaited) = fetches.entry(address).or_insert_with(begin);
            // Its patience has been running out with nobody to send it again.
            if now.since(std::mem::replace(awaited, now)) > SILENCE {
                *call = begin().0;
            }
            let outcome = call.poll(turn);
            if !matches!(outcome, Err(Halt::Waiting)) {
                fetches.remove(&address);
            }
            let (_, Answer::Entries(entries)) = outcome? else { return Err(UNEXPECTED.into()) };
            let mut kept = self.kept.lock();
            for (entry, index) in entries.iter().zip(first..=u64::MAX) {
                kept.insert((group, index), entry);
            }
            if let Some(entry) = entries.into_iter().next() {
                turn.spend(ENTRY_BYTES + entry.1.len());
                return Ok(entry);
            }
        }
    }

    pub fn tidy(&self, now: Moment, is_idle: bool) {
        self.fetches.lock().retain(|_, (_, awaited)| now.since(*awaited) <= SILENCE);
        if is_idle {
            *self.kept.lock() = Kept::default();
        }
    }
}

/// Whether a replica can expect to hear of what commits.
pub(super) fn is_in_touch(node: &Node) -> bool {
    let (leader_seen, is_removed) = {
        let view = node.group.view.lock();
        (view.leader_seen, view.is_removed)
    };
    !is_removed && !node.is_retired() && node.host.now().since(leader_seen) < LEADER_PATIENCE
}
