//! The vocabulary of changes to a stream, and its stored form.

use triomphe::Arc;

use super::{Activity, Delivery, Group, Progress, Stream, StreamEntry, StreamHistory, StreamId};
use crate::UnixMillis;
use crate::codec::{Malformed, Put, Reader};
use crate::effect::{decode_deadline, encode_deadline};
use crate::value::{Big, Draft, ItemBuffer, Items, REBUILD_BYTES};

/// The groups and consumers that it names exist, unless it is the one that puts them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamEdit<'a> {
    /// Adds an entry after all others. It becomes the last ID, and counts as added.
    Append(StreamEntry<'a>),
    /// Removes that many of the oldest entries.
    Trim(usize),
    /// Removes entries, and raises the greatest deleted ID to theirs.
    Delete(Items<'a, StreamId>),
    SetHistory(StreamHistory),
    PutGroup {
        group: &'a [u8],
        progress: Progress,
    },
    RemoveGroup {
        group: &'a [u8],
    },
    PutConsumer {
        group: &'a [u8],
        consumer: &'a [u8],
        activity: Activity,
    },
    /// Removes a consumer and what is pending for it.
    RemoveConsumer {
        group: &'a [u8],
        consumer: &'a [u8],
    },
    /// Makes entries pending for a consumer, and for no other of its group.
    Deliver {
        group: &'a [u8],
        consumer: &'a [u8],
        deliveries: Items<'a, Delivery>,
    },
    Acknowledge {
        group: &'a [u8],
        ids: Items<'a, StreamId>,
    },
}

// Stored tags: never change or reuse one.
const APPEND: u8 = 0;
const TRIM: u8 = 1;
const DELETE: u8 = 2;
const SET_HISTORY: u8 = 3;
const PUT_GROUP: u8 = 4;
const REMOVE_GROUP: u8 = 5;
const PUT_CONSUMER: u8 = 6;
const REMOVE_CONSUMER: u8 = 7;
const DELIVER: u8 = 8;
const ACKNOWLEDGE: u8 = 9;

impl<'a> StreamEdit<'a> {
    pub(crate) fn changes_entries(&self) -> bool {
        matches!(self, StreamEdit::Append(_) | StreamEdit::Trim(_) | StreamEdit::Delete(_))
    }

    #[inline]
    pub(in crate::value) fn apply(self, draft: &mut Draft) {
        if let Draft::Packed(..) = draft {
            *draft = Draft::Big(Big::Stream(Arc::default()));
        }
        let Draft::Big(Big::Stream(stream)) = draft else {
            unreachable!("the edit's kind was checked")
        };
        Arc::make_mut(stream).apply(self);
    }

    #[inline]
    pub(in crate::value) fn encode(self, out: &mut Vec<u8>) {
        match self {
            StreamEdit::Append(StreamEntry { id, fields }) => {
                id.encode(head(out, APPEND, []));
                fields.encode(out);
            }
            StreamEdit::Trim(count) => head(out, TRIM, []).put_number(count as u64),
            StreamEdit::Delete(ids) => ids.encode(head(out, DELETE, [])),
            StreamEdit::SetHistory(history) => {
                history.last_id.encode(head(out, SET_HISTORY, []));
                history.max_deleted_id.encode(out);
                out.put_number(history.entries_added);
            }
            StreamEdit::PutGroup { group, progress } => {
                progress.last_id.encode(head(out, PUT_GROUP, [group]));
                out.put_number(progress.entries_read.map_or(0, |read| read.saturating_add(1)));
            }
            StreamEdit::RemoveGroup { group } => _ = head(out, REMOVE_GROUP, [group]),
            StreamEdit::PutConsumer { group, consumer, activity } => {
                head(out, PUT_CONSUMER, [group, consumer]).put_number(activity.seen.0);
                encode_deadline(activity.active, out);
            }
            StreamEdit::RemoveConsumer { group, consumer } => {
                head(out, REMOVE_CONSUMER, [group, consumer]);
            }
            StreamEdit::Deliver { group, consumer, deliveries } => {
                deliveries.encode(head(out, DELIVER, [group, consumer]));
            }
            StreamEdit::Acknowledge { group, ids } => ids.encode(head(out, ACKNOWLEDGE, [group])),
        }
    }

    pub(in crate::value) fn decode(r: &mut Reader<'a>) -> Result<StreamEdit<'a>, Malformed> {
        Ok(match r.byte()? {
            APPEND => StreamEdit::Append(StreamEntry {
                id: StreamId::decode(r)?,
                fields: Items::decode(r)?,
            }),
            TRIM => StreamEdit::Trim(r.narrow()?),
            DELETE => StreamEdit::Delete(Items::decode(r)?),
            SET_HISTORY => StreamEdit::SetHistory(StreamHistory {
                last_id: StreamId::decode(r)?,
                max_deleted_id: StreamId::decode(r)?,
                entries_added: r.number()?,
            }),
            PUT_GROUP => StreamEdit::PutGroup {
                group: r.bytes()?,
                progress: Progress {
                    last_id: StreamId::decode(r)?,
                    entries_read: r.number()?.checked_sub(1),
                },
            },
            REMOVE_GROUP => StreamEdit::RemoveGroup { group: r.bytes()? },
            PUT_CONSUMER => StreamEdit::PutConsumer {
                group: r.bytes()?,
                consumer: r.bytes()?,
                activity: Activity { seen: UnixMillis(r.number()?), active: decode_deadline(r)? },
            },
            REMOVE_CONSUMER => {
                StreamEdit::RemoveConsumer { group: r.bytes()?, consumer: r.bytes()? }
            }
            DELIVER => StreamEdit::Deliver {
                group: r.bytes()?,
                consumer: r.bytes()?,
                deliveries: Items::decode(r)?,
            },
            ACKNOWLEDGE => StreamEdit::Acknowledge { group: r.bytes()?, ids: Items::decode(r)? },
            _ => return Err(Malformed),
        })
    }
}

/// Writes a tag and the names after it.
#[inline]
fn head<'o, const N: usize>(out: &'o mut Vec<u8>, tag: u8, names: [&[u8]; N]) -> &'o mut Vec<u8> {
    out.push(tag);
    names.into_iter().for_each(|name| out.put_bytes(name));
    out
}

impl Stream {
    /// For a stream that is not stored. [`crate::Db::edit`] changes one that is.
    #[inline]
    pub fn apply(&mut self, edit: StreamEdit<'_>) {
        match edit {
            StreamEdit::Append(StreamEntry { id, fields }) => {
                let end = self.len();
                self.entries.splice(end..end, Some(&[&id.to_bytes(), fields.stored_bytes()]));
                self.history.last_id = id;
                self.history.entries_added = self.history.entries_added.saturating_add(1);
            }
            StreamEdit::Trim(count) => self.entries.splice(0..count, None),
            StreamEdit::Delete(ids) => ids.iter().for_each(|id| {
                self.entries.splice(super::ranks_of(&self.entries, &[], id..=id), None);
                self.history.max_deleted_id = self.history.max_deleted_id.max(id);
            }),
            StreamEdit::SetHistory(history) => self.history = history,
            StreamEdit::PutGroup { group, progress } => {
                if !self.groups.contains_key(group) {
                    self.group_bytes += group.len() + Group::default().bytes();
                    self.groups.insert(group.into(), Arc::default());
                }
                self.edit_group(group, |group| group.progress = progress);
            }
            StreamEdit::RemoveGroup { group } => {
                self.group_bytes -=
                    self.groups.remove(group).map_or(0, |old| group.len() + old.bytes());
            }
            StreamEdit::PutConsumer { group, consumer, activity } => {
                self.edit_group(group, |group| group.put_consumer(consumer, activity));
            }
            StreamEdit::RemoveConsumer { group, consumer } => {
                self.edit_group(group, |group| group.remove_consumer(consumer));
            }
            StreamEdit::Deliver { group, consumer, deliveries } => {
                self.edit_group(group, |group| group.deliver(consumer, deliveries.iter()));
            }
            StreamEdit::Acknowledge { group, ids } => {
                self.edit_group(group, |group| ids.iter().for_each(|id| group.acknowledge(id)));
            }
        }
    }

    /// Gives the edits, each of bounded size, that build it from nothing.
    pub fn rebuild(&self, emit: &mut dyn FnMut(StreamEdit<'_>)) {
        self.rebuild_entries(emit);
        self.rebuild_the_rest(emit);
    }

    pub(crate) fn rebuild_entries(&self, emit: &mut dyn FnMut(StreamEdit<'_>)) {
        self.iter().for_each(|entry| emit(StreamEdit::Append(entry)));
    }

    pub(crate) fn rebuild_the_rest(&self, emit: &mut dyn FnMut(StreamEdit<'_>)) {
        emit(StreamEdit::SetHistory(self.history));
        for (group, state) in self.groups() {
            emit(StreamEdit::PutGroup { group, progress: state.progress });
            for owner in state.consumers() {
                let (consumer, mut batch) = (owner.name, ItemBuffer::default());
                emit(StreamEdit::PutConsumer { group, consumer, activity: owner.activity });
                let mut pending = state.pending_for(owner, StreamId::ALL);
                while let Some(delivery) = pending.next() {
                    batch.push(delivery);
                    if batch.bytes() >= REBUILD_BYTES || pending.len() == 0 {
                        emit(StreamEdit::Deliver { group, consumer, deliveries: batch.items() });
                        batch.clear();
                    }
                }
            }
        }
    }

    fn edit_group(&mut self, name: &[u8], edit: impl FnOnce(&mut Group)) {
        let group = Arc::make_mut(self.groups.get_mut(name).expect("an edit's group exists"));
        self.group_bytes -= group.bytes();
        edit(group);
        self.group_bytes += group.bytes();
    }
}
