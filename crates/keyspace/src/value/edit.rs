//! The vocabulary of changes to part of a value, and its stored form.

use super::{Collection, Draft, End, Field, Items, Kind, Scored, SortedSet, StreamEdit};
use super::{hash, list, set, sorted_set, string};
use crate::codec::{Malformed, Put, Reader};
use crate::effect::{decode_deadline, encode_deadline};
use crate::{Cause, HashSeed, UnixMillis};

/// A change to part of a value. It creates the value if the key is absent, and deletes the key if
/// it leaves a collection empty. Its indexes and ranks lie within the value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit<'a> {
    /// Overwrites a string from `offset` on, padding it with zeros up to there.
    Splice {
        offset: u32,
        bytes: &'a [u8],
    },
    /// Replaces `removed` bytes of a string by any number of others.
    ReplaceBytes {
        offset: u32,
        removed: u32,
        bytes: &'a [u8],
    },

    /// Adds elements to a list, one after another.
    Push {
        end: End,
        elements: Items<'a>,
    },
    Pop {
        end: End,
        count: usize,
    },
    /// Removes that many elements from each end of a list.
    Trim {
        front: usize,
        back: usize,
    },
    InsertElement {
        index: usize,
        element: &'a [u8],
    },
    SetElement {
        index: usize,
        element: &'a [u8],
    },
    /// Removes the `count` copies of `element` that are nearest to one end of a list.
    RemoveEqual {
        from: End,
        count: usize,
        element: &'a [u8],
    },

    AddMembers(Items<'a>),
    RemoveMembers(Items<'a>),

    /// Replaces fields of a hash, and their deadlines.
    PutFields(Items<'a, Field<'a>>),
    SetFieldDeadlines {
        names: Items<'a>,
        deadline: Option<UnixMillis>,
    },
    RemoveFields {
        names: Items<'a>,
        cause: Cause,
    },

    PutScores(Items<'a, Scored<'a>>),
    /// Removes members of a sorted set.
    RemoveScored(Items<'a>),
    PopScored {
        end: End,
        count: usize,
    },
    RemoveRanks {
        first: usize,
        count: usize,
    },

    Stream(StreamEdit<'a>),
}

// Stored tags: never change or reuse one.
const SPLICE: u8 = 0;
const PUSH: u8 = 1;
const POP: u8 = 2;
const TRIM: u8 = 3;
const INSERT_ELEMENT: u8 = 4;
const SET_ELEMENT: u8 = 5;
const REMOVE_EQUAL: u8 = 6;
const ADD_MEMBERS: u8 = 7;
const REMOVE_MEMBERS: u8 = 8;
const PUT_FIELDS: u8 = 9;
const SET_FIELD_DEADLINES: u8 = 10;
const REMOVE_FIELDS: u8 = 11;
const EXPIRE_FIELDS: u8 = 12;
const PUT_SCORES: u8 = 13;
const REMOVE_SCORED: u8 = 14;
const POP_SCORED: u8 = 15;
const REMOVE_RANKS: u8 = 16;
const REPLACE_BYTES: u8 = 17;
const STREAM: u8 = 18;

impl<'a> Edit<'a> {
    /// The type of value that it applies to.
    pub fn kind(&self) -> Kind {
        use Edit::*;
        match self {
            Splice { .. } | ReplaceBytes { .. } => Kind::String,
            Push { .. } | Pop { .. } | Trim { .. } => Kind::List,
            InsertElement { .. } | SetElement { .. } | RemoveEqual { .. } => Kind::List,
            AddMembers(_) | RemoveMembers(_) => Kind::Set,
            PutFields(_) | SetFieldDeadlines { .. } | RemoveFields { .. } => Kind::Hash,
            PutScores(_) | RemoveScored(_) | PopScored { .. } | RemoveRanks { .. } => {
                Kind::SortedSet
            }
            Stream(_) => Kind::Stream,
        }
    }

    pub(crate) fn apply(&self, draft: &mut Draft, seed: &HashSeed) {
        assert_eq!(draft.value().kind(), self.kind(), "an edit is of its value's type");
        match *self {
            Edit::Splice { offset, bytes } => string::splice(draft, offset as usize, bytes),
            Edit::ReplaceBytes { offset, removed, bytes } => {
                string::replace(draft, offset as usize, removed as usize, bytes);
            }
            Edit::Push { end, elements } => {
                elements.iter().for_each(|element| list::push(draft, end, element));
            }
            Edit::Pop { end, count } => list::pop(draft, end, count),
            Edit::Trim { front, back } => {
                list::pop(draft, End::Front, front);
                list::pop(draft, End::Back, back);
            }
            Edit::InsertElement { index, element } => {
                list::splice(draft, index..index, Some(element))
            }
            Edit::SetElement { index, element } => {
                list::splice(draft, index..index + 1, Some(element))
            }
            Edit::RemoveEqual { from, count, element } => {
                list::remove_equal(draft, from, count, element)
            }
            Edit::AddMembers(members) => members.iter().for_each(|new| set::add(draft, new, seed)),
            Edit::RemoveMembers(members) => members.iter().for_each(|old| set::remove(draft, old)),
            Edit::PutFields(fields) => fields.iter().for_each(|new| hash::put(draft, new, seed)),
            Edit::SetFieldDeadlines { names, deadline } => {
                names.iter().for_each(|name| hash::set_deadline(draft, name, deadline, seed));
            }
            Edit::RemoveFields { names, .. } => {
                names.iter().for_each(|old| hash::remove(draft, old))
            }
            Edit::PutScores(scores) => {
                scores.iter().for_each(|new| sorted_set::put(draft, new, seed))
            }
            Edit::RemoveScored(members) => {
                members.iter().for_each(|old| sorted_set::remove(draft, old))
            }
            Edit::PopScored { end, count } => {
                sorted_set::remove_ranks(draft, end.ranks(count, draft.view::<SortedSet>().len()));
            }
            Edit::RemoveRanks { first, count } => {
                sorted_set::remove_ranks(draft, first..first + count)
            }
            Edit::Stream(edit) => edit.apply(draft),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let back = |end| usize::from(end == End::Back);
        match *self {
            Edit::Splice { offset, bytes } => head(out, SPLICE, [offset as usize]).put_bytes(bytes),
            Edit::ReplaceBytes { offset, removed, bytes } => {
                head(out, REPLACE_BYTES, [offset as usize, removed as usize]).put_bytes(bytes);
            }
            Edit::Push { end, elements } => elements.encode(head(out, PUSH, [back(end)])),
            Edit::Pop { end, count } => _ = head(out, POP, [back(end), count]),
            Edit::Trim { front, back } => _ = head(out, TRIM, [front, back]),
            Edit::InsertElement { index, element } => {
                head(out, INSERT_ELEMENT, [index]).put_bytes(element);
            }
            Edit::SetElement { index, element } => {
                head(out, SET_ELEMENT, [index]).put_bytes(element)
            }
            Edit::RemoveEqual { from, count, element } => {
                head(out, REMOVE_EQUAL, [back(from), count]).put_bytes(element);
            }
            Edit::AddMembers(members) => members.encode(head(out, ADD_MEMBERS, [])),
            Edit::RemoveMembers(members) => members.encode(head(out, REMOVE_MEMBERS, [])),
            Edit::PutFields(fields) => fields.encode(head(out, PUT_FIELDS, [])),
            Edit::SetFieldDeadlines { names, deadline } => {
                names.encode(head(out, SET_FIELD_DEADLINES, []));
                encode_deadline(deadline, out);
            }
            Edit::RemoveFields { names, cause } => {
                let tag = if cause == Cause::Expiry { EXPIRE_FIELDS } else { REMOVE_FIELDS };
                names.encode(head(out, tag, []));
            }
            Edit::PutScores(scores) => scores.encode(head(out, PUT_SCORES, [])),
            Edit::RemoveScored(members) => members.encode(head(out, REMOVE_SCORED, [])),
            Edit::PopScored { end, count } => _ = head(out, POP_SCORED, [back(end), count]),
            Edit::RemoveRanks { first, count } => _ = head(out, REMOVE_RANKS, [first, count]),
            Edit::Stream(edit) => edit.encode(head(out, STREAM, [])),
        }
    }

    pub(crate) fn decode(r: &mut Reader<'a>) -> Result<Edit<'a>, Malformed> {
        let end = |r: &mut Reader| Ok(if r.flag()? { End::Back } else { End::Front });
        Ok(match r.byte()? {
            SPLICE => Edit::Splice { offset: r.narrow()?, bytes: r.bytes()? },
            REPLACE_BYTES => {
                Edit::ReplaceBytes { offset: r.narrow()?, removed: r.narrow()?, bytes: r.bytes()? }
            }
            PUSH => Edit::Push { end: end(r)?, elements: Items::decode(r)? },
            POP => Edit::Pop { end: end(r)?, count: r.narrow()? },
            TRIM => Edit::Trim { front: r.narrow()?, back: r.narrow()? },
            INSERT_ELEMENT => Edit::InsertElement { index: r.narrow()?, element: r.bytes()? },
            SET_ELEMENT => Edit::SetElement { index: r.narrow()?, element: r.bytes()? },
            REMOVE_EQUAL => {
                Edit::RemoveEqual { from: end(r)?, count: r.narrow()?, element: r.bytes()? }
            }
            ADD_MEMBERS => Edit::AddMembers(Items::decode(r)?),
            REMOVE_MEMBERS => Edit::RemoveMembers(Items::decode(r)?),
            PUT_FIELDS => Edit::PutFields(Items::decode(r)?),
            SET_FIELD_DEADLINES => {
                Edit::SetFieldDeadlines { names: Items::decode(r)?, deadline: decode_deadline(r)? }
            }
            REMOVE_FIELDS => Edit::RemoveFields { names: Items::decode(r)?, cause: Cause::Command },
            EXPIRE_FIELDS => Edit::RemoveFields { names: Items::decode(r)?, cause: Cause::Expiry },
            PUT_SCORES => Edit::PutScores(Items::decode(r)?),
            REMOVE_SCORED => Edit::RemoveScored(Items::decode(r)?),
            POP_SCORED => Edit::PopScored { end: end(r)?, count: r.narrow()? },
            REMOVE_RANKS => Edit::RemoveRanks { first: r.narrow()?, count: r.narrow()? },
            STREAM => Edit::Stream(StreamEdit::decode(r)?),
            _ => return Err(Malformed),
        })
    }
}

/// Writes a tag and the numbers after it.
#[inline]
fn head<const N: usize>(out: &mut Vec<u8>, tag: u8, numbers: [usize; N]) -> &mut Vec<u8> {
    out.push(tag);
    numbers.into_iter().for_each(|number| out.put_number(number as u64));
    out
}
