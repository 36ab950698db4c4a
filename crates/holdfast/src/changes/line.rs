//! A change as one line.

use std::io::Write;

use anyhow::{Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, SecondsFormat};
use client::Frame;
use serde_json::{Number, Value, json};

/// The fields keep their order.
pub fn write_json(change: &Frame, out: &mut dyn Write) -> Result<()> {
    let pairs = fields(change)?.map(|(name, value)| format!("{}:{}", json!(name), to_json(value)));
    print(&format!("{{{}}}", Vec::from_iter(pairs).join(",")), out)
}

/// For people. It leaves out the cursor, and what is null or usual.
pub fn write_text(change: &Frame, out: &mut dyn Write) -> Result<()> {
    let words = fields(change)?.filter_map(|(name, value)| match (name, value) {
        ("cursor" | "last", _) | (_, Frame::Null) | ("db", Frame::Integer(0)) => None,
        ("time", &Frame::Integer(millis)) => DateTime::from_timestamp_millis(millis)
            .map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true)),
        ("op", _) => value.text().map(str::to_owned),
        ("key", _) => Some(to_json(value).to_string()),
        _ => Some(format!("{name}={}", to_json(value))),
    });
    print(&Vec::from_iter(words).join(" "), out)
}

/// JSON has to escape only the controls below a space, and a terminal obeys others too.
fn print(line: &str, out: &mut dyn Write) -> Result<()> {
    let mut rest = line;
    while let Some((at, control)) = rest.char_indices().find(|(_, it)| it.is_control()) {
        write!(out, "{}\\u{:04x}", &rest[..at], u32::from(control))?;
        rest = &rest[at + control.len_utf8()..];
    }
    Ok(writeln!(out, "{rest}")?)
}

pub fn is_last(change: &Frame) -> bool {
    fields(change).is_ok_and(|mut all| all.any(|it| it == ("last", &Frame::Boolean(true))))
}

fn fields(change: &Frame) -> Result<impl Iterator<Item = (&str, &Frame)>> {
    let Frame::Map(pairs) = change else { bail!("the node sent a change that is no map") };
    Ok(pairs.iter().filter_map(|(name, value)| Some((name.text()?, value))))
}

fn to_json(value: &Frame) -> Value {
    match value {
        Frame::Integer(number) => json!(number),
        Frame::Boolean(flag) => json!(flag),
        // JSON has no infinity.
        Frame::Double(text) => {
            text.parse().ok().and_then(Number::from_f64).map_or_else(|| json!(text), Value::Number)
        }
        Frame::Array(items) => items.iter().map(to_json).collect(),
        _ => value.bytes().map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
            Ok(text) => json!(text),
            Err(_) => json!({ "base64": STANDARD.encode(bytes) }),
        }),
    }
}
