//! Strings.

use keyspace::{Db, Edit, Event, Frozen, Key, Kind, UnixMillis, Value};
use wire::{MAX_BULK_BYTES, Reply, parse_i64};

use super::expiry::expire_at;
use crate::deadline::{DeadlineOption, Timescale};
use crate::float::Extended;
use crate::reply_limit::{self, ReplyLimit};
use crate::slicing::work;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("append", 3, append, "Adds bytes to the end of a string.")
        .event("append")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("decr", 2, decr, "Takes one from an integer.")
        .event("incrby")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("decrby", 3, decrby, "Takes a number from an integer.")
        .event("incrby")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("delifeq", 3, delifeq, "Deletes a key if it holds the given string.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RM, K::DELETE])]),
    <Command>::new("get", 2, get, "Gives a key's string.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("getdel", 2, getdel, "Gives a key's string and deletes the key.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("getex", -2, getex, "Gives a key's string and changes its deadline.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("getrange", 4, getrange, "Gives part of a string.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("getset", 3, getset, "Stores a string and gives the one before it.")
        .stores_word(2)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("incr", 2, incr, "Adds one to an integer.")
        .event("incrby")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("incrby", 3, incrby, "Adds a number to an integer.")
        .event("incrby")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("incrbyfloat", 3, incrbyfloat, "Adds to a decimal number.")
        .event("incrbyfloat")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("mget", -2, mget, "Gives the strings of several keys.")
        .difference(reply_limit::DIFFERENCE)
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::every(1, 1, &[K::RO, K::ACCESS])]),
    <Command>::new("mset", -3, mset, "Stores several strings at once.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::every(1, 2, &[K::OW, K::UPDATE])]),
    <Command>::new("msetnx", -3, msetnx, "Stores several strings if none of their keys exists.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::every(1, 2, &[K::OW, K::INSERT])]),
    <Command>::new(
        "psetex",
        4,
        with!(setex, Timescale::MILLIS),
        "Stores a string for some milliseconds.",
    )
    .stores_word(3)
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE])]),
    <Command>::new("set", -3, set, "Stores a string under a key.")
        .stores_word(2)
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE, K::VARIABLE_FLAGS])]),
    <Command>::new(
        "setex",
        4,
        with!(setex, Timescale::SECONDS),
        "Stores a string for some seconds.",
    )
    .stores_word(3)
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE])]),
    <Command>::new("setnx", 3, setnx, "Stores a string if its key does not exist.")
        .stores_word(2)
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::OW, K::INSERT])]),
    <Command>::new("setrange", 4, setrange, "Overwrites part of a string.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("strlen", 2, strlen, "Gives a string's length in bytes.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("substr", 4, getrange, "Gives part of a string, as GETRANGE does.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

/// GET key
fn get(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    write_string(db.get(key).map(|entry| entry.value), args, out)
}

#[inline(always)]
fn write_string(value: Option<Value>, args: &Args, out: &mut Reply) -> Result {
    match value {
        Some(Value::Packed(Kind::String, bytes)) if args.slice_work() > 0 => out.bulk(bytes),
        Some(big) => {
            args.reply_string(big, 0..big.as_string().ok_or(Error::WRONG_TYPE)?.len(), out)
        }
        None => out.null(),
    }
    Ok(())
}

/// MGET key [key ...]
fn mget(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (limit, litter, start) = (ReplyLimit::new(out), db.litter(), out.position());
    let (mut later, mut later_bytes) = (Vec::new(), 0);
    out.array(args.len());
    while let Ok(key) = args.key() {
        let value = db.get(key).map(|entry| entry.value).filter(|it| it.kind() == Kind::String);
        let string = value.and_then(Value::as_string);
        let bytes = string.map_or(0, <[u8]>::len);
        // Freezing many packed values would cost more than writing them.
        let written = if let Some(Value::Big(_)) = value { out.position() - start } else { 0 };
        let is_long = work::of_bytes(written + bytes) > args.slice_work();
        if is_long || !later.is_empty() {
            later.push(Frozen::new(value.unwrap_or(Value::Packed(Kind::List, &[])), litter));
            later_bytes += bytes;
        } else {
            out.bulk_or_null(string);
        }
        limit.check_with(later_bytes, out)?;
    }
    if later.is_empty() {
        return Ok(());
    }
    args.reply_from(later, out, |mut pace, values| async move {
        for value in values.iter() {
            match value.value().as_string() {
                Some(string) => pace.bulk(string).await,
                None => pace.out().null(),
            }
        }
        Ok(())
    })
}

/// The read of a command that also writes, and has nothing more to say.
fn give(db: &mut Db, key: Key, args: &Args, out: &mut Reply) -> Result {
    let value = db.get(key).map(|entry| entry.value);
    write_string(value, args, out)?;
    if value.is_none() {
        db.notify(Event::MISS, key);
    }
    Ok(())
}

/// Stores a string with a new deadline, which is an event of its own.
fn put_expiring(db: &mut Db, key: Key, value: &[u8], deadline: UnixMillis) {
    db.put_string(key, value, Some(deadline));
    db.notify(Event::EXPIRE, key);
}

/// GETDEL key
fn getdel(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    give(db, key, args, out)?;
    db.delete(key);
    Ok(())
}

/// GETEX key [EX seconds | PX millis | EXAT unix-seconds | PXAT unix-millis | PERSIST]
fn getex(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut option) = (args.key()?, DeadlineOption::Unsaid);
    while option.take(args, "PERSIST")? {}
    args.end()?;
    let deadline = option.deadline(1, db.now(), args)?;
    give(db, key, args, out)?;
    match (db.peek(key).map(|entry| entry.deadline), deadline) {
        (Some(_), Some(deadline)) => expire_at(db, key, deadline),
        (Some(Some(_)), None) if option.has_keyword() => db.set_deadline(key, None),
        _ => {}
    }
    Ok(())
}

/// SET key value [NX | XX | IFEQ old] [GET] [EX .. | PX .. | EXAT .. | PXAT .. | KEEPTTL]
fn set(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, value) = (args.key()?, args.bytes()?);
    if args.has_more() {
        return set_with_options(db, key, value, args, out);
    }
    db.put_string(key, value, None);
    out.ok();
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum OnlyIf<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
}

#[inline(never)]
fn set_with_options(
    db: &mut Db,
    key: Key,
    value: &[u8],
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    let (mut only, mut give_old, mut option) = (None, false, DeadlineOption::Unsaid);
    while args.has_more() {
        if let Some(new) = args.choice(&[("NX", OnlyIf::Absent), ("XX", OnlyIf::Present)]) {
            if only.replace(new).is_some_and(|earlier| earlier != new) {
                return Err(Error::SYNTAX);
            }
        } else if only.is_none() && args.keyword("IFEQ") {
            only = Some(OnlyIf::Equal(args.bytes()?));
        } else if args.keyword("GET") {
            give_old = true;
        } else if !option.take(args, "KEEPTTL")? {
            return Err(Error::SYNTAX);
        }
    }
    let deadline = option.deadline(1, db.now(), args)?;
    if give_old {
        give(db, key, args, out)?;
    }
    let allowed = match only {
        None => true,
        Some(OnlyIf::Absent) => !db.contains(key),
        Some(OnlyIf::Present) => db.contains(key),
        Some(OnlyIf::Equal(expected)) => db.string(key)? == Some(expected),
    };
    match deadline {
        _ if !allowed => {}
        Some(deadline) if deadline <= db.horizon() => db.expire_now(key),
        Some(deadline) => put_expiring(db, key, value, deadline),
        None if option.has_keyword() => {
            let kept = db.glance(key).and_then(|entry| entry.deadline);
            db.put_string(key, value, kept);
        }
        None => db.put_string(key, value, None),
    }
    match (give_old, allowed) {
        (true, _) => {}
        (false, true) => out.ok(),
        (false, false) => out.null(),
    }
    Ok(())
}

/// SETNX key value
fn setnx(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, value) = (args.key()?, args.bytes()?);
    let absent = !db.contains(key);
    if absent {
        db.put_string(key, value, None);
    }
    out.count(absent.into());
    Ok(())
}

/// SETEX key seconds value, and PSETEX
fn setex(scale: Timescale, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let deadline = scale.deadline(args.bytes()?, 1, db.now(), args)?;
    put_expiring(db, key, args.bytes()?, deadline);
    out.ok();
    Ok(())
}

/// GETSET key value
fn getset(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    give(db, key, args, out)?;
    db.put_string(key, args.bytes()?, None);
    Ok(())
}

/// MSET key value [key value ...]
fn mset(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    args.in_pairs()?;
    put_all(db, args)?;
    out.ok();
    Ok(())
}

/// MSETNX key value [key value ...]
fn msetnx(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    args.in_pairs()?;
    let all_absent = args.clone().step_by(2).all(|key| !db.contains(db.key(key)));
    if all_absent {
        put_all(db, args)?;
    }
    out.count(all_absent.into());
    Ok(())
}

fn put_all(db: &mut Db, args: &mut Args) -> Result {
    while args.has_more() {
        db.put_string(args.key()?, args.bytes()?, None);
    }
    Ok(())
}

/// DELIFEQ key value
fn delifeq(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let equal = db.string(key)? == Some(args.bytes()?);
    out.count((equal && db.delete(key)).into());
    Ok(())
}

/// STRLEN key
fn strlen(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.string(args.key()?)?.map_or(0, <[u8]>::len));
    Ok(())
}

/// GETRANGE key first last
fn getrange(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, first, last) = (args.key()?, args.integer()?, args.integer()?);
    let value = db.get(key).map_or(Value::Packed(Kind::String, &[]), |entry| entry.value);
    let length = value.as_string().ok_or(Error::WRONG_TYPE)?.len() as i64;
    // Unlike a list's range, one that ends before the start still takes the first byte.
    let offset = |index: i64| if index < 0 { (length + index).max(0) } else { index.min(length) };
    let range = offset(first) as usize..(offset(last) + 1).min(length) as usize;
    let backwards = first < 0 && first > last;
    args.reply_string(value, if backwards || range.is_empty() { 0..0 } else { range }, out);
    Ok(())
}

/// APPEND key bytes
fn append(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, bytes) = (args.key()?, args.bytes()?);
    let length = db.string(key)?.map_or(0, <[u8]>::len);
    out.count(splice(db, key, length, bytes)?);
    Ok(())
}

/// SETRANGE key offset bytes
fn setrange(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, offset, bytes) = (args.key()?, args.integer()?, args.bytes()?);
    let offset = usize::try_from(offset).or(Err(Error::new("ERR offset is out of range")))?;
    let length = db.string(key)?.map_or(0, <[u8]>::len);
    out.count(if bytes.is_empty() { length } else { splice(db, key, offset, bytes)?.max(length) });
    Ok(())
}

/// Gives the offset after the bytes written.
fn splice(db: &mut Db, key: Key, offset: usize, bytes: &[u8]) -> Result<usize> {
    let end = offset.saturating_add(bytes.len());
    if end > MAX_BULK_BYTES {
        return Err(Error::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    db.edit(key, Edit::Splice { offset: offset as u32, bytes });
    Ok(end)
}

/// INCR key
fn incr(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    add(db, args.key()?, 1, out)
}

/// DECR key
fn decr(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    add(db, args.key()?, -1, out)
}

/// INCRBY key increment
fn incrby(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    add(db, args.key()?, args.integer()?, out)
}

/// DECRBY key decrement
fn decrby(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, increment) = (args.key()?, args.integer()?.checked_neg());
    add(db, key, increment.ok_or(Error::new("ERR decrement would overflow"))?, out)
}

fn add(db: &mut Db, key: Key, increment: i64, out: &mut Reply) -> Result {
    let (text, deadline) = number_at(db, key)?;
    let old = parse_i64(text).ok_or(Error::NOT_AN_INTEGER)?;
    let sum = old.checked_add(increment).ok_or(Error::OVERFLOW)?;
    db.put_string(key, itoa::Buffer::new().format(sum).as_bytes(), deadline);
    out.integer(sum);
    Ok(())
}

/// INCRBYFLOAT key increment
fn incrbyfloat(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let (text, deadline) = number_at(db, key)?;
    let old = Extended::parse(text).ok_or(Error::NOT_A_FLOAT)?;
    let increment = Extended::parse(args.bytes()?).ok_or(Error::NOT_A_FLOAT)?;
    let sum = old.checked_add(increment)?.to_string();
    db.put_string(key, sum.as_bytes(), deadline);
    out.bulk(sum);
    Ok(())
}

/// The text of a number, which is zero if its key is absent, and the deadline that it keeps.
fn number_at<'a>(db: &'a mut Db, key: Key) -> Result<(&'a [u8], Option<UnixMillis>)> {
    let Some(entry) = db.get(key) else { return Ok((b"0", None)) };
    Ok((entry.value.as_string().ok_or(Error::WRONG_TYPE)?, entry.deadline))
}
