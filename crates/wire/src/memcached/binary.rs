//! The binary protocol's packets: a header of 24 bytes, then extras, a key and a value.

use super::{Answer, Ask, Dialect, MAX_KEY_BYTES, Switches, Verb};
use crate::{Batch, MAX_BULK_BYTES, ProtocolError, Reply};

pub(super) const REQUEST: u8 = 0x80;
const RESPONSE: u8 = 0x81;
const HEADER_BYTES: usize = 24;
const NOOP: u8 = 0x0a;
/// In place of a counter's expiry: it is not to be created.
const NO_VIVIFY: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
pub(super) enum Status {
    #[default]
    Success = 0,
    NotFound = 1,
    Exists = 2,
    Invalid = 4,
    NotStored = 5,
    NotNumeric = 6,
    Unauthorized = 0x20,
    Unknown = 0x81,
    OutOfMemory = 0x82,
    TemporaryFailure = 0x86,
}

fn meaning(opcode: u8) -> Option<(Verb, Switches)> {
    let verb = match opcode {
        0x00 | 0x09 | 0x0c | 0x0d => Verb::Get,
        0x01 | 0x11 => Verb::Set,
        0x02 | 0x12 => Verb::Add,
        0x03 | 0x13 => Verb::Replace,
        0x04 | 0x14 => Verb::Delete,
        0x05 | 0x15 => Verb::Increment,
        0x06 | 0x16 => Verb::Decrement,
        0x07 | 0x17 => Verb::Quit,
        0x08 | 0x18 => Verb::Flush,
        NOOP => Verb::Say,
        0x0b => Verb::Version,
        0x0e | 0x19 => Verb::Append,
        0x0f | 0x1a => Verb::Prepend,
        0x10 => Verb::Stats,
        0x1c => Verb::Touch,
        0x1d | 0x1e | 0x23 | 0x24 => Verb::GetAndTouch,
        0x20 => Verb::Mechanisms,
        0x21 => Verb::Login,
        _ => return None,
    };
    let mut switches = Switches::WANTS_CAS;
    switches.set(Switches::QUIET, matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24));
    switches.set(Switches::WANTS_KEY, matches!(opcode, 0x0c | 0x0d | 0x23 | 0x24));
    Some((verb, switches))
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Adds the request that `input` starts with to `batch`, and gives its length. None if it has not
/// all arrived.
pub(super) fn parse(input: &[u8], batch: &mut Batch) -> Result<Option<usize>, ProtocolError> {
    let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let (key_bytes, extra_bytes) = (number(&header[2..4]) as usize, usize::from(header[4]));
    let body_bytes = number(&header[8..12]) as usize;
    match body_bytes.checked_sub(key_bytes + extra_bytes).filter(|_| header[0] == REQUEST) {
        None => return Err(ProtocolError::InvalidLength),
        Some(value_bytes) if value_bytes > MAX_BULK_BYTES => {
            return Err(ProtocolError::ValueTooBig);
        }
        Some(_) => {}
    }
    let Some(body) = rest.get(..body_bytes) else { return Ok(None) };
    let (extras, (key, value)) = (&body[..extra_bytes], body[extra_bytes..].split_at(key_bytes));
    let cas = Some(number(&header[16..])).filter(|&cas| cas != 0);
    let (opcode, echo) = (header[1], &header[12..16]);
    let ask = Ask { dialect: Dialect::Binary, opcode, cas, echo, ..Ask::default() };
    if let Err((status, text)) = begin(ask, extras, key, value, batch) {
        let packet = Packet { status, value: text.as_bytes(), ..Packet::default() };
        let echo = &[&packet.header(&ask), packet.value].concat();
        Ask { echo, ..ask }.begin(batch);
    }
    Ok(Some(HEADER_BYTES + body_bytes))
}

fn begin(
    mut ask: Ask,
    extras: &[u8],
    key: &[u8],
    value: &[u8],
    batch: &mut Batch,
) -> Result<(), (Status, &'static str)> {
    const INVALID: (Status, &str) = (Status::Invalid, "Invalid arguments");
    (ask.verb, ask.switches) = meaning(ask.opcode).ok_or((Status::Unknown, "Unknown command"))?;
    let expiry = |bytes| Some(number(bytes) as i64);
    let words: &[&[u8]] = match (ask.verb, extras.len(), key.len(), value) {
        (Verb::Get | Verb::Delete, 0, 1..=MAX_KEY_BYTES, []) => &[key],
        (Verb::Set | Verb::Add | Verb::Replace, 8, 1..=MAX_KEY_BYTES, _) => {
            (ask.flags, ask.expiry) = (Some(number(&extras[..4]) as u32), expiry(&extras[4..]));
            ask.verb = ask.cas.map_or(ask.verb, |_| Verb::Set);
            &[key, value]
        }
        (Verb::Append | Verb::Prepend, 0, 1..=MAX_KEY_BYTES, _) => &[key, value],
        (Verb::Increment | Verb::Decrement, 20, 1..=MAX_KEY_BYTES, []) => {
            (ask.delta, ask.initial) = (Some(number(&extras[..8])), Some(number(&extras[8..16])));
            ask.vivify = expiry(&extras[16..]).filter(|&expiry| expiry != NO_VIVIFY.into());
            &[key]
        }
        (Verb::Touch | Verb::GetAndTouch, 4, 1..=MAX_KEY_BYTES, []) => {
            ask.expiry = expiry(extras);
            &[key]
        }
        (Verb::Flush, 0 | 4, 0, []) => {
            ask.expiry = expiry(extras);
            &[]
        }
        (Verb::Stats, 0, _, []) => &[key],
        (Verb::Login, 0, ..) => {
            // SASL PLAIN: whom to act as, the user and the password, with zeros between them.
            let mut parts = value.splitn(3, |&byte| byte == 0).skip(1);
            match (key, parts.next(), parts.next()) {
                (b"PLAIN", Some(user), Some(password)) => &[user, password],
                _ => return Err((Status::Unauthorized, "Auth failure.")),
            }
        }
        (Verb::Say, 0, 0, []) => {
            Ask { echo: &Packet::default().header(&ask), ..ask }.begin(batch);
            return Ok(());
        }
        (Verb::Quit | Verb::Version | Verb::Mechanisms, 0, 0, []) => &[],
        _ => return Err(INVALID),
    };
    ask.begin(batch);
    words.iter().for_each(|word| batch.add_word(word));
    Ok(())
}

#[derive(Default)]
pub(super) struct Packet<'a> {
    pub status: Status,
    pub cas: u64,
    pub extras: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Packet<'_> {
    fn header(&self, ask: &Ask) -> [u8; HEADER_BYTES] {
        let body_bytes = self.extras.len() + self.key.len() + self.value.len();
        // What needs no data has its whole reply as its echo.
        let opaque = ask.echo.get(12..16).or(ask.echo.get(..4)).unwrap_or(&[0; 4]);
        let mut header = [0; HEADER_BYTES];
        header[..2].copy_from_slice(&[RESPONSE, ask.opcode]);
        header[2..4].copy_from_slice(&(self.key.len() as u16).to_be_bytes());
        header[4] = self.extras.len() as u8;
        header[6..8].copy_from_slice(&(self.status as u16).to_be_bytes());
        header[8..12].copy_from_slice(&(body_bytes as u32).to_be_bytes());
        header[12..16].copy_from_slice(opaque);
        header[16..].copy_from_slice(&self.cas.to_be_bytes());
        header
    }

    pub fn write(&self, ask: &Ask, out: &mut Reply<'_>) {
        for part in [&self.header(ask), self.extras, self.key, self.value] {
            out.raw(part);
        }
    }
}

pub(super) fn answer(ask: &Ask, key: &[u8], answer: &Answer, out: &mut Reply<'_>) {
    let (is_quiet, empty) = (ask.has(Switches::QUIET), Packet::default());
    let key = if ask.has(Switches::WANTS_KEY) { key } else { &[] };
    let failure = |status, text: &'static str| Packet {
        status,
        key,
        value: if key.is_empty() { text.as_bytes() } else { &[] },
        ..empty
    };
    let packet = match (answer, ask.verb) {
        (Answer::Found(item), verb) => Packet {
            cas: item.cas,
            extras: &item.flags.to_be_bytes(),
            key,
            value: if verb == Verb::Touch { &[] } else { item.value },
            ..empty
        },
        (Answer::Missing, Verb::Get | Verb::GetAndTouch) if is_quiet => return,
        (Answer::Missing, _) | (Answer::NotStored, Verb::Replace) => {
            failure(Status::NotFound, "Not found")
        }
        (Answer::Exists, _) | (Answer::NotStored, Verb::Add) => {
            failure(Status::Exists, "Data exists for key.")
        }
        (Answer::NotStored, _) => failure(Status::NotStored, "Not stored."),
        (Answer::NotNumeric, _) => {
            failure(Status::NotNumeric, "Non-numeric server-side value for incr or decr")
        }
        (Answer::Stored { .. } | Answer::Counted { .. } | Answer::Done, _) if is_quiet => return,
        (&Answer::Stored { cas }, _) => Packet { cas, ..empty },
        (Answer::Counted { number, item, .. }, _) => {
            Packet { cas: item.cas, value: &number.to_be_bytes(), ..empty }
        }
        (Answer::Done, Verb::Login) => Packet { value: b"Authenticated", ..empty },
        (Answer::Done, _) => empty,
    };
    packet.write(ask, out);
}
