//! Lists.

use keyspace::{Collection, Db, Edit, End, ItemBuffer, Key, Kind, Walk};
use wire::Reply;

use crate::multi_pop::MultiPop;
use crate::ranks::{RankRange, rank_at};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("lindex", 3, lindex, "Gives the element at an index.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("linsert", 5, linsert, "Adds an element before or after another.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("llen", 2, llen, "Counts a list's elements.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new(
        "lmove",
        5,
        lmove,
        "Moves an element from an end of one list to an end of another.",
    )
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE]), KeySpec::at(2, &[K::RW, K::INSERT])]),
    <Command>::new(
        "lmpop",
        -4,
        lmpop,
        "Takes elements from the first of several lists that has any.",
    )
    .flags(&[F::WRITE])
    .keys(&[KeySpec::counted(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("lpop", -2, with!(pop, End::Front), "Takes elements from the front of a list.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("lpos", -3, lpos, "Finds the indexes of an element.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "lpush",
        -3,
        with!(push, End::Front, Absent::Create),
        "Adds elements to the front of a list.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new(
        "lpushx",
        -3,
        with!(push, End::Front, Absent::Leave),
        "Adds elements to the front of a list that exists.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("lrange", 4, lrange, "Gives the elements between two indexes.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("lrem", 4, lrem, "Removes copies of an element.")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("lset", 4, lset, "Replaces the element at an index.")
        .difference("An index beyond 32 bits is out of range, where Valkey drops its high bits.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("ltrim", 4, ltrim, "Keeps only the elements between two indexes.")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("rpop", -2, with!(pop, End::Back), "Takes elements from the back of a list.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new(
        "rpoplpush",
        3,
        rpoplpush,
        "Moves an element from the back of one list to the front of another.",
    )
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE]), KeySpec::at(2, &[K::RW, K::INSERT])]),
    <Command>::new(
        "rpush",
        -3,
        with!(push, End::Back, Absent::Create),
        "Adds elements to the back of a list.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new(
        "rpushx",
        -3,
        with!(push, End::Back, Absent::Leave),
        "Adds elements to the back of a list that exists.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
];

pub(crate) const ENDS: &[(&str, End)] = &[("LEFT", End::Front), ("RIGHT", End::Back)];

/// What a push does about a list that is not there.
#[derive(Clone, Copy, PartialEq)]
enum Absent {
    Create,
    Leave,
}

/// LPUSH key element [element ...], and RPUSH, LPUSHX and RPUSHX
fn push(end: End, absent: Absent, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let mut len = db.list(key)?.len();
    if len > 0 || absent == Absent::Create {
        len += args.len();
        db.edit(key, Edit::Push { end, elements: ItemBuffer::from_iter(args).items() });
    }
    out.count(len);
    Ok(())
}

/// LPOP key [count], and RPOP
fn pop(end: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    if args.len() > 1 {
        return Err(args.wrong_arity());
    }
    let count = args.optional_count()?;
    let popped = take(db, key, end, count.unwrap_or(1), out, |out, taken| {
        count.inspect(|_| out.array(taken));
    })?;
    match (popped, count) {
        (true, _) => {}
        (false, None) => out.null(),
        (false, Some(_)) => out.null_array(),
    }
    Ok(())
}

/// Removes up to `count` elements and writes them, after what `header` writes for their number.
/// False, with nothing written, if there is no list.
#[inline]
pub(crate) fn take(
    db: &mut Db,
    key: Key,
    end: End,
    count: usize,
    out: &mut Reply,
    header: impl FnOnce(&mut Reply, usize),
) -> Result<bool> {
    let list = db.list(key)?;
    if list.is_empty() {
        return Ok(false);
    }
    let indexes = end.ranks(count, list.len());
    let count = indexes.len();
    header(out, count);
    end.walk(list.range(indexes)).for_each(|element| out.bulk(element));
    if count > 0 {
        db.edit(key, Edit::Pop { end, count });
    }
    Ok(true)
}

/// LMPOP numkeys key [key ...] LEFT | RIGHT [COUNT count]
fn lmpop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if !take_from_first(db, &MultiPop::parse(args, ENDS)?, out)? {
        out.null_array();
    }
    Ok(())
}

/// False, with nothing written, if none of the lists exists.
pub(crate) fn take_from_first(db: &mut Db, pop: &MultiPop, out: &mut Reply) -> Result<bool> {
    for &key in &pop.keys {
        let header = |out: &mut Reply, taken| {
            out.array(2);
            out.bulk(key.bytes);
            out.array(taken);
        };
        if take(db, key, pop.end, pop.count, out, header)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// LMOVE source destination LEFT | RIGHT LEFT | RIGHT
fn lmove(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (from, to) = (args.key()?, args.key()?);
    let mut end = || args.choice(ENDS).ok_or(Error::SYNTAX);
    if !transfer(db, (from, end()?), (to, end()?), out)? {
        out.null();
    }
    Ok(())
}

/// RPOPLPUSH source destination
fn rpoplpush(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if !transfer(db, (args.key()?, End::Back), (args.key()?, End::Front), out)? {
        out.null();
    }
    Ok(())
}

/// Moves one element and writes it. False, with nothing written, if there is no source.
pub(crate) fn transfer(
    db: &mut Db,
    (from, from_end): (Key, End),
    (to, to_end): (Key, End),
    out: &mut Reply,
) -> Result<bool> {
    let Some(element) = from_end.walk(db.list(from)?.iter()).next() else { return Ok(false) };
    out.bulk(element);
    let moved = ItemBuffer::from_iter([element]);
    db.list(to)?;
    // The push comes first, so that a list turned onto itself is never empty and keeps its
    // deadline.
    db.edit(to, Edit::Push { end: to_end, elements: moved.items() });
    db.edit(from, Edit::Pop { end: from_end, count: 1 });
    Ok(true)
}

/// LLEN key
fn llen(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.list(args.key()?)?.len());
    Ok(())
}

/// LINDEX key index
fn lindex(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let list = db.list(args.key()?)?;
    let index = if list.is_empty() { None } else { rank_at(args.integer()?, list.len()) };
    out.bulk_or_null(index.and_then(|index| list.get(index)));
    Ok(())
}

/// LRANGE key first last
fn lrange(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, range) = (args.key()?, RankRange::parse(args)?);
    let list = db.collection(key, Kind::List)?;
    let ranks = range.within(list.elements());
    out.array(ranks.len());
    args.reply_each((list, Walk::forward(ranks)), out, |element, out| out.bulk(element.name))
}

/// LPOS key element [RANK rank] [COUNT count] [MAXLEN compared]
fn lpos(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const ZERO_RANK: Error = Error::new(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or \
        use negative to start from the end of the list",
    );
    let (key, element) = (args.key()?, args.bytes()?);
    let (mut rank, mut count, mut compared) = (1, None, usize::MAX);
    while args.has_more() {
        if args.keyword("RANK") {
            rank = Some(args.negatable_integer()?).filter(|&rank| rank != 0).ok_or(ZERO_RANK)?;
        } else if args.keyword("COUNT") {
            count = Some(args.limit("ERR COUNT can't be negative")?);
        } else if args.keyword("MAXLEN") {
            compared = args.limit("ERR MAXLEN can't be negative")?;
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let from = if rank > 0 { End::Front } else { End::Back };
    let equal =
        from.walk(db.list(key)?.iter().enumerate()).take(compared).filter(|at| at.1 == element);
    let mut indexes = equal.map(|(index, _)| index).skip(rank.unsigned_abs() as usize - 1);
    if let Some(count) = count {
        let header = out.defer();
        let found = indexes.take(count).inspect(|&index| out.count(index)).count();
        out.resolve(header, |out| out.array(found));
    } else if let Some(index) = indexes.next() {
        out.count(index);
    } else {
        out.null();
    }
    Ok(())
}

/// LSET key index element
fn lset(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let len = Some(db.list(key)?.len()).filter(|&len| len > 0).ok_or(Error::NO_SUCH_KEY)?;
    let index = rank_at(args.integer()?, len).ok_or(Error::new("ERR index out of range"))?;
    db.edit(key, Edit::SetElement { index, element: args.bytes()? });
    out.ok();
    Ok(())
}

/// LINSERT key BEFORE | AFTER pivot element
fn linsert(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let offset = args.choice(&[("BEFORE", 0), ("AFTER", 1)]).ok_or(Error::SYNTAX)?;
    let (pivot, element, list) = (args.bytes()?, args.bytes()?, db.list(key)?);
    let found = list.iter().position(|other| other == pivot);
    match found {
        None => out.integer(if list.is_empty() { 0 } else { -1 }),
        Some(index) => {
            out.count(list.len() + 1);
            db.edit(key, Edit::InsertElement { index: index + offset, element });
        }
    }
    Ok(())
}

/// LREM key count element
fn lrem(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, wanted, element) = (args.key()?, args.negatable_integer()?, args.bytes()?);
    let from = if wanted < 0 { End::Back } else { End::Front };
    let most = if wanted == 0 { usize::MAX } else { wanted.unsigned_abs() as usize };
    let count =
        from.walk(db.list(key)?.iter()).filter(|&other| other == element).take(most).count();
    if count > 0 {
        db.edit(key, Edit::RemoveEqual { from, count, element });
    }
    out.count(count);
    Ok(())
}

/// LTRIM key first last
fn ltrim(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, range) = (args.key()?, RankRange::parse(args)?);
    let len = db.list(key)?.len();
    let kept = range.within(len);
    if kept.len() < len {
        db.edit(key, Edit::Trim { front: kept.start, back: len - kept.end });
    }
    out.ok();
    Ok(())
}
