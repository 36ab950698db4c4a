//! Reads the meta commands, whose options are letters after the key.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::text::{self, BAD_FORMAT, Block, Complaint, UNKNOWN, Words, signed};
use super::{Ask, Dialect, MAX_KEY_BYTES, Switches, Verb, parse_u64};
use crate::Batch;

const MAX_OPAQUE_BYTES: usize = 32;

const BAD_FLAG: Complaint = "CLIENT_ERROR invalid flag\r\n";
const BAD_TOKEN: Complaint = "CLIENT_ERROR bad token in command line format\r\n";
const BAD_STORE_MODE: Complaint = "CLIENT_ERROR invalid mode for ms M token\r\n";
const BAD_COUNT_MODE: Complaint = "CLIENT_ERROR invalid mode for ma M token\r\n";

/// `ms key length flags...`
#[inline]
pub(super) fn store(
    mut words: Words,
    block: &mut Block,
    batch: &mut Batch,
) -> Result<(), Complaint> {
    let key = words.next().ok_or(UNKNOWN)?;
    let value = block.take(words.next())?;
    begin(Verb::Set, key, words, batch)?;
    batch.add_word(value);
    Ok(())
}

/// `mg`, `md`, `ma` or `me`, then `key flags...`
#[inline]
pub(super) fn keyed(verb: Verb, mut words: Words, batch: &mut Batch) -> Result<(), Complaint> {
    begin(verb, words.next().ok_or(UNKNOWN)?, words, batch)
}

#[inline(always)]
fn begin(verb: Verb, key: &[u8], flags: Words, batch: &mut Batch) -> Result<(), Complaint> {
    let key = text::key(key)?;
    let mut ask = Ask { dialect: Dialect::Meta, verb, echo: flags.0, ..Ask::default() };
    let mut seen = 0u128;
    for flag in flags {
        let bit = 1 << (flag[0] & 0x7f);
        let read = match seen & bit {
            0 => read_flag(&mut ask, flag[0], &flag[1..]),
            _ => Err("CLIENT_ERROR duplicate flag\r\n"),
        };
        seen |= bit;
        read.map_err(|complaint| match verb {
            Verb::Delete | Verb::Increment if complaint != BAD_COUNT_MODE => {
                "CLIENT_ERROR invalid or duplicate flag\r\n"
            }
            _ => complaint,
        })?;
    }
    if verb == Verb::Get && ask.expiry.or(ask.vivify).or(ask.renew_before).is_some() {
        ask.verb = Verb::GetAndTouch;
    }
    if ask.has(Switches::BASE64) {
        let mut decoded = [0; MAX_KEY_BYTES];
        let length = BASE64_STANDARD.decode_slice(key, &mut decoded);
        let length = length.or(Err("CLIENT_ERROR error decoding key\r\n"))?;
        ask.begin(batch);
        batch.add_word(&decoded[..length]);
    } else {
        ask.begin(batch);
        batch.add_word(key);
    }
    Ok(())
}

#[inline(always)]
fn read_flag(ask: &mut Ask, letter: u8, token: &[u8]) -> Result<(), Complaint> {
    let (expiry, number) =
        (|| signed(token).ok_or(BAD_TOKEN), || parse_u64(token).ok_or(BAD_TOKEN));
    match letter {
        b'v' => ask.switches |= Switches::WANTS_VALUE,
        b'q' => ask.switches |= Switches::QUIET,
        b'c' => ask.switches |= Switches::WANTS_CAS,
        b'b' => ask.switches |= Switches::BASE64,
        b'I' => ask.switches |= Switches::INVALIDATES,
        b'T' => ask.expiry = Some(expiry()?),
        b'N' => ask.vivify = Some(expiry()?),
        b'R' => ask.renew_before = Some(expiry()?),
        b'C' => ask.cas = Some(number()?),
        b'D' => ask.delta = Some(number()?),
        b'J' => ask.initial = Some(number()?),
        b'F' => {
            ask.flags = Some(parse_u64(token).and_then(|n| n.try_into().ok()).ok_or(BAD_FORMAT)?)
        }
        b'M' => ask.verb = mode(ask.verb, token)?,
        b'O' if token.len() >= MAX_OPAQUE_BYTES => {
            return Err("CLIENT_ERROR opaque token too long\r\n");
        }
        // The reply reads these from the echo.
        b'f' | b'k' | b's' | b't' | b'O' => {}
        // These concern an eviction order, or are hints for a proxy.
        b'h' | b'l' | b'u' | b'L' | b'P' => {}
        _ => return Err(BAD_FLAG),
    }
    Ok(())
}

fn mode(verb: Verb, token: &[u8]) -> Result<Verb, Complaint> {
    Ok(match (verb, token) {
        (Verb::Set, b"S") => Verb::Set,
        (Verb::Set, b"E") => Verb::Add,
        (Verb::Set, b"R") => Verb::Replace,
        (Verb::Set, b"A") => Verb::Append,
        (Verb::Set, b"P") => Verb::Prepend,
        (Verb::Set, _) => return Err(BAD_STORE_MODE),
        (Verb::Increment, b"I" | b"+") => Verb::Increment,
        (Verb::Increment, b"D" | b"-") => Verb::Decrement,
        (Verb::Increment, _) => return Err(BAD_COUNT_MODE),
        _ => verb,
    })
}
