//! Replies as Lua values, and Lua values as replies.

use commands::{Error, Result};
use wire::{Protocol, Reply, parse_i64};

use crate::host::Host;
use crate::number::truncate;
use crate::vm::{Outcome, Raise, Slot, Stack, Value};

/// The deepest nesting of tables that becomes a reply.
const MAX_DEPTH: usize = 1000;

/// Pushes the value of the reply that starts `input`, which a command wrote and is well formed.
pub(crate) fn push_reply(stack: &mut Stack<'_>, input: &mut &[u8]) -> Outcome<()> {
    stack.check_memory(0)?;
    let end = input.iter().position(|&byte| byte == b'\r').expect("a reply has a line");
    let (marker, line) = (input[0], &input[1..end]);
    *input = &input[end + 2..];
    let integer = || parse_i64(line).expect("a reply's number is well formed");
    let mut payload = || {
        let (payload, rest) = input.split_at(integer() as usize);
        *input = &rest[2..];
        payload
    };
    match (marker, line) {
        (b'$' | b'*', b"-1") => stack.push(Value::Boolean(false)),
        (b'$', _) => stack.push(Value::Bytes(payload())),
        (b':', _) => stack.push(Value::Number(integer() as f64)),
        (b'+', _) => stack.push_record("ok", Value::Bytes(line)),
        (b'-', _) => stack.push_record("err", Value::Bytes(line)),
        (b'_', _) => stack.push(Value::Nil),
        (b'#', _) => stack.push(Value::Boolean(line == b"t")),
        (b'(', _) => stack.push_record("big_number", Value::Bytes(line)),
        (b',', _) => {
            let number = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
            stack.push_record("double", Value::Number(number.expect("a double is well formed")));
        }
        (b'=', _) => {
            let (text, outer) = (payload(), stack.push_table(0));
            stack.push_record("format", Value::Bytes(&text[..3]));
            let inner = stack.top();
            stack.push(Value::Bytes(&text[4..]));
            stack.set_field(inner, "string");
            stack.set_field(outer, "verbatim_string");
        }
        (b'%' | b'~', _) => {
            stack.check_room()?;
            let (outer, inner) = (stack.push_table(0), stack.push_table(0));
            for _ in 0..integer() {
                push_reply(stack, input)?;
                match marker {
                    b'%' => push_reply(stack, input)?,
                    _ => stack.push(Value::Boolean(true)),
                }
                if !stack.set(inner) {
                    return Err(Raise::text("table index is nil"));
                }
            }
            stack.set_field(outer, if marker == b'%' { "map" } else { "set" });
        }
        _ => {
            stack.check_room()?;
            let length = integer() as usize;
            let table = stack.push_table(length);
            for index in 1..=length {
                push_reply(stack, input)?;
                stack.set_element(table, index);
            }
        }
    }
    Ok(())
}

/// Writes the top value as a reply.
pub(crate) fn write_result(stack: &mut Stack<'_>, host: &Host, out: &mut Reply<'_>) -> Result {
    let end = out.position() + stack.limit_bytes();
    Writer { host, out, end }.value(stack, stack.top(), 0)
}

struct Writer<'w, 'h, 'd, 'r> {
    host: &'w Host<'h, 'd>,
    out: &'w mut Reply<'r>,
    /// A table can be in a result many times over, so the reply needs a limit of its own.
    end: usize,
}

impl Writer<'_, '_, '_, '_> {
    fn value(&mut self, stack: &mut Stack<'_>, slot: Slot, depth: usize) -> Result {
        if self.out.position() > self.end || self.out.has_overflowed() {
            return Err(Error::new("ERR the script's reply is too long"));
        }
        match stack.get(slot) {
            Value::Bytes(bytes) => self.out.bulk(bytes),
            Value::Number(number) => self.out.integer(truncate(number)),
            Value::Boolean(truth) if self.host.protocol == Protocol::Resp3 => {
                self.out.boolean(truth);
            }
            Value::Boolean(true) => self.out.integer(1),
            Value::Table(table) => {
                if let Some(why) = self.host.stopped() {
                    return Err(Error::new(why));
                }
                if depth == MAX_DEPTH || stack.check_room().is_err() {
                    return Err(Error::new("ERR reached lua stack limit"));
                }
                let top = stack.top();
                if self.scalar(stack, table).is_none() {
                    stack.truncate(top);
                    self.aggregate(stack, table, depth + 1)?;
                }
                stack.truncate(top);
            }
            _ => self.out.null(),
        }
        Ok(())
    }

    /// Writes a table that stands for a single value, if it does.
    fn scalar(&mut self, stack: &Stack<'_>, table: Slot) -> Option<()> {
        let out = &mut *self.out;
        if let Value::Bytes(text) = stack.push_field(table, "err") {
            out.error(trim_line_ends(text));
        } else if let Value::Bytes(text) = stack.push_field(table, "ok") {
            out.status(text);
        } else if let Value::Number(number) = stack.push_field(table, "double") {
            out.double(number);
        } else if let Value::Bytes(digits) = stack.push_field(table, "big_number") {
            let digits: Vec<_> = digits.iter().map(on_one_line).collect();
            match out.protocol() {
                Protocol::Resp2 | Protocol::Memcached => out.bulk(digits),
                Protocol::Resp3 => out.raw(&[b"(", &digits[..], b"\r\n"].concat()),
            }
        } else if let Value::Table(inner) = stack.push_field(table, "verbatim_string")
            && let Value::Bytes(format) = stack.push_field(inner, "format")
            && let Value::Bytes(text) = stack.push_field(inner, "string")
        {
            if out.is_resp3() {
                let format = [0, 1, 2].map(|at| format.get(at).map_or(b' ', on_one_line));
                let header = format!("={}\r\n", text.len() + 4);
                [header.as_bytes(), &format, b":", text, b"\r\n"].iter().for_each(|it| out.raw(it));
            } else {
                out.bulk(text);
            }
        } else {
            return None;
        }
        Some(())
    }

    fn aggregate(&mut self, stack: &mut Stack<'_>, table: Slot, depth: usize) -> Result {
        if let Value::Table(map) = stack.push_field(table, "map") {
            self.out.map(count_pairs(stack, map));
            return stack.for_each(map, |stack, key, value| {
                self.value(stack, key, depth)?;
                self.value(stack, value, depth)
            });
        }
        stack.pop();
        if let Value::Table(set) = stack.push_field(table, "set") {
            self.out.set(count_pairs(stack, set));
            return stack.for_each(set, |stack, key, _| self.value(stack, key, depth));
        }
        stack.pop();
        let mut length = 0;
        while stack.push_element(table, length + 1) != Value::Nil {
            stack.pop();
            length += 1;
        }
        stack.pop();
        self.out.array(length);
        for index in 1..=length {
            stack.push_element(table, index);
            self.value(stack, stack.top(), depth)?;
            stack.pop();
        }
        Ok(())
    }
}

fn count_pairs(stack: &mut Stack<'_>, table: Slot) -> usize {
    let mut pairs = 0;
    let Ok(()) = stack.for_each(table, |_, _, _| {
        pairs += 1;
        Ok::<_, std::convert::Infallible>(())
    });
    pairs
}

fn on_one_line(&byte: &u8) -> u8 {
    if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }
}

pub(crate) fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] | [b'\r' | b'\n', rest @ ..] = text {
        text = rest;
    }
    text
}
