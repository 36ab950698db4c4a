//! Valkey's commands about what Holdfast does not have. Clients and tools probe with them, and know
//! these answers.

use commands::{Args, Categories, Error, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C, help};

const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT];
const NO_MODULES: &str = "There are no modules, since one could change data behind the log's back.";

pub(super) const COMMANDS: &[C] = &[
    C::new("debug", -2, debug, "Looks into Valkey's internals.")
        .flags(ADMIN)
        .difference("It always fails, as it does in Valkey by default."),
    C::container("module", "Commands about modules."),
    C::new("module|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("module|list", 2, no_modules, "Gives an empty list.")
        .flags(ADMIN)
        .difference(NO_MODULES),
    C::new("module|load", -3, module, "Fails.").flags(ADMIN).difference(NO_MODULES),
    C::new("module|loadex", -3, module, "Fails.").flags(ADMIN).difference(NO_MODULES),
    C::new("module|unload", 3, module, "Fails.").flags(ADMIN).difference(NO_MODULES),
    C::new("script|debug", 3, script_debug, "Takes NO, and refuses YES and SYNC.")
        .flags(&[F::NOSCRIPT])
        .category(Categories::SCRIPTING)
        .difference("There is no debugger, since Valkey's forks the server or stops it."),
];

fn debug(_: &mut Context, _: &mut Args, _: &mut Reply) -> Result {
    Err(Error::new("ERR DEBUG command not allowed. Holdfast does not have it."))
}

fn module(_: &mut Context, _: &mut Args, _: &mut Reply) -> Result {
    Err(Error::new("ERR MODULE command not allowed. Holdfast has no modules."))
}

fn no_modules(_: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.array(0);
    Ok(())
}

/// SCRIPT DEBUG YES | SYNC | NO
fn script_debug(_: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let is_off = args.keyword("NO").then(|| out.ok());
    is_off.ok_or(Error::new("ERR Holdfast has no debugger for scripts"))
}
