//! What each command does when it runs alone.

use smallvec::{SmallVec, smallvec};
use wire::Frame;

use crate::value::{Content, Piece, Value, Values};
use crate::{Key, Op, Token};

const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";
const NO_SUCH_KEY: &str = "ERR no such key";
const SAME_KEY: &str = "ERR source and destination objects are the same";

/// A key's position in a state.
pub type Slot = usize;

/// An [`Op`] in terms of slots and values. Commands that nothing can tell apart are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Read(SmallVec<[Slot; 2]>),
    Write(SmallVec<[(Slot, Value); 2]>),
    SetIf { slot: Slot, value: Value, expected: Value },
    GetSet(Slot, Value),
    Incr(Slot),
    Append(Slot, Piece),
    Del(SmallVec<[Slot; 2]>),
    MSetNx(SmallVec<[(Slot, Value); 2]>),
    Rename { from: Slot, to: Slot },
    Copy { from: Slot, to: Slot, replace: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Ok,
    /// A condition did not hold.
    Nil,
    Integer(i64),
    Values(SmallVec<[Value; 2]>),
    Error(&'static str),
}

impl Action {
    pub fn new(
        op: &Op,
        slot: impl Fn(&Key) -> Slot,
        piece: impl Fn(Token) -> Piece,
        values: &mut Values,
    ) -> Action {
        let mut whole = |token: &Token| values.append(Value::ABSENT, piece(*token));
        let mut write = |(key, token): &(Key, Token)| (slot(key), whole(token));
        match op {
            Op::Get(key) => Action::Read(smallvec![slot(key)]),
            Op::MGet(keys) => Action::Read(keys.iter().map(slot).collect()),
            Op::Set(key, token) => Action::Write(smallvec![write(&(*key, *token))]),
            Op::MSet(pairs) => Action::Write(pairs.iter().map(write).collect()),
            Op::MSetNx(pairs) => Action::MSetNx(pairs.iter().map(write).collect()),
            Op::SetNx(key, token) => {
                Action::SetIf { slot: slot(key), value: whole(token), expected: Value::ABSENT }
            }
            Op::SetIfEq { key, value, expected } => {
                Action::SetIf { slot: slot(key), value: whole(value), expected: whole(expected) }
            }
            Op::GetSet(key, token) => Action::GetSet(slot(key), whole(token)),
            Op::Incr(key) => Action::Incr(slot(key)),
            Op::Append(key, token) => Action::Append(slot(key), piece(*token)),
            Op::Del(keys) => Action::Del(keys.iter().map(slot).collect()),
            Op::Rename { from, to } => Action::Rename { from: slot(from), to: slot(to) },
            &Op::Copy { from, to, replace } => {
                Action::Copy { from: slot(&from), to: slot(&to), replace }
            }
        }
    }

    pub fn apply(&self, state: &mut [Value], values: &mut Values) -> Answer {
        let take = |slot: &mut Value| std::mem::replace(slot, Value::ABSENT);
        match *self {
            Action::Read(ref slots) => Answer::Values(slots.iter().map(|&it| state[it]).collect()),
            Action::Write(ref writes) => {
                writes.iter().for_each(|&(slot, value)| state[slot] = value);
                Answer::Ok
            }
            Action::SetIf { slot, expected, .. } if state[slot] != expected => Answer::Nil,
            Action::SetIf { slot, value, .. } => {
                state[slot] = value;
                Answer::Ok
            }
            Action::GetSet(slot, value) => {
                Answer::Values(smallvec![std::mem::replace(&mut state[slot], value)])
            }
            Action::Incr(slot) => {
                let number = match values[state[slot]] {
                    Content::Absent => 1,
                    Content::Number(number) => number + 1,
                    Content::Appended(..) => return Answer::Error(NOT_AN_INTEGER),
                };
                state[slot] = values.number(number);
                Answer::Integer(number)
            }
            Action::Append(slot, piece) => {
                state[slot] = values.append(state[slot], piece);
                Answer::Integer(values.bytes(state[slot]) as i64)
            }
            Action::Del(ref slots) => {
                let deleted = slots.iter().filter(|&&it| take(&mut state[it]) != Value::ABSENT);
                Answer::Integer(deleted.count() as i64)
            }
            Action::MSetNx(ref writes) => {
                let free = writes.iter().all(|&(slot, _)| state[slot] == Value::ABSENT);
                if free {
                    writes.iter().for_each(|&(slot, value)| state[slot] = value);
                }
                Answer::Integer(free.into())
            }
            Action::Rename { from, .. } if state[from] == Value::ABSENT => {
                Answer::Error(NO_SUCH_KEY)
            }
            Action::Rename { from, to } => {
                state[to] = take(&mut state[from]);
                Answer::Ok
            }
            Action::Copy { from, to, .. } if from == to => Answer::Error(SAME_KEY),
            Action::Copy { from, to, replace } => {
                let copies =
                    state[from] != Value::ABSENT && (replace || state[to] == Value::ABSENT);
                if copies {
                    state[to] = state[from];
                }
                Answer::Integer(copies.into())
            }
        }
    }

    /// Whether the command changes nothing, in whatever state it gives this answer.
    pub fn is_inert(&self, answer: &Answer) -> bool {
        matches!(self, Action::Read(_))
            || matches!(answer, Answer::Nil | Answer::Error(_) | Answer::Integer(0))
    }
}

impl Answer {
    /// Gives `None` for a reply that the command has in no state.
    pub fn parse(op: &Op, reply: &Frame, values: &mut Values) -> Option<Answer> {
        let mut value = |frame: &Frame| match frame {
            Frame::Bulk(text) => values.parse(text),
            Frame::Null | Frame::NullBulk => Some(Value::ABSENT),
            _ => None,
        };
        Some(match (op, reply) {
            (Op::Get(_) | Op::GetSet(..), _) => Answer::Values(smallvec![value(reply)?]),
            (Op::MGet(_), Frame::Array(items)) => {
                Answer::Values(items.iter().map(value).collect::<Option<_>>()?)
            }
            (Op::SetNx(..) | Op::SetIfEq { .. }, Frame::Null | Frame::NullBulk) => Answer::Nil,
            (
                Op::Set(..) | Op::SetNx(..) | Op::SetIfEq { .. } | Op::MSet(_) | Op::Rename { .. },
                Frame::Status(text),
            ) if text == "OK" => Answer::Ok,
            (
                Op::Incr(_) | Op::Append(..) | Op::Del(_) | Op::MSetNx(_) | Op::Copy { .. },
                &Frame::Integer(number),
            ) => Answer::Integer(number),
            (Op::Incr(_), Frame::Error(text)) if text == NOT_AN_INTEGER => {
                Answer::Error(NOT_AN_INTEGER)
            }
            (Op::Rename { .. }, Frame::Error(text)) if text == NO_SUCH_KEY => {
                Answer::Error(NO_SUCH_KEY)
            }
            (Op::Copy { .. }, Frame::Error(text)) if text == SAME_KEY => Answer::Error(SAME_KEY),
            _ => return None,
        })
    }

    pub fn describe(&self, values: &Values) -> String {
        match self {
            Answer::Ok => "OK".to_owned(),
            Answer::Nil => "(nil)".to_owned(),
            Answer::Integer(number) => number.to_string(),
            Answer::Values(read) => {
                read.iter().map(|&value| values.describe(value)).collect::<Vec<_>>().join(", ")
            }
            Answer::Error(text) => format!("(error) {text}"),
        }
    }
}
