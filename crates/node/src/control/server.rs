//! Checkpoints on request, stopping, and the time.

use std::sync::Arc;

use commands::{Args, Categories, Error, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C, info};
use crate::{Durability, Host, Node, Seat};

pub(super) const COMMANDS: &[C] = &[
    C::new("bgrewriteaof", 1, bgrewriteaof, "Starts a checkpoint, which trims the log.")
        .flags(&[F::ADMIN, F::NOSCRIPT]),
    C::new("bgsave", -1, bgsave, "Starts a checkpoint on this node.")
        .flags(&[F::ADMIN, F::NOSCRIPT])
        .difference("It writes a checkpoint and not an RDB file, and cannot be cancelled."),
    C::new("info", -1, info::info, "Reports on this node.")
        .flags(&[F::LOADING, F::STALE])
        .category(Categories::DANGEROUS),
    C::new(
        "lastsave",
        1,
        lastsave,
        "Gives the time of this node's last checkpoint, or of its start.",
    )
    .flags(&[F::LOADING, F::STALE, F::FAST])
    .category(Categories::ADMIN.union(Categories::DANGEROUS)),
    C::new("save", 1, save, "Writes a checkpoint on this node, and answers once it is done.")
        .flags(&[F::ADMIN, F::NOSCRIPT, F::NO_MULTI])
        .difference("Other clients are served meanwhile."),
    C::new("shutdown", -1, shutdown, "Stops this node cleanly.")
        .flags(&[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE, F::NO_MULTI, F::ALLOW_BUSY])
        .difference("NOSAVE loses nothing, since every write is in the log."),
    C::new("time", 1, time, "Gives this node's clock.").flags(&[F::LOADING, F::STALE, F::FAST]),
];

/// Gives a ticket for each of the process's groups.
fn request_checkpoint(node: &Node) -> Result<Vec<(Seat, u64)>> {
    match node.durability {
        Durability::Off => Err(Error::new("ERR nothing is saved, because durability is off")),
        _ => Ok(node.seats().iter().map(|it| (it.seat, it.group.checkpoints.request())).collect()),
    }
}

/// BGREWRITEAOF
fn bgrewriteaof(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    request_checkpoint(context.node)?;
    out.status("Background append only file rewriting started");
    Ok(())
}

/// BGSAVE [SCHEDULE]
fn bgsave(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    args.keyword("schedule");
    args.end()?;
    // A checkpoint that is under way may be an automatic one, of older data, so another follows it.
    request_checkpoint(context.node)?;
    out.status("Background saving started");
    Ok(())
}

/// LASTSAVE
fn lastsave(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.integer((context.node.group.checkpoints.report().last_success.0 / 1000) as i64);
    Ok(())
}

/// SAVE
fn save(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let tickets = request_checkpoint(context.node)?;
    context.finish_later(out, move |node, out| {
        match checkpoint_outcome(node, &tickets) {
            None => return false,
            Some(Ok(())) => out.ok(),
            Some(Err(error)) => out.error(error.text()),
        }
        true
    })
}

/// SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]
fn shutdown(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (mut saves, mut skips_save, words) = (false, false, args.len());
    while args.has_more() {
        match () {
            _ if words == 1 && args.keyword("abort") => {
                return Err(Error::new("ERR No shutdown in progress."));
            }
            _ if !skips_save && args.keyword("save") => saves = true,
            _ if !saves && args.keyword("nosave") => skips_save = true,
            _ if args.keyword("now") || args.keyword("force") => {}
            _ => return Err(Error::SYNTAX),
        }
    }
    let saves = saves && context.node.is_loaded();
    let tickets = if saves { request_checkpoint(context.node)? } else { Vec::new() };
    let mut stop = StopOnDrop(Some(context.node.host.clone()));
    context.finish_later(out, move |node, out| {
        match checkpoint_outcome(node, &tickets) {
            // Success has no reply: the connection closes with all the others.
            Some(Ok(())) => stop.now(),
            Some(Err(error)) => {
                stop.cancel();
                out.error(error.text());
                return true;
            }
            None => {}
        }
        false
    })
}

/// A client that does not stay for its checkpoint has still asked for the stop.
struct StopOnDrop(Option<Arc<dyn Host>>);

impl StopOnDrop {
    fn now(&mut self) {
        self.0.take().into_iter().for_each(|host| host.request_stop());
    }

    fn cancel(&mut self) {
        self.0 = None;
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.now();
    }
}

/// None while it is under way.
fn checkpoint_outcome(root: &Node, tickets: &[(Seat, u64)]) -> Option<Result> {
    let outcome = |(node, ticket): (Arc<Node>, u64)| {
        let report = node.group.checkpoints.report();
        let outcome = report.failure.map_or(Ok(()), |why| Err(format!("ERR {why}").into()));
        (report.ticket >= ticket).then_some(outcome)
    };
    tickets
        .iter()
        .filter_map(|&(seat, ticket)| Some((root.seat(seat)?, ticket)))
        .map(outcome)
        .collect()
}

/// TIME
fn time(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let now = context.node.host.wall_clock();
    out.array(2);
    out.bulk_integer(now.as_secs());
    out.bulk_integer(now.subsec_micros());
    Ok(())
}
