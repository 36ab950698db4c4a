//! The deadlines of keys.

use keyspace::{Db, Key, UnixMillis};
use wire::Reply;

use crate::deadline::{Conditions, Timescale};
use crate::{Args, Command, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new(
        "expire",
        -3,
        with!(expire, Timescale::SECONDS),
        "Makes a key expire in some seconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "expireat",
        -3,
        with!(expire, Timescale::UNIX_SECONDS),
        "Makes a key expire at a Unix time in seconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "expiretime",
        2,
        with!(ttl, Timescale::UNIX_SECONDS),
        "Gives a key's deadline as a Unix time in seconds.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("persist", 2, persist, "Removes a key's deadline.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "pexpire",
        -3,
        with!(expire, Timescale::MILLIS),
        "Makes a key expire in some milliseconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "pexpireat",
        -3,
        with!(expire, Timescale::UNIX_MILLIS),
        "Makes a key expire at a Unix time in milliseconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "pexpiretime",
        2,
        with!(ttl, Timescale::UNIX_MILLIS),
        "Gives a key's deadline as a Unix time in milliseconds.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "pttl",
        2,
        with!(ttl, Timescale::MILLIS),
        "Gives the milliseconds that a key has left.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "ttl",
        2,
        with!(ttl, Timescale::SECONDS),
        "Gives the seconds that a key has left.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

/// EXPIRE key time [NX | XX | GT | LT], and its forms on other scales
fn expire(scale: Timescale, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, amount) = (args.key()?, args.bytes()?);
    let conditions = Conditions::parse(args.by_ref())?;
    let deadline = scale.deadline(amount, i64::MIN, db.now(), args)?;
    let allowed = db.glance(key).is_some_and(|entry| conditions.allow(entry.deadline, deadline));
    if allowed {
        expire_at(db, key, deadline);
    }
    out.count(allowed.into());
    Ok(())
}

/// Gives an existing key a deadline, or deletes it if that is not in the future.
pub(super) fn expire_at(db: &mut Db, key: Key, deadline: UnixMillis) {
    if deadline > db.horizon() {
        db.set_deadline(key, Some(deadline));
    } else {
        db.expire_now(key);
    }
}

/// TTL key, and its forms on other scales
fn ttl(scale: Timescale, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let deadline = db.glance(args.key()?).map(|entry| entry.deadline);
    out.integer(match deadline {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => scale.express(deadline, db.now()),
    });
    Ok(())
}

/// PERSIST key
fn persist(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let had_deadline = db.glance(key).is_some_and(|entry| entry.deadline.is_some());
    if had_deadline {
        db.set_deadline(key, None);
    }
    out.count(had_deadline.into());
    Ok(())
}
