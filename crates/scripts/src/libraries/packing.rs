//! `struct`: numbers and strings to and from the layouts of C.

use crate::host::Host;
use crate::vm::{Builtin, Outcome, Raise, Stack, Value};

const MAX_INTEGER_BYTES: usize = 32;

pub(super) static ALL: &[Builtin] =
    &[Builtin::new("pack", pack), Builtin::new("unpack", unpack), Builtin::new("size", size)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A string of a given size, or for `c0` of its own.
    Characters,
    /// A string that ends with a zero.
    Terminated,
}

struct Field {
    kind: Kind,
    bytes: usize,
    /// How many bytes come before it, to align it.
    gap_bytes: usize,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Format<'a> {
        Format { rest: text, is_big_endian: false, alignment: 1 }
    }

    /// The next field, given the offset at which the one before it ended.
    fn next(&mut self, offset: usize) -> Outcome<Option<Field>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, bytes) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number(4)? {
                    bytes @ ..=MAX_INTEGER_BYTES => (integer, bytes),
                    bytes => {
                        return Err(Raise::Text(format!(
                            "integral size {bytes} is larger than limit of {MAX_INTEGER_BYTES}"
                        )));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Characters, self.number(1)?),
                b's' => (Kind::Terminated, 0),
                _ => {
                    self.control(option)?;
                    continue;
                }
            };
            let alignment =
                if kind == Kind::Characters { 1 } else { bytes.clamp(1, self.alignment) };
            let gap_bytes = (alignment - (offset & (alignment - 1))) & (alignment - 1);
            return Ok(Some(Field { kind, bytes, gap_bytes }));
        }
        Ok(None)
    }

    fn control(&mut self, option: u8) -> Outcome<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.number(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(Raise::Text(format!("alignment {other} is not a power of 2"))),
            },
            _ => {
                let why = format!("invalid format option '{}'", char::from(option));
                return Err(Raise::Argument(1, why));
            }
        }
        Ok(())
    }

    fn number(&mut self, default: usize) -> Outcome<usize> {
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        let add = |sum: i32, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let number = digits.iter().try_fold(0, add);
        let number = number.ok_or_else(|| Raise::text("integral size overflow"))?;
        Ok(if count == 0 { default } else { number as usize })
    }
}

fn pack(stack: &mut Stack, _: &mut Host) -> Outcome {
    let text = stack.string_argument(1)?;
    let (mut format, mut out, mut argument) = (Format::new(&text), Vec::new(), 1);
    while let Some(Field { kind, bytes, gap_bytes }) = format.next(out.len())? {
        stack.check_memory(out.len())?;
        let start = out.len() + gap_bytes;
        out.resize(start, 0);
        argument += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => out.push(0),
            Kind::Characters | Kind::Terminated => {
                let string = stack.string_argument(argument)?;
                let wanted = string.get(..if bytes == 0 { string.len() } else { bytes });
                out.extend(wanted.ok_or(Raise::Argument(argument + 1, "string too short".into()))?);
                out.extend((kind == Kind::Terminated).then_some(0));
            }
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let bits = match (stack.number_argument(argument)?, kind, bytes) {
                    (number, Kind::Float, 4) => (number as f32).to_bits().into(),
                    (number, Kind::Float, _) => number.to_bits(),
                    (number @ ..0.0, ..) => number as i64 as u64,
                    (number, ..) => number as u64,
                };
                out.extend(bits.to_le_bytes());
                out.resize(start + bytes, 0);
                if format.is_big_endian {
                    out[start..].reverse();
                }
            }
        }
    }
    stack.give(Value::Bytes(&out))
}

fn unpack(stack: &mut Stack, _: &mut Host) -> Outcome {
    let (text, data) = (stack.string_argument(1)?, stack.string_argument(2)?);
    let first = stack.optional_integer(3)?.unwrap_or(1);
    if first < 1 {
        return Err(Raise::Argument(3, "offset must be 1 or greater".into()));
    }
    let (mut format, mut offset, mut results) = (Format::new(&text), first as usize - 1, 0);
    while let Some(Field { kind, mut bytes, gap_bytes }) = format.next(offset)? {
        stack.check_room()?;
        if kind == Kind::Characters && bytes == 0 {
            let (1.., Value::Number(size)) = (results, stack.last()) else {
                return Err(Raise::text("format 'c0' needs a previous size"));
            };
            bytes = if size < 0.0 { usize::MAX } else { size as usize };
            stack.pop();
            results -= 1;
        }
        offset += gap_bytes;
        let too_short = || Raise::Argument(2, "data string too short".into());
        let rest = data.get(offset..).ok_or_else(too_short)?;
        let field = rest.get(..bytes).ok_or_else(too_short)?;
        offset += bytes;
        stack.push(match kind {
            Kind::Padding => continue,
            Kind::Characters => Value::Bytes(field),
            Kind::Terminated => {
                let end = rest.iter().position(|&byte| byte == 0);
                let end = end.ok_or_else(|| Raise::text("unfinished string in data"))?;
                offset += end + 1;
                Value::Bytes(&rest[..end])
            }
            _ => Value::Number(read_number(field, kind, format.is_big_endian)),
        });
        results += 1;
    }
    stack.push(Value::Number(offset as f64 + 1.0));
    Ok(results + 1)
}

fn read_number(field: &[u8], kind: Kind, is_big_endian: bool) -> f64 {
    let add = |sum: u64, &byte: &u8| sum << 8 | u64::from(byte);
    let bits = if is_big_endian { field.iter().fold(0, add) } else { field.iter().rfold(0, add) };
    match (kind, field.len()) {
        (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
        (Kind::Float, _) => f64::from_bits(bits),
        (Kind::Signed, bytes) => {
            let unused_bits = 64 - 8 * bytes.clamp(1, 8);
            ((bits << unused_bits) as i64 >> unused_bits) as f64
        }
        _ => bits as f64,
    }
}

fn size(stack: &mut Stack, _: &mut Host) -> Outcome {
    let text = stack.string_argument(1)?;
    let (mut format, mut offset) = (Format::new(&text), 0);
    while let Some(field) = format.next(offset)? {
        let unsized_option = match (field.kind, field.bytes) {
            (Kind::Terminated, _) => "s",
            (Kind::Characters, 0) => "c0",
            _ => {
                offset += field.gap_bytes + field.bytes;
                continue;
            }
        };
        return Err(Raise::Argument(1, format!("option '{unsized_option}' has no fixed size")));
    }
    stack.give(Value::Number(offset as f64))
}
