//! Strings as arrays of bits. Bit 0 is the highest of the first byte.

pub(super) mod field;

use std::collections::BTreeMap;
use std::ops::Range;

use keyspace::{Db, Edit, Key, Kind, Value};
use wire::{MAX_BULK_BYTES, Reply, parse_i64};

use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("bitcount", -2, bitcount, "Counts a string's set bits.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("bitop", -4, bitop, "Combines strings bit by bit, and stores the result.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(2, &[K::OW, K::UPDATE]), KeySpec::every(3, 1, &[K::RO, K::ACCESS])]),
    <Command>::new("bitpos", -3, bitpos, "Finds a string's first set or clear bit.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("getbit", 3, getbit, "Gives one bit of a string.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("setbit", 4, setbit, "Sets or clears one bit of a string.")
        .event("setbit")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
];

/// The offset that `text` gives in units of `unit_bits`.
fn bit_offset(text: &[u8], unit_bits: usize) -> Result<usize> {
    let bits =
        parse_i64(text).and_then(|units| usize::try_from(units).ok()?.checked_mul(unit_bits));
    bits.filter(|bits| bits / 8 < MAX_BULK_BYTES)
        .ok_or(Error::new("ERR bit offset is not an integer or out of range"))
}

fn mask_of(bit: usize) -> u8 {
    0x80 >> (bit % 8)
}

fn is_set(string: &[u8], bit: usize) -> bool {
    string.get(bit / 8).is_some_and(|byte| byte & mask_of(bit) != 0)
}

/// GETBIT key offset
fn getbit(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, bit) = (args.key()?, bit_offset(args.bytes()?, 1)?);
    out.count(is_set(db.string(key)?.unwrap_or_default(), bit).into());
    Ok(())
}

/// SETBIT key offset 0 | 1
fn setbit(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, bit) = (args.key()?, bit_offset(args.bytes()?, 1)?);
    let wanted = match args.bytes()? {
        b"0" => 0,
        b"1" => mask_of(bit),
        _ => return Err(Error::new("ERR bit is not an integer or out of range")),
    };
    let old = db.string(key)?.and_then(|string| string.get(bit / 8).copied());
    let new = old.unwrap_or(0) & !mask_of(bit) | wanted;
    if old != Some(new) {
        db.edit(key, Edit::Splice { offset: (bit / 8) as u32, bytes: &[new] });
    }
    out.count((old.unwrap_or(0) & mask_of(bit) != 0).into());
    Ok(())
}

/// `[start [end [BYTE | BIT]]]`. Both ends are included, and a negative one counts from the end.
struct Span {
    start: i64,
    end: Option<i64>,
    unit_bits: usize,
}

impl Span {
    fn parse(args: &mut Args) -> Result<Span> {
        if args.len() > 3 {
            return Err(Error::SYNTAX);
        }
        let start = if args.has_more() { args.integer()? } else { 0 };
        let end = args.next();
        let unit_bits = args.choice(&[("BIT", 1), ("BYTE", 8)]).unwrap_or(8);
        args.end()?;
        let end = end.map(|end| parse_i64(end).ok_or(Error::NOT_AN_INTEGER)).transpose()?;
        Ok(Span { start, end, unit_bits })
    }

    fn bits_of(&self, string: &[u8]) -> Range<usize> {
        let units = string.len() * 8 / self.unit_bits;
        let absolute = |at: i64| if at < 0 { (at + units as i64).max(0) } else { at } as usize;
        let end = (absolute(self.end.unwrap_or(-1)) + 1).min(units);
        absolute(self.start).min(end) * self.unit_bits..end * self.unit_bits
    }
}

/// The bits before the first whole byte, the whole bytes, and the bits after them.
fn split_at_bytes(bits: Range<usize>) -> [Range<usize>; 3] {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let end = (bits.end / 8 * 8).max(start);
    [bits.start..start, start / 8..end / 8, end..bits.end]
}

/// BITCOUNT key [start [end [BYTE | BIT]]]
fn bitcount(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, span) = (args.key()?, Span::parse(args)?);
    let value = db.get(key).map_or(Value::Packed(Kind::String, &[]), |entry| entry.value);
    let string = value.as_string().ok_or(Error::WRONG_TYPE)?;
    let is_backwards = span.start < 0 && span.end.is_some_and(|end| end < span.start);
    let bits = if is_backwards { 0..0 } else { span.bits_of(string) };
    let add = |count: &mut usize, string: &[u8], bits| {
        *count += count_ones(string, bits);
        true
    };
    args.reply_from_bits((value, bits, 0), out, add, |count, out| out.count(count));
    Ok(())
}

fn count_ones(string: &[u8], bits: Range<usize>) -> usize {
    let [head, bytes, tail] = split_at_bytes(bits);
    let (words, rest) = string[bytes].as_chunks();
    let words = words.iter().map(|&word| u64::from_ne_bytes(word));
    let whole = words.chain(rest.iter().map(|&byte| byte.into()));
    let whole: usize = whole.map(|word| word.count_ones() as usize).sum();
    whole + head.chain(tail).filter(|&bit| is_set(string, bit)).count()
}

/// BITPOS key 0 | 1 [start [end [BYTE | BIT]]]
fn bitpos(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let wanted = bool::try_from(args.integer()?)
        .or(Err(Error::new("ERR The bit argument must be 1 or 0.")))?;
    let span = Span::parse(args)?;
    let Some(value) = db.get(key).map(|entry| entry.value) else {
        out.integer(if wanted { -1 } else { 0 });
        return Ok(());
    };
    let bits = span.bits_of(value.as_string().ok_or(Error::WRONG_TYPE)?);
    // With no stated end, the string counts as followed by zeros.
    let padding = (!wanted && span.end.is_none() && !bits.is_empty()).then_some(bits.end);
    let search = move |found: &mut Option<usize>, string: &[u8], bits| {
        *found = first_bit(string, bits, wanted);
        found.is_none()
    };
    args.reply_from_bits((value, bits, None), out, search, move |found, out| {
        out.integer(found.or(padding).map_or(-1, |bit| bit as i64))
    });
    Ok(())
}

fn first_bit(string: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    let (end, [head, bytes, _]) = (bits.end, split_at_bytes(bits));
    let unwanted = [if wanted { 0 } else { u8::MAX }; 16];
    let words = string[bytes].as_chunks().0.iter();
    let skipped_bytes = words.take_while(|&&word| word == unwanted).count() * unwanted.len();
    let rest = head.end + skipped_bytes * 8..end;
    head.chain(rest).find(|&bit| is_set(string, bit) == wanted)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    And,
    Or,
    Xor,
    Not,
}

/// BITOP AND | OR | XOR | NOT destination key [key ...]
fn bitop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    use Operator::*;
    let operator = args.choice(&[("AND", And), ("OR", Or), ("XOR", Xor), ("NOT", Not)]);
    let (operator, destination) = (operator.ok_or(Error::SYNTAX)?, args.key()?);
    if operator == Not && args.len() > 1 {
        return Err(Error::new("ERR BITOP NOT must be called with a single source key."));
    }
    // A key is read once however often it is named, so the work is bounded by the data.
    let (mut mentions, mut length) = (BTreeMap::<&[u8], (Key, usize)>::new(), 0);
    for key in args.keys() {
        length = length.max(db.string(key)?.map_or(0, <[u8]>::len));
        mentions.entry(key.bytes).or_insert((key, 0)).1 += 1;
    }
    let mut result = vec![if matches!(operator, And | Not) { u8::MAX } else { 0 }; length];
    for (key, times) in mentions.into_values() {
        let source = db.peek(key).and_then(|entry| entry.value.as_string()).unwrap_or_default();
        if operator == And {
            result.truncate(source.len());
        }
        let pairs = result.iter_mut().zip(source);
        match operator {
            And => pairs.for_each(|(byte, other)| *byte &= other),
            Or => pairs.for_each(|(byte, other)| *byte |= other),
            Xor if times.is_multiple_of(2) => {}
            Xor | Not => pairs.for_each(|(byte, other)| *byte ^= other),
        }
    }
    result.resize(length, 0);
    match length {
        0 => _ = db.delete(destination),
        _ => db.put_string(destination, &result, None),
    }
    out.count(length);
    Ok(())
}
