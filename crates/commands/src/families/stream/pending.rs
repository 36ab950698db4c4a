//! Entries that were delivered and not yet acknowledged.

use std::collections::BTreeMap;

use keyspace::{Db, Delivery, Group, StreamEdit, StreamEntry, StreamId, UnixMillis};
use wire::{Reply, parse_i64};

use super::group::{Visit, stream_and_group};
use super::{edit, id, named_ids, write_entry};
use crate::reply_limit::{self, ReplyLimit};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new("xack", -4, xack, "Marks entries as dealt with by a group.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "xautoclaim",
        -6,
        xautoclaim,
        "Finds idle entries and gives them to a consumer.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new("xclaim", -6, xclaim, "Gives pending entries to another consumer.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])])
        .difference(reply_limit::DIFFERENCE),
    <Command>::new("xpending", -3, xpending, "Tells what a group has yet to acknowledge.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(reply_limit::DIFFERENCE),
];

pub(super) fn millis_since(time: UnixMillis, now: UnixMillis) -> i64 {
    now.0.saturating_sub(time.0).cast_signed()
}

/// An integer, with an error that says which one of the command's it is.
fn named_integer(name: &str, args: &mut Args) -> Result<i64> {
    let (number, command) = (parse_i64(args.bytes()?), args.command());
    number
        .ok_or_else(|| format!("ERR Invalid {name} argument for {}", command.to_uppercase()).into())
}

/// XACK key group id [id ...]
fn xack(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group) = (args.key()?, args.bytes()?);
    let state = db.stream(key)?.and_then(|stream| stream.group(group));
    let found = state.map(|state| named_ids(args, |id| state.delivery(id).is_some()));
    let (count, ids) = found.transpose()?.unwrap_or_default();
    if count > 0 {
        edit(db, key, StreamEdit::Acknowledge { group, ids: ids.items() });
    }
    out.count(count);
    Ok(())
}

/// XPENDING key group [[IDLE min-idle-time] start end count [consumer]]
fn xpending(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, name, now) = (args.key()?, args.bytes()?, db.now());
    match args.len() {
        0 => return stream_and_group(db, key, name, "").map(|(_, group)| summarize(group, out)),
        3..=6 => {}
        _ => return Err(Error::SYNTAX),
    }
    let min_idle_millis = if args.keyword("IDLE") { args.integer()? } else { 0 };
    let (start, end, count) = (args.bytes()?, args.bytes()?, args.integer()?);
    let (ids, consumer) = (id::parse_start(start)?..=id::parse_end(end)?, args.next());
    let (_, group) = stream_and_group(db, key, name, "")?;
    let all = consumer.is_none().then(|| group.pending(ids.clone())).into_iter().flatten();
    let own = consumer.and_then(|name| group.consumer(name)).map(|it| group.pending_for(it, ids));
    let pending = all.chain(own.into_iter().flatten());
    let idle = pending.filter(|delivery| millis_since(delivery.time, now) >= min_idle_millis);
    let (limit, header, mut listed) = (ReplyLimit::new(out), out.defer(), 0);
    for delivery in idle.take(count.try_into().unwrap_or(0)) {
        out.array(4);
        id::write(delivery.id, out);
        out.bulk_or_null(group.owner(delivery.id));
        out.integer(millis_since(delivery.time, now));
        out.integer(delivery.count.cast_signed());
        limit.check(out)?;
        listed += 1;
    }
    out.resolve(header, |out| out.array(listed));
    Ok(())
}

fn summarize(group: &Group, out: &mut Reply) {
    let all = || group.pending(StreamId::ALL);
    out.array(4);
    out.count(all().len());
    let (Some(first), Some(last)) = (all().next(), all().next_back()) else {
        out.null();
        out.null();
        return out.null_array();
    };
    id::write(first.id, out);
    id::write(last.id, out);
    let counts = group.consumers().map(|it| (it.name, group.pending_for(it, StreamId::ALL).len()));
    let owners: Vec<_> = counts.filter(|&(_, count)| count > 0).collect();
    out.array(owners.len());
    for (name, count) in owners {
        out.array(2);
        out.bulk(name);
        out.bulk_integer(count);
    }
}

/// The terms on which entries change hands.
struct Claim {
    now: UnixMillis,
    min_idle_millis: i64,
    delivery_time: UnixMillis,
    delivery_count: Option<u64>,
    gives_only_ids: bool,
}

impl Claim {
    fn parse(now: UnixMillis, args: &mut Args) -> Result<Claim> {
        let min_idle_millis = named_integer("min-idle-time", args)?;
        Ok(Claim {
            now,
            min_idle_millis,
            delivery_time: now,
            delivery_count: None,
            gives_only_ids: false,
        })
    }

    fn allows(&self, old: Delivery) -> bool {
        millis_since(old.time, self.now) >= self.min_idle_millis
    }

    /// Writes an entry that was delivered `count` times before, and gives its new delivery.
    fn take(&self, entry: StreamEntry, count: u64, out: &mut Reply) -> Delivery {
        match self.gives_only_ids {
            true => id::write(entry.id, out),
            false => write_entry(entry, out),
        }
        let count =
            self.delivery_count.unwrap_or(count.saturating_add((!self.gives_only_ids).into()));
        Delivery { id: entry.id, time: self.delivery_time, count }
    }
}

/// XCLAIM key group consumer min-idle-time id [id ...] [IDLE milliseconds] [TIME unix-milliseconds]
/// [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]
fn xclaim(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, name, consumer, now) = (args.key()?, args.bytes()?, args.bytes()?, db.now());
    let (stream, group) = stream_and_group(db, key, name, "")?;
    let (mut claim, mut visit) = (Claim::parse(now, args)?, Visit::new(group, name, consumer));
    let ids: Vec<_> = args.clone().map_while(|text| id::parse(text).ok()).collect();
    args.take(ids.len()).for_each(drop);
    let past = |time: Option<u64>| time.map_or(now, |time| now.min(UnixMillis(time)));
    let mut is_forced = false;
    while let Some(option) = args.peek() {
        match () {
            _ if args.keyword("FORCE") => is_forced = true,
            _ if args.keyword("JUSTID") => claim.gives_only_ids = true,
            _ if args.len() > 1 && args.keyword("IDLE") => {
                claim.delivery_time =
                    past(now.0.checked_sub_signed(named_integer("IDLE option", args)?));
            }
            _ if args.len() > 1 && args.keyword("TIME") => {
                claim.delivery_time = past(named_integer("TIME option", args)?.try_into().ok());
            }
            _ if args.len() > 1 && args.keyword("RETRYCOUNT") => {
                claim.delivery_count = named_integer("RETRYCOUNT option", args)?.try_into().ok();
            }
            _ if args.len() > 1 && args.keyword("LASTID") => {
                visit.progress.last_id = group.progress.last_id.max(id::parse(args.bytes()?)?);
            }
            _ => return Err(Error::quoting("ERR Unrecognized XCLAIM option '", option, "'")),
        }
    }
    let (limit, header, mut claimed) = (ReplyLimit::new(out), out.defer(), 0);
    // For an ID that is named again.
    let mut taken = BTreeMap::new();
    for id in ids {
        let old = taken.get(&id).copied().or_else(|| group.delivery(id));
        let (entry, count) = match (stream.get(id), old) {
            (Some(entry), Some(old)) if claim.allows(old) => (entry, old.count),
            (Some(entry), None) if is_forced => (entry, 1),
            (None, Some(_)) => {
                visit.drop_pending(id);
                continue;
            }
            _ => continue,
        };
        taken.insert(id, claim.take(entry, count, out));
        limit.check(out)?;
        claimed += 1;
    }
    out.resolve(header, |out| out.array(claimed));
    taken.into_values().for_each(|delivery| visit.deliver(delivery));
    visit.finish(db, key);
    Ok(())
}

/// XAUTOCLAIM key group consumer min-idle-time start [COUNT count] [JUSTID]
fn xautoclaim(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    const MAX_COUNT: usize = i64::MAX as usize / 16;
    const LOOKS_PER_ENTRY: usize = 10;
    let (key, name, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    let (mut claim, start) = (Claim::parse(db.now(), args)?, id::parse_start(args.bytes()?)?);
    let mut count = 100;
    while args.has_more() {
        match () {
            _ if args.keyword("COUNT") => count = args.at_least(1, BAD_COUNT)?,
            _ if args.keyword("JUSTID") => claim.gives_only_ids = true,
            _ => return Err(Error::SYNTAX),
        }
        if count > MAX_COUNT {
            return Err(Error::new(BAD_COUNT));
        }
    }
    let (stream, group) = stream_and_group(db, key, name, "")?;
    let (mut visit, mut pending) =
        (Visit::new(group, name, consumer), group.pending(start..=StreamId::MAX));
    let (header, mut claimed) = (out.defer(), 0);
    let looked_at =
        pending.by_ref().take(count * LOOKS_PER_ENTRY).map(|old| (old, stream.get(old.id)));
    for (old, entry) in
        looked_at.filter(|&(old, entry)| entry.is_none() || claim.allows(old)).take(count)
    {
        match entry {
            Some(entry) => visit.deliver(claim.take(entry, old.count, out)),
            None => visit.drop_pending(old.id),
        }
        claimed += usize::from(entry.is_some());
    }
    out.resolve(header, |out| {
        out.array(3);
        id::write(pending.next().map_or(StreamId::MIN, |next| next.id), out);
        out.array(claimed);
    });
    drop(pending);
    out.array(visit.dropped().count());
    visit.dropped().for_each(|id| id::write(id, out));
    visit.finish(db, key);
    Ok(())
}
