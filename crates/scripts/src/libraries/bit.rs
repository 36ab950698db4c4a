//! `bit`: operations on 32-bit words, whose results are signed.

use crate::host::Host;
use crate::vm::{Builtin, Outcome, Stack, Value};

pub(super) static ALL: &[Builtin] = &[
    Builtin::new("tobit", |stack, _| give(stack, word(stack, 1)?)),
    Builtin::new("bnot", |stack, _| give(stack, !word(stack, 1)?)),
    Builtin::new("bswap", |stack, _| give(stack, word(stack, 1)?.swap_bytes())),
    Builtin::new("band", |stack, _| fold(stack, |a, b| a & b)),
    Builtin::new("bor", |stack, _| fold(stack, |a, b| a | b)),
    Builtin::new("bxor", |stack, _| fold(stack, |a, b| a ^ b)),
    Builtin::new("lshift", |stack, _| shift(stack, u32::wrapping_shl)),
    Builtin::new("rshift", |stack, _| shift(stack, u32::wrapping_shr)),
    Builtin::new("arshift", |stack, _| shift(stack, |a, by| (a as i32).wrapping_shr(by) as u32)),
    Builtin::new("rol", |stack, _| shift(stack, u32::rotate_left)),
    Builtin::new("ror", |stack, _| shift(stack, u32::rotate_right)),
    Builtin::new("tohex", tohex),
];

fn word(stack: &Stack, argument: usize) -> Outcome<u32> {
    // Adding this rounds to an integer, and leaves that in the low bits of the mantissa.
    const ALIGNER: f64 = (3u64 << 51) as f64;
    Ok((stack.number_argument(argument)? + ALIGNER).to_bits() as u32)
}

fn give(stack: &Stack, word: u32) -> Outcome {
    stack.give(Value::Number((word as i32).into()))
}

fn fold(stack: &Stack, combine: fn(u32, u32) -> u32) -> Outcome {
    let mut all = word(stack, 1)?;
    for argument in 2..=stack.argument_count() {
        all = combine(all, word(stack, argument)?);
    }
    give(stack, all)
}

fn shift(stack: &Stack, shifted: fn(u32, u32) -> u32) -> Outcome {
    give(stack, shifted(word(stack, 1)?, word(stack, 2)?))
}

/// A negative count of digits asks for capitals.
fn tohex(stack: &mut Stack, _: &mut Host) -> Outcome {
    let value = word(stack, 1)?;
    let digits = if stack.argument_count() < 2 { 8 } else { word(stack, 2)? as i32 };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    stack.give(Value::Bytes(&text.as_bytes()[8 - digits.unsigned_abs().min(8) as usize..]))
}
