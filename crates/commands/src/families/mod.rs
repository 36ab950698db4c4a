//! The commands that work on data.

/// The handler that calls `$handler` with some fixed arguments before the usual three.
macro_rules! with {
    ($handler:path, $($fixed:expr),+) => {
        |db, args, out| $handler($($fixed,)+ db, args, out)
    };
}

mod database;
mod expiry;
mod key;
mod lcs;
mod object;
mod string;

use crate::{Categories, Command};

/// Every command that needs only a database to run.
pub fn data_commands() -> impl Iterator<Item = Command> {
    let families = [
        ("string", Categories::STRING, string::COMMANDS),
        ("string", Categories::STRING, lcs::COMMANDS),
        ("generic", Categories::KEYSPACE, key::COMMANDS),
        ("generic", Categories::KEYSPACE, expiry::COMMANDS),
        ("generic", Categories::KEYSPACE, object::COMMANDS),
        ("server", Categories::KEYSPACE, database::COMMANDS),
    ];
    families.into_iter().flat_map(|(group, category, list)| Command::family(group, category, list))
}
