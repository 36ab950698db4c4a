//! Making and removing consumer groups and their consumers.

use keyspace::{
    Activity, Db, Delivery, Group, ItemBuffer, Key, Progress, Stream, StreamEdit, StreamId,
};
use wire::Reply;

use super::{edit, id};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::container("xgroup", "Manages a stream's consumer groups."),
    <Command>::new("xgroup|create", -5, create, "Makes a consumer group.")
        .event("xgroup-create")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(2, &[K::RW, K::INSERT])]),
    <Command>::new("xgroup|createconsumer", 5, create_consumer, "Adds a consumer to a group.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(2, &[K::RW, K::INSERT])]),
    <Command>::new("xgroup|delconsumer", 5, delete_consumer, "Removes a consumer from a group.")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, &[K::RW, K::DELETE])]),
    <Command>::new("xgroup|destroy", 4, destroy, "Removes a consumer group.")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, &[K::RW, K::DELETE])]),
    <Command>::new("xgroup|help", 2, help, "Lists the subcommands of XGROUP.")
        .flags(&[F::LOADING, F::STALE]),
    <Command>::new("xgroup|setid", -5, set_id, "Sets how far a group has read.")
        .event("xgroup-setid")
        .flags(&[F::WRITE])
        .keys(&[KeySpec::at(2, &[K::RW, K::UPDATE])]),
];

const NO_STREAM: Error = Error::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
    the MKSTREAM option to create an empty stream automatically.",
);

/// A group of a stream that exists.
pub(super) fn group_of<'a>(stream: &'a Stream, key: Key, name: &[u8]) -> Result<&'a Group> {
    stream.group(name).ok_or_else(|| {
        let start = Error::quoting("NOGROUP No such consumer group '", name, "' for key name '");
        start.then_quoting(key.bytes, "'")
    })
}

/// A stream and its group, with one error for the lack of either. `context` ends that error.
pub(super) fn stream_and_group<'a>(
    db: &'a mut Db,
    key: Key,
    name: &[u8],
    context: &str,
) -> Result<(&'a Stream, &'a Group)> {
    db.stream(key)?.and_then(|stream| Some((stream, stream.group(name)?))).ok_or_else(|| {
        let start = Error::quoting("NOGROUP No such key '", key.bytes, "' or consumer group '");
        start.then_quoting(name, &format!("'{context}"))
    })
}

/// What one request of a consumer does to its group. It is gathered while the stream is read.
pub(super) struct Visit<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
    activity_before: Option<Activity>,
    progress_before: Progress,
    pub progress: Progress,
    /// Whether deliveries count as the consumer's activity, which those of its own history do not.
    pub is_active: bool,
    deliveries: ItemBuffer,
    dropped: ItemBuffer,
}

impl<'a> Visit<'a> {
    pub fn new(state: &Group, group: &'a [u8], consumer: &'a [u8]) -> Visit<'a> {
        Visit {
            group,
            consumer,
            activity_before: state.consumer(consumer).map(|consumer| consumer.activity),
            progress_before: state.progress,
            progress: state.progress,
            is_active: true,
            deliveries: ItemBuffer::default(),
            dropped: ItemBuffer::default(),
        }
    }

    pub fn deliver(&mut self, delivery: Delivery) {
        self.deliveries.push(delivery);
    }

    /// Gives up on a pending entry that was deleted.
    pub fn drop_pending(&mut self, id: StreamId) {
        self.dropped.push(id);
    }

    pub fn dropped(&self) -> impl Iterator<Item = StreamId> {
        self.dropped.items().iter()
    }

    /// Makes the changes, and the consumer if it is new.
    pub fn finish(self, db: &mut Db, key: Key) {
        let Visit { group, consumer, progress, .. } = self;
        let active = (self.is_active && !self.deliveries.is_empty()).then_some(db.now());
        let active = active.or(self.activity_before.and_then(|before| before.active));
        let activity = Activity { seen: db.now(), active };
        if Some(activity) != self.activity_before {
            edit(db, key, StreamEdit::PutConsumer { group, consumer, activity });
        }
        if progress != self.progress_before {
            edit(db, key, StreamEdit::PutGroup { group, progress });
        }
        if !self.deliveries.is_empty() {
            edit(
                db,
                key,
                StreamEdit::Deliver { group, consumer, deliveries: self.deliveries.items() },
            );
        }
        if !self.dropped.is_empty() {
            edit(db, key, StreamEdit::Acknowledge { group, ids: self.dropped.items() });
        }
    }
}

/// Takes `[MKSTREAM] [ENTRIESREAD count]`, or only the second.
fn options(allows_mkstream: bool, args: &mut Args) -> Result<(bool, Option<u64>)> {
    let (mut may_create, mut entries_read) = (false, None);
    while args.has_more() {
        if allows_mkstream && args.keyword("MKSTREAM") {
            may_create = true;
        } else if args.len() > 1 && args.keyword("ENTRIESREAD") {
            entries_read = match args.integer()? {
                ..-1 => return Err(Error::new("ERR value for ENTRIESREAD must be positive or -1")),
                count => count.try_into().ok(),
            };
        } else {
            return Err(args.bad_subcommand());
        }
    }
    Ok((may_create, entries_read))
}

/// XGROUP CREATE key group id | $ [MKSTREAM] [ENTRIESREAD count]
fn create(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group, id, option_words) = (args.key()?, args.bytes()?, args.bytes()?, args.len());
    let (may_create, entries_read) = options(true, args)?;
    let empty = Stream::default();
    let stream = db.stream(key)?.or(may_create.then_some(&empty)).ok_or(NO_STREAM)?;
    if option_words > 3 {
        return Err(args.bad_subcommand());
    }
    let last_id = if id == b"$" { stream.history().last_id } else { id::parse(id)? };
    if stream.group(group).is_some() {
        return Err(Error::new("BUSYGROUP Consumer Group name already exists"));
    }
    edit(db, key, StreamEdit::PutGroup { group, progress: Progress { last_id, entries_read } });
    out.ok();
    Ok(())
}

/// XGROUP SETID key group id | $ [ENTRIESREAD count]
fn set_id(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group, id, option_words) = (args.key()?, args.bytes()?, args.bytes()?, args.len());
    let (_, entries_read) = options(false, args)?;
    let stream = db.stream(key)?.ok_or(NO_STREAM)?;
    group_of(stream, key, group)?;
    if option_words > 2 {
        return Err(args.bad_subcommand());
    }
    let last_id = if id == b"$" { stream.history().last_id } else { id::parse_bound(id, 0)? };
    edit(db, key, StreamEdit::PutGroup { group, progress: Progress { last_id, entries_read } });
    out.ok();
    Ok(())
}

/// XGROUP DESTROY key group
fn destroy(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group) = (args.key()?, args.bytes()?);
    let exists = db.stream(key)?.ok_or(NO_STREAM)?.group(group).is_some();
    if exists {
        edit(db, key, StreamEdit::RemoveGroup { group });
    }
    out.count(exists.into());
    Ok(())
}

/// XGROUP CREATECONSUMER key group consumer
fn create_consumer(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    let state = group_of(db.stream(key)?.ok_or(NO_STREAM)?, key, group)?;
    let is_new = state.consumer(consumer).is_none();
    if is_new {
        Visit::new(state, group, consumer).finish(db, key);
    }
    out.count(is_new.into());
    Ok(())
}

/// XGROUP DELCONSUMER key group consumer
fn delete_consumer(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, group, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    let state = group_of(db.stream(key)?.ok_or(NO_STREAM)?, key, group)?;
    let pending =
        state.consumer(consumer).map(|found| state.pending_for(found, StreamId::ALL).len());
    if pending.is_some() {
        edit(db, key, StreamEdit::RemoveConsumer { group, consumer });
    }
    out.count(pending.unwrap_or(0));
    Ok(())
}

/// XGROUP HELP
fn help(_: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    let subcommands = [
        (
            "CREATE <key> <group> <id|$> [MKSTREAM] [ENTRIESREAD <count>]",
            "Make a group that reads on after <id>. MKSTREAM makes a missing stream.",
        ),
        ("CREATECONSUMER <key> <group> <consumer>", "Add a consumer to a group."),
        ("DELCONSUMER <key> <group> <consumer>", "Remove a consumer and what is pending for it."),
        ("DESTROY <key> <group>", "Remove a group."),
        ("SETID <key> <group> <id|$> [ENTRIESREAD <count>]", "Make a group read on after <id>."),
    ];
    crate::help(out, "xgroup", &subcommands);
    Ok(())
}
