//! A reply to `CHANGES READ`, being filled.

use std::ops::Range;

use cluster::GroupId;
use keyspace::codec::Malformed;
use keyspace::{DbIndex, SlotSet, UnixMillis};
use wire::{Protocol, Reply};

use super::change::{self, Seen};
use super::cursor::Position;
use super::feeder::Turn;
use super::{Cursor, Filter};

/// A page that is this big takes no further record.
const FULL_BYTES: usize = 256 << 10;
/// One that is this big ends even within a record.
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Page {
    /// After all that has been looked at.
    pub cursor: Cursor,
    pub filter: Filter,
    most_changes: usize,
    protocol: Protocol,
    changes: usize,
    bytes: Vec<u8>,
}

impl Page {
    pub fn new(cursor: Cursor, filter: Filter, most_changes: usize, protocol: Protocol) -> Page {
        Page { cursor, filter, most_changes, protocol, changes: 0, bytes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.changes == 0
    }

    pub fn is_full(&self) -> bool {
        self.changes >= self.most_changes || self.bytes.len() >= FULL_BYTES
    }

    /// Adds what is left of the record that lies at `span`. Gives the position that it has reached.
    pub fn add_record(
        &mut self,
        (time, effects): (UnixMillis, &[u8]),
        group: GroupId,
        span: Range<Position>,
        turn: &mut Turn<'_>,
    ) -> Result<Position, Malformed> {
        turn.spend(self.filter.cost_bytes(effects.len()) - effects.len());
        let mut steps =
            change::steps(effects).skip(span.start.step as usize).zip(span.start.step..);
        let mut next = self.next_shown(&mut steps)?;
        while let Some((seen, step)) = next {
            next = self.next_shown(&mut steps)?;
            let after =
                if next.is_some() { Position { step: step + 1, ..span.start } } else { span.end };
            self.cursor.advance(group, after);
            turn.spend(self.add(&seen, time, next.is_none()));
            if self.bytes.len() >= MAX_BYTES {
                return Ok(after);
            }
        }
        Ok(span.end)
    }

    /// Adds what is left of the part of a snapshot that the cursor is in. Says whether it all fitted.
    pub fn add_part(
        &mut self,
        (time, effects): (UnixMillis, &[u8]),
        turn: &mut Turn<'_>,
    ) -> Result<bool, Malformed> {
        let first = self.cursor.bookmark.as_ref().map_or(0, |bookmark| bookmark.step);
        let mut steps = change::steps(effects).skip(first as usize).zip(first..);
        while let Some((seen, step)) = self.next_shown(&mut steps)? {
            if self.is_full() {
                return Ok(false);
            }
            self.cursor.bookmark.iter_mut().for_each(|bookmark| bookmark.step = step + 1);
            turn.spend(self.add(&seen, time, false));
        }
        Ok(true)
    }

    /// Adds the loss of some slots' keys, which the cursor has just passed.
    pub fn add_flush(&mut self, slots: SlotSet, time: UnixMillis) {
        if let Some(flush) = self.filter.apply(Seen::Flush(DbIndex::FIRST, Some(slots))) {
            self.add(&flush, time, true);
        }
    }

    /// Adds the beginning or the end of a snapshot, which every reader sees.
    pub fn add_mark(&mut self, mark: Seen<'_>, time: UnixMillis) {
        self.add(&mark, time, self.cursor.bookmark.is_none());
    }

    fn next_shown<'a>(
        &self,
        steps: &mut impl Iterator<Item = (Result<Option<Seen<'a>>, Malformed>, u64)>,
    ) -> Result<Option<(Seen<'a>, u64)>, Malformed> {
        for (seen, step) in steps {
            if let Some(shown) = seen?.and_then(|seen| self.filter.apply(seen)) {
                return Ok(Some((shown, step)));
            }
        }
        Ok(None)
    }

    /// Gives the bytes that it took.
    fn add(&mut self, seen: &Seen<'_>, time: UnixMillis, is_last: bool) -> usize {
        let before = self.bytes.len();
        seen.write(&self.cursor, time, is_last, &mut Reply::new(&mut self.bytes, self.protocol));
        self.changes += 1;
        self.bytes.len() - before
    }

    pub fn finish(&self, has_more: bool) -> Vec<u8> {
        let mut reply = Vec::with_capacity(self.bytes.len() + 128);
        let mut out = Reply::new(&mut reply, self.protocol);
        out.array(3);
        out.bulk(self.cursor.to_string());
        out.array(self.changes);
        out.raw(&self.bytes);
        out.boolean(has_more);
        reply
    }
}
