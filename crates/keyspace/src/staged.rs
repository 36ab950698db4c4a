//! A long string on its way from a request to its key.

use crate::codec::Put;
use crate::replacement::SPARE_BYTES;
use crate::{Change, DbIndex, Effect, Place};

/// The value and the effect that stores it, copied a piece at a time. Left in
/// [`crate::Scratch::staged`], it spares [`crate::Db::put_string`] both copies.
pub struct StagedString {
    pub(crate) value: Vec<u8>,
    /// Empty if there is no log.
    pub(crate) effects: Vec<u8>,
    /// Where the original was last seen.
    address: usize,
}

impl StagedString {
    pub fn new(bytes: usize, logged_as: Option<(DbIndex, &[u8])>) -> StagedString {
        let mut effects = Vec::new();
        if let Some((db, key)) = logged_as {
            effects.reserve_exact(bytes + 2 * key.len() + SPARE_BYTES);
            let empty = Change::PutString { value: &[], deadline: None };
            Effect::Key(Place { db, key }, empty).encode(&mut effects);
            // The effect ends with the value, after its length.
            effects.pop();
            effects.put_number(bytes as u64);
        }
        StagedString { value: Vec::with_capacity(bytes), effects, address: 0 }
    }

    /// Copies up to `most_bytes` more, and says whether any are left.
    pub fn copy_from(&mut self, original: &[u8], most_bytes: usize) -> bool {
        let left = &original[self.value.len()..];
        let piece = &left[..left.len().min(most_bytes)];
        self.value.extend_from_slice(piece);
        if !self.effects.is_empty() {
            self.effects.extend_from_slice(piece);
        }
        self.address = original.as_ptr().addr();
        piece.len() < left.len()
    }

    pub(crate) fn is_copy_of(&self, value: &[u8]) -> bool {
        (self.address, self.value.len()) == (value.as_ptr().addr(), value.len())
    }
}
