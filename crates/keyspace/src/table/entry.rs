//! A key as a table shows it.

use super::cell::{Body, Cell};
use super::heap::Handle;
use crate::{UnixMillis, Value};

/// A stored key.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub value: Value<'a>,
}

impl Entry<'_> {
    /// The memory that it takes, without a label, or its share of spare room in pages and buckets.
    pub fn bytes(&self) -> usize {
        let (body, big_bytes) = match self.value {
            Value::Packed(kind, bytes) => (Body::Packed(kind, bytes), 0),
            Value::Big(big) => (Body::Big, big.bytes()),
            Value::Cold(kind) => (Body::Cold(kind), 0),
        };
        // A tag and a handle.
        const INDEX_BYTES: usize = 1 + size_of::<Handle>();
        INDEX_BYTES
            + Cell { key: self.key, deadline: self.deadline, body, label: None, extent: None }
                .bytes()
            + big_bytes
    }

    /// Whether it is past its deadline, or is a hash whose every field is.
    #[inline]
    pub(crate) fn is_expired(&self, now: UnixMillis) -> bool {
        let of_fields = self.value.expiring_hash().and_then(|hash| hash.last_deadline());
        [self.deadline, of_fields].into_iter().flatten().any(|deadline| deadline.has_passed(now))
    }

    /// The earliest deadline, its own or a field's.
    #[inline]
    pub(super) fn next_deadline(&self) -> Option<UnixMillis> {
        match self.value.first_field_deadline() {
            None => self.deadline,
            Some(first) => Some(self.deadline.map_or(first, |own| own.min(first))),
        }
    }
}
