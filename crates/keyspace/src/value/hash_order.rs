//! Trees whose records start with the hash of a name, and stand in that order.
//!
//! The order is the same on every replica and through restarts, which makes a hash a cursor that
//! no edit disturbs.

use super::records::{Records, Tree};
use crate::HashSeed;

pub(super) const HASH_BYTES: usize = 4;
/// Unit tests keep only a few bits, so that names collide.
const HASH_MASK: u32 = if cfg!(test) { 0x1f00_0000 } else { u32::MAX };

#[inline]
pub(super) fn hash_of(name: &[u8], seed: &HashSeed) -> [u8; HASH_BYTES] {
    (seed.scramble(name) as u32 & HASH_MASK).to_be_bytes()
}

/// Visits about `count` records, less their hashes, from `cursor` on. Gives the next cursor, or 0
/// at the end.
pub(super) fn scan<'a>(
    tree: &'a Tree,
    cursor: u64,
    count: usize,
    mut visit: impl FnMut(&'a [u8]),
) -> u64 {
    let Ok(cursor) = u32::try_from(cursor) else { return 0 };
    let ((start, _), mut last_hash) = (tree.seek(&cursor.to_be_bytes()), None);
    for (seen, record) in Records::Tree(tree).range(start..tree.len()).enumerate() {
        let (&hash, rest) = record.split_first_chunk().expect("a record starts with a hash");
        if last_hash.replace(hash).is_some_and(|last| last != hash) && seen >= count {
            return u32::from_be_bytes(hash).into();
        }
        visit(rest);
    }
    0
}
