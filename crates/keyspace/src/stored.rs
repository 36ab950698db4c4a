//! What a checkpoint's blocks hold: effects, and references to flash, which never enter the log.

use std::sync::Arc;

use flash::{Address, Extent, Flash, Pins};

use crate::codec::{Malformed, Put, Reader};
use crate::effect::{decode_deadline, encode_deadline};
use crate::tier::Damaged;
use crate::value::{Content, Draft, Piece};
use crate::{Big, Change, Edit, Effect, Kind, Label, Place, UnixMillis, Value};

/// About how much [`expand`] gives at once.
const EXPANDED_BYTES: usize = 256 << 10;

// Stored tags, above those of effects: never change or reuse one.
const FLAT: u8 = 128;
const CHUNK: u8 = 129;

/// Why a checkpoint's block, or a record, cannot be applied.
#[derive(Debug, thiserror::Error)]
pub enum Unloadable {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error(transparent)]
    Damaged(#[from] Damaged),
}

/// One step in building a key.
pub(crate) enum Stored<'a> {
    Change(Change<'a>),
    /// A string or a packed collection, whole.
    Flat {
        kind: Kind,
        deadline: Option<UnixMillis>,
        label: Label,
        extent: Extent,
    },
    /// The next leaf of one of a collection's trees.
    Chunk {
        kind: Kind,
        tree: usize,
        piece: Piece<'a>,
    },
}

impl<'a> Stored<'a> {
    pub fn encode(&self, place: Place<'_>, pins: &mut Pins, out: &mut Vec<u8>) {
        let mut put_address = |extent: &Extent, out: &mut Vec<u8>| {
            let Address { segment, offset, bytes } = pins.address_of(extent);
            out.extend(segment.to_le_bytes());
            out.put_number(offset.into());
            out.put_number(bytes.into());
        };
        match self {
            Stored::Change(change) => Effect::Key(place, *change).encode(out),
            Stored::Flat { kind, deadline, label, extent } => {
                out.push(FLAT);
                place.encode(out);
                let has_label = *label != Label::default();
                out.extend([*kind as u8, has_label.into()]);
                if has_label {
                    label.encode(out);
                }
                encode_deadline(*deadline, out);
                put_address(extent, out);
            }
            Stored::Chunk { kind, tree, piece: Piece { first_prefix, len, content } } => {
                out.push(CHUNK);
                place.encode(out);
                out.extend([
                    *kind as u8,
                    *tree as u8,
                    matches!(content, Content::OnFlash(_)).into(),
                ]);
                out.extend(first_prefix.to_be_bytes());
                out.put_number(*len as u64);
                match content {
                    Content::Bytes(bytes) => out.put_bytes(bytes),
                    Content::OnFlash(extent) => put_address(extent, out),
                }
            }
        }
    }

    /// It reads nothing from `flash`.
    #[inline]
    pub fn decode(
        r: &mut Reader<'a>,
        flash: Option<&Arc<Flash>>,
    ) -> Result<(Place<'a>, Stored<'a>), Unloadable> {
        if matches!(r.0.first(), Some(&(FLAT | CHUNK))) {
            return Stored::decode_reference(r, flash);
        }
        let Effect::Key(place, change) = Effect::decode(r)? else { return Err(Malformed.into()) };
        Ok((place, Stored::Change(change)))
    }

    fn decode_reference(
        r: &mut Reader<'a>,
        flash: Option<&Arc<Flash>>,
    ) -> Result<(Place<'a>, Stored<'a>), Unloadable> {
        let adopt = |r: &mut Reader<'_>| {
            let segment = u64::from_le_bytes(r.array()?);
            let address = Address { segment, offset: r.narrow()?, bytes: r.narrow()? };
            Ok::<_, Unloadable>(flash.ok_or(Malformed)?.adopt(address)?)
        };
        let (tag, place) = (r.byte()?, Place::decode(r)?);
        let kind = *Kind::ALL.get(usize::from(r.byte()?)).ok_or(Malformed)?;
        if tag == FLAT {
            let label = if r.flag()? { Label::decode(r)? } else { Label::default() };
            let deadline = decode_deadline(r)?;
            return Ok((place, Stored::Flat { kind, deadline, label, extent: adopt(r)? }));
        }
        let (tree, is_on_flash) = (r.byte()?.into(), r.flag()?);
        let (first_prefix, len) = (u64::from_be_bytes(r.array()?), r.narrow()?);
        let content =
            if is_on_flash { Content::OnFlash(adopt(r)?) } else { Content::Bytes(r.bytes()?) };
        Ok((place, Stored::Chunk { kind, tree, piece: Piece { first_prefix, len, content } }))
    }

    /// Gives the changes that it stands for, reading what it refers to.
    pub fn expand(&self, key: &[u8], emit: &mut impl FnMut(Change<'_>)) -> Result<(), Damaged> {
        match self {
            Stored::Change(change) => emit(*change),
            Stored::Flat { kind, deadline, label, extent } => {
                let draft = Draft::from_flat(*kind, read(extent, key)?);
                rebuild(draft.value(), *deadline, *label, emit);
            }
            Stored::Chunk { kind, tree: 0, piece } => match &piece.content {
                Content::Bytes(bytes) => Big::rebuild_chunk(*kind, bytes, piece.len, emit),
                Content::OnFlash(extent) => {
                    Big::rebuild_chunk(*kind, &read(extent, key)?, piece.len, emit);
                }
            },
            // An index comes about by itself.
            Stored::Chunk { .. } => {}
        }
        Ok(())
    }
}

pub(crate) fn read(extent: &Extent, key: &[u8]) -> Result<Vec<u8>, Damaged> {
    extent.read().map_err(|damage| Damaged { damage, key: Some(key.into()) })
}

/// Gives the changes that build an entry whose value is all in memory.
#[inline]
pub(crate) fn rebuild(
    value: Value<'_>,
    deadline: Option<UnixMillis>,
    label: Label,
    emit: &mut impl FnMut(Change<'_>),
) {
    match value {
        _ if label == Label::default() => value.rebuild(deadline, emit),
        Value::Packed(Kind::String, value) => emit(Change::PutLabelled { value, deadline, label }),
        _ => {
            value.rebuild(deadline, emit);
            emit(Change::SetLabel(label));
        }
    }
}

/// Takes some of a checkpoint's block off its front, and gives that as plain effects, with the
/// contents of whatever it refers to.
pub fn expand(block: &mut &[u8], flash: Option<&Arc<Flash>>) -> Result<Vec<u8>, Unloadable> {
    let (mut reader, mut effects) = (Reader(block), Vec::new());
    while !reader.is_empty() && effects.len() < EXPANDED_BYTES {
        let (place, stored) = Stored::decode(&mut reader, flash)?;
        stored.expand(place.key, &mut |change| Effect::Key(place, change).encode(&mut effects))?;
    }
    *block = reader.0;
    Ok(effects)
}

/// Whether a checkpoint's block gives any field of a hash a deadline. It reads nothing from `flash`.
pub fn has_field_deadlines(block: &[u8], flash: Option<&Arc<Flash>>) -> Result<bool, Unloadable> {
    let mut reader = Reader(block);
    while !reader.is_empty() {
        match Stored::decode(&mut reader, flash)?.1 {
            Stored::Chunk { kind: Kind::Hash, tree: 1, .. } => return Ok(true),
            Stored::Change(Change::Edit(Edit::PutFields(fields)))
                if fields.iter().any(|field| field.deadline.is_some()) =>
            {
                return Ok(true);
            }
            _ => {}
        }
    }
    Ok(false)
}
