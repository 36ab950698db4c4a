//! The commands around a transaction that need no leader.

use commands::{Args, Categories, Command, Error, Flags as F, KeySpec, KeyUse, Result};
use wire::Reply;

use super::{Action, Context};

const FLAGS: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE, F::FAST, F::ALLOW_BUSY];

const COMMANDS: &[Command<Action>] = &[
    Command::new("discard", 1, Action::Control(discard), "Drops the queued commands.").flags(FLAGS),
    Command::new("exec", 1, Action::Exec, "Runs the queued commands as one, unless a watched key has changed.")
        .flags(&[F::NOSCRIPT, F::LOADING, F::STALE, F::SKIP_SLOWLOG])
        .difference("Commands about the connection or the node, such as INFO, run after those on data."),
    Command::new("multi", 1, Action::Control(multi), "Starts queueing commands.").flags(FLAGS).flags(&[F::NO_MULTI]),
    Command::new("unwatch", 1, Action::Control(unwatch), "Forgets the watched keys.").flags(FLAGS),
    Command::new("watch", -2, Action::Watch, "Makes the next EXEC depend on these keys not changing.")
        .flags(FLAGS)
        .flags(&[F::NO_MULTI])
        .keys(&[KeySpec::every(1, 1, &[KeyUse::RO])])
        .difference("EXEC also aborts after a change of leader, and may once 250,000 other keys were watched since."),
];

pub(super) fn commands() -> impl Iterator<Item = Command<Action>> {
    Command::family("transactions", Categories::TRANSACTION, COMMANDS)
}

/// DISCARD
fn discard(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.end_transaction_if(true).ok_or(Error::new("ERR DISCARD without MULTI"))?;
    out.ok();
    Ok(())
}

/// MULTI
fn multi(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.transaction = Some(Default::default());
    out.ok();
    Ok(())
}

/// UNWATCH
fn unwatch(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.session.watches = Vec::new();
    out.ok();
    Ok(())
}
