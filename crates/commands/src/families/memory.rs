//! How much memory a key takes.

use keyspace::Db;
use wire::Reply;

use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::container("memory", "Tells how memory is used."),
    <Command>::new("memory|usage", -3, usage, "Gives the bytes that a key and its value take.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO])])
        .difference(
            "Values are stored in other forms, so their sizes differ. SAMPLES has no effect, \
            because every value keeps count of its size.",
        ),
];

/// MEMORY USAGE key [SAMPLES count]
fn usage(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    while args.has_more() {
        if !args.keyword("SAMPLES") || args.integer()? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    match db.get(key) {
        Some(entry) => out.count(entry.bytes()),
        None => out.null(),
    }
    Ok(())
}
