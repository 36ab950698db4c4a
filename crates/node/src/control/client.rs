//! `CLIENT`: one's own labels and replies, and pausing everyone.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use commands::{Args, Error, Flags as F, Result};
use wire::{Reply, parse_i64};

use super::{Context, ControlCommand as C, client_list, help};
use crate::worker::Replying;

const OWN: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE, F::ALLOW_BUSY];
const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE];
const MAX_LABEL_BYTES: usize = 64 << 10;

pub(super) const BAD_NAME: Error =
    Error::new("ERR Client names cannot contain spaces, newlines or special characters.");

pub(super) const COMMANDS: &[C] = &[
    C::container("client", "Commands about connections."),
    C::new("client|capa", -3, capa, "Notes what the client can handle.").flags(OWN),
    C::new("client|getname", 2, getname, "Gives the connection's name.").flags(OWN),
    C::new("client|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("client|id", 2, id, "Gives the connection's number.").flags(OWN),
    C::new("client|info", 2, client_list::info, "Describes this connection.").flags(OWN),
    C::new("client|kill", -3, client_list::kill, "Closes this node's connections that match.")
        .flags(ADMIN),
    C::new("client|list", -2, client_list::list, "Describes this node's connections that match.")
        .flags(ADMIN),
    C::new(
        "client|no-evict",
        3,
        no_evict,
        "Sets a flag that does nothing: clients are never evicted.",
    )
    .flags(ADMIN),
    C::new(
        "client|no-touch",
        3,
        no_touch,
        "Sets a flag that does nothing: every read counts as a use.",
    )
    .flags(OWN),
    C::new(
        "client|pause",
        -3,
        pause,
        "Holds back all commands, or writes, on this node for a time.",
    )
    .flags(ADMIN),
    C::new("client|reply", 3, reply, "Turns replies on or off, or skips one.").flags(&[
        F::NOSCRIPT,
        F::LOADING,
        F::STALE,
        F::NO_MULTI,
        F::ALLOW_BUSY,
    ]),
    C::new("client|setinfo", 4, setinfo, "Names the client's library or its version.").flags(OWN),
    C::new("client|setname", 3, setname, "Names the connection.").flags(OWN),
    C::new("client|unblock", -3, client_list::unblock, "Ends a connection's wait for a key.")
        .flags(ADMIN)
        .difference("It does not end a WAIT."),
    C::new("client|unpause", 2, unpause, "Ends a pause.").flags(ADMIN),
];

/// Text that can stand in a line of `CLIENT LIST`.
pub(super) fn label(bytes: &[u8]) -> Option<String> {
    let is_plain = bytes.len() <= MAX_LABEL_BYTES && bytes.iter().all(u8::is_ascii_graphic);
    is_plain.then(|| String::from_utf8_lossy(bytes).into_owned())
}

/// A timeout in milliseconds.
pub(super) fn timeout(context: &Context, args: &mut Args) -> Result<Duration> {
    let millis = parse_i64(args.bytes()?)
        .ok_or(Error::new("ERR timeout is not an integer or out of range"))?;
    if millis.checked_add(context.node.wall_clock().0 as i64).is_none() {
        return Err(Error::new("ERR timeout is out of range"));
    }
    Ok(Duration::from_millis(millis.try_into().or(Err(Error::new("ERR timeout is negative")))?))
}

fn switch(args: &mut Args) -> Result<bool> {
    if args.keyword("on") {
        Ok(true)
    } else {
        args.keyword("off").then_some(false).ok_or(Error::SYNTAX)
    }
}

/// CLIENT CAPA capability [capability ...]
fn capa(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    context.session.client.labels.lock().redirects |=
        args.any(|word| word.eq_ignore_ascii_case(b"redirect"));
    out.ok();
    Ok(())
}

/// CLIENT GETNAME
fn getname(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.bulk_or_null(
        Some(&context.session.client.labels.lock().name).filter(|name| !name.is_empty()),
    );
    Ok(())
}

/// CLIENT ID
fn id(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.integer(context.session.client.id as i64);
    Ok(())
}

/// CLIENT NO-EVICT ON|OFF
fn no_evict(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    context.session.client.labels.lock().no_evict = switch(args)?;
    out.ok();
    Ok(())
}

/// CLIENT NO-TOUCH ON|OFF
fn no_touch(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    context.session.client.labels.lock().no_touch = switch(args)?;
    out.ok();
    Ok(())
}

/// CLIENT PAUSE timeout [WRITE|ALL]
fn pause(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    if args.len() > 2 {
        return Err(Error::SYNTAX);
    }
    let (mut mode, pause) = (args.clone(), &context.node.pause);
    mode.next();
    let until = match () {
        _ if mode.keyword("write") => &pause.writes_until,
        _ if !mode.has_more() || mode.keyword("all") => &pause.all_until,
        _ => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    until.fetch_max((context.node.host.now() + timeout(context, args)?).0, SeqCst);
    context.changed_node = true;
    out.ok();
    Ok(())
}

/// CLIENT UNPAUSE
fn unpause(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.node.pause.writes_until.store(0, SeqCst);
    context.node.pause.all_until.store(0, SeqCst);
    context.node.notify();
    context.changed_node = true;
    out.ok();
    Ok(())
}

/// CLIENT REPLY ON|OFF|SKIP
fn reply(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let replying = &mut context.session.replying;
    if !args.keyword("skip") {
        *replying = if switch(args)? { Replying::On } else { Replying::Off };
    } else if *replying != Replying::Off {
        *replying = Replying::SkipNext;
    }
    out.ok();
    Ok(())
}

/// CLIENT SETINFO LIB-NAME|LIB-VER value
fn setinfo(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (attribute, mut labels) =
        (args.peek().unwrap_or_default(), context.session.client.labels.lock());
    let field = match () {
        _ if args.keyword("lib-name") => &mut labels.library,
        _ if args.keyword("lib-ver") => &mut labels.library_version,
        _ => return Err(Error::quoting("ERR Unrecognized option '", attribute, "'")),
    };
    let invalid = || {
        Error::quoting("ERR ", attribute, " cannot contain spaces, newlines or special characters.")
    };
    *field = label(args.bytes()?).ok_or_else(invalid)?;
    out.ok();
    Ok(())
}

/// CLIENT SETNAME name
fn setname(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    context.session.client.labels.lock().name = label(args.bytes()?).ok_or(BAD_NAME)?;
    out.ok();
    Ok(())
}
