//! Checks that run before those of Lua's own functions that could break the sandbox, overflow the
//! C stack or not be stopped. A guard that gives no results lets the function run.

use crate::host::Host;
use crate::vm::{BYTECODE_MARK, Builtin, Outcome, Raise, Stack, Value};

const READ_ONLY: &str = "Attempt to modify a readonly table";
/// Lua's matcher recurses once for each repetition or capture in a pattern.
const MAX_PATTERN_OPERATORS: usize = 4096;

pub(super) static BASE: &[Builtin] = &[
    Builtin::new("rawset", unsealed),
    Builtin::new("setmetatable", unsealed),
    Builtin::new("unpack", unpack),
    Builtin::new("loadstring", loadstring),
    Builtin::new("collectgarbage", collectgarbage),
];
pub(super) static TABLE: &[Builtin] = &[Builtin::new("insert", insert)];
pub(super) static STRING: &[Builtin] = &[
    Builtin::new("rep", rep),
    Builtin::new("find", find),
    Builtin::new("match", pattern),
    Builtin::new("gmatch", pattern),
    Builtin::new("gfind", pattern),
    Builtin::new("gsub", pattern),
];
pub(super) static COROUTINE: &[Builtin] = &[Builtin::new("resume", resume)];

pub(super) fn refuse_change(_: &mut Stack, _: &mut Host) -> Outcome {
    Err(Raise::text(READ_ONLY))
}

pub(super) fn refuse_unknown(stack: &mut Stack, _: &mut Host) -> Outcome {
    let name = stack.string_argument(2)?;
    let name = String::from_utf8_lossy(&name);
    Err(Raise::Text(format!("Script attempted to access nonexistent global variable '{name}'")))
}

fn unsealed(stack: &mut Stack, _: &mut Host) -> Outcome {
    let top = stack.top();
    if let Value::Table(table) = stack.argument(1)
        && let Some(metatable) = stack.push_metatable(table)
    {
        if stack.push_field(metatable, "__sealed") != Value::Nil {
            return Err(Raise::Bare(READ_ONLY));
        }
        stack.truncate(top);
    }
    Ok(0)
}

fn insert(stack: &mut Stack, host: &mut Host) -> Outcome {
    // Lua moves every index from the position up, present or not.
    const POSITIONS: std::ops::Range<f64> = -65536.0..i32::MAX as f64;
    if stack.argument_count() == 3 && !POSITIONS.contains(&stack.number_argument(2)?) {
        return Err(Raise::Argument(2, "position out of bounds".into()));
    }
    unsealed(stack, host)
}

/// Lua's own count of the results can overflow.
fn unpack(stack: &mut Stack, _: &mut Host) -> Outcome {
    let Value::Table(table) = stack.argument(1) else { return Ok(0) };
    let first = stack.optional_integer(2)?.unwrap_or(1);
    let last = stack.optional_integer(3)?.unwrap_or_else(|| stack.length(table) as i64);
    let fits = |number: i64| i32::try_from(number).is_ok();
    if fits(first) && fits(last) && (first > last || fits(last - first + 1)) {
        return Ok(0);
    }
    Err(Raise::text("too many results to unpack"))
}

fn loadstring(stack: &mut Stack, _: &mut Host) -> Outcome {
    if stack.string_argument(1)?.first() != Some(&BYTECODE_MARK) {
        return Ok(0);
    }
    stack.push(Value::Nil);
    stack.push(Value::Bytes(b"compiled code is not accepted"));
    Ok(2)
}

/// Tuning would outlast the script, so it does nothing.
fn collectgarbage(stack: &mut Stack, _: &mut Host) -> Outcome {
    // Lua reads an option only up to a zero byte.
    let is_tuning = |option: &[u8]| option.starts_with(b"stop") || option.starts_with(b"set");
    match stack.argument(1) {
        Value::Bytes(option) if is_tuning(option) => stack.give(Value::Number(0.0)),
        _ => Ok(0),
    }
}

/// In place of Lua's own, which takes time for each copy even of nothing.
fn rep(stack: &mut Stack, _: &mut Host) -> Outcome {
    let (text, copies) = (stack.string_argument(1)?, stack.integer_argument(2)?.max(0) as usize);
    stack.check_memory(text.len().saturating_mul(copies))?;
    stack.give(Value::Bytes(&text.repeat(copies)))
}

fn find(stack: &mut Stack, host: &mut Host) -> Outcome {
    let is_plain = !matches!(stack.argument(4), Value::Nil | Value::Boolean(false));
    if is_plain { Ok(0) } else { pattern(stack, host) }
}

fn pattern(stack: &mut Stack, _: &mut Host) -> Outcome {
    if let Value::Bytes(pattern) = stack.argument(2)
        && pattern.len() > MAX_PATTERN_OPERATORS
        && pattern.iter().filter(|byte| b"?*+-()".contains(byte)).count() > MAX_PATTERN_OPERATORS
    {
        return Err(Raise::text("pattern too complex"));
    }
    Ok(0)
}

/// Like every builtin it also fails once the script is stopped, which the count hook alone would
/// miss in a tree of short coroutines.
fn resume(stack: &mut Stack, _: &mut Host) -> Outcome {
    match stack.argument(1) {
        Value::Thread(thread) if !stack.prepare_resume(thread) => {
            Err(Raise::text("too many arguments to resume"))
        }
        _ => Ok(0),
    }
}
