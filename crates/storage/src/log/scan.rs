//! Walks the batches of one segment, and tells a torn end from damage.

use crc32fast::Hasher;

use super::batch::{self, ENTRY_HEADER_BYTES, HEADER_BYTES, Header};
use super::{EntryMeta, HardState, MAX_ENTRY_BYTES};
use crate::directory::Handle;
use crate::manifest::Segment;
use crate::{BLOCK_BYTES, Result, Warning};

const READ_AHEAD_BYTES: usize = 256 << 10;

pub struct Batch {
    pub entries: Vec<EntryMeta>,
    pub hard_state: HardState,
    /// Where the next batch starts.
    pub end: u64,
}

pub struct Scan<'a> {
    file: &'a Handle,
    segment: Segment,
    /// No batch of the segment reaches past this offset.
    limit: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a Handle, segment: Segment, sealed: bool) -> Scan<'a> {
        let limit = if sealed { segment.end } else { segment.file_bytes };
        Scan { file, segment, limit, window: Vec::new(), window_offset: 0 }
    }

    /// The batch at `offset`, if there is an intact one.
    pub fn batch_at(&mut self, offset: u64) -> Result<Option<Batch>> {
        let Some(header) = self.header_at(offset)? else { return Ok(None) };
        let stamp = self.segment.stamp;
        let mut at = offset + HEADER_BYTES as u64;
        let body_end = at.saturating_add(header.body_bytes);
        let mut entries = Vec::new();
        let mut checksums = Hasher::new();
        while at < body_end {
            let claimed = self.bytes_at(at, ENTRY_HEADER_BYTES)?.map(batch::claimed_data_bytes);
            let Some(data_bytes @ ..=MAX_ENTRY_BYTES) = claimed else { return Ok(None) };
            let record = self.bytes_at(at, ENTRY_HEADER_BYTES + data_bytes)?;
            let decoded = record.and_then(|record| batch::decode_entry(record, stamp, at));
            let Some((entry, checksum)) = decoded else { return Ok(None) };
            checksums.update(&checksum.to_le_bytes());
            entries.push(entry);
            at += (ENTRY_HEADER_BYTES + data_bytes) as u64;
        }
        let intact = at == body_end
            && checksums.finalize() == header.body_checksum
            && header.synced_offset == offset;
        let end = at.next_multiple_of(BLOCK_BYTES as u64);
        Ok(intact.then_some(Batch { entries, hard_state: header.hard_state, end }))
    }

    /// Judges the first offset with no intact batch. It is damage if anything records that a
    /// batch there had been synced; otherwise it is the end, with a warning if one was begun.
    pub fn judge_end(&mut self, offset: u64) -> Result<Option<Warning>> {
        let (file, stamp) = (self.file, self.segment.stamp);
        let damaged = || file.damaged(offset, "a batch that was synced fails its checksum");
        if offset < self.segment.end {
            return Err(damaged());
        }
        let header = self.bytes_at(offset, HEADER_BYTES)?;
        let begun = header.is_some_and(|bytes| Header::was_begun(bytes, stamp));
        for later in (offset..self.limit).step_by(BLOCK_BYTES).skip(1) {
            if self.header_at(later)?.is_some_and(|header| header.synced_offset > offset) {
                return Err(damaged());
            }
        }
        Ok(begun.then(|| Warning { path: self.file.path.clone(), offset }))
    }

    fn header_at(&mut self, offset: u64) -> Result<Option<Header>> {
        let stamp = self.segment.stamp;
        let header = self.bytes_at(offset, HEADER_BYTES)?.and_then(|it| Header::decode(it, stamp));
        if let Some(header) = header {
            self.file.accept_version(header.version)?;
        }
        Ok(header)
    }

    /// Gives `None` for bytes beyond the limit.
    fn bytes_at(&mut self, offset: u64, count: usize) -> Result<Option<&[u8]>> {
        let end = offset + count as u64;
        if end > self.limit {
            return Ok(None);
        }
        if offset < self.window_offset || end > self.window_offset + self.window.len() as u64 {
            let window_bytes = (self.limit - offset).min(count.max(READ_AHEAD_BYTES) as u64);
            self.window.resize(window_bytes as usize, 0);
            self.window_offset = offset;
            self.file.read_at(&mut self.window, offset)?;
        }
        Ok(Some(&self.window[(offset - self.window_offset) as usize..][..count]))
    }
}
