//! The commands about scripts: those of the engine, and those that must not wait for it.

use commands::{Categories, Command, Flags as F};

use super::{Action, help};
use crate::worker::ScriptKind;

const KILL: &[F] = &[F::NOSCRIPT, F::ALLOW_BUSY];
const HELP: &[F] = &[F::LOADING, F::STALE];

const COMMANDS: &[Command<Action>] = &[
    Command::new("function|help", 2, Action::Control(help), "Lists the subcommands.").flags(HELP),
    Command::new(
        "function|kill",
        2,
        Action::Kill(ScriptKind::Function),
        "Stops a function that has not written.",
    )
    .flags(KILL),
    Command::new("script|help", 2, Action::Control(help), "Lists the subcommands.").flags(HELP),
    Command::new(
        "script|kill",
        2,
        Action::Kill(ScriptKind::Eval),
        "Stops a script that has not written.",
    )
    .flags(KILL),
];

pub(super) fn commands() -> impl Iterator<Item = Command<Action>> {
    let own = Command::family("scripting", Categories::SCRIPTING, COMMANDS);
    scripts::commands().map(|command| command.map(Action::Script)).chain(own)
}
