//! The records of one group's log, from a position on.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cluster::GroupId;
use commands::Error;
use keyspace::UnixMillis;
use keyspace::codec::Malformed;

use super::cursor::Position;
use super::feeder::{Halt, Poll, Turn};
use crate::Node;
use crate::group::records::{self, Assembler};

impl From<Malformed> for Halt {
    fn from(_: Malformed) -> Halt {
        Error::new("ERR The log has a record that this node cannot read").into()
    }
}

pub(super) struct Track {
    pub group: GroupId,
    /// This process's replica.
    pub own: Option<Arc<Node>>,
    pub position: Position,
    /// The index of the first entry that it has not taken.
    next: u64,
    assembler: Assembler,
    /// The entry of whole records that the position is in, if that has been taken.
    entry: Bytes,
    records: Vec<(UnixMillis, Range<usize>)>,
}

impl Track {
    pub fn new(root: &Node, group: GroupId, position: Position) -> Track {
        let (assembler, entry, records) = Default::default();
        let own = root.replica_of(group);
        Track { group, own, position, next: position.entry, assembler, entry, records }
    }

    /// Whether every record that is complete at `index` has been passed.
    pub fn has_passed(&self, index: u64) -> bool {
        self.next > index && self.record().is_none()
    }

    pub fn is_within_record(&self) -> bool {
        self.assembler.is_within_record()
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
        }
        self.position = position;
    }

    /// Takes entries until there is a record at the position.
    pub fn load(&mut self, turn: &mut Turn<'_>) -> Poll<()> {
        while self.record().is_none() {
            turn.go_on()?;
            let (root, source) = (turn.root, (self.group, self.own.as_deref()));
            let (term, entry) = root.feed.shelf.entry(source, self.next, turn)?;
            if self.is_within_record() {
                turn.take_time()?;
            }
            self.next += 1;
            // Where a log begins or ends is no concern of a long record's.
            if (self.is_within_record() || !records::continues(&entry))
                && let Some(whole) = self.assembler.add(term, entry)?
            {
                self.split(whole)?;
            }
            if self.record().is_none() && !self.is_within_record() {
                self.move_to(Position::at(self.next));
            }
        }
        Ok(())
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
