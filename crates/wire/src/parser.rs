//! Finds requests in a connection's input.

use memchr::memchr;

use crate::request::{Batch, Parsed, Span};
use crate::{Protocol, Reply, memcached, parse_i64, split_words};

/// The longest argument, and so the longest key or string.
pub const MAX_BULK_BYTES: usize = 512 << 20;
/// The most words in one request.
pub const MAX_ARGUMENTS: usize = i32::MAX as usize;
/// The longest inline request or length line.
pub const MAX_LINE_BYTES: usize = 64 << 10;

/// Input after which a connection cannot be understood. The texts are Valkey's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    InlineTooBig,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    CountLineTooBig,
    #[error("invalid multibulk length")]
    InvalidCount,
    #[error("too big bulk count string")]
    LengthLineTooBig,
    #[error("invalid bulk length")]
    InvalidLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("invalid CRLF in request")]
    InvalidLineEnd,
    #[error("object too large for cache")]
    ValueTooBig,
    #[error("this port does not serve HTTP")]
    Http,
}

/// One connection's parser. It allocates for bytes that have arrived, never for declared lengths.
#[derive(Debug, Default)]
pub struct RequestParser {
    /// How far a request that is arriving in pieces has been checked, so that each piece is read
    /// once while waiting and once when the request is whole.
    unfinished: Option<Progress>,
    /// It does all the work for a connection that speaks memcached's protocols.
    memcached: Option<memcached::Parser>,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    /// Counted from the start of the request.
    offset: usize,
    words_left: usize,
}

impl RequestParser {
    pub fn new(protocol: Protocol) -> RequestParser {
        let memcached = (protocol == Protocol::Memcached).then(memcached::Parser::default);
        RequestParser { unfinished: None, memcached }
    }

    /// Whether the client has yet to log in, which changes what memcached's `set` means.
    #[inline]
    pub fn await_login(&mut self, is_awaited: bool) {
        self.memcached.iter_mut().for_each(|parser| parser.awaits_login = is_awaited);
    }

    /// Writes the last that a connection is told.
    pub fn complain(&self, error: ProtocolError, out: &mut Reply<'_>) {
        match &self.memcached {
            Some(parser) => parser.farewell(&error.to_string(), out),
            None => out.error(format!("ERR Protocol error: {error}")),
        }
    }

    /// Fills `batch` with up to `most` whole requests from the start of `input`.
    ///
    /// The caller removes the requests that it has run ([`Batch::consumed_by`]) and calls again.
    /// An error is returned only once no request stands before it. `input` must be under 4 GiB.
    pub fn parse(
        &mut self,
        input: &[u8],
        most: usize,
        batch: &mut Batch,
    ) -> Result<(), ProtocolError> {
        assert!(u32::try_from(input.len()).is_ok(), "the query buffer limit keeps offsets small");
        batch.clear();
        if let Some(parser) = &mut self.memcached {
            return parser.parse(input, most, batch);
        }
        if let Some(progress) = &mut self.unfinished {
            if !words(input, progress, |_| {})? {
                return Ok(());
            }
            self.unfinished = None;
        }
        while batch.len() < most && batch.end < input.len() {
            let first_span = batch.spans.len();
            let inline = input[batch.end] != b'*';
            let parsed = if inline { inline_line(input, batch) } else { self.array(input, batch) };
            match parsed {
                Ok(Some(end)) => batch.end = end,
                Err(error) if batch.is_empty() => return Err(error),
                Ok(None) | Err(_) => break,
            }
            let spans = first_span..batch.spans.len();
            if !spans.is_empty() {
                batch.requests.push(Parsed { spans, inline, end: batch.end });
            }
        }
        Ok(())
    }

    #[inline]
    fn array(&mut self, input: &[u8], batch: &mut Batch) -> Result<Option<usize>, ProtocolError> {
        let Some((count, offset)) = number_line(input, batch.end, ProtocolError::CountLineTooBig)?
        else {
            return Ok(None);
        };
        let count = count.filter(|&count| count <= MAX_ARGUMENTS as i64);
        let words_left = count.ok_or(ProtocolError::InvalidCount)?.max(0) as usize;
        let mut progress = Progress { offset, words_left };
        if words(input, &mut progress, |span| batch.spans.push(span))? {
            return Ok(Some(progress.offset));
        }
        // Only a request at the very start is sure to be at the start of the next input too.
        if batch.end == 0 {
            self.unfinished = Some(progress);
        }
        Ok(None)
    }
}

/// Reads the remaining words of an array, and says whether all had arrived.
#[inline]
fn words(
    input: &[u8],
    progress: &mut Progress,
    mut found: impl FnMut(Span),
) -> Result<bool, ProtocolError> {
    while progress.words_left > 0 {
        let at = progress.offset;
        match input.get(at) {
            Some(b'$') => {}
            Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
            None => return Ok(false),
        }
        let Some((length, start)) = number_line(input, at, ProtocolError::LengthLineTooBig)? else {
            return Ok(false);
        };
        let length = length.filter(|length| (0..=MAX_BULK_BYTES as i64).contains(length));
        let end = start + length.ok_or(ProtocolError::InvalidLength)? as usize;
        match input.get(end..end + 2) {
            Some(b"\r\n") => found(Span { start: start as u32, end: end as u32 }),
            Some(_) => return Err(ProtocolError::InvalidLineEnd),
            None => return Ok(false),
        }
        *progress = Progress { offset: end + 2, words_left: progress.words_left - 1 };
    }
    Ok(true)
}

/// Reads the line at `at`: a marker byte, then a number. Gives the number, if it is one, and the
/// offset of the next line.
#[inline(always)]
fn number_line(
    input: &[u8],
    at: usize,
    too_big: ProtocolError,
) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    match input[at + 1..] {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((Some(digit(ones)), at + 4))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((Some(digit(tens) * 10 + digit(ones)), at + 5)))
        }
        _ => long_number_line(input, at, too_big),
    }
}

fn long_number_line(
    input: &[u8],
    at: usize,
    too_big: ProtocolError,
) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let Some(end) = line_end(b'\r', input, at, too_big)? else { return Ok(None) };
    match input.get(end + 1) {
        Some(b'\n') => Ok(Some((parse_i64(&input[at + 1..end]), end + 2))),
        Some(_) => Err(ProtocolError::InvalidLineEnd),
        None => Ok(None),
    }
}

fn line_end(
    terminator: u8,
    input: &[u8],
    at: usize,
    too_big: ProtocolError,
) -> Result<Option<usize>, ProtocolError> {
    let window = &input[at..input.len().min(at + MAX_LINE_BYTES + 1)];
    match memchr(terminator, window) {
        None if window.len() > MAX_LINE_BYTES => Err(too_big),
        found => Ok(found.map(|length| at + length)),
    }
}

fn inline_line(input: &[u8], batch: &mut Batch) -> Result<Option<usize>, ProtocolError> {
    let Some(end) = line_end(b'\n', input, batch.end, ProtocolError::InlineTooBig)? else {
        return Ok(None);
    };
    for word in split_words(&input[batch.end..end]).or(Err(ProtocolError::UnbalancedQuotes))? {
        let start = batch.unquoted.len() as u32;
        batch.unquoted.extend_from_slice(&word);
        batch.spans.push(Span { start, end: batch.unquoted.len() as u32 });
    }
    Ok(Some(end + 1))
}
