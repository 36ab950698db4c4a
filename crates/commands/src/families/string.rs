//! Strings.

use keyspace::Db;
use wire::Reply;

use crate::{Args, Command, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("get", 2, get, "Gives a key's string.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("set", 3, set, "Stores a string under a key.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
];

/// GET key
fn get(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.bulk_or_null(db.string(args.key()?)?);
    Ok(())
}

/// SET key value
fn set(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    db.put_string(args.key()?, args.bytes()?, None);
    out.ok();
    Ok(())
}
