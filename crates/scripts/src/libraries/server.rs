//! The table that scripts know as `server` and as `redis`.

use wire::Protocol;

use super::{push_library, set_constants};
use crate::convert::{push_reply, trim_line_ends};
use crate::dispatch;
use crate::host::Host;
use crate::store::Sha;
use crate::vm::Value::{Boolean, Bytes, Number};
use crate::vm::{Builtin, Outcome, Raise, Stack, Value};

static ALL: &[Builtin] = &[
    Builtin::new("call", call),
    Builtin::new("pcall", pcall),
    Builtin::new("error_reply", error_reply),
    Builtin::new("status_reply", status_reply),
    Builtin::new("sha1hex", sha1hex),
    Builtin::new("log", log),
    Builtin::new("setresp", setresp),
    Builtin::new("acl_check_cmd", acl_check_cmd),
    Builtin::new("set_repl", set_repl),
    // Effects are all that is ever replicated.
    Builtin::new("replicate_commands", |stack, _| stack.give(Boolean(true))),
    // These do nothing outside Valkey's debugger, and there is none here.
    Builtin::new("breakpoint", |stack, _| stack.give(Boolean(false))),
    Builtin::new("debug", |_, _| Ok(0)),
];

/// The versions are those of the servers whose scripts run here.
const CONSTANTS: &[(&str, Value)] = &[
    ("SERVER_NAME", Bytes(b"holdfast")),
    ("REDIS_VERSION", Bytes(b"7.2.4")),
    ("REDIS_VERSION_NUM", Number(0x07_02_04 as f64)),
    ("VALKEY_VERSION", Bytes(b"9.1.0")),
    ("VALKEY_VERSION_NUM", Number(0x09_01_00 as f64)),
    ("LOG_DEBUG", Number(0.0)),
    ("LOG_VERBOSE", Number(1.0)),
    ("LOG_NOTICE", Number(2.0)),
    ("LOG_WARNING", Number(3.0)),
    ("REPL_NONE", Number(0.0)),
    ("REPL_AOF", Number(1.0)),
    ("REPL_SLAVE", Number(2.0)),
    ("REPL_REPLICA", Number(2.0)),
    ("REPL_ALL", Number(3.0)),
];

pub(super) fn push(stack: &mut Stack) {
    let library = push_library(stack, ALL, Value::Nil);
    set_constants(stack, library, CONSTANTS);
}

fn call(stack: &mut Stack, host: &mut Host) -> Outcome {
    match dispatch::run(stack, host).map_err(|error| Raise::Reply(error.text().into()))? {
        [b'-', text @ ..] => Err(Raise::Reply(trim_line_ends(text).into())),
        mut reply => push_reply(stack, &mut reply).map(|()| 1),
    }
}

fn pcall(stack: &mut Stack, host: &mut Host) -> Outcome {
    match call(stack, host) {
        Err(Raise::Reply(text)) => give_record(stack, "err", &text),
        other => other,
    }
}

fn give_record(stack: &mut Stack, field: &str, text: &[u8]) -> Outcome {
    stack.push_record(field, Bytes(text));
    Ok(1)
}

const NOT_ONE_STRING: &[u8] = b"ERR wrong number or type of arguments";

fn error_reply(stack: &mut Stack, _: &mut Host) -> Outcome {
    let (1, Bytes(text)) = (stack.argument_count(), stack.argument(1)) else {
        return give_record(stack, "err", NOT_ONE_STRING);
    };
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let (code, message) = match text.iter().position(|&byte| byte == b' ') {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    give_record(stack, "err", &[code, b" ", trim_line_ends(message)].concat())
}

fn status_reply(stack: &mut Stack, _: &mut Host) -> Outcome {
    match (stack.argument_count(), stack.argument(1)) {
        (1, Bytes(text)) => give_record(stack, "ok", text),
        _ => give_record(stack, "err", NOT_ONE_STRING),
    }
}

fn require(condition: bool, otherwise: &str) -> Outcome<()> {
    if condition { Ok(()) } else { Err(Raise::reply(otherwise)) }
}

fn sha1hex(stack: &mut Stack, _: &mut Host) -> Outcome {
    require(stack.argument_count() == 1, "ERR wrong number of arguments")?;
    stack.give(Bytes(&Sha::of(&stack.argument(1).text().unwrap_or_default()).0))
}

fn log(stack: &mut Stack, _: &mut Host) -> Outcome {
    const LOGGED_BYTES: usize = 4096;
    require(stack.argument_count() >= 2, "ERR server.log() requires two arguments or more.")?;
    let not_a_level = || Raise::reply("ERR First argument must be a number (log level).");
    let level = stack.as_number(1).ok_or_else(not_a_level)?;
    let mut line = Vec::new();
    for word in stack.arguments().skip(1).filter_map(Value::text) {
        line.extend(word.iter().chain(b" ").take(LOGGED_BYTES - line.len()));
    }
    // Quoted and escaped, so that a script cannot forge a line of the log.
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    match level as i64 {
        0 => tracing::trace!(?text, "a script logged"),
        1 => tracing::debug!(?text, "a script logged"),
        2 => tracing::info!(?text, "a script logged"),
        3 => tracing::warn!(?text, "a script logged"),
        _ => return Err(Raise::reply("ERR Invalid log level.")),
    }
    Ok(0)
}

fn setresp(stack: &mut Stack, host: &mut Host) -> Outcome {
    require(stack.argument_count() == 1, "ERR server.setresp() requires one argument.")?;
    host.protocol = match stack.as_number(1).map(|version| version as i64) {
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        _ => return Err(Raise::reply("ERR RESP version must be 2 or 3.")),
    };
    Ok(0)
}

fn acl_check_cmd(stack: &mut Stack, host: &mut Host) -> Outcome {
    dispatch::measure_request(stack).map_err(|error| Raise::Reply(error.text().into()))?;
    let is_known = host.dispatcher.knows(&stack.string_argument(1)?);
    require(is_known, "ERR Invalid command passed to server.acl_check_cmd()")?;
    stack.give(Boolean(dispatch::is_permitted(stack, host)))
}

/// Checks its argument and does nothing: a write that was not replicated would split the group.
fn set_repl(stack: &mut Stack, _: &mut Host) -> Outcome {
    require(stack.argument_count() == 1, "ERR server.set_repl() requires one argument.")?;
    require(
        (0..=3).contains(&(stack.as_number(1).unwrap_or(0.0) as i64)),
        "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
    )?;
    Ok(0)
}
