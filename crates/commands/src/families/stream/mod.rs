//! Streams.

pub(super) mod group;
mod id;
pub(super) mod info;
pub(crate) mod lag;
pub(super) mod pending;
pub(super) mod read;
mod trim;

use std::collections::BTreeSet;

use keyspace::{Db, Edit, End, ItemBuffer, Key, Stream, StreamEdit, StreamEntry, StreamId, Walk};
use wire::Reply;

use self::id::NewId;
use self::trim::Trim;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("xadd", -5, xadd, "Adds an entry to the end of a stream.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])])
        .difference(trim::DIFFERENCE),
    <Command>::new("xdel", -3, xdel, "Removes entries from a stream.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("xlen", 2, xlen, "Counts a stream's entries.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("xrange", -4, with!(xrange, End::Front), "Gives the entries between two IDs.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "xrevrange",
        -4,
        with!(xrange, End::Back),
        "Gives the entries between two IDs, the newest first.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("xsetid", -3, xsetid, "Sets what a stream remembers of its past entries.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("xtrim", -4, xtrim, "Removes a stream's oldest entries.")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])])
        .difference(trim::DIFFERENCE),
];

#[inline]
fn edit(db: &mut Db, key: Key, edit: StreamEdit) {
    db.edit(key, Edit::Stream(edit));
}

fn write_entry(entry: StreamEntry, out: &mut Reply) {
    out.array(2);
    id::write(entry.id, out);
    out.array(entry.fields.iter().count());
    entry.fields.iter().for_each(|text| out.bulk(text));
}

fn write_entries<'a>(entries: impl ExactSizeIterator<Item = StreamEntry<'a>>, out: &mut Reply) {
    out.array(entries.len());
    entries.for_each(|entry| write_entry(entry, out));
}

/// How many of the IDs in `args` are there, and those IDs, each once.
fn named_ids(args: &mut Args, is_there: impl Fn(StreamId) -> bool) -> Result<(usize, ItemBuffer)> {
    let mut ids = args.map(id::parse).collect::<Result<BTreeSet<_>>>()?;
    ids.retain(|&id| is_there(id));
    Ok((ids.len(), ids.into_iter().collect()))
}

/// XADD key [NOMKSTREAM] [MAXLEN | MINID [= | ~] threshold [LIMIT count]] * | id field value
/// [field value ...]
fn xadd(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const MAX_ENTRY_BYTES: usize = 1 << 30;
    let (key, mut trim, mut may_create) = (args.key()?, Trim::default(), true);
    loop {
        match () {
            _ if trim.take(args)? => {}
            _ if args.keyword("NOMKSTREAM") => may_create = false,
            _ => break,
        }
    }
    let new_id = args.next().map(NewId::parse).transpose()?;
    trim.check(false)?;
    let new_id = new_id.filter(|_| args.has_more()).ok_or_else(|| args.wrong_arity())?;
    args.in_pairs()?;
    if new_id == NewId::Exactly(StreamId::MIN) {
        return Err(Error::new("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let last_id = match db.stream(key)? {
        Some(stream) => stream.history().last_id,
        None if may_create => StreamId::MIN,
        None => {
            out.null();
            return Ok(());
        }
    };
    let (id, fields) = (new_id.after(last_id, db.now().0)?, ItemBuffer::from_iter(args));
    if fields.bytes() > MAX_ENTRY_BYTES {
        return Err(Error::new("ERR Elements are too large to be stored"));
    }
    edit(db, key, StreamEdit::Append(StreamEntry { id, fields: fields.items() }));
    trim.apply(db, key);
    id::write(id, out);
    Ok(())
}

/// XTRIM key MAXLEN | MINID [= | ~] threshold [LIMIT count]
fn xtrim(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut trim) = (args.key()?, Trim::default());
    while trim.take(args)? {}
    args.end()?;
    trim.check(true)?;
    db.stream(key)?;
    out.count(trim.apply(db, key));
    Ok(())
}

/// XDEL key id [id ...]
fn xdel(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let found = db.stream(key)?.map(|stream| named_ids(args, |id| stream.get(id).is_some()));
    let (count, ids) = found.transpose()?.unwrap_or_default();
    if count > 0 {
        edit(db, key, StreamEdit::Delete(ids.items()));
    }
    out.count(count);
    Ok(())
}

/// XLEN key
fn xlen(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.stream(args.key()?)?.map_or(0, Stream::len));
    Ok(())
}

/// XRANGE key start end [COUNT count], and XREVRANGE key end start [COUNT count]
fn xrange(from: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, first, second) = (args.key()?, args.bytes()?, args.bytes()?);
    let (start, end) = if from == End::Front { (first, second) } else { (second, first) };
    let (ids, mut count) = (id::parse_start(start)?..=id::parse_end(end)?, usize::MAX);
    while args.keyword("COUNT") {
        count = args.integer()?.try_into().unwrap_or(0);
    }
    args.end()?;
    let Some(value) = db.get(key).map(|entry| entry.value) else {
        out.array(0);
        return Ok(());
    };
    let all = Stream::of(value).ok_or(Error::WRONG_TYPE)?.ranks(ids);
    let taken = from.ranks(count, all.len());
    let walk = Walk { ranks: all.start + taken.start..all.start + taken.end, from };
    if count == 0 {
        out.null_array()
    } else {
        out.array(taken.len())
    }
    args.reply_each((value, walk), out, |element, out| write_entry(element.entry(), out))
}

/// XSETID key last-id [ENTRIESADDED count] [MAXDELETEDID id]
fn xsetid(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let smaller = |what, than| {
        Err(format!("ERR The {what} specified in XSETID is smaller than {than}").into())
    };
    let (key, last_id) = (args.key()?, id::parse(args.bytes()?)?);
    let (mut entries_added, mut max_deleted_id) = (None, StreamId::MIN);
    while args.has_more() {
        if args.keyword("ENTRIESADDED") {
            let count = u64::try_from(args.integer()?);
            entries_added = Some(count.or(Err(Error::new("ERR entries_added must be positive")))?);
        } else if args.keyword("MAXDELETEDID") {
            max_deleted_id = id::parse(args.bytes()?)?;
            if last_id < max_deleted_id {
                return smaller("ID", "the provided max_deleted_entry_id");
            }
        } else {
            return Err(Error::SYNTAX);
        }
    }
    let stream = db.stream(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let mut history = stream.history();
    if last_id < history.max_deleted_id {
        return smaller("ID", "current max_deleted_entry_id");
    } else if stream.iter().next_back().is_some_and(|last| last_id < last.id) {
        return smaller("ID", "the target stream top item");
    } else if entries_added.is_some_and(|added| added < stream.len() as u64) {
        return smaller("entries_added", "the target stream length");
    }
    history.last_id = last_id;
    history.entries_added = entries_added.unwrap_or(history.entries_added);
    if max_deleted_id != StreamId::MIN {
        history.max_deleted_id = max_deleted_id;
    }
    edit(db, key, StreamEdit::SetHistory(history));
    out.ok();
    Ok(())
}
