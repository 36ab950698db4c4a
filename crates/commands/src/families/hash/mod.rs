//! Hashes.

pub(super) mod expiry;

use keyspace::{Cause, Collection, Db, Edit, Field, Hash, ItemBuffer, Key, Kind, UnixMillis, Walk};
use wire::{Reply, parse_i64};

use crate::float::Extended;
use crate::reply_limit::{self, ReplyLimit};
use crate::sample::{self, Sample};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, scan};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("hdel", -3, hdel, "Removes fields from a hash.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("hexists", 3, hexists, "Says whether a hash has a field.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("hget", 3, hget, "Gives a field's value.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hgetall", 2, hgetall, "Gives every field of a hash, with its value.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hincrby", 4, hincrby, "Adds a number to a field's integer.")
        .event("hincrby")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("hincrbyfloat", 4, hincrbyfloat, "Adds to a field's decimal number.")
        .event("hincrbyfloat")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("hkeys", 2, hkeys, "Gives the names of a hash's fields.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hlen", 2, hlen, "Counts a hash's fields.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("hmget", -3, hmget, "Gives the values of several fields.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(reply_limit::DIFFERENCE),
    <Command>::new("hmset", -4, hmset, "Stores fields, as HSET does.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("hrandfield", -2, hrandfield, "Gives fields of a hash at random.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(sample::DIFFERENCE),
    <Command>::new("hscan", -3, hscan, "Gives a hash's fields a page at a time.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hset", -4, hset, "Stores fields in a hash.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("hsetnx", 4, hsetnx, "Stores a field if it does not exist.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("hstrlen", 3, hstrlen, "Gives the length of a field's value in bytes.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("hvals", 2, hvals, "Gives the values of a hash's fields.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

/// The remaining arguments, as names and values.
fn fields<'a>(
    args: &mut Args<'a>,
    deadline: Option<UnixMillis>,
) -> impl Iterator<Item = Field<'a>> {
    std::iter::from_fn(move || Some(Field { name: args.next()?, value: args.next()?, deadline }))
}

#[inline]
fn put<'a>(db: &mut Db, key: Key, fields: impl IntoIterator<Item = Field<'a>>) {
    db.edit(key, Edit::PutFields(ItemBuffer::from_iter(fields).items()));
}

/// Removes those of `names` that the hash has, and counts them.
fn remove<'a>(db: &mut Db, key: Key, names: impl Iterator<Item = &'a [u8]>) -> Result<usize> {
    let hash = db.hash(key)?;
    let (len, old) =
        (hash.len(), ItemBuffer::from_iter(names.filter(|name| hash.field(name).is_some())));
    if !old.is_empty() {
        db.edit(key, Edit::RemoveFields { names: old.items(), cause: Cause::Command });
    }
    Ok(len - db.peek_as::<Hash>(key)?.len())
}

/// HSET key field value [field value ...]
fn hset(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    args.in_pairs()?;
    let len = db.hash(key)?.len();
    put(db, key, fields(args, None));
    out.count(db.peek_as::<Hash>(key)?.len() - len);
    Ok(())
}

/// HMSET key field value [field value ...]
fn hmset(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    args.in_pairs()?;
    db.hash(key)?;
    put(db, key, fields(args, None));
    out.ok();
    Ok(())
}

/// HSETNX key field value
fn hsetnx(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, name, value) = (args.key()?, args.bytes()?, args.bytes()?);
    let absent = db.hash(key)?.field(name).is_none();
    if absent {
        put(db, key, [Field { name, value, deadline: None }]);
    }
    out.count(absent.into());
    Ok(())
}

/// HDEL key field [field ...]
fn hdel(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(remove(db, args.key()?, args)?);
    Ok(())
}

/// HINCRBY key field increment
fn hincrby(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, name, increment) = (args.key()?, args.bytes()?, args.integer()?);
    let Field { value, deadline, .. } = number_at(db.hash(key)?, name);
    let old = parse_i64(value).ok_or(Error::new("ERR hash value is not an integer"))?;
    let sum = old.checked_add(increment).ok_or(Error::OVERFLOW)?;
    put(db, key, [Field { name, value: itoa::Buffer::new().format(sum).as_bytes(), deadline }]);
    out.integer(sum);
    Ok(())
}

/// HINCRBYFLOAT key field increment
fn hincrbyfloat(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, name) = (args.key()?, args.bytes()?);
    let increment = Extended::parse(args.bytes()?).ok_or(Error::NOT_A_FLOAT)?;
    if !increment.is_finite() {
        return Err(Error::new("ERR value is NaN or Infinity"));
    }
    let Field { value, deadline, .. } = number_at(db.hash(key)?, name);
    let old = Extended::parse(value).ok_or(Error::new("ERR hash value is not a float"))?;
    let sum = old.checked_add(increment)?.to_string();
    put(db, key, [Field { name, value: sum.as_bytes(), deadline }]);
    out.bulk(sum);
    Ok(())
}

/// An absent field counts as zero.
fn number_at<'a>(hash: Hash<'a>, name: &'a [u8]) -> Field<'a> {
    hash.field(name).unwrap_or(Field { name, value: b"0", deadline: None })
}

/// HGET key field
fn hget(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.bulk_or_null(db.hash(args.key()?)?.value(args.bytes()?));
    Ok(())
}

/// HMGET key field [field ...]
fn hmget(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (hash, limit) = (db.hash(args.key()?)?, ReplyLimit::new(out));
    out.array(args.len());
    args.try_for_each(|name| {
        out.bulk_or_null(hash.value(name));
        limit.check(out)
    })
}

/// HEXISTS key field
fn hexists(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.hash(args.key()?)?.field(args.bytes()?).is_some().into());
    Ok(())
}

/// HSTRLEN key field
fn hstrlen(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.hash(args.key()?)?.value(args.bytes()?).map_or(0, <[u8]>::len));
    Ok(())
}

/// HLEN key
fn hlen(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.hash(args.key()?)?.len());
    Ok(())
}

/// HGETALL key
fn hgetall(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let hash = db.collection(args.key()?, Kind::Hash)?;
    out.map(hash.elements());
    args.reply_each((hash, Walk::over(hash)), out, |field, out| {
        out.bulk(field.name);
        out.bulk(field.value);
    })
}

/// HKEYS key
fn hkeys(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let hash = db.collection(args.key()?, Kind::Hash)?;
    out.array(hash.elements());
    args.reply_each((hash, Walk::over(hash)), out, |field, out| out.bulk(field.name))
}

/// HVALS key
fn hvals(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let hash = db.collection(args.key()?, Kind::Hash)?;
    out.array(hash.elements());
    args.reply_each((hash, Walk::over(hash)), out, |field, out| out.bulk(field.value))
}

/// HRANDFIELD key [count [WITHVALUES]]
fn hrandfield(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, sample) = (args.key()?, Sample::parse(args, Some("WITHVALUES"), db.random().fork())?);
    let (hash, with_values) = (db.hash(key)?, sample.paired);
    sample.reply(hash.len(), out, |rank, out| {
        let field = hash.at(rank).expect("the rank is below the length");
        out.bulk(field.name);
        if with_values {
            out.bulk(field.value);
        }
    })
}

/// HSCAN key cursor [MATCH pattern] [COUNT count] [NOVALUES]
fn hscan(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, cursor) = (args.key()?, scan::cursor(args)?);
    let hash = db.hash(key)?;
    scan::collection(hash.is_empty(), args, out, |page| {
        hash.scan(cursor, page.count(), |field| page.pair(field.name, field.value))
    })
}
