//! The commands that histories are made of.

use std::fmt;

use smallvec::{SmallVec, smallvec};

/// Spelled `{family}member`, so that a family's keys share a cluster slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub family: u32,
    pub member: u32,
}

/// A piece of text of fixed length, so that a value splits into the writes that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u32);

impl Token {
    /// `v` and ten digits.
    pub(crate) const BYTES: usize = 11;

    pub fn parse(text: &[u8]) -> Option<Token> {
        let digits = text.strip_prefix(b"v").filter(|_| text.len() == Token::BYTES)?;
        let push = |number: u32, &digit| {
            number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?)
        };
        digits.iter().try_fold(0, push).map(Token)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Get(Key),
    Set(Key, Token),
    SetNx(Key, Token),
    SetIfEq { key: Key, value: Token, expected: Token },
    GetSet(Key, Token),
    Incr(Key),
    Append(Key, Token),
    Del(Vec<Key>),
    MGet(Vec<Key>),
    MSet(Vec<(Key, Token)>),
    MSetNx(Vec<(Key, Token)>),
    Rename { from: Key, to: Key },
    Copy { from: Key, to: Key, replace: bool },
}

impl Op {
    /// The request.
    pub fn words(&self) -> Vec<String> {
        self.to_string().split(' ').map(str::to_owned).collect()
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self, Op::Get(_) | Op::MGet(_))
    }

    pub fn keys(&self) -> SmallVec<[Key; 2]> {
        match self {
            Op::Get(key) | Op::Incr(key) | Op::SetIfEq { key, .. } => smallvec![*key],
            Op::Set(key, _) | Op::SetNx(key, _) | Op::GetSet(key, _) | Op::Append(key, _) => {
                smallvec![*key]
            }
            Op::Del(keys) | Op::MGet(keys) => keys.iter().copied().collect(),
            Op::MSet(pairs) | Op::MSetNx(pairs) => pairs.iter().map(|pair| pair.0).collect(),
            Op::Rename { from, to } | Op::Copy { from, to, .. } => smallvec![*from, *to],
        }
    }

    /// The tokens that the command may write.
    pub fn tokens(&self) -> SmallVec<[Token; 2]> {
        match self {
            Op::Set(_, value) | Op::SetNx(_, value) | Op::SetIfEq { value, .. } => {
                smallvec![*value]
            }
            Op::GetSet(_, value) | Op::Append(_, value) => smallvec![*value],
            Op::MSet(pairs) | Op::MSetNx(pairs) => pairs.iter().map(|pair| pair.1).collect(),
            _ => SmallVec::new(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}{}", self.family, self.member)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{:010}", self.0)
    }
}

/// The request, as an inline command.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |keys: &[Key]| keys.iter().map(|key| format!(" {key}")).collect::<String>();
        let list_pairs = |pairs: &[(Key, Token)]| {
            pairs.iter().map(|(key, value)| format!(" {key} {value}")).collect::<String>()
        };
        match self {
            Op::Get(key) => write!(f, "GET {key}"),
            Op::Set(key, value) => write!(f, "SET {key} {value}"),
            Op::SetNx(key, value) => write!(f, "SET {key} {value} NX"),
            Op::SetIfEq { key, value, expected } => write!(f, "SET {key} {value} IFEQ {expected}"),
            Op::GetSet(key, value) => write!(f, "GETSET {key} {value}"),
            Op::Incr(key) => write!(f, "INCR {key}"),
            Op::Append(key, value) => write!(f, "APPEND {key} {value}"),
            Op::Del(keys) => write!(f, "DEL{}", list(keys)),
            Op::MGet(keys) => write!(f, "MGET{}", list(keys)),
            Op::MSet(pairs) => write!(f, "MSET{}", list_pairs(pairs)),
            Op::MSetNx(pairs) => write!(f, "MSETNX{}", list_pairs(pairs)),
            Op::Rename { from, to } => write!(f, "RENAME {from} {to}"),
            Op::Copy { from, to, replace: false } => write!(f, "COPY {from} {to}"),
            Op::Copy { from, to, replace: true } => write!(f, "COPY {from} {to} REPLACE"),
        }
    }
}
