//! Checkpoints on request, stopping, and the time.

use commands::{Args, Categories, Error, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C, info};
use crate::{Durability, Node};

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

fn request_checkpoint(node: &Node) -> Result<u64> {
    match node.durability {
        Durability::Off => Err(Error::new("ERR nothing is saved, because durability is off")),
        _ => Ok(node.group.checkpoints.request()),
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
    after_checkpoint(context, out, |_, out| out.ok())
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
    // Success has no reply: the connection closes with all the others.
    if saves && context.node.is_loaded() {
        return after_checkpoint(context, out, |node, _| node.host.request_stop());
    }
    context.node.host.request_stop();
    context.finish_later(out, |_, _| false)
}

fn after_checkpoint(context: &mut Context, out: &mut Reply, then: fn(&Node, &mut Reply)) -> Result {
    let ticket = request_checkpoint(context.node)?;
    context.finish_later(out, move |node, out| {
        let report = node.group.checkpoints.report();
        match report.failure {
            _ if report.ticket < ticket => return false,
            Some(why) => out.error(format!("ERR {why}")),
            None => then(node, out),
        }
        true
    })
}

/// TIME
fn time(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let now = context.node.host.wall_clock();
    out.array(2);
    out.bulk_integer(now.as_secs());
    out.bulk_integer(now.subsec_micros());
    Ok(())
}
