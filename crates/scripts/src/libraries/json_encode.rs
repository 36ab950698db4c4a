//! `cjson.encode`.

use super::json::{JsonSettings, MAX_DEPTH, Switch};
use crate::host::Host;
use crate::number::{exact_integer, general};
use crate::vm::{Outcome, Raise, Slot, Stack, Value};

pub(super) fn encode(stack: &mut Stack, settings: JsonSettings, host: &Host) -> Outcome {
    let mut encoder = Encoder { settings, host, out: Vec::new() };
    encoder.value(stack, stack.top(), 0)?;
    stack.give(Value::Bytes(&encoder.out))
}

struct Encoder<'e, 'h, 'd> {
    settings: JsonSettings,
    host: &'e Host<'h, 'd>,
    out: Vec<u8>,
}

fn unfit(value: Value, why: &str) -> Raise {
    Raise::Text(format!("Cannot serialise {}: {why}", value.type_name()))
}

impl Encoder<'_, '_, '_> {
    fn value(&mut self, stack: &mut Stack, slot: Slot, depth: usize) -> Outcome<()> {
        stack.check_memory(self.out.len())?;
        match stack.get(slot) {
            Value::Nil | Value::Null => self.out.extend(b"null"),
            Value::Boolean(truth) => self.out.extend(if truth { "true" } else { "false" }.bytes()),
            Value::Number(number) => self.number(number)?,
            Value::Bytes(bytes) => self.string(stack, bytes)?,
            Value::Table(table) => self.table(stack, table, depth + 1)?,
            other => return Err(unfit(other, "type not supported")),
        }
        Ok(())
    }

    fn number(&mut self, number: f64) -> Outcome<()> {
        match self.settings.encode_invalid {
            Switch::Off if !number.is_finite() => {
                return Err(unfit(Value::Number(number), "must not be NaN or Inf"));
            }
            Switch::Null if !number.is_finite() => self.out.extend(b"null"),
            _ if number.is_nan() => self.out.extend(b"nan"),
            _ => self.out.extend(general(number, self.settings.digits).bytes()),
        }
        Ok(())
    }

    fn string(&mut self, stack: &Stack, bytes: &[u8]) -> Outcome<()> {
        self.out.push(b'"');
        for piece in bytes.chunks(4096) {
            stack.check_memory(self.out.len())?;
            for &byte in piece {
                match byte {
                    b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                    8 | 9 | 10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[byte as usize - 8]]),
                    0..32 | 127 => self.out.extend(format!("\\u{byte:04x}").bytes()),
                    _ => self.out.push(byte),
                }
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    fn table(&mut self, stack: &mut Stack, table: Slot, depth: usize) -> Outcome<()> {
        self.host.proceed()?;
        if depth > self.settings.encode_depth.min(MAX_DEPTH) || stack.check_room().is_err() {
            return Err(Raise::Text(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let start = self.out.len();
        let brackets = if let Some(length) = self.array_length(stack, table)? {
            for index in 1..=length {
                self.out.push(b',');
                stack.push_element(table, index);
                self.value(stack, stack.top(), depth)?;
                stack.pop();
            }
            b"[]"
        } else {
            stack.for_each(table, |stack, key, value| {
                self.out.push(b',');
                self.key(stack, stack.get(key))?;
                self.value(stack, value, depth)
            })?;
            b"{}"
        };
        // The first comma, if there is one, becomes the opening bracket.
        match self.out.get_mut(start) {
            Some(comma) => *comma = brackets[0],
            None => self.out.push(brackets[0]),
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn key(&mut self, stack: &Stack, key: Value) -> Outcome<()> {
        match key {
            Value::Bytes(bytes) => self.string(stack, bytes)?,
            Value::Number(number) => {
                self.out.push(b'"');
                self.number(number)?;
                self.out.push(b'"');
            }
            other => return Err(unfit(other, "table key must be a number or string")),
        }
        self.out.push(b':');
        Ok(())
    }

    /// None for a table that is to be an object, as an empty one is.
    fn array_length(&self, stack: &mut Stack, table: Slot) -> Outcome<Option<usize>> {
        let (top, mut elements, mut length) = (stack.top(), 0, 0);
        let all_indexes = stack.for_each(table, |stack, key, _| {
            let Value::Number(key) = stack.get(key) else { return Err(()) };
            let index = exact_integer(key).filter(|&index| index >= 1).ok_or(())?;
            (elements, length) = (elements + 1, length.max(index as usize));
            Ok(())
        });
        stack.truncate(top);
        let JsonSettings { sparse_convert, sparse_ratio, sparse_safe, .. } = self.settings;
        let is_sparse = sparse_ratio > 0 && length > sparse_safe.max(elements * sparse_ratio);
        if all_indexes.is_ok() && is_sparse && sparse_convert == Switch::Off {
            return Err(unfit(Value::Table(table), "excessively sparse array"));
        }
        Ok((all_indexes.is_ok() && !is_sparse && length > 0).then_some(length))
    }
}
