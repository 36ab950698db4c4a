//! Whole records on their way to one write.

use storage::BLOCK_BYTES;

use crate::record::{HEAD_BYTES, Kind, Record};

/// Memory that starts at a block boundary and never moves, as a direct write needs.
pub struct Buffer {
    memory: Vec<u8>,
    start: usize,
    capacity: usize,
    /// Where its first byte belongs in its segment.
    pub offset: u32,
}

impl Buffer {
    /// `capacity` is a number of whole blocks.
    pub fn new(capacity: usize, offset: u32) -> Buffer {
        let mut memory = Vec::<u8>::with_capacity(capacity + BLOCK_BYTES);
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        memory.resize(start, 0);
        Buffer { memory, start, capacity, offset }
    }

    /// A buffer for one big record, which [`Buffer::place`] completes.
    pub fn around(record: &Record<'_>) -> Buffer {
        let mut buffer = Buffer::new(padded(record.bytes()), 0);
        buffer.push(record, 0);
        buffer
    }

    pub fn place(&mut self, record: &Record<'_>, segment: u64, offset: u32) {
        self.offset = offset;
        self.memory[self.start..][..HEAD_BYTES].copy_from_slice(&record.head(segment, offset));
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory.capacity()
    }

    pub fn end(&self) -> u32 {
        self.offset + self.bytes().len() as u32
    }

    pub fn has_room_for(&self, record: &Record<'_>) -> bool {
        padded(self.bytes().len() + record.bytes()) <= self.capacity
    }

    pub fn push(&mut self, record: &Record<'_>, segment: u64) {
        self.extend(&record.head(segment, self.end()));
        self.extend(record.body());
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        assert!(self.bytes().len() + bytes.len() <= self.capacity, "the memory must not move");
        self.memory.extend_from_slice(bytes);
    }

    /// Fills up the last block.
    pub fn pad(&mut self, segment: u64) {
        let zeros = padded(self.bytes().len()) - self.bytes().len() - HEAD_BYTES;
        self.push(&Record::new(Kind::Padding, vec![0; zeros]), segment);
    }

    pub fn get(&self, offset: u32, bytes: u32) -> Option<&[u8]> {
        self.bytes().get(offset.checked_sub(self.offset)? as usize..)?.get(..bytes as usize)
    }
}

/// The size of a write that holds `bytes` of records.
pub fn padded(bytes: usize) -> usize {
    (bytes + HEAD_BYTES).next_multiple_of(BLOCK_BYTES)
}
