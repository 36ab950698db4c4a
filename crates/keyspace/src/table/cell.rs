//! The layout of one entry in memory:
//!
//! ```text
//! flags | deadline (8 bytes, if any) | key length | value length | key | packed value
//!       | label (if any) | extent (4 bytes, if any)
//! ```

use flash::ExtentId;

use crate::codec::{Malformed, Reader, number_bytes, write_number};
use crate::label::PackedLabel;
use crate::{Kind, UnixMillis};

/// The low bits say which [`Body`] it has, and of what kind.
const KIND_MASK: u8 = 0b111;
const HAS_DEADLINE: u8 = 1 << 3;
const IS_APART: u8 = 1 << 4;
const HAS_LABEL: u8 = 1 << 5;
const HAS_EXTENT: u8 = 1 << 6;
const BIG: u8 = IS_APART | KIND_MASK;

/// Where a cell's value is.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Packed(Kind, &'a [u8]),
    /// Beside the cell.
    Big,
    /// Only in the cell's extent.
    Cold(Kind),
}

/// A page holds cells of one form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Form {
    #[default]
    Packed,
    Big,
    Cold,
}

impl Form {
    pub const COUNT: usize = 3;
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub key: &'a [u8],
    pub deadline: Option<UnixMillis>,
    pub body: Body<'a>,
    /// These two come last, so that it costs nothing to read the rest.
    pub label: Option<&'a PackedLabel>,
    /// A copy of the value on flash.
    pub extent: Option<ExtentId>,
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
        let body = match Kind::ALL.get(usize::from(flags & KIND_MASK)) {
            Some(&kind) if flags & IS_APART == 0 => Body::Packed(kind, value),
            Some(&kind) => Body::Cold(kind),
            None => Body::Big,
        };
        let label: Option<&PackedLabel> = reader.0.first_chunk().filter(|_| flags & HAS_LABEL != 0);
        let rest = reader.0.get(label.map_or(0, |label| label.len())..);
        let extent = rest.and_then(<[u8]>::first_chunk).filter(|_| flags & HAS_EXTENT != 0);
        let extent = extent.map(|&id| ExtentId(u32::from_le_bytes(id)));
        Ok(Cell { key, deadline, body, label, extent })
    }

    #[inline]
    pub fn form(&self) -> Form {
        match self.body {
            Body::Packed(..) => Form::Packed,
            Body::Big => Form::Big,
            Body::Cold(_) => Form::Cold,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        let prefixed = |bytes: &[u8]| number_bytes(bytes.len() as u64) + bytes.len();
        let optional = self.deadline.map_or(0, |_| 8)
            + self.label.map_or(0, |label| label.len())
            + self.extent.map_or(0, |_| size_of::<ExtentId>());
        1 + optional + prefixed(self.key) + prefixed(self.value())
    }

    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        let body = match self.body {
            Body::Packed(kind, _) => kind as u8,
            Body::Big => BIG,
            Body::Cold(kind) => IS_APART | kind as u8,
        };
        out[0] = body
            | self.extent.map_or(0, |_| HAS_EXTENT)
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
        let mut end = value.len();
        if let Some(label) = self.label {
            value_out[end..][..label.len()].copy_from_slice(label);
            end += label.len();
        }
        if let Some(ExtentId(id)) = self.extent {
            value_out[end..][..size_of_val(&id)].copy_from_slice(&id.to_le_bytes());
        }
    }

    #[inline]
    fn value(&self) -> &'a [u8] {
        if let Body::Packed(_, value) = self.body { value } else { &[] }
    }
}
