//! Parsed replies.

use std::fmt;

use memchr::memchr;

use crate::parse_i64;

/// The deepest nesting of aggregates that is parsed.
const MAX_DEPTH: usize = 128;

/// One reply, with every distinction that the wire makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Frame {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Frame>),
    /// RESP2's `$-1`.
    NullBulk,
    /// RESP2's `*-1`.
    NullArray,
    /// RESP3's `_`.
    Null,
    Boolean(bool),
    Double(String),
    BigNumber(String),
    /// With its format prefix, such as `txt:`.
    Verbatim(Vec<u8>),
    Map(Vec<(Frame, Frame)>),
    Set(Vec<Frame>),
    Push(Vec<Frame>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// More bytes may complete the reply.
    #[error("the reply is incomplete")]
    Incomplete,
    #[error("the reply is not valid RESP")]
    Malformed,
}

impl Frame {
    /// Parses the reply at the start of `input`, and gives its length in bytes.
    pub fn parse(input: &[u8]) -> Result<(Frame, usize), FrameError> {
        let mut rest = input;
        let frame = frame(&mut rest, 0)?;
        Ok((frame, input.len() - rest.len()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Frame::Null | Frame::NullBulk | Frame::NullArray)
    }

    /// The content of a string of any kind.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Frame::Status(text) => Some(text.as_bytes()),
            Frame::Bulk(bytes) => Some(bytes),
            Frame::Verbatim(bytes) => bytes.get(4..),
            _ => None,
        }
    }

    /// The content of a string of any kind, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn integer(&self) -> Option<i64> {
        if let Frame::Integer(value) = self { Some(*value) } else { None }
    }

    /// The elements of an array, set or push.
    pub fn items(&self) -> Option<&[Frame]> {
        match self {
            Frame::Array(items) | Frame::Set(items) | Frame::Push(items) => Some(items),
            _ => None,
        }
    }
}

fn frame(rest: &mut &[u8], depth: usize) -> Result<Frame, FrameError> {
    if depth > MAX_DEPTH {
        return Err(FrameError::Malformed);
    }
    let end = memchr(b'\n', rest).ok_or(FrameError::Incomplete)?;
    let [marker, line @ .., b'\r'] = &rest[..end] else { return Err(FrameError::Malformed) };
    *rest = &rest[end + 1..];
    let text = || String::from_utf8_lossy(line).into_owned();
    let number = || parse_i64(line).ok_or(FrameError::Malformed);
    let length = || usize::try_from(number()?).or(Err(FrameError::Malformed));
    let mut inner = || frame(rest, depth + 1);
    Ok(match (marker, line) {
        (b'+', _) => Frame::Status(text()),
        (b'-', _) => Frame::Error(text()),
        (b':', _) => Frame::Integer(number()?),
        (b'$', b"-1") => Frame::NullBulk,
        (b'*', b"-1") => Frame::NullArray,
        (b'_', b"") => Frame::Null,
        (b'#', b"t" | b"f") => Frame::Boolean(line == b"t"),
        (b',', _) => Frame::Double(text()),
        (b'(', _) => Frame::BigNumber(text()),
        (b'$', _) => Frame::Bulk(payload(rest, length()?)?),
        (b'=', _) => Frame::Verbatim(payload(rest, length()?)?),
        (b'*', _) => Frame::Array(repeat(length()?, inner)?),
        (b'~', _) => Frame::Set(repeat(length()?, inner)?),
        (b'>', _) => Frame::Push(repeat(length()?, inner)?),
        (b'%', _) => Frame::Map(repeat(length()?, || Ok((inner()?, inner()?)))?),
        _ => return Err(FrameError::Malformed),
    })
}

fn repeat<T>(
    count: usize,
    mut item: impl FnMut() -> Result<T, FrameError>,
) -> Result<Vec<T>, FrameError> {
    (0..count).map(|_| item()).collect()
}

fn payload(rest: &mut &[u8], length: usize) -> Result<Vec<u8>, FrameError> {
    let (payload, after) = rest.split_at_checked(length).ok_or(FrameError::Incomplete)?;
    let (line_end, after) = after.split_at_checked(2).ok_or(FrameError::Incomplete)?;
    *rest = after;
    if line_end == b"\r\n" { Ok(payload.to_vec()) } else { Err(FrameError::Malformed) }
}

/// One line, in the notation that transcripts use.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join =
            |items: &[Frame]| items.iter().map(Frame::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Frame::Status(text) => write!(f, "{text}"),
            Frame::Error(text) => write!(f, "(error) {text}"),
            Frame::Integer(value) => write!(f, "{value}"),
            Frame::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Frame::Array(items) => write!(f, "[{}]", join(items)),
            Frame::NullBulk => write!(f, "(nil)"),
            Frame::NullArray => write!(f, "(nil array)"),
            Frame::Null => write!(f, "(null)"),
            Frame::Boolean(value) => write!(f, "({value})"),
            Frame::Double(text) => write!(f, "(double) {text}"),
            Frame::BigNumber(text) => write!(f, "(big number) {text}"),
            Frame::Verbatim(bytes) => write!(f, "(verbatim) \"{}\"", bytes.escape_ascii()),
            Frame::Set(items) => write!(f, "(set) [{}]", join(items)),
            Frame::Push(items) => write!(f, "(push) [{}]", join(items)),
            Frame::Map(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(k, v)| format!("{k}: {v}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}
