//! Integers of any width, at any bit of a string.

use std::ops::RangeInclusive;

use keyspace::{Db, Edit};
use wire::{Reply, parse_i64};

use super::bit_offset;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new("bitfield", -2, with!(bitfield, true), "Reads and writes integers in a string.")
        .event("setbit")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE, K::VARIABLE_FLAGS])]),
    <Command>::new("bitfield_ro", -2, with!(bitfield, false), "Reads integers in a string.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Get,
    Set,
    Add,
}

struct Operation {
    verb: Verb,
    field: Field,
    operand: i64,
    overflow: Overflow,
}

/// A field is worked on in a window: the 16 bytes from its first on, as one big-endian number.
#[derive(Clone, Copy)]
struct Field {
    is_signed: bool,
    width_bits: usize,
    offset_bits: usize,
}

impl Field {
    fn parse(args: &mut Args) -> Result<Field> {
        const BAD_TYPE: Error = Error::new(
            "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported \
            but i64 is.",
        );
        let (letter, width) = args.bytes()?.split_first().ok_or(BAD_TYPE)?;
        let (is_signed, width_bits) = match (letter, parse_i64(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width as usize),
            (b'u', Some(width @ 1..=63)) => (false, width as usize),
            _ => return Err(BAD_TYPE),
        };
        let offset_bits = match args.bytes()? {
            [b'#', index @ ..] => bit_offset(index, width_bits)?,
            offset => bit_offset(offset, 1)?,
        };
        Ok(Field { is_signed, width_bits, offset_bits })
    }

    fn first_byte(self) -> usize {
        self.offset_bits / 8
    }

    fn end_byte(self) -> usize {
        (self.offset_bits + self.width_bits).div_ceil(8)
    }

    fn window(self, string: &[u8]) -> u128 {
        let (mut window, rest) = ([0; 16], string.get(self.first_byte()..).unwrap_or_default());
        window.iter_mut().zip(rest).for_each(|(copy, byte)| *copy = *byte);
        u128::from_be_bytes(window)
    }

    /// How many bits of its window follow it.
    fn shift(self) -> usize {
        128 - self.offset_bits % 8 - self.width_bits
    }

    fn mask(self) -> i128 {
        (1 << self.width_bits) - 1
    }

    fn values(self) -> RangeInclusive<i128> {
        let least = if self.is_signed { -1 << (self.width_bits - 1) } else { 0 };
        least..=least + self.mask()
    }

    fn wrap(self, value: i128) -> i128 {
        let least = *self.values().start();
        (value.wrapping_sub(least) & self.mask()) + least
    }

    fn read(self, window: u128) -> i128 {
        self.wrap((window >> self.shift()) as i128)
    }

    fn written(self, window: u128, value: i128) -> u128 {
        let place = |bits: i128| ((bits & self.mask()) as u128) << self.shift();
        window & !place(-1) | place(value)
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i128> {
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(*self.values().start(), *self.values().end())),
            Overflow::Fail => self.values().contains(&value).then_some(value),
        }
    }
}

fn operations(args: &mut Args) -> Result<Vec<Operation>> {
    const VERBS: &[(&str, Verb)] = &[("GET", Verb::Get), ("SET", Verb::Set), ("INCRBY", Verb::Add)];
    const OVERFLOWS: &[(&str, Overflow)] =
        &[("WRAP", Overflow::Wrap), ("SAT", Overflow::Saturate), ("FAIL", Overflow::Fail)];
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    while args.has_more() {
        if args.len() > 1 && args.keyword("OVERFLOW") {
            overflow =
                args.choice(OVERFLOWS).ok_or(Error::new("ERR Invalid OVERFLOW type specified"))?;
            continue;
        }
        let verb = args.choice(VERBS).ok_or(Error::SYNTAX)?;
        if args.len() < 2 + usize::from(verb != Verb::Get) {
            return Err(Error::SYNTAX);
        }
        let field = Field::parse(args)?;
        let operand = if verb == Verb::Get { 0 } else { args.integer()? };
        operations.push(Operation { verb, field, operand, overflow });
    }
    Ok(operations)
}

/// BITFIELD key [GET type offset | SET type offset value | INCRBY type offset increment |
/// OVERFLOW WRAP | SAT | FAIL ...], and BITFIELD_RO
fn bitfield(may_write: bool, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, operations) = (args.key()?, operations(args)?);
    let writes = operations.iter().filter(|operation| operation.verb != Verb::Get);
    let needed_bytes = writes.map(|write| write.field.end_byte()).max().unwrap_or(0);
    if needed_bytes > 0 && !may_write {
        return Err(Error::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    // The string grows even for a write that then fails.
    if db.string(key)?.map_or(0, <[u8]>::len) < needed_bytes {
        db.edit(key, Edit::Splice { offset: needed_bytes as u32, bytes: &[] });
    }
    out.array(operations.len());
    for Operation { verb, field, operand, overflow } in operations {
        let string = db.peek(key).and_then(|entry| entry.value.as_string());
        let window = field.window(string.unwrap_or_default());
        let old = field.read(window);
        let new = match verb {
            Verb::Get => old,
            Verb::Set if field.is_signed => operand.into(),
            Verb::Set => operand.cast_unsigned().into(),
            Verb::Add => old + i128::from(operand),
        };
        let Some(new) = field.fit(new, overflow) else {
            out.null();
            continue;
        };
        if new != old {
            let window = field.written(window, new).to_be_bytes();
            let bytes = &window[..field.end_byte() - field.first_byte()];
            db.edit(key, Edit::Splice { offset: field.first_byte() as u32, bytes });
        }
        out.integer(if verb == Verb::Set { old } else { new } as i64);
    }
    Ok(())
}
