//! What memcached's clients keep beside a string. A key that they never touch has none.

use crate::codec::{Malformed, Put, Reader};

/// A label as a cell holds it: the token, the flags, then the two marks.
pub(crate) type PackedLabel = [u8; 13];

/// The default stands for no label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Names this version of the value. Zero if no client has been given one for it.
    pub cas: u64,
    /// The client's own.
    pub flags: u32,
    /// It may be served, but is to be renewed.
    pub is_stale: bool,
    /// A client has been told to renew it.
    pub is_claimed: bool,
}

impl Label {
    /// What is left when the value changes or moves, other than by a memcached client.
    pub(crate) fn outdated(self) -> Label {
        Label { flags: self.flags, ..Label::default() }
    }

    #[inline]
    pub(crate) fn pack(self) -> Option<PackedLabel> {
        let mut packed = PackedLabel::default();
        packed[..8].copy_from_slice(&self.cas.to_le_bytes());
        packed[8..12].copy_from_slice(&self.flags.to_le_bytes());
        packed[12] = u8::from(self.is_stale) | u8::from(self.is_claimed) << 1;
        (self != Label::default()).then_some(packed)
    }

    #[inline]
    pub(crate) fn unpack(packed: Option<&PackedLabel>) -> Label {
        let Some(&[cas @ .., a, b, c, d, marks]) = packed else { return Label::default() };
        Label {
            cas: u64::from_le_bytes(cas),
            flags: u32::from_le_bytes([a, b, c, d]),
            is_stale: marks & 1 != 0,
            is_claimed: marks & 2 != 0,
        }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.put_number(self.cas);
        out.put_number(self.flags.into());
        out.extend([u8::from(self.is_stale), u8::from(self.is_claimed)]);
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Result<Label, Malformed> {
        Ok(Label {
            cas: r.number()?,
            flags: r.narrow()?,
            is_stale: r.flag()?,
            is_claimed: r.flag()?,
        })
    }
}
