//! Descriptions of a stream, its groups and their consumers.

use keyspace::{Consumer, Db, Delivery, Group, Stream, StreamId};
use wire::Reply;

use super::group::group_of;
use super::lag::Counts;
use super::pending::millis_since;
use super::{id, write_entries, write_entry};
use crate::reply_limit::ReplyLimit;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::container("xinfo", "Describes a stream."),
    <Command>::new("xinfo|consumers", 4, consumers, "Describes a group's consumers.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO, K::ACCESS])]),
    <Command>::new("xinfo|groups", 3, groups, "Describes a stream's consumer groups.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO, K::ACCESS])]),
    <Command>::new("xinfo|help", 2, help, "Lists the subcommands of XINFO.")
        .flags(&[F::LOADING, F::STALE]),
    <Command>::new("xinfo|stream", -3, stream, "Describes a stream, briefly or in full.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO, K::ACCESS])])
        .difference(
            "There is no radix tree, so both its sizes are the number of 2 KiB chunks. A reply \
            over 1 GiB is refused.",
        ),
];

/// Writes the name of a map's field, for its value to follow.
fn field<'o, 'r>(name: &str, out: &'o mut Reply<'r>) -> &'o mut Reply<'r> {
    out.bulk(name);
    out
}

fn write_progress(group: &Group, counts: &Counts, out: &mut Reply) {
    id::write(group.progress.last_id, field("last-delivered-id", out));
    let read = group.progress.entries_read.map(u64::cast_signed);
    for (name, count) in [("entries-read", read), ("lag", counts.lag(group.progress))] {
        match count {
            Some(count) => field(name, out).integer(count),
            None => field(name, out).null(),
        }
    }
}

/// XINFO CONSUMERS key group
fn consumers(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, now) = (args.key()?, db.now());
    let group = group_of(db.stream(key)?.ok_or(Error::NO_SUCH_KEY)?, key, args.bytes()?)?;
    out.array(group.consumers().len());
    for consumer @ Consumer { name, activity, .. } in group.consumers() {
        out.map(4);
        field("name", out).bulk(name);
        field("pending", out).count(group.pending_for(consumer, StreamId::ALL).len());
        field("idle", out).integer(millis_since(activity.seen, now));
        field("inactive", out).integer(activity.active.map_or(-1, |time| millis_since(time, now)));
    }
    Ok(())
}

/// XINFO GROUPS key
fn groups(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let stream = db.stream(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let counts = Counts::of(stream);
    out.array(stream.groups().len());
    for (name, group) in stream.groups() {
        out.map(6);
        field("name", out).bulk(name);
        field("consumers", out).count(group.consumers().len());
        field("pending", out).count(group.pending(StreamId::ALL).len());
        write_progress(group, &counts, out);
    }
    Ok(())
}

/// XINFO STREAM key [FULL [COUNT count]]
fn stream(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const DEFAULT_COUNT: usize = 10;
    let stream = db.stream(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let (is_full, mut count) = (args.keyword("FULL"), DEFAULT_COUNT);
    if is_full && args.len() == 2 && args.keyword("COUNT") {
        count = match args.integer()? {
            0 => usize::MAX,
            count => count.try_into().unwrap_or(DEFAULT_COUNT),
        };
    }
    args.end().map_err(|_| args.bad_subcommand())?;
    let (history, first, last) =
        (stream.history(), stream.iter().next(), stream.iter().next_back());
    out.map(if is_full { 9 } else { 10 });
    field("length", out).count(stream.len());
    field("radix-tree-keys", out).count(stream.chunks());
    field("radix-tree-nodes", out).count(stream.chunks());
    id::write(history.last_id, field("last-generated-id", out));
    id::write(history.max_deleted_id, field("max-deleted-entry-id", out));
    field("entries-added", out).integer(history.entries_added.cast_signed());
    id::write(first.map_or(StreamId::MIN, |entry| entry.id), field("recorded-first-entry-id", out));
    if is_full {
        write_entries(stream.iter().take(count), field("entries", out));
        return write_groups_in_full(stream, count, field("groups", out));
    }
    field("groups", out).count(stream.groups().len());
    for (name, entry) in [("first-entry", first), ("last-entry", last)] {
        match entry {
            Some(entry) => write_entry(entry, field(name, out)),
            None => field(name, out).null(),
        }
    }
    Ok(())
}

/// Each list of deliveries is cut to `count`.
fn write_groups_in_full(stream: &Stream, count: usize, out: &mut Reply) -> Result {
    let (counts, limit) = (Counts::of(stream), ReplyLimit::new(out));
    out.array(stream.groups().len());
    for (name, group) in stream.groups() {
        let pending = group.pending(StreamId::ALL);
        out.map(7);
        field("name", out).bulk(name);
        write_progress(group, &counts, out);
        field("pel-count", out).count(pending.len());
        field("pending", out).array(pending.len().min(count));
        for delivery in pending.take(count) {
            write_delivery(delivery, group.owner(delivery.id), out);
            limit.check(out)?;
        }
        field("consumers", out).array(group.consumers().len());
        for consumer @ Consumer { name, activity, .. } in group.consumers() {
            let pending = group.pending_for(consumer, StreamId::ALL);
            out.map(5);
            field("name", out).bulk(name);
            field("seen-time", out).integer(activity.seen.0.cast_signed());
            field("active-time", out).integer(activity.active.map_or(-1, |at| at.0.cast_signed()));
            field("pel-count", out).count(pending.len());
            field("pending", out).array(pending.len().min(count));
            pending.take(count).for_each(|delivery| write_delivery(delivery, None, out));
        }
    }
    Ok(())
}

fn write_delivery(delivery: Delivery, owner: Option<&[u8]>, out: &mut Reply) {
    out.array(3 + usize::from(owner.is_some()));
    id::write(delivery.id, out);
    owner.into_iter().for_each(|name| out.bulk(name));
    out.integer(delivery.time.0.cast_signed());
    out.integer(delivery.count.cast_signed());
}

/// XINFO HELP
fn help(_: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    let subcommands = [
        ("CONSUMERS <key> <group>", "Describe the consumers of a group."),
        ("GROUPS <key>", "Describe the consumer groups of a stream."),
        ("STREAM <key> [FULL [COUNT <count>]]", "Describe a stream, briefly or in full."),
    ];
    crate::help(out, "xinfo", &subcommands);
    Ok(())
}
