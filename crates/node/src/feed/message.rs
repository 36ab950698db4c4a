//! What a reader's node asks of a group's replica, which may be its own.

use bytes::Bytes;
use consensus::Lane;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{SlotSet, UnixMillis};

use super::Cut;
use super::cursor::Part;
use super::lineage::Lineage;
use super::subscriptions::{Petition, Subscription};

const BULK_BYTES: usize = 32 << 10;

/// A question is sent again under the same serial until it is answered.
#[derive(Clone, Debug)]
pub(crate) enum FeedMessage {
    Question(u64, Question),
    Answer(u64, Answer),
}

#[derive(Clone, Debug)]
pub(crate) enum Question {
    /// An index that covers every write acknowledged so far.
    End,
    /// That, and where a reader may begin.
    Bounds,
    /// Some committed entries from this index on. It waits a while for the first.
    Entries(u64),
    Snapshot,
    Part {
        hold: u64,
        part: Part,
    },
    /// Says that a snapshot is still being read, or no longer. It has no answer.
    Keep {
        hold: u64,
        is_wanted: bool,
    },
    Subscriptions(Petition),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    /// The answer is yet to come.
    Working,
    /// Another replica may do better.
    Declined,
    /// This replica no longer has it.
    Gone,
    /// The text of an error for the client.
    Refused(Vec<u8>),
    End(u64),
    Bounds {
        first: u64,
        last: u64,
        lineage: Lineage,
    },
    /// With their terms.
    Entries(Vec<(u64, Bytes)>),
    Snapshot {
        hold: u64,
        index: u64,
        time: UnixMillis,
        cut: Cut,
    },
    Part {
        effects: Bytes,
        time: UnixMillis,
        next: Option<Part>,
    },
    Subscriptions(Vec<Subscription>),
}

impl FeedMessage {
    /// What a reader that is far behind fetches holds up nobody's requests.
    pub fn lane(&self) -> Lane {
        if self.payload_bytes() > BULK_BYTES { Lane::Bulk } else { Lane::Requests }
    }

    pub fn payload_bytes(&self) -> usize {
        match self {
            FeedMessage::Answer(_, Answer::Entries(entries)) => {
                entries.iter().map(|(_, records)| records.len()).sum()
            }
            FeedMessage::Answer(_, Answer::Part { effects, .. }) => effects.len(),
            _ => 0,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            FeedMessage::Question(serial, question) => question.encode(head(out, 0, [*serial])),
            FeedMessage::Answer(serial, answer) => answer.encode(head(out, 1, [*serial])),
        }
    }

    pub fn decode(frame: &Bytes) -> Result<FeedMessage, Malformed> {
        let r = &mut Reader(frame);
        Ok(match r.flag()? {
            false => FeedMessage::Question(r.number()?, Question::decode(r)?),
            true => FeedMessage::Answer(r.number()?, Answer::decode(r, frame)?),
        })
    }
}

impl Question {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Question::End => out.push(0),
            Question::Bounds => out.push(1),
            Question::Entries(first) => _ = head(out, 2, [first]),
            Question::Snapshot => out.push(3),
            Question::Part { hold, part } => part.encode(head(out, 4, [hold])),
            Question::Keep { hold, is_wanted } => head(out, 5, [hold]).push(is_wanted.into()),
            Question::Subscriptions(ref petition) => petition.encode(head(out, 6, [])),
        }
    }

    fn decode(r: &mut Reader<'_>) -> Result<Question, Malformed> {
        Ok(match r.byte()? {
            0 => Question::End,
            1 => Question::Bounds,
            2 => Question::Entries(r.number()?),
            3 => Question::Snapshot,
            4 => Question::Part { hold: r.number()?, part: Part::decode(r)? },
            5 => Question::Keep { hold: r.number()?, is_wanted: r.flag()? },
            6 => Question::Subscriptions(Petition::decode(r)?),
            _ => return Err(Malformed),
        })
    }
}

impl Answer {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Answer::Working => out.push(0),
            Answer::Declined => out.push(1),
            Answer::Gone => out.push(2),
            Answer::Refused(text) => head(out, 3, []).put_bytes(text),
            Answer::End(index) => _ = head(out, 4, [*index]),
            Answer::Bounds { first, last, lineage } => {
                lineage.encode(head(out, 5, [*first, *last]))
            }
            Answer::Entries(entries) => {
                head(out, 6, [entries.len() as u64]);
                for (term, records) in entries {
                    out.put_number(*term);
                    out.put_bytes(records);
                }
            }
            Answer::Snapshot { hold, index, time, cut } => {
                cut.owned.encode(head(out, 7, [*hold, *index, time.0]));
                cut.lineage.encode(out);
            }
            Answer::Part { effects, time, next } => {
                head(out, 8, [time.0]).put_bytes(effects);
                out.push(next.is_some().into());
                next.iter().for_each(|next| next.encode(out));
            }
            Answer::Subscriptions(all) => {
                head(out, 9, [all.len() as u64]);
                for subscription in all {
                    out.put_bytes(&subscription.name);
                    out.put_bytes(&subscription.stored());
                }
            }
        }
    }

    fn decode(r: &mut Reader<'_>, frame: &Bytes) -> Result<Answer, Malformed> {
        Ok(match r.byte()? {
            0 => Answer::Working,
            1 => Answer::Declined,
            2 => Answer::Gone,
            3 => Answer::Refused(r.bytes()?.to_vec()),
            4 => Answer::End(r.number()?),
            5 => Answer::Bounds {
                first: r.number()?,
                last: r.number()?,
                lineage: Lineage::decode(r)?,
            },
            6 => Answer::Entries(r.list(|r| Ok((r.number()?, frame.slice_ref(r.bytes()?))))?),
            7 => Answer::Snapshot {
                hold: r.number()?,
                index: r.number()?,
                time: UnixMillis(r.number()?),
                cut: Cut { owned: SlotSet::decode(r)?, lineage: Lineage::decode(r)? },
            },
            8 => Answer::Part {
                time: UnixMillis(r.number()?),
                effects: frame.slice_ref(r.bytes()?),
                next: r.flag()?.then(|| Part::decode(r)).transpose()?,
            },
            9 => Answer::Subscriptions(r.list(|r| Subscription::decode(r.bytes()?, r.bytes()?))?),
            _ => return Err(Malformed),
        })
    }
}

/// Writes a tag and the numbers after it.
fn head<const N: usize>(out: &mut Vec<u8>, tag: u8, numbers: [u64; N]) -> &mut Vec<u8> {
    out.push(tag);
    numbers.into_iter().for_each(|number| out.put_number(number));
    out
}
