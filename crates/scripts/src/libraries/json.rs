//! `cjson` and its settings.
//!
//! The codec is written here because no JSON library has its dialect: strings are bytes and need
//! not be UTF-8, numbers may be hexadecimal or infinite, and scripts match on its error texts.

use std::ops::RangeInclusive;

use super::{json_decode, json_encode, push_library, set_constants};
use crate::host::Host;
use crate::number::DIGITS;
use crate::vm::{Builtin, Outcome, Raise, Stack, Value};

/// The deepest nesting, whatever the settings say.
pub(super) const MAX_DEPTH: usize = 1000;
const MAX_INSTANCES: usize = 1 << 16;
const POSITIVE: RangeInclusive<usize> = 1..=i32::MAX as usize;
const NATURAL: RangeInclusive<usize> = 0..=i32::MAX as usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Switch {
    Off,
    On,
    /// Only for numbers that JSON lacks: they are written as `null`.
    Null,
}

#[derive(Clone, Copy)]
pub(crate) struct JsonSettings {
    /// Whether an array with too many holes becomes an object, and not an error.
    pub(super) sparse_convert: Switch,
    pub(super) sparse_ratio: usize,
    pub(super) sparse_safe: usize,
    pub(super) encode_depth: usize,
    pub(super) decode_depth: usize,
    pub(super) digits: usize,
    pub(super) encode_invalid: Switch,
    pub(super) decode_invalid: Switch,
    /// It is reported back, and does nothing.
    keep_buffer: Switch,
}

const DEFAULTS: JsonSettings = JsonSettings {
    sparse_convert: Switch::Off,
    sparse_ratio: 2,
    sparse_safe: 10,
    encode_depth: MAX_DEPTH,
    decode_depth: MAX_DEPTH,
    digits: DIGITS,
    encode_invalid: Switch::Off,
    decode_invalid: Switch::On,
    keep_buffer: Switch::On,
};

static ALL: &[Builtin] = &[
    Builtin::new("encode", |stack, host| json_encode::encode(stack, current(stack, host)?, host)),
    Builtin::new("decode", |stack, host| json_decode::decode(stack, current(stack, host)?)),
    Builtin::new("new", new),
    Builtin::new("encode_sparse_array", |stack, host| {
        let settings = settings(stack, host, 3)?;
        switch(stack, &mut settings.sparse_convert, false)?;
        integer(stack, 2, &mut settings.sparse_ratio, NATURAL)?;
        integer(stack, 3, &mut settings.sparse_safe, NATURAL).map(|_| 3)
    }),
    Builtin::new("encode_max_depth", |stack, host| {
        integer(stack, 1, &mut settings(stack, host, 1)?.encode_depth, POSITIVE)
    }),
    Builtin::new("decode_max_depth", |stack, host| {
        integer(stack, 1, &mut settings(stack, host, 1)?.decode_depth, POSITIVE)
    }),
    Builtin::new("encode_number_precision", |stack, host| {
        integer(stack, 1, &mut settings(stack, host, 1)?.digits, 1..=DIGITS)
    }),
    Builtin::new("encode_keep_buffer", |stack, host| {
        switch(stack, &mut settings(stack, host, 1)?.keep_buffer, false)
    }),
    Builtin::new("encode_invalid_numbers", |stack, host| {
        switch(stack, &mut settings(stack, host, 1)?.encode_invalid, true)
    }),
    Builtin::new("decode_invalid_numbers", |stack, host| {
        switch(stack, &mut settings(stack, host, 1)?.decode_invalid, false)
    }),
];

/// Pushes a `cjson` table whose functions use the settings of that number.
pub(super) fn push_instance(stack: &mut Stack, instance: usize) {
    let library = push_library(stack, ALL, Value::Number(instance as f64));
    let (name, version) = (Value::Bytes(b"cjson"), Value::Bytes(b"2.1.0"));
    set_constants(stack, library, &[("null", Value::Null), ("_NAME", name), ("_VERSION", version)]);
}

fn new(stack: &mut Stack, host: &mut Host) -> Outcome {
    let instance = host.json.len().max(1);
    if instance == MAX_INSTANCES {
        return Err(Raise::text("too many instances of cjson"));
    }
    host.json.resize(instance + 1, DEFAULTS);
    push_instance(stack, instance);
    Ok(1)
}

/// The settings for a call of `encode` or `decode`.
fn current(stack: &Stack, host: &Host) -> Outcome<JsonSettings> {
    if stack.argument_count() != 1 {
        return Err(Raise::Argument(1, "expected 1 argument".into()));
    }
    Ok(host.json.get(stack.carried() as usize).copied().unwrap_or(DEFAULTS))
}

/// The settings for a call that changes them.
fn settings<'h>(stack: &Stack, host: &'h mut Host, most: usize) -> Outcome<&'h mut JsonSettings> {
    if stack.argument_count() > most {
        return Err(Raise::Argument(most + 1, "found too many arguments".into()));
    }
    let instance = stack.carried() as usize;
    host.json.resize(host.json.len().max(instance + 1), DEFAULTS);
    Ok(&mut host.json[instance])
}

fn integer(stack: &Stack, at: usize, setting: &mut usize, range: RangeInclusive<usize>) -> Outcome {
    if let Some(given) = stack.optional_integer(at)? {
        let why = format!("expected integer between {} and {}", range.start(), range.end());
        let given = usize::try_from(given).ok().filter(|given| range.contains(given));
        *setting = given.ok_or(Raise::Argument(1, why))?;
    }
    stack.give(Value::Number(*setting as f64))
}

fn switch(stack: &Stack, setting: &mut Switch, takes_null: bool) -> Outcome {
    *setting = match stack.argument(1) {
        Value::Nil => *setting,
        Value::Boolean(false) | Value::Bytes(b"off") => Switch::Off,
        Value::Boolean(true) | Value::Bytes(b"on") => Switch::On,
        Value::Bytes(b"null") if takes_null => Switch::Null,
        _ => {
            let option = String::from_utf8_lossy(&stack.string_argument(1)?).into_owned();
            return Err(Raise::Argument(1, format!("invalid option '{option}'")));
        }
    };
    stack.give(match *setting {
        Switch::Null => Value::Bytes(b"null"),
        other => Value::Boolean(other == Switch::On),
    })
}
