//! A builtin's arguments, with Lua's coercions and its complaints.

use std::borrow::Cow;

use super::{Outcome, Raise, Stack, Value};
use crate::number;

impl<'a> Value<'a> {
    /// A string, or a number as Lua prints it.
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Value::Bytes(bytes) => Some(bytes.into()),
            Value::Number(value) => {
                Some(number::general(value, number::DIGITS).into_bytes().into())
            }
            _ => None,
        }
    }
}

impl<'a> Stack<'a> {
    pub fn arguments(&self) -> impl Iterator<Item = Value<'a>> + Clone {
        (1..=self.argument_count()).map(|number| self.argument(number))
    }

    pub fn string_argument(&self, number: usize) -> Outcome<Cow<'a, [u8]>> {
        self.argument(number).text().ok_or_else(|| self.wrong_type(number, "string"))
    }

    pub fn number_argument(&self, number: usize) -> Outcome<f64> {
        self.as_number(number).ok_or_else(|| self.wrong_type(number, "number"))
    }

    pub fn integer_argument(&self, number: usize) -> Outcome<i64> {
        self.number_argument(number).map(|value| value as i64)
    }

    pub fn optional_integer(&self, number: usize) -> Outcome<Option<i64>> {
        (self.argument(number) != Value::Nil).then(|| self.integer_argument(number)).transpose()
    }

    /// Gives one result.
    pub fn give(&self, value: Value<'_>) -> Outcome {
        self.push(value);
        Ok(1)
    }

    fn wrong_type(&self, number: usize, expected: &str) -> Raise {
        let is_absent = number > self.argument_count();
        let found = if is_absent { "no value" } else { self.argument(number).type_name() };
        Raise::Argument(number, format!("{expected} expected, got {found}"))
    }
}
