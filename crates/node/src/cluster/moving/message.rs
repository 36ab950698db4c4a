//! What the leaders on the two sides of a move say to each other.

use bytes::Bytes;
use cluster::GroupId;
use consensus::Lane;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{SlotSet, UnixMillis};

use super::ownership::Attempt;
use crate::feed::Lineage;

#[derive(Clone, Debug)]
pub(crate) struct MoveMessage {
    pub(super) attempt: Attempt,
    pub(super) body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    /// An attempt's parcel number zero. It names the slots.
    Begin(SlotSet),
    /// An urgent one is sent while its slots are paused.
    Parcel {
        number: u64,
        is_urgent: bool,
        effects: Bytes,
    },
    /// So many parcels have committed, by `index`.
    Stored {
        parcels: u64,
        index: u64,
    },
    /// The attempt cannot go on.
    Refused,
    /// The source's cession has committed, by `index`.
    Adopt {
        from: GroupId,
        slots: SlotSet,
        index: u64,
        time: UnixMillis,
        lineage: Lineage,
    },
    Adopted {
        time: UnixMillis,
    },
}

impl MoveMessage {
    pub fn lane(&self) -> Lane {
        match self.body {
            Body::Begin(_) | Body::Parcel { .. } => Lane::Bulk,
            _ => Lane::Requests,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        if let Body::Parcel { effects, .. } = &self.body { effects.len() } else { 0 }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.attempt.encode(out);
        match &self.body {
            Body::Begin(slots) => {
                out.push(0);
                slots.encode(out);
            }
            Body::Parcel { number, is_urgent, effects } => {
                out.extend([1, u8::from(*is_urgent)]);
                out.put_number(*number);
                out.put_bytes(effects);
            }
            Body::Stored { parcels, index } => {
                out.push(2);
                [*parcels, *index].into_iter().for_each(|it| out.put_number(it));
            }
            Body::Refused => out.push(3),
            Body::Adopt { from, slots, index, time, lineage } => {
                out.push(4);
                [from.0.into(), *index, time.0].into_iter().for_each(|it| out.put_number(it));
                slots.encode(out);
                lineage.encode(out);
            }
            Body::Adopted { time } => {
                out.push(5);
                out.put_number(time.0);
            }
        }
    }

    /// The message shares `frame`'s memory.
    pub fn decode(r: &mut Reader<'_>, frame: &Bytes) -> Result<MoveMessage, Malformed> {
        let attempt = Attempt::decode(r)?;
        let body = match r.byte()? {
            0 => Body::Begin(SlotSet::decode(r)?),
            1 => Body::Parcel {
                is_urgent: r.flag()?,
                number: r.number()?,
                effects: frame.slice_ref(r.bytes()?),
            },
            2 => Body::Stored { parcels: r.number()?, index: r.number()? },
            3 => Body::Refused,
            4 => Body::Adopt {
                from: GroupId(r.narrow()?),
                index: r.number()?,
                time: UnixMillis(r.number()?),
                slots: SlotSet::decode(r)?,
                lineage: Lineage::decode(r)?,
            },
            5 => Body::Adopted { time: UnixMillis(r.number()?) },
            _ => return Err(Malformed),
        };
        Ok(MoveMessage { attempt, body })
    }
}
