//! Effects as readers see them. The names here are a promise: see docs/changes.md.

use keyspace::codec::{Malformed, Reader};
use keyspace::{
    Cause, Change, DbIndex, Delivery, Edit, Effect, Effects, End, Event, Field, Items, OWNERSHIP,
    Place, Scored, SlotSet, StreamEdit, StreamId, UnixMillis,
};
use wire::Reply;

use super::Cursor;

pub(super) enum Seen<'a> {
    Key(Place<'a>, Change<'a>),
    /// With no source if that is a key which the reader does not see.
    Copy {
        from: Option<Place<'a>>,
        to: Place<'a>,
    },
    /// In a cluster, of some slots.
    Flush(DbIndex, Option<SlotSet>),
    Swap(DbIndex, DbIndex),
    SnapshotBegins,
    SnapshotEnds,
}

/// A cursor counts these, so their number must never change: one for each effect, and two for a move.
pub(super) fn steps(effects: &[u8]) -> impl Iterator<Item = Result<Option<Seen<'_>>, Malformed>> {
    let (mut effects, mut moved, mut flushed) = (Effects::new(effects), None, None);
    let mut see = move |effect, moved: &mut Option<_>| {
        Ok(match effect {
            Effect::Key(Place { db: DbIndex::SYSTEM, key }, change) => {
                if let (OWNERSHIP, Change::PutString { value, .. }) = (key, change) {
                    flushed = Some(SlotSet::decode(&mut Reader(value))?);
                }
                None
            }
            Effect::Key(_, Change::SetLabel(_)) | Effect::Publish(_) => None,
            Effect::Key(place, change) => Some(Seen::Key(place, change)),
            Effect::Move { from, to } => {
                *moved =
                    Some((from != to).then_some(Seen::Key(from, Change::Delete(Cause::Command))));
                Some(Seen::Copy { from: Some(from), to })
            }
            Effect::Copy { from, to } => Some(Seen::Copy { from: Some(from), to }),
            Effect::Flush(db) => Some(Seen::Flush(db, flushed.take())),
            Effect::Swap(first, second) => Some(Seen::Swap(first, second)),
        })
    };
    std::iter::from_fn(move || match moved.take() {
        Some(deletion) => Some(Ok(deletion)),
        None => Some(effects.next()?.and_then(|effect| see(effect, &mut moved))),
    })
}

/// The value of one of a change's fields.
enum Detail<'a> {
    Null,
    Bytes(&'a [u8]),
    Number(i64),
    Id(StreamId),
    Strings(Items<'a>),
    Ids(Items<'a, StreamId>),
    /// Names and values, alternating.
    Pairs(Items<'a>),
    Fields(Items<'a, Field<'a>>),
    Scores(Items<'a, Scored<'a>>),
    Deliveries(Items<'a, Delivery>),
    Slots(&'a SlotSet),
}

use self::Detail::{Bytes, Id, Ids, Null, Number, Strings};

type Details<'a> = Vec<(&'static str, Detail<'a>)>;

fn number(value: impl TryInto<i64>) -> Detail<'static> {
    Number(value.try_into().unwrap_or(i64::MAX))
}

fn moment(time: Option<UnixMillis>) -> Detail<'static> {
    time.map_or(Null, |time| number(time.0))
}

fn database(db: DbIndex) -> Detail<'static> {
    db.number().map_or(Null, number)
}

impl Seen<'_> {
    pub fn write(&self, cursor: &Cursor, time: UnixMillis, is_last: bool, out: &mut Reply<'_>) {
        let (db, key, (op, details)) = match self {
            Seen::Key(place, change) => (database(place.db), Bytes(place.key), describe(change)),
            Seen::Copy { from, to } => {
                let (db, key) = from.map_or((Null, Null), |it| (database(it.db), Bytes(it.key)));
                (database(to.db), Bytes(to.key), ("copy", vec![("from", key), ("from_db", db)]))
            }
            Seen::Flush(db, slots) => {
                let slots = slots.as_ref().map_or(Null, Detail::Slots);
                (database(*db), Null, ("flush", vec![("slots", slots)]))
            }
            Seen::Swap(db, other) => {
                (database(*db), Null, ("swapdb", vec![("other_db", database(*other))]))
            }
            Seen::SnapshotBegins => (Null, Null, ("snapshot", Vec::new())),
            Seen::SnapshotEnds => (Null, Null, ("snapshot-end", Vec::new())),
        };
        let cursor = cursor.to_string();
        let common = [
            ("cursor", Bytes(cursor.as_bytes())),
            ("time", number(time.0)),
            ("op", Bytes(op.as_bytes())),
            ("db", db),
            ("key", key),
        ];
        out.map(common.len() + details.len() + 1);
        for (name, detail) in common.into_iter().chain(details) {
            out.bulk(name);
            detail.write(out);
        }
        out.bulk("last");
        out.boolean(is_last);
    }
}

/// A change is called what its keyspace notification is, where that says enough.
fn describe<'a>(change: &Change<'a>) -> (&'static str, Details<'a>) {
    let name = Event::of(change).name;
    match *change {
        Change::PutString { value, deadline } | Change::PutLabelled { value, deadline, .. } => {
            (name, vec![("value", Bytes(value)), ("expires_at", moment(deadline))])
        }
        Change::SetDeadline(deadline @ Some(_)) => (name, vec![("expires_at", moment(deadline))]),
        Change::SetDeadline(None) | Change::SetLabel(_) | Change::Delete(_) => (name, Vec::new()),
        Change::Edit(edit) => describe_edit(name, edit),
    }
}

fn describe_edit<'a>(name: &'static str, edit: Edit<'a>) -> (&'static str, Details<'a>) {
    let details = match edit {
        Edit::Splice { offset, bytes } => vec![("offset", number(offset)), ("value", Bytes(bytes))],
        Edit::ReplaceBytes { offset, removed, bytes } => {
            let range = [("offset", number(offset)), ("count", number(removed))];
            return ("splice", range.into_iter().chain([("value", Bytes(bytes))]).collect());
        }
        Edit::Push { elements, .. } => vec![("elements", Strings(elements))],
        Edit::Pop { count, .. } | Edit::PopScored { count, .. } => vec![("count", number(count))],
        Edit::Trim { front, back } => vec![("front", number(front)), ("back", number(back))],
        Edit::InsertElement { index, element } | Edit::SetElement { index, element } => {
            vec![("index", number(index)), ("element", Bytes(element))]
        }
        Edit::RemoveEqual { from, count, element } => {
            let count = i64::try_from(count).unwrap_or(i64::MAX);
            let count = if from == End::Back { -count } else { count };
            vec![("count", Number(count)), ("element", Bytes(element))]
        }
        Edit::AddMembers(members) | Edit::RemoveMembers(members) | Edit::RemoveScored(members) => {
            vec![("members", Strings(members))]
        }
        Edit::PutFields(fields) => vec![("fields", Detail::Fields(fields))],
        Edit::SetFieldDeadlines { names, deadline: deadline @ Some(_) } => {
            vec![("names", Strings(names)), ("expires_at", moment(deadline))]
        }
        Edit::SetFieldDeadlines { names, .. } | Edit::RemoveFields { names, .. } => {
            vec![("names", Strings(names))]
        }
        Edit::PutScores(scores) => vec![("scores", Detail::Scores(scores))],
        Edit::RemoveRanks { first, count } => {
            vec![("index", number(first)), ("count", number(count))]
        }
        Edit::Stream(edit) => return describe_stream_edit(name, edit),
    };
    (name, details)
}

fn describe_stream_edit<'a>(
    name: &'static str,
    edit: StreamEdit<'a>,
) -> (&'static str, Details<'a>) {
    let of = |group, consumer: Option<&'a [u8]>, rest: Details<'a>| {
        let consumer = consumer.map(|consumer| ("consumer", Bytes(consumer)));
        [("group", Bytes(group))].into_iter().chain(consumer).chain(rest).collect()
    };
    match edit {
        StreamEdit::Append(entry) => {
            (name, vec![("id", Id(entry.id)), ("fields", Detail::Pairs(entry.fields))])
        }
        StreamEdit::Trim(count) => (name, vec![("count", number(count))]),
        StreamEdit::Delete(ids) => (name, vec![("ids", Ids(ids))]),
        StreamEdit::SetHistory(history) => {
            let details = vec![
                ("id", Id(history.last_id)),
                ("max_deleted_id", Id(history.max_deleted_id)),
                ("entries_added", number(history.entries_added)),
            ];
            (name, details)
        }
        StreamEdit::PutGroup { group, progress } => {
            let read = progress.entries_read.map_or(Null, number);
            ("xgroup", of(group, None, vec![("id", Id(progress.last_id)), ("entries_read", read)]))
        }
        StreamEdit::RemoveGroup { group } => (name, of(group, None, Vec::new())),
        StreamEdit::PutConsumer { group, consumer, activity } => {
            let times =
                vec![("seen_at", number(activity.seen.0)), ("active_at", moment(activity.active))];
            ("xconsumer", of(group, Some(consumer), times))
        }
        StreamEdit::RemoveConsumer { group, consumer } => {
            (name, of(group, Some(consumer), Vec::new()))
        }
        StreamEdit::Deliver { group, consumer, deliveries } => {
            ("xclaim", of(group, Some(consumer), vec![("entries", Detail::Deliveries(deliveries))]))
        }
        StreamEdit::Acknowledge { group, ids } => {
            ("xack", of(group, None, vec![("ids", Ids(ids))]))
        }
    }
}

impl Detail<'_> {
    fn write(self, out: &mut Reply<'_>) {
        match self {
            Null => out.null(),
            Bytes(bytes) => out.bulk(bytes),
            Number(number) => out.integer(number),
            Id(id) => out.bulk(id.to_string()),
            Strings(items) => list(out, || items.iter(), |out, it| out.bulk(it)),
            Ids(ids) => list(out, || ids.iter(), |out, id| Id(id).write(out)),
            Detail::Pairs(items) => {
                let pairs = || items.iter().step_by(2).zip(items.iter().skip(1).step_by(2));
                list(out, pairs, |out, (name, value)| tuple(out, [Bytes(name), Bytes(value)]));
            }
            Detail::Fields(fields) => list(
                out,
                || fields.iter(),
                |out, it| tuple(out, [Bytes(it.name), Bytes(it.value), moment(it.deadline)]),
            ),
            Detail::Scores(scores) => list(
                out,
                || scores.iter(),
                |out, it| {
                    out.array(2);
                    out.bulk(it.member);
                    out.double(it.score);
                },
            ),
            Detail::Deliveries(deliveries) => list(
                out,
                || deliveries.iter(),
                |out, it| tuple(out, [Id(it.id), number(it.time.0), number(it.count)]),
            ),
            Detail::Slots(slots) => list(
                out,
                || slots.ranges().into_iter(),
                |out, it| tuple(out, [it.start(), it.end()].map(|slot| number(slot.number()))),
            ),
        }
    }
}

fn list<I: Iterator>(
    out: &mut Reply<'_>,
    items: impl Fn() -> I,
    write: impl Fn(&mut Reply<'_>, I::Item),
) {
    out.array(items().count());
    items().for_each(|item| write(out, item));
}

fn tuple<const N: usize>(out: &mut Reply<'_>, details: [Detail<'_>; N]) {
    out.array(N);
    details.into_iter().for_each(|detail| detail.write(out));
}
