//! The handshake, and other commands about one's own connection.

use std::sync::atomic::Ordering::Relaxed;

use commands::{Args, Error, Flags as F, Result};
use consensus::Role;
use keyspace::DbIndex;
use wire::{Protocol, Reply, parse_i64};

use super::{Context, ControlCommand as C, REDIS_VERSION, client};
use crate::access::{Login, Standing};
use crate::worker::Replying;

const ANYTIME: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE, F::FAST, F::NO_AUTH, F::ALLOW_BUSY];

pub(super) const COMMANDS: &[C] = &[
    C::new("auth", -2, auth, "Logs in.")
        .flags(ANYTIME)
        .difference("After 30 failures from an address, its logins wait their turn, ten failures a second. None is taken while the data loads."),
    C::new("echo", 2, echo, "Gives its argument back.").flags(&[F::LOADING, F::STALE, F::FAST]),
    C::new("hello", -1, hello, "Chooses the protocol's version, and describes the server.")
        .flags(ANYTIME),
    C::new("ping", -1, ping, "Answers once the data is loaded.").flags(&[F::FAST]),
    C::new("quit", -1, quit, "Closes the connection after the replies so far.").flags(ANYTIME),
    C::new("readonly", 1, readonly, "Lets a follower answer this connection's reads itself.")
        .flags(&[F::LOADING, F::STALE, F::FAST])
        .difference("Such reads are still linearizable, and writes still go to the leader."),
    C::new("readwrite", 1, readwrite, "Sends this connection's reads to the leader again.")
        .flags(&[F::LOADING, F::STALE, F::FAST]),
    C::new("reset", 1, reset, "Makes the connection as good as new.").flags(ANYTIME),
    C::new("select", 2, select, "Chooses the database.").flags(&[
        F::LOADING,
        F::STALE,
        F::FAST,
        F::ALLOW_BUSY,
    ]),
];

/// AUTH [username] password
fn auth(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let name = match args.len() {
        1 if context.node.access.users().default_account().user.takes_any_password() => {
            return Err(Error::new(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        1 => acl::DEFAULT_USER,
        2 => args.bytes()?,
        _ => return Err(Error::SYNTAX),
    };
    log_in(context, (name, args.bytes()?), "AUTH").map(|()| out.ok())
}

pub(super) fn log_in(context: &mut Context, credentials: (&[u8], &[u8]), command: &str) -> Result {
    let Context { node, session, .. } = context;
    // Outside a transaction, it has waited for this.
    if session.is_in_exec && node.access.must_delay_login(node, &session.client) {
        return Err(Error::new("ERR Too many logins from this address have just failed"));
    }
    // A leader's users may be ahead of what has committed.
    let last = node.group.journal.last();
    if node.group.is_serving() && last > node.group.gate.passage().committed {
        context.depends_on = last;
    }
    session.login.log_in(node, &session.client, credentials, command.as_bytes())
}

/// ECHO message
fn echo(_: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    out.bulk(args.bytes()?);
    Ok(())
}

/// HELLO [version [AUTH username password] [SETNAME name]]
fn hello(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let protocol = match args.next().map(parse_i64) {
        None => context.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::new("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(Error::new("ERR Protocol version is not an integer or out of range"));
        }
    };
    let (mut user, mut name) = (None, None);
    while let Some(option) = args.peek() {
        if args.len() >= 3 && args.keyword("auth") {
            user = args.next().zip(args.next());
        } else if args.len() >= 2 && args.keyword("setname") {
            name = Some(client::label(args.bytes()?).ok_or(client::BAD_NAME)?);
        } else {
            return Err(Error::quoting("ERR Syntax error in HELLO option '", option, "'"));
        }
    }
    user.map_or(Ok(()), |credentials| log_in(context, credentials, "HELLO"))?;
    if context.session.login.standing == Standing::Stranger {
        return Err(Error::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO \
             <proto> AUTH <user> <pass> option can be used to authenticate the client and select \
             the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        context.session.client.labels.lock().name = name;
    }
    context.session.protocol = protocol;
    out.set_protocol(protocol);
    out.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| out.bulk(word));
    out.integer(if out.is_resp3() { 3 } else { 2 });
    out.bulk("id");
    out.integer(context.session.client.id as i64);
    let is_master = context.node.is_in_cluster() || context.node.view().role == Role::Leader;
    let role = if is_master { "master" } else { "replica" };
    ["mode", super::mode(context.node), "role", role, "modules"]
        .iter()
        .for_each(|word| out.bulk(word));
    out.array(0);
    Ok(())
}

/// PING [message]
fn ping(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    if args.len() > 1 {
        return Err(args.wrong_arity());
    }
    match args.next() {
        message if context.session.is_subscriber() && !out.is_resp3() => {
            out.bulks([b"pong", message.unwrap_or_default()]);
        }
        Some(message) => out.bulk(message),
        None => out.status("PONG"),
    }
    Ok(())
}

/// QUIT
fn quit(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.is_closing = true;
    context.session.client.has_quit.store(true, Relaxed);
    out.ok();
    Ok(())
}

/// READONLY
fn readonly(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.reads_locally = true;
    out.ok();
    Ok(())
}

/// READWRITE
fn readwrite(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.reads_locally = false;
    out.ok();
    Ok(())
}

/// RESET
fn reset(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let session = &mut *context.session;
    (session.db, session.protocol, session.replying) =
        (DbIndex::FIRST, Protocol::Resp2, Replying::On);
    session.reads_locally = false;
    session.login = Login::new(context.node, &session.client);
    session.stop_listening(context.node);
    (session.transaction, session.watches) = Default::default();
    let mut labels = session.client.labels.lock();
    (labels.name, labels.no_evict, labels.no_touch) = Default::default();
    out.status("RESET");
    Ok(())
}

/// SELECT index
fn select(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    context.session.db = args.selection()?;
    out.ok();
    Ok(())
}
