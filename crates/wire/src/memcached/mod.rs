//! memcached's text, meta and binary protocols.
//!
//! The parser turns a request of any of the three into a [`Request`](crate::Request) for one of a
//! few internal commands, so that locks, the gate and forwarding treat it like any other:
//!
//! ```text
//! name | terms | echo | key ... | value, if it stores one
//! ```
//!
//! Its handler reads the terms and the echo back as an [`Ask`], and gives that an [`Answer`] to
//! write in the client's dialect. Keys and values are copied once, into the batch's own buffer.

mod answer;
mod ask;
mod binary;
mod meta;
mod text;

pub use self::answer::{Answer, Item};
pub use self::ask::{Ask, Dialect, FIRST_KEY, Switches, Verb};
use crate::{Batch, ProtocolError};

pub const MAX_KEY_BYTES: usize = 250;
/// The longest command line, which bounds the keys of one `get`.
pub const MAX_LINE_BYTES: usize = 8 << 20;
/// A batch takes no more requests once it has copied this much.
const BATCH_BYTES: usize = 1 << 20;

/// One connection's parser.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    /// The connection's first byte decides.
    is_binary: Option<bool>,
    /// How much of a line that is arriving in pieces is known to have no end.
    searched_bytes: usize,
    /// In text, a client that must log in does so by a `set`.
    pub awaits_login: bool,
}

impl Parser {
    #[inline(never)]
    pub fn parse(
        &mut self,
        input: &[u8],
        most: usize,
        batch: &mut Batch,
    ) -> Result<(), ProtocolError> {
        let Some(&first) = input.first() else { return Ok(()) };
        let is_binary = *self.is_binary.get_or_insert(first == binary::REQUEST);
        // What follows a login has to be read in its light.
        let most = if self.awaits_login { most.min(1) } else { most };
        while batch.len() < most && batch.end < input.len() && batch.unquoted.len() < BATCH_BYTES {
            let rest = &input[batch.end..];
            match if is_binary { binary::parse(rest, batch) } else { self.line(rest, batch) } {
                Ok(Some(bytes)) => batch.end_request(bytes),
                Err(error) if batch.is_empty() => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    #[inline]
    fn line(&mut self, input: &[u8], batch: &mut Batch) -> Result<Option<usize>, ProtocolError> {
        let window = &input[..input.len().min(MAX_LINE_BYTES + 1)];
        let searched = std::mem::take(&mut self.searched_bytes).min(window.len());
        let Some(end) = memchr::memchr(b'\n', &window[searched..]).map(|at| searched + at) else {
            // Only a request at the very start is sure to be at the start of the next input too.
            self.searched_bytes = if batch.is_empty() { window.len() } else { 0 };
            let is_too_long = window.len() > MAX_LINE_BYTES;
            return if is_too_long { Err(ProtocolError::InlineTooBig) } else { Ok(None) };
        };
        let line = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
        let taken = text::parse(line, &input[end + 1..], self.awaits_login, batch)?;
        Ok(taken.map(|block_bytes| end + 1 + block_bytes))
    }

    /// Says why the connection is about to close. The binary protocol has no way to.
    pub fn farewell(&self, why: &str, out: &mut crate::Reply<'_>) {
        if self.is_binary != Some(true) {
            out.error(why);
        }
    }
}

/// The digits of an unsigned number, as memcached reads arguments and counters.
#[inline]
pub fn parse_u64(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"+").unwrap_or(word);
    let add = |number: u64, byte: &u8| {
        let digit = Some(byte.wrapping_sub(b'0')).filter(|&digit| digit < 10)?;
        number.checked_mul(10)?.checked_add(digit.into())
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
