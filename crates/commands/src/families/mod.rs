//! The commands that work on data.

/// The handler that calls `$handler` with some fixed arguments before the usual three.
macro_rules! with {
    ($handler:path, $($fixed:expr),+) => {
        |db, args, out| $handler($($fixed,)+ db, args, out)
    };
}

mod database;
mod expiry;
mod hash;
mod key;
mod lcs;
mod list;
mod object;
mod set;
mod sorted_set;
mod string;

use crate::{Categories, Command};

/// Every command that needs only a database to run.
pub fn data_commands() -> impl Iterator<Item = Command> {
    let families = [
        ("string", Categories::STRING, string::COMMANDS),
        ("string", Categories::STRING, lcs::COMMANDS),
        ("hash", Categories::HASH, hash::COMMANDS),
        ("hash", Categories::HASH, hash::expiry::COMMANDS),
        ("list", Categories::LIST, list::COMMANDS),
        ("set", Categories::SET, set::COMMANDS),
        ("set", Categories::SET, set::algebra::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::range::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::algebra::COMMANDS),
        ("generic", Categories::KEYSPACE, key::COMMANDS),
        ("generic", Categories::KEYSPACE, expiry::COMMANDS),
        ("generic", Categories::KEYSPACE, object::COMMANDS),
        ("server", Categories::KEYSPACE, database::COMMANDS),
    ];
    families.into_iter().flat_map(|(group, category, list)| Command::family(group, category, list))
}
