//! Sets.

pub(super) mod algebra;

use keyspace::{Collection, Db, Edit, ItemBuffer, Key, Kind, Set, Walk};
use wire::Reply;

use crate::sample::{self, Sample, distinct_ranks};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, scan};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("sadd", -3, sadd, "Adds members to a set.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("scard", 2, scard, "Counts a set's members.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("sismember", 3, sismember, "Says whether a set has a member.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("smembers", 2, smembers, "Gives every member of a set.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("smismember", -3, smismember, "Says which of several members a set has.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("smove", 4, smove, "Moves a member from one set to another.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[
            KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE]),
            KeySpec::at(2, &[K::RW, K::INSERT]),
        ]),
    <Command>::new("spop", -2, spop, "Takes members from a set at random.")
        .event("spop")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("srandmember", -2, srandmember, "Gives members of a set at random.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(sample::DIFFERENCE),
    <Command>::new("srem", -3, srem, "Removes members from a set.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("sscan", -3, sscan, "Gives a set's members a page at a time.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

/// SADD key member [member ...]
fn sadd(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let set = db.set(key)?;
    let (len, new) =
        (set.len(), ItemBuffer::from_iter(args.filter(|member| !set.contains(member))));
    out.count(change(db, key, len, &new, Edit::AddMembers(new.items()))?);
    Ok(())
}

/// SREM key member [member ...]
fn srem(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let set = db.set(key)?;
    let (len, old) = (set.len(), ItemBuffer::from_iter(args.filter(|member| set.contains(member))));
    out.count(change(db, key, len, &old, Edit::RemoveMembers(old.items()))?);
    Ok(())
}

/// Makes an edit unless it has no `members`, and gives how far it moved the length from `len`.
/// That counts a member once, however often it was named.
#[inline]
fn change(db: &mut Db, key: Key, len: usize, members: &ItemBuffer, edit: Edit) -> Result<usize> {
    if members.is_empty() {
        return Ok(0);
    }
    db.edit(key, edit);
    Ok(db.peek_as::<Set>(key)?.len().abs_diff(len))
}

/// SMOVE source destination member
fn smove(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (from, to, member) = (args.key()?, args.key()?, args.bytes()?);
    let source = db.set(from)?;
    let found = source.contains(member);
    if !source.is_empty() {
        let is_new = !db.set(to)?.contains(member);
        let moved = ItemBuffer::from_iter([member]);
        if found && from != to {
            db.edit(from, Edit::RemoveMembers(moved.items()));
        }
        if found && is_new {
            db.edit(to, Edit::AddMembers(moved.items()));
        }
    }
    out.count(found.into());
    Ok(())
}

/// SPOP key [count]
fn spop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, count, mut random) = (args.key()?, args.optional_count()?, db.random().fork());
    let set = db.set(key)?;
    let ranks = distinct_ranks(count.unwrap_or(1), set.len(), &mut random);
    match count {
        Some(_) => out.set(ranks.len()),
        None if set.is_empty() => out.null(),
        None => {}
    }
    let members = ranks.into_iter().filter_map(|rank| set.at(rank));
    let taken: ItemBuffer = members.inspect(|member| out.bulk(member)).collect();
    if !taken.is_empty() {
        db.edit(key, Edit::RemoveMembers(taken.items()));
    }
    Ok(())
}

/// SCARD key
fn scard(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.set(args.key()?)?.len());
    Ok(())
}

/// SISMEMBER key member
fn sismember(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.set(args.key()?)?.contains(args.bytes()?).into());
    Ok(())
}

/// SMISMEMBER key member [member ...]
fn smismember(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let set = db.set(args.key()?)?;
    out.array(args.len());
    args.for_each(|member| out.count(set.contains(member).into()));
    Ok(())
}

/// SMEMBERS key
fn smembers(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let set = db.collection(args.key()?, Kind::Set)?;
    out.set(set.elements());
    args.reply_each((set, Walk::over(set)), out, |member, out| out.bulk(member.name))
}

/// SRANDMEMBER key [count]
fn srandmember(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(Error::SYNTAX);
    }
    let sample = Sample::parse(args, None, db.random().fork())?;
    let set = db.set(key)?;
    sample.reply(set.len(), out, |rank, out| out.bulk_or_null(set.at(rank)))
}

/// SSCAN key cursor [MATCH pattern] [COUNT count]
fn sscan(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, cursor) = (args.key()?, scan::cursor(args)?);
    let set = db.set(key)?;
    scan::collection(set.is_empty(), args, out, |page| {
        set.scan(cursor, page.count(), |member| page.name(member))
    })
}
