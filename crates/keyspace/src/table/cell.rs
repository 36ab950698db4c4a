//! The layout of one entry in memory:
//!
//! ```text
//! flags | deadline (8 bytes, if any) | key length | value length | key | packed value | label (if any)
//! ```

use crate::codec::{Malformed, Reader, number_bytes, write_number};
use crate::label::PackedLabel;
use crate::{Kind, UnixMillis};

const KIND_MASK: u8 = 0b111;
const HAS_DEADLINE: u8 = 1 << 3;
const IS_BIG: u8 = 1 << 4;
const HAS_LABEL: u8 = 1 << 5;

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    /// None if the value is big, and so kept beside the cell.
    pub packed: Option<(Kind, &'a [u8])>,
    /// It comes last, so that it costs nothing to read the rest.
    pub label: Option<&'a PackedLabel>,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Cell<'a> {
        Cell::parse(Reader(bytes)).expect("a live cell is well formed")
    }

    #[inline(always)]
    fn parse(mut reader: Reader<'a>) -> Result<Cell<'a>, Malformed> {
        let flags = reader.byte()?;
        let deadline = match flags & HAS_DEADLINE {
            0 => None,
            _ => Some(UnixMillis(u64::from_le_bytes(reader.array()?))),
        };
        let (key_bytes, value_bytes) = (reader.narrow()?, reader.narrow()?);
        let (key, value) = (reader.take(key_bytes)?, reader.take(value_bytes)?);
        let kind = *Kind::ALL.get(usize::from(flags & KIND_MASK)).ok_or(Malformed)?;
        let label = reader.0.first_chunk().filter(|_| flags & HAS_LABEL != 0);
        Ok(Cell { key, deadline, packed: (flags & IS_BIG == 0).then_some((kind, value)), label })
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        let prefixed = |bytes: &[u8]| number_bytes(bytes.len() as u64) + bytes.len();
        let optional = self.deadline.map_or(0, |_| 8) + self.label.map_or(0, |label| label.len());
        1 + optional + prefixed(self.key) + prefixed(self.value())
    }

    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        out[0] = self.packed.map_or(IS_BIG, |(kind, _)| kind as u8)
            | self.deadline.map_or(0, |_| HAS_DEADLINE)
            | self.label.map_or(0, |_| HAS_LABEL);
        let mut out = &mut out[1..];
        if let Some(deadline) = self.deadline {
            out[..8].copy_from_slice(&deadline.0.to_le_bytes());
            out = &mut out[8..];
        }
        let value = self.value();
        let out = write_number(out, self.key.len() as u64);
        let out = write_number(out, value.len() as u64);
        let (key_out, value_out) = out.split_at_mut(self.key.len());
        key_out.copy_from_slice(self.key);
        value_out[..value.len()].copy_from_slice(value);
        if let Some(label) = self.label {
            value_out[value.len()..][..label.len()].copy_from_slice(label);
        }
    }

    #[inline]
    fn value(&self) -> &'a [u8] {
        self.packed.map_or(&[], |(_, value)| value)
    }
}
