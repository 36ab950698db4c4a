//! The commands that work on data.

/// The handler that calls `$handler` with some fixed arguments before the usual three.
macro_rules! with {
    ($handler:path, $($fixed:expr),+) => {
        |db, args, out| $handler($($fixed,)+ db, args, out)
    };
}

mod bitmap;
mod blocking;
mod database;
mod dump;
mod expiry;
mod geo;
mod hash;
mod hyperloglog;
mod key;
mod lcs;
mod list;
mod memcached;
mod memory;
mod object;
mod publish;
mod set;
mod slot;
mod sort;
mod sorted_set;
pub(crate) mod stream;
mod string;

pub use self::memcached::{MEMCACHED_GROUP, memcached_commands};
use crate::{Categories, Command};

/// Every command that needs only a database to run.
pub fn data_commands() -> impl Iterator<Item = Command> {
    let sortable = Categories::LIST | Categories::SET | Categories::SORTEDSET;
    let families = [
        ("string", Categories::STRING, string::COMMANDS),
        ("string", Categories::STRING, lcs::COMMANDS),
        ("hash", Categories::HASH, hash::COMMANDS),
        ("hash", Categories::HASH, hash::expiry::COMMANDS),
        ("list", Categories::LIST, list::COMMANDS),
        ("list", Categories::LIST, blocking::LIST_COMMANDS),
        ("set", Categories::SET, set::COMMANDS),
        ("set", Categories::SET, set::algebra::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::range::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, sorted_set::algebra::COMMANDS),
        ("bitmap", Categories::BITMAP, bitmap::COMMANDS),
        ("bitmap", Categories::BITMAP, bitmap::field::COMMANDS),
        ("hyperloglog", Categories::HYPERLOGLOG, hyperloglog::COMMANDS),
        ("geo", Categories::GEO, geo::COMMANDS),
        ("geo", Categories::GEO, geo::search::COMMANDS),
        ("stream", Categories::STREAM, stream::COMMANDS),
        ("stream", Categories::STREAM, stream::read::COMMANDS),
        ("stream", Categories::STREAM, stream::group::COMMANDS),
        ("stream", Categories::STREAM, stream::pending::COMMANDS),
        ("stream", Categories::STREAM, stream::info::COMMANDS),
        ("generic", Categories::KEYSPACE, dump::COMMANDS),
        ("generic", sortable | Categories::DANGEROUS, sort::COMMANDS),
        ("sorted-set", Categories::SORTEDSET, blocking::SORTED_SET_COMMANDS),
        ("pubsub", Categories::empty(), publish::COMMANDS),
        ("generic", Categories::KEYSPACE, key::COMMANDS),
        ("generic", Categories::KEYSPACE, expiry::COMMANDS),
        ("generic", Categories::KEYSPACE, object::COMMANDS),
        ("server", Categories::KEYSPACE, database::COMMANDS),
        ("server", Categories::empty(), memory::COMMANDS),
        ("cluster", Categories::empty(), slot::COMMANDS),
    ];
    families.into_iter().flat_map(|(group, category, list)| Command::family(group, category, list))
}
