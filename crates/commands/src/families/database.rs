//! Whole databases.

use keyspace::{Db, DbIndex};
use wire::Reply;

use crate::{Args, Categories, Command, Error, Flags as F, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("dbsize", 1, dbsize, "Counts the keys of the selected database.")
        .flags(&[F::READONLY, F::FAST])
        .whole_keyspace(),
    <Command>::new("flushall", -1, flushall, "Deletes the keys of every database.")
        .flags(&[F::WRITE])
        .category(Categories::DANGEROUS)
        .whole_keyspace()
        .difference(FREED_LATER),
    <Command>::new("flushdb", -1, flushdb, "Deletes the keys of the selected database.")
        .flags(&[F::WRITE])
        .category(Categories::DANGEROUS)
        .whole_keyspace()
        .difference(FREED_LATER),
    <Command>::new("swapdb", 3, swapdb, "Exchanges the contents of two databases.")
        .flags(&[F::WRITE, F::FAST])
        .category(Categories::DANGEROUS)
        .whole_keyspace(),
];

const FREED_LATER: &str = "Memory is freed in the background even with SYNC, so that nobody waits.";

/// DBSIZE
fn dbsize(db: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    out.count(db.census(db.selected()).keys);
    Ok(())
}

/// FLUSHDB [ASYNC | SYNC]
fn flushdb(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    flush([db.selected()], db, args, out)
}

/// FLUSHALL [ASYNC | SYNC]
fn flushall(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    flush(DbIndex::selectable(), db, args, out)
}

fn flush(
    databases: impl IntoIterator<Item = DbIndex>,
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    _ = args.keyword("ASYNC") || args.keyword("SYNC");
    args.end()?;
    databases.into_iter().for_each(|index| db.flush(index));
    out.ok();
    Ok(())
}

/// SWAPDB database database
fn swapdb(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if db.is_by_slot() {
        return Err(Error::new("ERR SWAPDB is not allowed in cluster mode"));
    }
    let first = args.small_integer().or(Err(Error::new("ERR invalid first DB index")))?;
    let second = args.small_integer().or(Err(Error::new("ERR invalid second DB index")))?;
    let numbered = |number: i32| DbIndex::numbered(number.into()).ok_or(Error::DB_OUT_OF_RANGE);
    db.swap(numbered(first)?, numbered(second)?);
    out.ok();
    Ok(())
}
