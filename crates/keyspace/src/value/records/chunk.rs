//! A few records, packed flat. A small collection is one chunk, and so is each leaf of a tree.
//!
//! ```text
//! count (1 byte) | where each record starts (2 bytes each) | the records
//! ```
//!
//! The last record runs to the end, so one that is alone may have any length. No bytes at all is
//! the empty chunk.

use std::ops::Range;

use super::{Parts, Probe, partition_point, parts_bytes, prefix_of};

pub(super) const MAX_RECORDS: usize = 128;
const START_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Chunk<'a> {
    starts: &'a [[u8; START_BYTES]],
    records: &'a [u8],
}

/// The size of a chunk of `count` records that have `record_bytes` between them.
#[inline]
pub(super) fn bytes_for(count: usize, record_bytes: usize) -> usize {
    usize::from(count > 0) + count * START_BYTES + record_bytes
}

impl<'a> Chunk<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Chunk<'a> {
        let Some((&count, rest)) = bytes.split_first() else { return Chunk::default() };
        let (starts, records) = rest.split_at(usize::from(count) * START_BYTES);
        Chunk { starts: starts.as_chunks().0, records }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.starts.len()
    }

    #[inline]
    pub fn get(self, index: usize) -> &'a [u8] {
        &self.records[self.start(index)..self.start(index + 1)]
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// How many records sort before `probe`.
    #[inline]
    pub(super) fn rank_of(self, probe: Probe<'_>) -> usize {
        // Prefixes are compared without a branch, and nearly always decide.
        let first = partition_point(self.len(), |index| prefix_of(self.get(index)) < probe.prefix);
        let follows = |later| probe.follows(self.get(first + later));
        let is_tied = first < self.len() && follows(0);
        first + if is_tied { partition_point(self.len() - first, follows) } else { 0 }
    }

    /// The number of records and of bytes after a [`splice`].
    #[inline]
    pub(super) fn size_after(self, removed: &Range<usize>, new: Option<Parts>) -> (usize, usize) {
        let count = self.len() - removed.len() + usize::from(new.is_some());
        let kept_bytes = self.records.len() - (self.start(removed.end) - self.start(removed.start));
        (count, bytes_for(count, kept_bytes + new.map_or(0, parts_bytes)))
    }

    #[inline]
    fn start(self, index: usize) -> usize {
        self.starts.get(index).map_or(self.records.len(), |&start| u16::from_le_bytes(start).into())
    }
}

/// Writes a chunk of `records` at the start of `out`.
pub(super) fn write(out: &mut [u8], records: &[Parts<'_>]) {
    out[0] = records.len() as u8;
    let (starts, out) = out[1..].split_at_mut(records.len() * START_BYTES);
    let mut end = 0;
    for (start, record) in starts.as_chunks_mut().0.iter_mut().zip(records) {
        *start = (end as u16).to_le_bytes();
        end += write_parts(&mut out[end..], record);
    }
}

/// Replaces some records of the chunk in `buffer[..used]` by at most one. The buffer has room for
/// the result, which is not empty.
pub(super) fn splice(buffer: &mut [u8], used: usize, removed: Range<usize>, new: Option<Parts>) {
    let chunk = Chunk::new(&buffer[..used]);
    let (from, to) = (chunk.start(removed.start), chunk.start(removed.end));
    let (added, added_bytes) = new.map_or((0, 0), |new| (1, parts_bytes(new)));
    let (old_count, count) = (chunk.len(), chunk.len() - removed.len() + added);
    let entry = |index: usize| 1 + index * START_BYTES;

    // The later starts and the earlier records lie side by side, and move as one.
    let middle = (entry(removed.end)..entry(old_count) + from, entry(removed.start + added));
    let tail = (entry(old_count) + to..used.max(1), entry(count) + from + added_bytes);
    for (source, target) in if count > old_count { [tail, middle] } else { [middle, tail] } {
        if source.start != target {
            buffer.copy_within(source, target);
        }
    }
    buffer[0] = count as u8;
    let shift = (from + added_bytes).wrapping_sub(to) as u16;
    if shift != 0 {
        for start in buffer[entry(removed.start + added)..entry(count)].as_chunks_mut().0 {
            *start = u16::from_le_bytes(*start).wrapping_add(shift).to_le_bytes();
        }
    }
    if let Some(new) = new {
        buffer[entry(removed.start)..][..START_BYTES].copy_from_slice(&(from as u16).to_le_bytes());
        write_parts(&mut buffer[entry(count) + from..], new);
    }
}

#[inline]
fn write_parts(out: &mut [u8], parts: Parts<'_>) -> usize {
    parts.iter().fold(0, |at, part| {
        out[at..at + part.len()].copy_from_slice(part);
        at + part.len()
    })
}
