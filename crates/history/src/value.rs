//! String values as small numbers, so that states are cheap to copy and compare.

use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

impl Value {
    pub const ABSENT: Value = Value(0);
}

/// A token, or `None` for any token that no reply or condition mentions. Nothing can tell such
/// tokens apart, so orders that differ only in them reach the same state.
pub type Piece = Option<Token>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Absent,
    Number(i64),
    /// A lone piece is one appended to [`Value::ABSENT`].
    Appended(Value, Piece),
}

pub struct Values {
    /// Each value's content and length in bytes.
    known: Vec<(Content, usize)>,
    by_content: FxHashMap<Content, Value>,
}

impl Values {
    pub fn new() -> Values {
        Values { known: vec![(Content::Absent, 0)], by_content: FxHashMap::default() }
    }

    pub fn number(&mut self, number: i64) -> Value {
        let digits = number.unsigned_abs().checked_ilog10().map_or(1, |log| log as usize + 1);
        self.intern(Content::Number(number), digits + usize::from(number < 0))
    }

    pub fn append(&mut self, to: Value, piece: Piece) -> Value {
        self.intern(Content::Appended(to, piece), self.bytes(to) + Token::BYTES)
    }

    pub fn bytes(&self, value: Value) -> usize {
        self.known[value.0 as usize].1
    }

    /// Gives `None` for text that no commands could have made.
    pub fn parse(&mut self, text: &[u8]) -> Option<Value> {
        let (number, tokens) = text.split_at(text.iter().take_while(|&&it| it != b'v').count());
        let start = match number {
            [] if !tokens.is_empty() => Value::ABSENT,
            _ => self.number(wire::parse_i64(number)?),
        };
        tokens
            .chunks(Token::BYTES)
            .try_fold(start, |value, token| Some(self.append(value, Some(Token::parse(token)?))))
    }

    pub fn describe(&self, mut value: Value) -> String {
        if value == Value::ABSENT {
            return "(nil)".to_owned();
        }
        let mut parts = Vec::new();
        while let Content::Appended(before, piece) = self[value] {
            parts.push(piece.map_or("<never read>".to_owned(), |token| token.to_string()));
            value = before;
        }
        if let Content::Number(number) = self[value] {
            parts.push(number.to_string());
        }
        parts.reverse();
        format!("\"{}\"", parts.concat())
    }

    fn intern(&mut self, content: Content, bytes: usize) -> Value {
        *self.by_content.entry(content).or_insert_with(|| {
            self.known.push((content, bytes));
            Value(self.known.len() as u32 - 1)
        })
    }
}

impl Index<Value> for Values {
    type Output = Content;

    fn index(&self, value: Value) -> &Content {
        &self.known[value.0 as usize].0
    }
}
