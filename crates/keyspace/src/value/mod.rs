//! Values, in their two forms: packed into the key's own cell, or big and apart from it.
//!
//! Each type's module gives the layout of its forms and the [`Edit`]s that change it. Layouts exist
//! only in memory: logs and checkpoints hold effects.

mod string;

use std::sync::Arc;

use crate::codec::{Malformed, Reader};
use crate::{Change, UnixMillis};

/// The longest packed value. Beyond it, copying the value for each edit would cost too much.
pub(crate) const MAX_PACKED_BYTES: usize = 1024;

/// A value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
}

impl Kind {
    /// In the order of the variants.
    pub const ALL: [Kind; 1] = [Kind::String];

    /// As `TYPE` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Kind::String => "string",
        }
    }
}

/// A value too big to pack. A clone is a frozen view: it is cheap, and shares its content until
/// either side is changed.
#[derive(Clone, Debug)]
pub enum Big {
    String(Arc<Vec<u8>>),
}

impl Big {
    pub fn kind(&self) -> Kind {
        match self {
            Big::String(_) => Kind::String,
        }
    }

    /// The memory that it holds, known without a walk.
    pub fn bytes(&self) -> usize {
        match self {
            Big::String(bytes) => bytes.capacity(),
        }
    }
}

/// A stored value.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Packed(Kind, &'a [u8]),
    Big(&'a Big),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Value::Packed(kind, _) => kind,
            Value::Big(big) => big.kind(),
        }
    }

    #[inline]
    pub fn as_string(self) -> Option<&'a [u8]> {
        match self {
            Value::Packed(Kind::String, bytes) => Some(bytes),
            Value::Big(Big::String(bytes)) => Some(bytes),
        }
    }

    /// Gives the changes, each of bounded size, that build this value under an absent key.
    #[inline]
    pub(crate) fn rebuild(self, deadline: Option<UnixMillis>, emit: &mut impl FnMut(Change<'_>)) {
        match self.kind() {
            Kind::String => string::rebuild(self.as_string().unwrap_or_default(), deadline, emit),
        }
    }
}

/// A value that is out of its table: being edited, or on its way to another key.
#[derive(Clone, Debug)]
pub(crate) enum Draft {
    /// No bytes is the empty value of every kind.
    Packed(Kind, Vec<u8>),
    Big(Big),
}

impl From<Value<'_>> for Draft {
    fn from(value: Value<'_>) -> Draft {
        match value {
            Value::Packed(kind, bytes) => Draft::Packed(kind, bytes.to_vec()),
            Value::Big(big) => Draft::Big(big.clone()),
        }
    }
}

/// A change to part of a value. It creates the value if the key is absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit<'a> {
    /// Overwrites a string from `offset` on, padding it with zeros up to there.
    Splice { offset: u32, bytes: &'a [u8] },
}

impl<'a> Edit<'a> {
    /// The type of value that it applies to.
    pub fn kind(&self) -> Kind {
        match self {
            Edit::Splice { .. } => Kind::String,
        }
    }

    pub(crate) fn apply(&self, draft: &mut Draft) {
        match *self {
            Edit::Splice { offset, bytes } => string::splice(draft, offset as usize, bytes),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        use crate::codec::Put;
        match *self {
            Edit::Splice { offset, bytes } => {
                out.push(SPLICE);
                out.put_number(offset.into());
                out.put_bytes(bytes);
            }
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'a>) -> Result<Edit<'a>, Malformed> {
        match reader.byte()? {
            SPLICE => Ok(Edit::Splice { offset: reader.narrow()?, bytes: reader.bytes()? }),
            _ => Err(Malformed),
        }
    }
}

// Stored tags: never change or reuse one.
const SPLICE: u8 = 0;
