//! The commands of this crate.

use commands::{Args, Categories, Command, Flags, KeySpec, KeyUse, Result};
use keyspace::Db;
use wire::Reply;

use crate::{Engine, eval, function, portable, stats};

/// Runs a command with every stripe locked. If it fails, the caller replaces what it wrote of a
/// reply by the error, and still logs its effects: a failed script keeps its earlier writes.
pub type Handler = fn(&mut Engine, &mut Db<'_>, &mut Args<'_>, &mut Reply<'_>) -> Result;

const KEYS_CHANGED: &[KeySpec] =
    &[KeySpec::counted(2, &[KeyUse::RW, KeyUse::ACCESS, KeyUse::UPDATE])];
const KEYS_READ: &[KeySpec] = &[KeySpec::counted(2, &[KeyUse::RO, KeyUse::ACCESS])];

const fn declare(name: &'static str, arity: i32, run: Handler, summary: &'static str) -> Entry {
    Command::new(name, arity, run, summary).flags(&[Flags::NOSCRIPT]).whole_keyspace()
}

const fn caller(name: &'static str, run: Handler, summary: &'static str) -> Entry {
    declare(name, -3, run, summary).flags(&[Flags::STALE, Flags::SKIP_MONITOR])
}

const fn runner(name: &'static str, run: Handler, summary: &'static str) -> Entry {
    caller(name, run, summary).keys(KEYS_CHANGED).replicates()
}

const fn reader(name: &'static str, run: Handler, summary: &'static str) -> Entry {
    caller(name, run, summary).flags(&[Flags::READONLY]).keys(KEYS_READ)
}

type Entry = Command<Handler>;

static COMMANDS: &[Entry] = &[
    runner("eval", eval::eval::<false>, "Runs a Lua script.").difference(
        "Scripts are replicated, and of those that only EVAL brought the newest 500 are kept, \
        whatever their use. Lua has 1 GiB of memory, a script may log as much, and replies nest at \
        most 1,000 deep. Scripts cannot call commands about the server, and WAIT in one counts no \
        copies. So that no script can affect the next, \
        cjson's settings last for one run, the collector cannot be tuned, and pairs and rawget see \
        nothing in _G or a library. set_repl does nothing: every write is replicated.",
    ),
    runner("evalsha", eval::evalsha::<false>, "Runs a stored Lua script."),
    // It stores its script.
    reader("eval_ro", eval::eval::<true>, "Runs a Lua script that may not write.").replicates(),
    reader("evalsha_ro", eval::evalsha::<true>, "Runs a stored Lua script that may not write."),
    runner("fcall", function::fcall::<false>, "Calls a function."),
    reader("fcall_ro", function::fcall::<true>, "Calls a function that may not write."),
    Command::container("script", "Manages stored scripts.").whole_keyspace(),
    declare("script|load", 3, eval::load, "Stores a script.").flags(&[Flags::STALE]).replicates(),
    declare("script|exists", -3, eval::exists, "Says which scripts are stored.")
        .flags(&[Flags::STALE]),
    declare("script|show", 3, eval::show, "Gives a stored script.").flags(&[Flags::STALE]),
    declare("script|flush", -2, eval::flush, "Removes all scripts.")
        .flags(&[Flags::STALE])
        .replicates(),
    Command::container("function", "Manages libraries of functions.").whole_keyspace(),
    declare("function|load", -3, function::load, "Stores a library.")
        .flags(&[Flags::WRITE, Flags::DENYOOM])
        .difference(
            "Loading is limited to 50 million instructions and not by time, so that a library that \
            loads on one node loads on all.",
        ),
    declare("function|delete", 3, function::delete, "Removes a library.").flags(&[Flags::WRITE]),
    declare("function|flush", -2, function::flush, "Removes all libraries.").flags(&[Flags::WRITE]),
    declare("function|dump", 2, portable::dump, "Gives all libraries, for FUNCTION RESTORE."),
    declare("function|restore", -3, portable::restore, "Stores what FUNCTION DUMP gave.")
        .flags(&[Flags::WRITE, Flags::DENYOOM]),
    declare("function|list", -2, function::list, "Describes libraries and their functions."),
    declare(
        "function|stats",
        2,
        stats::stats,
        "Counts libraries and functions, and shows a running one.",
    )
    .flags(&[Flags::ALLOW_BUSY])
    .difference("Only the leader shows a running function, with up to 32 words of 128 bytes."),
];

pub fn commands() -> impl Iterator<Item = Command<Handler>> {
    Command::family("scripting", Categories::SCRIPTING, COMMANDS)
}
