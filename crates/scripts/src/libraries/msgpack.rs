//! `cmsgpack`: MessagePack without its binary and extension types.

use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use crate::host::Host;
use crate::number::exact_integer;
use crate::vm::{Builtin, Outcome, Raise, Slot, Stack, Value};

/// Deeper tables are packed as nil, which is also what ends a recursive one.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 1000;

pub(super) static ALL: &[Builtin] = &[
    Builtin::new("pack", pack),
    Builtin::new("unpack", |stack, _| unpack(stack, 0, 0)),
    Builtin::new("unpack_one", |stack, _| {
        unpack(stack, 1, stack.optional_integer(2)?.unwrap_or(0))
    }),
    Builtin::new("unpack_limit", |stack, _| {
        unpack(stack, stack.integer_argument(2)?, stack.optional_integer(3)?.unwrap_or(0))
    }),
];

fn pack(stack: &mut Stack, host: &mut Host) -> Outcome {
    if stack.argument_count() == 0 {
        return Err(Raise::Argument(0, "MessagePack pack needs input.".into()));
    }
    let mut packer = Packer { host, out: ByteBuf::new() };
    for argument in 1..=stack.argument_count() {
        stack.push(stack.argument(argument));
        packer.pop(stack, 0)?;
    }
    stack.give(Value::Bytes(packer.out.as_slice()))
}

struct Packer<'p, 'h, 'd> {
    host: &'p Host<'h, 'd>,
    /// Writing to it cannot fail.
    out: ByteBuf,
}

impl Packer<'_, '_, '_> {
    /// Packs the top value and removes it.
    fn pop(&mut self, stack: &mut Stack, depth: usize) -> Outcome<()> {
        let out = &mut self.out;
        stack.check_memory(out.as_slice().len())?;
        match stack.last() {
            Value::Boolean(truth) => Ok(()) = encode::write_bool(out, truth),
            Value::Number(number) => match exact_integer(number) {
                Some(whole) => Ok(_) = encode::write_sint(out, whole),
                None if f64::from(number as f32) == number => {
                    Ok(()) = encode::write_f32(out, number as f32);
                }
                None => Ok(()) = encode::write_f64(out, number),
            },
            Value::Bytes(bytes) => {
                Ok(_) = encode::write_str_len(out, bytes.len() as u32);
                out.as_mut_vec().extend(bytes);
            }
            Value::Table(table) if depth < MAX_PACKED_DEPTH => {
                self.table(stack, table, depth + 1)?
            }
            _ => Ok(()) = encode::write_nil(out),
        }
        stack.pop();
        Ok(())
    }

    fn table(&mut self, stack: &mut Stack, table: Slot, depth: usize) -> Outcome<()> {
        self.host.proceed()?;
        stack.check_room()?;
        let (mut pairs, mut last_index) = (0, Some(0));
        stack.for_each(table, |stack, key, _| {
            let index =
                if let Value::Number(key) = stack.get(key) { exact_integer(key) } else { None };
            last_index = last_index.zip(index.filter(|&it| it > 0)).map(|(a, b)| a.max(b));
            pairs += 1;
            Outcome::Ok(())
        })?;
        if last_index == Some(pairs.into()) {
            let Ok(_) = encode::write_array_len(&mut self.out, pairs);
            return (1..=pairs as usize).try_for_each(|index| {
                stack.push_element(table, index);
                self.pop(stack, depth)
            });
        }
        let Ok(_) = encode::write_map_len(&mut self.out, pairs);
        stack.for_each(table, |stack, key, _| {
            stack.push(stack.get(key));
            self.pop(stack, depth)?;
            self.pop(stack, depth)
        })
    }
}

/// Gives up to `limit` values from `offset` on, after the next offset or -1 at the end. With
/// neither a limit nor an offset, gives just all values.
fn unpack(stack: &mut Stack, limit: i64, offset: i64) -> Outcome {
    let input = stack.string_argument(1)?;
    let length = input.len();
    if offset < 0 || limit < 0 {
        return Err(Raise::Text(format!(
            "Invalid request to unpack with offset of {offset} and limit of {length}."
        )));
    }
    let mut rest = input.get(offset as usize..).ok_or_else(|| {
        Raise::Text(format!("Start offset {offset} greater than input length {length}."))
    })?;
    let (is_whole, mut count) = (limit == 0 && offset == 0, 0);
    // The offset comes first among the results but is known last, so the values wait in a table.
    let values = stack.push_table(0);
    while !rest.is_empty() && (is_whole || count < limit as usize) {
        push_value(stack, &mut rest, 0)?;
        count += 1;
        stack.set_element(values, count);
    }
    if !is_whole {
        stack.push(Value::Number(if rest.is_empty() {
            -1.0
        } else {
            (length - rest.len()) as f64
        }));
    }
    for index in 1..=count {
        stack.check_room().or(Err(Raise::Bare(
            "too many return values at once; use unpack_one or unpack_limit instead.",
        )))?;
        stack.push_element(values, index);
    }
    Ok(count + usize::from(!is_whole))
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Outcome<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| Raise::text("Missing bytes in input."))
}

fn unsigned(input: &mut &[u8], width: usize) -> Outcome<u64> {
    Ok(take(input, width)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

fn push_value(stack: &mut Stack, input: &mut &[u8], depth: usize) -> Outcome<()> {
    use Marker::*;
    stack.check_memory(0)?;
    let marker = Marker::from_u8(take(input, 1)?[0]);
    // The number that the marker holds or is followed by: a value, or a length.
    let operand = match marker {
        FixPos(small) | FixStr(small) | FixArray(small) | FixMap(small) => small.into(),
        U8 | I8 | Str8 => unsigned(input, 1)?,
        U16 | I16 | Str16 | Array16 | Map16 => unsigned(input, 2)?,
        U32 | I32 | F32 | Str32 | Array32 | Map32 => unsigned(input, 4)?,
        U64 | I64 | F64 => unsigned(input, 8)?,
        _ => 0,
    };
    let value = match marker {
        Null => Value::Nil,
        True | False => Value::Boolean(marker == True),
        FixPos(_) | U8 | U16 | U32 | U64 => Value::Number(operand as f64),
        FixNeg(small) => Value::Number(small.into()),
        I8 => Value::Number((operand as i8).into()),
        I16 => Value::Number((operand as i16).into()),
        I32 => Value::Number((operand as i32).into()),
        I64 => Value::Number(operand as i64 as f64),
        F32 => Value::Number(f32::from_bits(operand as u32).into()),
        F64 => Value::Number(f64::from_bits(operand)),
        FixStr(_) | Str8 | Str16 | Str32 => Value::Bytes(take(input, operand as usize)?),
        FixArray(_) | Array16 | Array32 => return push_table(stack, input, operand, false, depth),
        FixMap(_) | Map16 | Map32 => return push_table(stack, input, operand, true, depth),
        _ => return Err(Raise::text("Bad data format in input.")),
    };
    stack.push(value);
    Ok(())
}

fn push_table(
    stack: &mut Stack,
    input: &mut &[u8],
    length: u64,
    is_map: bool,
    depth: usize,
) -> Outcome<()> {
    if depth == MAX_UNPACKED_DEPTH || stack.check_room().is_err() {
        return Err(Raise::text("stack overflow (the input is nested too deeply)"));
    }
    let table = stack.push_table(0);
    for index in 1..=length as usize {
        push_value(stack, input, depth + 1)?;
        if !is_map {
            stack.set_element(table, index);
            continue;
        }
        push_value(stack, input, depth + 1)?;
        if !stack.set(table) {
            return Err(Raise::Bare("table index is nil or NaN"));
        }
    }
    Ok(())
}
