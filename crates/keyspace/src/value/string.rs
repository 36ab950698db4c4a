//! Strings. Both forms hold the bytes as they are.

use triomphe::Arc;

use super::{Big, Draft, Edit, MAX_PACKED_BYTES};
use crate::{Change, UnixMillis};

/// The most of a string that one rebuilding change carries.
const PIECE_BYTES: usize = 256 << 10;

pub(super) fn splice(draft: &mut Draft, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    let string = with_room(draft, end);
    if end > string.len() {
        string.resize(end, 0);
    }
    string[offset..end].copy_from_slice(bytes);
}

pub(super) fn replace(draft: &mut Draft, offset: usize, removed: usize, bytes: &[u8]) {
    let length = draft.value().as_string().map_or(0, <[u8]>::len) - removed + bytes.len();
    with_room(draft, length).splice(offset..offset + removed, bytes.iter().copied());
}

/// The string, in a form that may grow to `end` bytes.
#[inline]
fn with_room(draft: &mut Draft, end: usize) -> &mut Vec<u8> {
    if let Draft::Packed(_, packed) = draft
        && end > MAX_PACKED_BYTES
    {
        *draft = Draft::Big(Big::String(Arc::new(packed.clone())));
    }
    let string = match draft {
        Draft::Packed(_, packed) => packed,
        Draft::Big(Big::String(shared)) => Arc::make_mut(shared),
        Draft::Big(_) => unreachable!("the edit's kind was checked"),
    };
    if end > string.capacity() {
        // Growing by a quarter keeps appends linear, and wastes less than doubling.
        string.reserve_exact(end.max(string.len() + string.len() / 4) - string.len());
    }
    string
}

#[inline]
pub(super) fn rebuild(
    string: &[u8],
    deadline: Option<UnixMillis>,
    emit: &mut impl FnMut(Change<'_>),
) {
    if string.len() <= PIECE_BYTES {
        return emit(Change::PutString { value: string, deadline });
    }
    emit(Change::PutString { value: &[], deadline });
    // The last piece goes first, so that the string is allocated once, at its exact size.
    for (index, bytes) in string.chunks(PIECE_BYTES).enumerate().rev() {
        emit(Change::Edit(Edit::Splice { offset: (index * PIECE_BYTES) as u32, bytes }));
    }
}
