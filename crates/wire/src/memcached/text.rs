//! Reads the text protocol's lines.

use super::{Ask, MAX_KEY_BYTES, Switches, Verb, meta, parse_u64};
use crate::{Batch, MAX_BULK_BYTES, ProtocolError};

/// The whole reply to a request that cannot be run.
pub(super) type Complaint = &'static str;

pub(super) const UNKNOWN: Complaint = "ERROR\r\n";
pub(super) const BAD_FORMAT: Complaint = "CLIENT_ERROR bad command line format\r\n";
const BAD_BLOCK: Complaint = "CLIENT_ERROR bad data chunk\r\n";
const BAD_EXPIRY: Complaint = "CLIENT_ERROR invalid exptime argument\r\n";
const BAD_DELTA: Complaint = "CLIENT_ERROR invalid numeric delta argument\r\n";
const BAD_DELETE: Complaint =
    "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n";

/// The words of a line that have yet to be read.
#[derive(Clone)]
pub(super) struct Words<'a>(pub &'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = &self.0[self.0.iter().position(|&byte| byte != b' ')?..];
        let word;
        (word, self.0) =
            rest.split_at(rest.iter().position(|&byte| byte == b' ').unwrap_or(rest.len()));
        Some(word)
    }
}

/// Adds the request of `line` to `batch`, and gives how much of `after` it took. None if that has
/// not all arrived.
#[inline]
pub(super) fn parse(
    line: &[u8],
    after: &[u8],
    awaits_login: bool,
    batch: &mut Batch,
) -> Result<Option<usize>, ProtocolError> {
    let mut words = Words(line);
    let name = words.next().unwrap_or_default();
    let mut block = Block { after, taken: Ok(Some(0)) };
    let ask = &mut Ask::default();
    let mut store = |verb, ask: &mut Ask, batch: &mut Batch| {
        ask.verb = verb;
        store(ask, name == b"cas", words.clone(), &mut block, batch)
    };
    let outcome = match name {
        b"mg" => meta::keyed(Verb::Get, words, batch),
        b"get" | b"gets" | b"gat" | b"gats" => retrieve(ask, name, words, batch),
        b"set" if awaits_login => store(Verb::Login, ask, batch),
        b"set" | b"cas" => store(Verb::Set, ask, batch),
        b"add" => store(Verb::Add, ask, batch),
        b"replace" => store(Verb::Replace, ask, batch),
        b"append" => store(Verb::Append, ask, batch),
        b"prepend" => store(Verb::Prepend, ask, batch),
        b"ms" => meta::store(words, &mut block, batch),
        b"md" => meta::keyed(Verb::Delete, words, batch),
        b"ma" => meta::keyed(Verb::Increment, words, batch),
        b"me" => meta::keyed(Verb::Inspect, words, batch),
        b"mn" => Err("MN\r\n"),
        b"incr" | b"decr" | b"touch" | b"delete" => change(ask, name, words, batch),
        // A web page can make a browser post to this port; its body must not be run as commands.
        _ if words.clone().last().is_some_and(|word| word.starts_with(b"HTTP/")) => {
            return Err(ProtocolError::Http);
        }
        _ => keyless(ask, name, words, batch),
    };
    if let (Err(complaint), Ok(Some(_))) = (outcome, block.taken) {
        let echo = if ask.has(Switches::QUIET) { "" } else { complaint }.as_bytes();
        Ask { echo, switches: ask.switches, ..Ask::default() }.begin(batch);
    }
    block.taken
}

/// The data after a line.
pub(super) struct Block<'a> {
    after: &'a [u8],
    taken: Result<Option<usize>, ProtocolError>,
}

impl<'a> Block<'a> {
    /// Takes as much as `length` says. It is taken even if the line proves bad, so that no value is
    /// ever read as commands.
    #[inline]
    pub fn take(&mut self, length: Option<&[u8]>) -> Result<&'a [u8], Complaint> {
        let length = length.and_then(parse_u64).ok_or(BAD_FORMAT)?;
        if length > MAX_BULK_BYTES as u64 {
            self.taken = Err(ProtocolError::ValueTooBig);
            return Err(BAD_FORMAT);
        }
        let block = self.after.get(..length as usize + 2);
        self.taken = Ok(block.map(<[u8]>::len));
        block.and_then(|block| block.strip_suffix(b"\r\n")).ok_or(BAD_BLOCK)
    }
}

#[inline]
pub(super) fn key(word: &[u8]) -> Result<&[u8], Complaint> {
    if word.len() <= MAX_KEY_BYTES { Ok(word) } else { Err(BAD_FORMAT) }
}

#[inline]
pub(super) fn signed(word: &[u8]) -> Option<i64> {
    match word.strip_prefix(b"-") {
        Some(digits) => 0i64.checked_sub_unsigned(parse_u64(digits)?),
        None => parse_u64(word)?.try_into().ok(),
    }
}

/// From `least` to `N` words, of which the last may be `noreply`.
#[inline]
fn arguments<'a, const N: usize>(
    ask: &mut Ask,
    least: usize,
    mut words: Words<'a>,
) -> Result<[Option<&'a [u8]>; N], Complaint> {
    let mut found = [(); N].map(|()| words.next());
    let count = found.iter().flatten().count();
    if count < least || words.next().is_some() {
        return Err(UNKNOWN);
    }
    if count > least && found[count - 1].take_if(|last| *last == b"noreply").is_some() {
        ask.switches |= Switches::QUIET;
    }
    Ok(found)
}

#[inline]
fn retrieve(
    ask: &mut Ask,
    name: &[u8],
    mut words: Words,
    batch: &mut Batch,
) -> Result<(), Complaint> {
    ask.verb = Verb::Get;
    ask.switches.set(Switches::WANTS_CAS, name.ends_with(b"s"));
    if name.starts_with(b"gat") {
        ask.verb = Verb::GetAndTouch;
        ask.expiry = Some(signed(words.next().ok_or(UNKNOWN)?).ok_or(BAD_EXPIRY)?);
    }
    if words.0.len() > MAX_KEY_BYTES {
        words.clone().try_for_each(|word| key(word).map(drop))?;
    }
    let first = words.next().ok_or(if ask.verb == Verb::Get { UNKNOWN } else { "END\r\n" })?;
    ask.begin(batch);
    batch.add_word(first);
    words.for_each(|key| batch.add_word(key));
    Ok(())
}

#[inline]
fn store(
    ask: &mut Ask,
    has_cas: bool,
    words: Words,
    block: &mut Block,
    batch: &mut Batch,
) -> Result<(), Complaint> {
    let [name, flags, expiry, length, cas, extra] =
        arguments(ask, 4 + usize::from(has_cas), words)?;
    let value = block.take(length)?;
    if !has_cas && extra.is_some() {
        return Err(UNKNOWN);
    }
    let flags = flags.and_then(parse_u64).and_then(|flags| flags.try_into().ok());
    ask.flags = Some(flags.ok_or(BAD_FORMAT)?);
    ask.expiry = Some(expiry.and_then(signed).ok_or(BAD_FORMAT)?);
    if has_cas {
        ask.cas = Some(cas.and_then(parse_u64).ok_or(BAD_FORMAT)?);
    }
    let words = match ask.verb {
        Verb::Login => match memchr::memchr(b' ', value) {
            Some(space) => [&value[..space], &value[space + 1..]],
            None => [b"default", value],
        },
        _ => [key(name.unwrap_or_default())?, value],
    };
    ask.begin(batch);
    words.iter().for_each(|word| batch.add_word(word));
    Ok(())
}

fn change(ask: &mut Ask, name: &[u8], words: Words, batch: &mut Batch) -> Result<(), Complaint> {
    let [target, number, extra] = arguments(ask, if name == b"delete" { 1 } else { 2 }, words)?;
    let target = key(target.unwrap_or_default())?;
    match name {
        b"delete" if extra.is_some() || number.is_some_and(|hold| hold != b"0") => {
            return Err(BAD_DELETE);
        }
        b"delete" => ask.verb = Verb::Delete,
        b"touch" => {
            ask.verb = Verb::Touch;
            ask.expiry = Some(number.and_then(signed).ok_or(BAD_EXPIRY)?);
        }
        _ => {
            ask.verb = if name == b"incr" { Verb::Increment } else { Verb::Decrement };
            ask.delta = Some(number.and_then(parse_u64).ok_or(BAD_DELTA)?);
        }
    }
    ask.begin(batch);
    batch.add_word(target);
    Ok(())
}

fn keyless(
    ask: &mut Ask,
    name: &[u8],
    mut words: Words,
    batch: &mut Batch,
) -> Result<(), Complaint> {
    ask.verb = match name {
        b"flush_all" => {
            let [delay, _] = arguments(ask, 0, words.clone())?;
            ask.expiry = delay.map(|delay| signed(delay).ok_or(BAD_EXPIRY)).transpose()?;
            Verb::Flush
        }
        b"verbosity" => {
            let [level, _] = arguments(ask, 1, words)?;
            return Err(level.and_then(parse_u64).map_or(BAD_FORMAT, |_| "OK\r\n"));
        }
        b"stats" => Verb::Stats,
        b"version" => Verb::Version,
        b"quit" => Verb::Quit,
        _ => return Err(UNKNOWN),
    };
    ask.begin(batch);
    if ask.verb == Verb::Stats {
        batch.add_word(words.next().unwrap_or_default());
    }
    Ok(())
}
