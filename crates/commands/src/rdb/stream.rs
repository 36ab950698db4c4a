//! Streams: their entries in nodes, then their history, then their groups.
//!
//! A node is a base ID and a listpack:
//!
//! ```text
//! live count | deleted count | number of names | names | 0 | entries
//! entry: flags | ID less the base (2) | values, or number of fields, names and values | length
//! ```

use std::collections::BTreeMap;

use keyspace::{Activity, Delivery, Group, ItemBuffer, Progress, Stream, StreamEdit};
use keyspace::{StreamEntry, StreamHistory, StreamId, UnixMillis};

use super::flat::{Elements, Listpack};
use super::{Input, Invalid, Output, Result, ensure, form};
use crate::families::stream::lag::Counts;

const IS_DELETED: i64 = 1;
const HAS_NODE_NAMES: i64 = 2;
/// Valkey's defaults.
const NODE_ENTRIES: usize = 100;
const NODE_BYTES: usize = 4096;
/// The length that stands for an unknown count.
const UNKNOWN: u64 = u64::MAX;

/// Gathers entries, and writes each node as it fills.
#[derive(Default)]
pub(super) struct Nodes {
    pub count: usize,
    entries: Vec<(StreamId, ItemBuffer)>,
    bytes: usize,
}

impl Nodes {
    pub fn add(&mut self, StreamEntry { id, fields }: StreamEntry<'_>, out: &mut Vec<u8>) {
        let bytes: usize = fields.iter().map(<[u8]>::len).sum();
        if self.entries.len() == NODE_ENTRIES || self.bytes + bytes > NODE_BYTES {
            self.flush(out);
        }
        self.entries.push((id, fields.iter().collect()));
        self.bytes += bytes;
    }

    pub fn flush(&mut self, out: &mut Vec<u8>) {
        if !self.entries.is_empty() {
            let entries =
                self.entries.iter().map(|(id, it)| StreamEntry { id: *id, fields: it.items() });
            write_node(&Vec::from_iter(entries), out);
            self.entries.clear();
            (self.count, self.bytes) = (self.count + 1, 0);
        }
    }
}

pub(super) fn write_history_and_groups(stream: &Stream, out: &mut Vec<u8>) {
    let (history, first_id) = (stream.history(), stream.iter().next().map(|entry| entry.id));
    out.put_length(stream.len() as u64);
    put_id(history.last_id, out);
    put_id(first_id.unwrap_or_default(), out);
    put_id(history.max_deleted_id, out);
    out.put_length(history.entries_added);
    out.put_length(stream.groups().len() as u64);
    for (name, group) in stream.groups() {
        out.put_string(name);
        write_group(group, out);
    }
}

fn put_id(id: StreamId, out: &mut Vec<u8>) {
    out.put_length(id.millis);
    out.put_length(id.sequence);
}

fn write_node(entries: &[StreamEntry], out: &mut Vec<u8>) {
    let (base, mut pack) = (entries[0].id, Listpack::new());
    let names: Vec<_> = entries[0].fields.iter().step_by(2).collect();
    [entries.len(), 0, names.len()].into_iter().for_each(|count| pack.integer(count as i64));
    names.iter().for_each(|name| pack.text(name));
    pack.integer(0);
    for StreamEntry { id, fields } in entries {
        let has_node_names = fields.iter().step_by(2).eq(names.iter().copied());
        let texts = fields.iter().count() as i64;
        pack.integer(if has_node_names { HAS_NODE_NAMES } else { 0 });
        pack.integer(id.millis.wrapping_sub(base.millis).cast_signed());
        pack.integer(id.sequence.wrapping_sub(base.sequence).cast_signed());
        if has_node_names {
            fields.iter().skip(1).step_by(2).for_each(|value| pack.text(value));
            pack.integer(3 + texts / 2);
        } else {
            pack.integer(texts / 2);
            fields.iter().for_each(|text| pack.text(text));
            pack.integer(4 + texts);
        }
    }
    out.put_string(&base.to_bytes());
    out.put_string(&pack.finish());
}

fn write_group(group: &Group, out: &mut Vec<u8>) {
    put_id(group.progress.last_id, out);
    out.put_length(group.progress.entries_read.unwrap_or(UNKNOWN));
    out.put_length(group.pending(StreamId::ALL).len() as u64);
    for Delivery { id, time, count } in group.pending(StreamId::ALL) {
        out.extend(id.to_bytes());
        out.extend(time.0.to_le_bytes());
        out.put_length(count);
    }
    out.put_length(group.consumers().len() as u64);
    for consumer in group.consumers() {
        out.put_string(consumer.name);
        out.extend(consumer.activity.seen.0.to_le_bytes());
        out.extend(consumer.activity.active.map_or(UNKNOWN, |time| time.0).to_le_bytes());
        let pending = group.pending_for(consumer, StreamId::ALL);
        out.put_length(pending.len() as u64);
        pending.for_each(|delivery| out.extend(delivery.id.to_bytes()));
    }
}

pub(super) fn read(form: u8, input: &mut Input<'_>) -> Result<Stream> {
    let mut stream = Stream::default();
    (0..input.length()?).try_for_each(|_| read_node(input, &mut stream))?;
    let (length, last_id) = (input.length()?, id(input)?);
    ensure(length == stream.len() as u64 && last_id >= stream.history().last_id)?;
    let mut history =
        StreamHistory { last_id, max_deleted_id: StreamId::MIN, entries_added: length };
    if form >= form::STREAM_2 {
        // The first ID, which the entries give.
        id(input)?;
        (history.max_deleted_id, history.entries_added) = (id(input)?, input.length()?);
    }
    stream.apply(StreamEdit::SetHistory(history));
    (0..input.length()?).try_for_each(|_| read_group(form, input, &mut stream))?;
    if form >= form::STREAM_4 {
        skip_idempotence(input)?;
    }
    Ok(stream)
}

/// What Redis remembers for the `IDMP` option of `XADD`, which does not exist here.
fn skip_idempotence(input: &mut Input<'_>) -> Result {
    let (_seconds, _most) = (input.length()?, input.length()?);
    for _ in 0..input.length()? {
        let _producer = input.string()?;
        (0..input.length()?).try_for_each(|_| input.string().and_then(|_| id(input)).map(drop))?;
    }
    let (_added, _repeated) = (input.length()?, input.length()?);
    Ok(())
}

fn id(input: &mut Input<'_>) -> Result<StreamId> {
    Ok(StreamId { millis: input.length()?, sequence: input.length()? })
}

/// None if it is negative.
fn time(input: &mut Input<'_>) -> Result<Option<UnixMillis>> {
    Ok(i64::from_le_bytes(input.array()?).try_into().ok().map(UnixMillis))
}

fn read_node(input: &mut Input<'_>, stream: &mut Stream) -> Result {
    let base = StreamId::from_bytes((*input.string()?).try_into().or(Err(Invalid::Malformed))?);
    let listpack = input.string()?;
    let mut pack = Elements::of_listpack(&listpack)?;
    let (mut live, _deleted, mut names) = (pack.integer()?, pack.integer()?, ItemBuffer::default());
    (0..pack.integer()?).try_for_each(|_| pack.text().map(|name| names.push(&*name)))?;
    ensure(pack.integer()? == 0)?;
    while pack.has_more() {
        let (flags, mut fields) = (pack.integer()?, ItemBuffer::default());
        let id = StreamId {
            millis: base.millis.wrapping_add_signed(pack.integer()?),
            sequence: base.sequence.wrapping_add_signed(pack.integer()?),
        };
        if flags & HAS_NODE_NAMES != 0 {
            input.spend(names.bytes())?;
            for name in names.items::<&[u8]>().iter() {
                fields.push(name);
                fields.push(&*pack.text()?);
            }
        } else {
            for _ in 0..pack.integer()? {
                fields.push(&*pack.text()?);
                fields.push(&*pack.text()?);
            }
        }
        pack.integer()?;
        if flags & IS_DELETED == 0 {
            ensure(live > 0 && id > stream.history().last_id && !fields.is_empty())?;
            stream.apply(StreamEdit::Append(StreamEntry { id, fields: fields.items() }));
            live -= 1;
        }
    }
    ensure(live == 0)
}

fn read_group(form: u8, input: &mut Input<'_>, stream: &mut Stream) -> Result {
    let (group, last_id) = (&*input.string()?, id(input)?);
    let entries_read = match form >= form::STREAM_2 {
        true => Some(input.length()?).filter(|read| read.cast_signed() >= 0),
        false => Counts::of(stream).added_up_to(last_id),
    };
    let progress = Progress { last_id, entries_read };
    ensure(stream.group(group).is_none())?;
    // Far more than the few bytes that an empty one has here.
    input.spend(size_of::<Group>())?;
    stream.apply(StreamEdit::PutGroup { group, progress });
    let mut unowned = BTreeMap::new();
    for _ in 0..input.length()? {
        let (id, time) = (StreamId::from_bytes(input.array()?), time(input)?.unwrap_or_default());
        ensure(unowned.insert(id, Delivery { id, time, count: input.length()? }).is_none())?;
    }
    for _ in 0..input.length()? {
        let (consumer, seen) = (&*input.string()?, time(input)?.unwrap_or_default());
        let active = if form >= form::STREAM_3 { time(input)? } else { Some(seen) };
        ensure(stream.group(group).is_some_and(|group| group.consumer(consumer).is_none()))?;
        // Each consumer's edits repeat the name of its group.
        input.spend(group.len())?;
        stream.apply(StreamEdit::PutConsumer {
            group,
            consumer,
            activity: Activity { seen, active },
        });
        let mut deliveries = ItemBuffer::default();
        for _ in 0..input.length()? {
            let delivery = unowned.remove(&StreamId::from_bytes(input.array()?));
            deliveries.push(delivery.ok_or(Invalid::Malformed)?);
        }
        stream.apply(StreamEdit::Deliver { group, consumer, deliveries: deliveries.items() });
    }
    if form >= form::STREAM_5 {
        // Entries that `XNACK` gave back have no consumer, which Redis shows as an empty name.
        let (consumer, mut deliveries) = (&b""[..], ItemBuffer::default());
        for _ in 0..input.length()? {
            let delivery = unowned.remove(&StreamId::from_bytes(input.array()?));
            deliveries.push(delivery.ok_or(Invalid::Malformed)?);
        }
        if !deliveries.is_empty() {
            let activity = Activity { seen: UnixMillis(0), active: None };
            stream.apply(StreamEdit::PutConsumer { group, consumer, activity });
            stream.apply(StreamEdit::Deliver { group, consumer, deliveries: deliveries.items() });
        }
    }
    ensure(unowned.is_empty())
}
