//! How records fill log entries. A record is the time and the effects of one atomic piece of work.
//!
//! ```text
//! whole records:    0, then for each: time since the one before, length, effects
//! a record's start: 1, time, total length, effects
//! more of it:       2, effects
//! ```

use consensus::probe::{self, Path};
use keyspace::UnixMillis;
use keyspace::codec::{Malformed, Put, Reader};

/// The most effects in one entry. A longer record spans entries, and applies only when complete.
pub(super) const ENTRY_BYTES: usize = 256 << 10;

// Stored tags: never change or reuse one.
const WHOLE: u8 = 0;
const START: u8 = 1;
const MORE: u8 = 2;

/// An entry of whole records, being filled.
pub(super) struct EntryBuilder {
    pub bytes: Vec<u8>,
    time: UnixMillis,
}

impl EntryBuilder {
    pub fn with_capacity(bytes: usize) -> EntryBuilder {
        let mut bytes = Vec::with_capacity(bytes);
        bytes.push(WHOLE);
        EntryBuilder { bytes, time: UnixMillis(0) }
    }

    /// Times must not go back.
    #[inline]
    pub fn add(&mut self, time: UnixMillis, effects: &[u8]) {
        self.bytes.put_number(time.0 - self.time.0);
        self.bytes.put_bytes(effects);
        self.time = time;
    }
}

/// The entry that holds a long record's effects from `offset` on, and how many it holds.
pub(super) fn piece(time: UnixMillis, effects: &[u8], offset: usize) -> (Vec<u8>, usize) {
    let piece = &effects[offset..effects.len().min(offset + ENTRY_BYTES)];
    let mut entry = vec![if offset == 0 { START } else { MORE }];
    if offset == 0 {
        entry.put_number(time.0);
        entry.put_number(effects.len() as u64);
    }
    entry.extend_from_slice(piece);
    (entry, piece.len())
}

/// Whether an entry holds the start of a record that later ones complete.
pub(crate) fn begins(entry: &[u8]) -> bool {
    entry.first() == Some(&START)
}

/// Whether an entry holds more of a record that an earlier one began.
pub(crate) fn continues(entry: &[u8]) -> bool {
    entry.first() == Some(&MORE)
}

struct Partial {
    term: u64,
    time: UnixMillis,
    total_bytes: usize,
    effects: Vec<u8>,
}

/// Turns entries back into records.
#[derive(Default)]
pub(crate) struct Assembler {
    partial: Option<Partial>,
}

impl Assembler {
    /// Whether a record has begun and not ended.
    pub fn is_within_record(&self) -> bool {
        self.partial.is_some()
    }

    /// Takes the next entry, and gives an entry of the whole records that it completes, if any.
    pub fn add(
        &mut self,
        term: u64,
        entry: bytes::Bytes,
    ) -> Result<Option<bytes::Bytes>, Malformed> {
        // A leader that was deposed within a record never finished it.
        self.partial.take_if(|partial| partial.term != term);
        let Some((&tag, rest)) = entry.split_first() else { return Ok(None) };
        let mut reader = Reader(rest);
        let partial = match (tag, &mut self.partial) {
            (WHOLE, None) => return Ok(Some(entry)),
            (START, None) => {
                let (time, total_bytes) = (UnixMillis(reader.number()?), reader.narrow()?);
                self.partial.insert(Partial { term, time, total_bytes, effects: Vec::new() })
            }
            (MORE, Some(partial)) => partial,
            _ => return Err(Malformed),
        };
        partial.effects.extend_from_slice(reader.0);
        let complete = self.partial.take_if(|partial| partial.effects.len() >= partial.total_bytes);
        Ok(complete.map(|Partial { time, mut effects, .. }| {
            probe::reach(Path::LongRecordAssembled);
            let mut header = vec![WHOLE];
            header.put_number(time.0);
            header.put_number(effects.len() as u64);
            effects.splice(..0, header);
            effects.into()
        }))
    }
}

/// Shows the time and effects of each record in an entry of whole records. Gives the last time.
pub(crate) fn split<'a>(
    entry: &'a [u8],
    mut visit: impl FnMut(UnixMillis, &'a [u8]),
) -> Result<UnixMillis, Malformed> {
    let (mut reader, mut time) = (Reader(entry.get(1..).ok_or(Malformed)?), 0u64);
    while !reader.is_empty() {
        time = time.checked_add(reader.number()?).ok_or(Malformed)?;
        visit(UnixMillis(time), reader.bytes()?);
    }
    Ok(UnixMillis(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(effects: &[u8]) -> Vec<bytes::Bytes> {
        let offsets = (0..effects.len()).step_by(ENTRY_BYTES);
        offsets.map(|offset| piece(UnixMillis(9), effects, offset).0.into()).collect()
    }

    #[test]
    fn a_long_record_appears_only_with_its_last_piece() {
        let effects = Vec::from_iter((0..ENTRY_BYTES * 2 + 5).map(|n| n as u8));
        let mut assembler = Assembler::default();
        let given =
            Vec::from_iter(pieces(&effects).into_iter().map(|p| assembler.add(1, p).unwrap()));
        let [None, None, Some(entry)] = &given[..] else { panic!("it came in three pieces") };
        let mut records = Vec::new();
        assert_eq!(split(entry, |_, effects| records.push(effects)), Ok(UnixMillis(9)));
        assert!(records == [&effects[..]]);
    }

    #[test]
    fn a_new_term_drops_an_unfinished_record() {
        let [start, rest] = pieces(&vec![7; ENTRY_BYTES + 1]).try_into().unwrap();
        let mut assembler = Assembler::default();
        assert_eq!(assembler.add(1, start), Ok(None));
        assert_eq!(assembler.add(2, bytes::Bytes::new()), Ok(None));
        assert!(!assembler.is_within_record());
        assert_eq!(assembler.add(2, rest), Err(Malformed));
    }
}
