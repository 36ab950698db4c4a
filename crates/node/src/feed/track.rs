//! The records of one group's log, from a position on.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cluster::GroupId;
use commands::Error;
use keyspace::UnixMillis;
use keyspace::codec::Malformed;
use parking_lot::Mutex;

use super::cursor::Position;
use super::feeder::{Halt, Poll, Turn};
use super::shelf::Entry;
use crate::Node;
use crate::group::records::{self, Assembler};

impl From<Malformed> for Halt {
    fn from(_: Malformed) -> Halt {
        Error::new("ERR The log has a record that this node cannot read").into()
    }
}

/// A record that spans entries, being put together. All who read it meanwhile share it.
pub(super) struct Assembly {
    assembler: Assembler,
    /// The index of the first entry that it has not taken.
    next: u64,
    /// Once it is over: the entry of whole records that it came to, if any.
    outcome: Option<Option<Bytes>>,
}

impl Assembly {
    pub fn new(first: u64) -> Assembly {
        Assembly { assembler: Assembler::default(), next: first, outcome: None }
    }
}

pub(super) struct Track {
    pub group: GroupId,
    /// This process's replica.
    pub own: Option<Arc<Node>>,
    pub position: Position,
    /// The index of the first entry that it has not taken.
    next: u64,
    /// The long record that the position is in.
    assembly: Option<Arc<Mutex<Assembly>>>,
    /// The entry of whole records that the position is in, if that has been taken.
    entry: Bytes,
    records: Vec<(UnixMillis, Range<usize>)>,
}

impl Track {
    pub fn new(root: &Node, group: GroupId, position: Position) -> Track {
        let (assembly, entry, records) = Default::default();
        let own = root.replica_of(group);
        Track { group, own, position, next: position.entry, assembly, entry, records }
    }

    /// Whether every record that is complete at `index` has been passed.
    pub fn has_passed(&self, index: u64) -> bool {
        self.next > index && self.record().is_none()
    }

    pub fn is_within_record(&self) -> bool {
        self.assembly.is_some() && self.records.is_empty()
    }

    /// Whether it is within a long record, or has one that it has not passed.
    pub fn has_long_record(&self) -> bool {
        self.assembly.is_some()
    }

    /// The time and the effects of the record at the position, once it has been loaded.
    pub fn record(&self) -> Option<(UnixMillis, &[u8])> {
        let (time, range) = self.records.get(usize::try_from(self.position.record).ok()?)?;
        Some((*time, &self.entry[range.clone()]))
    }

    /// The position after that record.
    pub fn position_after(&self) -> Position {
        match self.position.record + 1 {
            record if record < self.records.len() as u64 => {
                Position { record, step: 0, ..self.position }
            }
            _ => Position::at(self.next),
        }
    }

    pub fn move_to(&mut self, position: Position) {
        if position.entry != self.position.entry {
            self.records.clear();
            (self.assembly, self.entry) = Default::default();
        }
        self.position = position;
    }

    /// Takes entries until there is a record at the position.
    pub fn load(&mut self, turn: &mut Turn<'_>) -> Poll<()> {
        while self.record().is_none() {
            let whole = match self.assembly.clone() {
                Some(assembly) => self.assemble(&assembly, turn)?,
                None => {
                    let (_, entry) = self.entry_at(self.next, turn)?;
                    if records::begins(&entry) {
                        self.assembly =
                            Some(turn.root.feed.shelf.assembly((self.group, self.next)));
                        continue;
                    }
                    self.next += 1;
                    // Where a log begins or ends is no concern of a long record's.
                    Some(entry).filter(|it| !records::continues(it))
                }
            };
            if let Some(whole) = whole.filter(|it| !it.is_empty()) {
                self.split(whole)?;
            }
            if self.record().is_none() {
                self.move_to(Position::at(self.next));
            }
        }
        Ok(())
    }

    fn entry_at(&self, index: u64, turn: &mut Turn<'_>) -> Poll<Entry> {
        turn.go_on()?;
        turn.root.feed.shelf.entry((self.group, self.own.as_deref()), index, turn)
    }

    /// Only the rear feeder adds to an assembly, so none changes between its two locks.
    fn assemble(&mut self, assembly: &Mutex<Assembly>, turn: &mut Turn<'_>) -> Poll<Option<Bytes>> {
        loop {
            let next = match &*assembly.lock() {
                Assembly { outcome: Some(whole), next, .. } => {
                    self.next = *next;
                    return Ok(whole.clone());
                }
                unfinished => unfinished.next,
            };
            let (term, entry) = self.entry_at(next, turn)?;
            turn.take_time()?;
            let Assembly { assembler, next, outcome } = &mut *assembly.lock();
            let whole = assembler.add(term, entry)?;
            (*next, *outcome) = (*next + 1, (!assembler.is_within_record()).then_some(whole));
        }
    }

    fn split(&mut self, entry: Bytes) -> Result<(), Malformed> {
        records::split(&entry, |time, effects| {
            let start = effects.as_ptr().addr() - entry.as_ptr().addr();
            self.records.push((time, start..start + effects.len()));
        })?;
        self.entry = entry;
        Ok(())
    }
}
