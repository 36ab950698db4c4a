//! Bytes that are put together on the stack, unless there are unusually many.
//!
//! Appending to a `SmallVec` is an insertion that is not inlined, and took 3% of an HSET.

use std::ops::Deref;

use crate::codec::Number;

pub(super) struct ShortBuffer<const BYTES: usize> {
    len: usize,
    inline: [u8; BYTES],
    /// All the bytes, once there are more than fit inline.
    spilled: Vec<u8>,
}

impl<const BYTES: usize> Default for ShortBuffer<BYTES> {
    #[inline]
    fn default() -> Self {
        ShortBuffer { len: 0, inline: [0; BYTES], spilled: Vec::new() }
    }
}

impl<const BYTES: usize> ShortBuffer<BYTES> {
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        match self.inline.get_mut(self.len..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.spill(bytes),
        }
        self.len = end;
    }

    #[inline(always)]
    pub fn put_number(&mut self, number: u64) {
        if number < 0x80 { self.put(&[number as u8]) } else { self.put(&Number::new(number)) }
    }

    pub fn clear(&mut self) {
        self.len = 0;
        self.spilled.clear();
    }

    #[inline(never)]
    fn spill(&mut self, bytes: &[u8]) {
        self.spilled.extend_from_slice(self.inline.get(..self.len).unwrap_or_default());
        self.spilled.extend_from_slice(bytes);
    }
}

impl<const BYTES: usize> Deref for ShortBuffer<BYTES> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }
}
