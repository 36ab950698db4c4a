//! The closed vocabulary of changes, and its stored form.
//!
//! Time and chance are resolved before an effect is made, so applying one reads neither.

use crate::codec::{Malformed, Put, Reader};
use crate::{DbIndex, Edit, Label, UnixMillis};

/// A key in a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place<'a> {
    pub db: DbIndex,
    pub key: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect<'a> {
    Key(Place<'a>, Change<'a>),
    /// Moves a value and its deadline, replacing whatever is at `to`.
    Move {
        from: Place<'a>,
        to: Place<'a>,
    },
    /// Copies a value and its deadline, replacing whatever is at `to`.
    Copy {
        from: Place<'a>,
        to: Place<'a>,
    },
    Flush(DbIndex),
    Swap(DbIndex, DbIndex),
    /// It changes no data.
    Publish(Message<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// Shard channels have names of their own, and no patterns.
    pub is_sharded: bool,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

/// What happens to a single key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change<'a> {
    /// Replaces a value of any type, and its deadline.
    PutString {
        value: &'a [u8],
        deadline: Option<UnixMillis>,
    },
    /// Likewise, with a label, which any other replacement drops.
    PutLabelled {
        value: &'a [u8],
        deadline: Option<UnixMillis>,
        label: Label,
    },
    /// An edit, a move or a copy keeps only a label's flags.
    SetLabel(Label),
    SetDeadline(Option<UnixMillis>),
    Delete(Cause),
    Edit(Edit<'a>),
}

/// Why a key or a field was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Command,
    Expiry,
    /// Only of whole keys.
    Eviction,
}

// Stored tags: never change or reuse one.
const PUT_STRING: u8 = 1;
const SET_DEADLINE: u8 = 2;
const DELETE: u8 = 3;
const EXPIRE: u8 = 4;
const EDIT: u8 = 5;
const MOVE: u8 = 6;
const COPY: u8 = 7;
const FLUSH: u8 = 8;
const SWAP: u8 = 9;
const PUBLISH: u8 = 10;
const PUT_LABELLED: u8 = 11;
const SET_LABEL: u8 = 12;
const EVICT: u8 = 13;

impl<'a> Effect<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Effect::Key(place, Change::PutString { value, deadline }) => {
                out.push(PUT_STRING);
                place.encode(out);
                encode_deadline(deadline, out);
                out.put_bytes(value);
            }
            Effect::Key(place, Change::PutLabelled { value, deadline, label }) => {
                out.push(PUT_LABELLED);
                place.encode(out);
                encode_deadline(deadline, out);
                label.encode(out);
                out.put_bytes(value);
            }
            Effect::Key(place, Change::SetLabel(label)) => {
                out.push(SET_LABEL);
                place.encode(out);
                label.encode(out);
            }
            Effect::Key(place, Change::SetDeadline(deadline)) => {
                out.push(SET_DEADLINE);
                place.encode(out);
                encode_deadline(deadline, out);
            }
            Effect::Key(place, Change::Delete(cause)) => {
                out.push(match cause {
                    Cause::Command => DELETE,
                    Cause::Expiry => EXPIRE,
                    Cause::Eviction => EVICT,
                });
                place.encode(out);
            }
            Effect::Key(place, Change::Edit(edit)) => {
                out.push(EDIT);
                place.encode(out);
                edit.encode(out);
            }
            Effect::Move { from, to } | Effect::Copy { from, to } => {
                out.push(if matches!(self, Effect::Move { .. }) { MOVE } else { COPY });
                from.encode(out);
                to.encode(out);
            }
            Effect::Flush(db) => {
                out.push(FLUSH);
                db.encode(out);
            }
            Effect::Swap(first, second) => {
                out.push(SWAP);
                first.encode(out);
                second.encode(out);
            }
            Effect::Publish(Message { is_sharded, channel, payload }) => {
                out.extend([PUBLISH, is_sharded.into()]);
                out.put_bytes(channel);
                out.put_bytes(payload);
            }
        }
    }

    #[inline]
    pub fn decode(r: &mut Reader<'a>) -> Result<Effect<'a>, Malformed> {
        Ok(match r.byte()? {
            PUT_STRING => Effect::Key(
                Place::decode(r)?,
                Change::PutString { deadline: decode_deadline(r)?, value: r.bytes()? },
            ),
            PUT_LABELLED => Effect::Key(
                Place::decode(r)?,
                Change::PutLabelled {
                    deadline: decode_deadline(r)?,
                    label: Label::decode(r)?,
                    value: r.bytes()?,
                },
            ),
            SET_LABEL => Effect::Key(Place::decode(r)?, Change::SetLabel(Label::decode(r)?)),
            SET_DEADLINE => {
                Effect::Key(Place::decode(r)?, Change::SetDeadline(decode_deadline(r)?))
            }
            DELETE => Effect::Key(Place::decode(r)?, Change::Delete(Cause::Command)),
            EXPIRE => Effect::Key(Place::decode(r)?, Change::Delete(Cause::Expiry)),
            EVICT => Effect::Key(Place::decode(r)?, Change::Delete(Cause::Eviction)),
            EDIT => Effect::Key(Place::decode(r)?, Change::Edit(Edit::decode(r)?)),
            MOVE => Effect::Move { from: Place::decode(r)?, to: Place::decode(r)? },
            COPY => Effect::Copy { from: Place::decode(r)?, to: Place::decode(r)? },
            FLUSH => Effect::Flush(DbIndex::decode(r)?),
            SWAP => Effect::Swap(DbIndex::decode(r)?, DbIndex::decode(r)?),
            PUBLISH => Effect::Publish(Message {
                is_sharded: r.flag()?,
                channel: r.bytes()?,
                payload: r.bytes()?,
            }),
            _ => return Err(Malformed),
        })
    }
}

/// The effects in some encoded bytes. It ends after an error.
pub struct Effects<'a>(Reader<'a>);

impl<'a> Effects<'a> {
    pub fn new(encoded: &'a [u8]) -> Self {
        Effects(Reader(encoded))
    }
}

impl<'a> Iterator for Effects<'a> {
    type Item = Result<Effect<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty())
            .then(|| Effect::decode(&mut self.0).inspect_err(|_| self.0 = Reader(&[])))
    }
}

impl<'a> Place<'a> {
    #[inline]
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        self.db.encode(out);
        out.put_bytes(self.key);
    }

    #[inline]
    pub(crate) fn decode(reader: &mut Reader<'a>) -> Result<Place<'a>, Malformed> {
        Ok(Place { db: DbIndex::decode(reader)?, key: reader.bytes()? })
    }
}

/// Zero stands for no deadline. Deadlines fit an `i64`, so adding one is safe.
#[inline]
pub(crate) fn deadline_number(deadline: Option<UnixMillis>) -> u64 {
    deadline.map_or(0, |deadline| deadline.0 + 1)
}

#[inline]
pub(crate) fn encode_deadline(deadline: Option<UnixMillis>, out: &mut Vec<u8>) {
    out.put_number(deadline_number(deadline));
}

#[inline]
pub(crate) fn decode_deadline(reader: &mut Reader<'_>) -> Result<Option<UnixMillis>, Malformed> {
    Ok(reader.number()?.checked_sub(1).map(UnixMillis))
}
