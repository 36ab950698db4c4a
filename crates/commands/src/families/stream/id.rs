//! Entry IDs as text.

use keyspace::StreamId;
use wire::Reply;

use crate::{Error, Result};

const INVALID: Error = Error::new("ERR Invalid stream ID specified as stream command argument");

fn number(text: &[u8]) -> Result<u64> {
    let text = str::from_utf8(text).or(Err(INVALID))?.trim_ascii_start();
    text.parse().ok().or((text == "-0").then_some(0)).ok_or(INVALID)
}

/// The time, and the text after the dash if there is one.
fn split(text: &[u8]) -> Result<(u64, Option<&[u8]>)> {
    const MAX_BYTES: usize = 127;
    if text.len() > MAX_BYTES {
        return Err(INVALID);
    }
    // Valkey reads it as a C string.
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    let mut parts = text.splitn(2, |&byte| byte == b'-');
    Ok((number(parts.next().unwrap_or_default())?, parts.next()))
}

/// `millis[-sequence]`
pub(super) fn parse(text: &[u8]) -> Result<StreamId> {
    let (millis, sequence) = split(text)?;
    Ok(StreamId { millis, sequence: sequence.map_or(Ok(0), number)? })
}

/// An ID, or `-` or `+` for the least or the greatest.
pub(super) fn parse_bound(text: &[u8], missing_sequence: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ if text.contains(&b'-') => parse(text),
        _ => Ok(StreamId { sequence: missing_sequence, ..parse(text)? }),
    }
}

/// The first ID of an interval. After `(`, the one that is given is left out.
pub(super) fn parse_start(text: &[u8]) -> Result<StreamId> {
    match text {
        [b'(', id @ ..] => {
            parse(id)?.next().ok_or(Error::new("ERR invalid start ID for the interval"))
        }
        _ => parse_bound(text, 0),
    }
}

/// The last ID of an interval, likewise.
pub(super) fn parse_end(text: &[u8]) -> Result<StreamId> {
    match text {
        b"(-" | b"(+" => Err(INVALID),
        [b'(', id @ ..] => parse_bound(id, u64::MAX)?
            .previous()
            .ok_or(Error::new("ERR invalid end ID for the interval")),
        _ => parse_bound(text, u64::MAX),
    }
}

/// What XADD is told of the ID to give.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewId {
    Any,
    At { millis: u64 },
    Exactly(StreamId),
}

impl NewId {
    #[inline]
    pub fn parse(text: &[u8]) -> Result<NewId> {
        if text == b"*" {
            return Ok(NewId::Any);
        }
        match split(text)? {
            (millis, Some(b"*")) => Ok(NewId::At { millis }),
            _ => parse(text).map(NewId::Exactly),
        }
    }

    #[inline]
    pub fn after(self, last: StreamId, now_millis: u64) -> Result<StreamId> {
        const EXHAUSTED: Error = Error::new(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        );
        const TOO_SMALL: Error = Error::new(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        );
        let least = last.next().ok_or(EXHAUSTED)?;
        let from = |millis| StreamId { millis, sequence: 0 }.max(least);
        match self {
            NewId::Any => Ok(from(now_millis)),
            NewId::At { millis } if millis >= least.millis => Ok(from(millis)),
            NewId::Exactly(id) if id >= least => Ok(id),
            _ => Err(TOO_SMALL),
        }
    }
}

#[inline]
pub(super) fn write(id: StreamId, out: &mut Reply) {
    let (mut text, mut length) = ([b'-'; 42], 0);
    for number in [id.millis, id.sequence] {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        text[length..length + digits.len()].copy_from_slice(digits);
        length += digits.len() + 1;
    }
    out.bulk(&text[..length - 1]);
}
