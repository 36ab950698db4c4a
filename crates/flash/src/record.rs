//! A segment is records from end to end: a kind, a length, a checksum and a body.
//!
//! The checksum also covers the segment's id and the record's offset, so that a write or a read
//! that went to the wrong place is damage like any other.

use std::borrow::Cow;

use crc32fast::Hasher;

use crate::MAX_EXTENT_BYTES;

pub const HEAD_BYTES: usize = 9;
/// The body of a segment's first record: a mark and the format's version.
pub const TITLE: &[u8] = b"HOLDFSTF\x01\0\0\0";
pub const BAD_CHECKSUM: &str = "a record fails its checksum";
const MALFORMED: &str = "a record is malformed";
/// Shorter values seldom shrink.
const MIN_COMPRESSED_BYTES: usize = 64;
/// A longer value is compressed only if this much of its middle shrinks.
const SAMPLE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Title = 1,
    Plain = 2,
    /// The plain length in four bytes, and an LZ4 block.
    Compressed = 3,
    Padding = 4,
}

/// A record that lacks only its place. The slow work on it is done, outside any lock.
pub struct Record<'a> {
    kind: Kind,
    body: Cow<'a, [u8]>,
    body_checksum: u32,
}

impl<'a> Record<'a> {
    pub fn new(kind: Kind, body: impl Into<Cow<'a, [u8]>>) -> Record<'a> {
        let body = body.into();
        Record { kind, body_checksum: crc32fast::hash(&body), body }
    }

    pub fn of_value(value: &'a [u8]) -> Record<'a> {
        let is_promising = match value.len() {
            ..MIN_COMPRESSED_BYTES => false,
            bytes if bytes <= 2 * SAMPLE_BYTES => true,
            bytes => compress(&value[bytes / 2..][..SAMPLE_BYTES]).is_some(),
        };
        match is_promising.then(|| compress(value)).flatten() {
            Some(body) => Record::new(Kind::Compressed, body),
            None => Record::new(Kind::Plain, value),
        }
    }

    /// Verifies the record of a value, which is all of `bytes`.
    pub fn parse(bytes: &'a [u8], segment: u64, offset: u32) -> Result<Record<'a>, &'static str> {
        let (head, body) = bytes.split_first_chunk::<HEAD_BYTES>().ok_or(MALFORMED)?;
        let kind = if head[0] == Kind::Compressed as u8 { Kind::Compressed } else { Kind::Plain };
        let record = Record::new(kind, body);
        if record.head(segment, offset) == *head { Ok(record) } else { Err(BAD_CHECKSUM) }
    }

    pub fn bytes(&self) -> usize {
        HEAD_BYTES + self.body.len()
    }

    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub fn head(&self, segment: u64, offset: u32) -> [u8; HEAD_BYTES] {
        head(self.kind as u8, self.body.len() as u32, self.body_checksum, segment, offset)
    }
}

/// Gives the value of the record at `bytes[start..]`, in the same memory if it is plain.
pub fn into_value(
    mut bytes: Vec<u8>,
    start: usize,
    segment: u64,
    offset: u32,
) -> Result<Vec<u8>, &'static str> {
    const COPIED_BYTES: usize = 1 << 20;
    let record = Record::parse(&bytes[start..], segment, offset)?;
    if record.kind == Kind::Plain {
        // The room around a short value would be a large share of it, and put it among allocations
        // of another size than it had when it was written.
        if record.body.len() <= COPIED_BYTES {
            return Ok(record.body.to_vec());
        }
        bytes.drain(..start + HEAD_BYTES);
        return Ok(bytes);
    }
    let (length, block) = record.body.split_first_chunk().ok_or(MALFORMED)?;
    let length = u32::from_le_bytes(*length) as usize;
    // No byte of a block stands for more than 255.
    if length > MAX_EXTENT_BYTES.min(block.len().saturating_mul(255)) {
        return Err(MALFORMED);
    }
    lz4_flex::block::decompress(block, length).ok().filter(|it| it.len() == length).ok_or(MALFORMED)
}

/// Gives `None` unless it saves an eighth.
fn compress(value: &[u8]) -> Option<Vec<u8>> {
    let body = lz4_flex::block::compress_prepend_size(value);
    (body.len() <= value.len() - value.len() / 8).then_some(body)
}

fn head(kind: u8, length: u32, body_checksum: u32, segment: u64, offset: u32) -> [u8; HEAD_BYTES] {
    let mut head = [kind; HEAD_BYTES];
    head[1..5].copy_from_slice(&length.to_le_bytes());
    let mut hasher = Hasher::new_with_initial(body_checksum);
    hasher.update(&head[..5]);
    hasher.update(&segment.to_le_bytes());
    hasher.update(&offset.to_le_bytes());
    head[5..].copy_from_slice(&hasher.finalize().to_le_bytes());
    head
}

/// Verifies a whole segment that comes in pieces of any size, and keeps none of them.
pub struct Scanner {
    segment: u64,
    /// Of the record under way.
    offset: u64,
    head: Vec<u8>,
    body: Hasher,
    body_bytes: u32,
}

impl Scanner {
    pub fn new(segment: u64) -> Scanner {
        Scanner { segment, offset: 0, head: Vec::new(), body: Hasher::new(), body_bytes: 0 }
    }

    /// Where the first record begins that has not been verified.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// False if the record at [`Scanner::offset`] is damaged.
    pub fn feed(&mut self, mut piece: &[u8]) -> bool {
        loop {
            let (head, rest) = piece.split_at((HEAD_BYTES - self.head.len()).min(piece.len()));
            self.head.extend_from_slice(head);
            let &[kind, a, b, c, d, _, _, _, _] = &self.head[..] else { return true };
            let length = u32::from_le_bytes([a, b, c, d]);
            let (body, rest) = rest.split_at(((length - self.body_bytes) as usize).min(rest.len()));
            self.body.update(body);
            self.body_bytes += body.len() as u32;
            if self.body_bytes < length {
                return true;
            }
            let checksum = std::mem::take(&mut self.body).finalize();
            let expected = match u32::try_from(self.offset) {
                Ok(0) => Record::new(Kind::Title, TITLE).head(self.segment, 0),
                Ok(offset) => self::head(kind, length, checksum, self.segment, offset),
                Err(_) => return false,
            };
            if self.head != expected || (self.offset == 0 && checksum != crc32fast::hash(TITLE)) {
                return false;
            }
            self.offset += HEAD_BYTES as u64 + u64::from(length);
            self.head.clear();
            (self.body_bytes, piece) = (0, rest);
        }
    }
}
