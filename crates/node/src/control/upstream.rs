//! `REPLICAOF`, and what `INFO` says of the server that it names.

use commands::{Args, Categories, Command, Error, Flags as F, Result};
use keyspace::Db;
use wire::Reply;

use super::Action;
use super::info::Lines;
use crate::Node;
use crate::upstream::{CopyState, Upstream};

const fn declare(name: &'static str, summary: &'static str) -> Command<Action> {
    Command::new(name, -3, Action::Data(replicaof), summary)
        .flags(&[F::ADMIN, F::NOSCRIPT, F::STALE, F::NO_MULTI])
        .whole_keyspace()
        .replicates()
        .difference(
            "It concerns the whole group, and outlasts restarts. Keys stay until the source deletes \
            them, even past their deadlines. NO ONE needs FORCE after it if the copy is incomplete.",
        )
}

const COMMANDS: &[Command<Action>] = &[
    declare("replicaof", "Follows a Redis or Valkey server, or stops and takes writes."),
    declare("slaveof", "The older name of REPLICAOF."),
];

pub(super) fn commands() -> impl Iterator<Item = Command<Action>> {
    Command::family("server", Categories::empty(), COMMANDS)
}

/// REPLICAOF host port | NO ONE [FORCE]
fn replicaof(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if db.is_by_slot() {
        return Err(Error::new("ERR REPLICAOF not allowed in cluster mode."));
    }
    let (host, port, old) = (args.bytes()?, args.bytes()?, Upstream::read(db));
    let copy = old.as_ref().map_or(CopyState::Sound, Upstream::standing);
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        let is_forced = args.keyword("force");
        args.end()?;
        if !is_forced && copy != CopyState::Sound {
            return Err(Error::new(
                "ERR the copy of the source is incomplete, as INFO replication shows; \
                 REPLICAOF NO ONE FORCE takes writes on what there is",
            ));
        }
        Upstream::write(None, db);
        out.ok();
        return Ok(());
    }
    args.end()?;
    let port = str::from_utf8(port).ok().and_then(|port| port.parse().ok());
    let port = port.ok_or(Error::new("ERR Invalid master port"))?;
    let host = str::from_utf8(host).ok().filter(|host| crate::settings::plain(host).is_ok());
    let host = host.ok_or(Error::new("ERR Invalid master host"))?.to_owned();
    // After a halt the data may be in the midst of a transaction, so only a full copy will do.
    let running = old.filter(|old| old.halt.is_none());
    if running.as_ref().is_some_and(|old| old.host.eq_ignore_ascii_case(&host) && old.port == port)
    {
        out.status("OK Already connected to specified primary");
        return Ok(());
    }
    let (place, nonce) = (running.and_then(|old| old.place), db.random().u64(..));
    Upstream::write(Some(&Upstream { host, port, nonce, place, copy, halt: None }), db);
    out.ok();
    Ok(())
}

/// `ROLE`, on a leader that follows `upstream`.
pub(super) fn role(node: &Node, upstream: &Upstream, out: &mut Reply) {
    out.array(5);
    out.bulk("slave");
    out.bulk(&upstream.host);
    out.integer(upstream.port.into());
    out.bulk(match &*node.link.lock() {
        link if link.is_up => "connected",
        link if link.copied_bytes.is_some() => "sync",
        _ => "connect",
    });
    out.integer(upstream.place.as_ref().map_or(-1, |place| place.offset.cast_signed()));
}

/// The replication section of a leader that follows `upstream`.
pub(super) fn describe(node: &Node, upstream: &Upstream, lines: &mut Lines) {
    let link = node.link.lock().clone();
    let offset = upstream.place.as_ref().map(|place| place.offset);
    let is_up = link.is_up && upstream.halt.is_none();
    lines.add("role", "slave");
    lines.add("master_host", &upstream.host);
    lines.add("master_port", upstream.port);
    lines.add("master_link_status", if is_up { "up" } else { "down" });
    let silence = link.silence(node).filter(|_| is_up);
    lines.add("master_last_io_seconds_ago", silence.map_or(-1, |time| time.as_secs() as i64));
    lines.add("master_sync_in_progress", u8::from(link.copied_bytes.is_some()));
    link.copied_bytes.into_iter().for_each(|bytes| lines.add("master_sync_read_bytes", bytes));
    lines.add("slave_repl_offset", offset.unwrap_or_default());
    if let Some((source, own)) = link.source_offset.zip(offset).filter(|_| is_up) {
        lines.add("slave_lag_bytes", source.saturating_sub(own));
    }
    lines.add("slave_halted", u8::from(upstream.halt.is_some()));
    let failure = upstream.halt.as_ref().or(link.last_failure.as_ref());
    failure.into_iter().for_each(|failure| lines.add("master_link_error", failure));
    lines.add("slave_read_only", 1);
    lines.add("connected_slaves", 0);
    lines.add("master_repl_offset", offset.unwrap_or_default());
}
