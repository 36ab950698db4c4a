//! What nodes say to each other.

use bytes::Bytes;
use consensus::Lane;
use keyspace::DbIndex;
use keyspace::codec::{Malformed, Put, Reader};
use wire::Protocol;

/// Names a batch of forwarded requests, among those of its origin.
///
/// A slot has one batch under way at a time, and its serials only rise, across restarts too. The
/// leader therefore needs to remember one receipt for each slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchId {
    pub worker: u32,
    pub slot: u32,
    pub serial: u64,
}

/// Requests on data, from one connection, for the leader to run.
#[derive(Clone, Debug)]
pub(crate) struct Forward {
    pub id: BatchId,
    pub db: DbIndex,
    pub protocol: Protocol,
    /// In RESP.
    pub requests: Bytes,
}

/// The committed replies to the first `requests` of a batch.
#[derive(Clone, Debug)]
pub(crate) struct Replies {
    pub requests: usize,
    pub bytes: Bytes,
    /// Whether they outgrew the limit on a reply, and so were left out.
    pub overflowed: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub id: BatchId,
    /// None if this attempt did nothing.
    pub replies: Option<Replies>,
    /// The leader's commit index, which covers the batch.
    pub committed: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Consensus(consensus::Message),
    Forward(Forward),
    Answer(Answer),
}

/// A message between nodes, opaque to what carries it.
#[derive(Clone, Debug)]
pub struct PeerMessage(pub(crate) Content);

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        match &self.0 {
            Content::Consensus(message) => message.lane(),
            Content::Forward(_) | Content::Answer(_) => Lane::Requests,
        }
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Content::Consensus(message) => message.payload_bytes(),
                Content::Forward(forward) => forward.requests.len(),
                Content::Answer(answer) => answer.replies.as_ref().map_or(0, |r| r.bytes.len()),
            }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Content::Consensus(message) => {
                out.push(0);
                message.encode(out);
            }
            Content::Forward(Forward { id, db, protocol, requests }) => {
                out.push(1);
                id.encode(out);
                db.encode(out);
                out.push((*protocol == Protocol::Resp3).into());
                out.put_bytes(requests);
            }
            Content::Answer(Answer { id, replies, committed }) => {
                out.push(2);
                id.encode(out);
                out.put_number(*committed);
                out.push(replies.is_some().into());
                replies.iter().for_each(|replies| replies.encode(out));
            }
        }
    }

    /// The message shares `frame`'s memory.
    pub fn decode(frame: &Bytes) -> Result<PeerMessage, Malformed> {
        let r = &mut Reader(frame);
        Ok(PeerMessage(match r.byte()? {
            0 => Content::Consensus(consensus::Message::decode(&frame.slice(1..))?),
            1 => Content::Forward(Forward {
                id: BatchId::decode(r)?,
                db: DbIndex::decode(r)?,
                protocol: if r.flag()? { Protocol::Resp3 } else { Protocol::Resp2 },
                requests: frame.slice_ref(r.bytes()?),
            }),
            2 => Content::Answer(Answer {
                id: BatchId::decode(r)?,
                committed: r.number()?,
                replies: r
                    .flag()?
                    .then(|| Replies::decode(r, |b| frame.slice_ref(b)))
                    .transpose()?,
            }),
            _ => return Err(Malformed),
        }))
    }
}

impl BatchId {
    fn encode(self, out: &mut Vec<u8>) {
        [self.worker.into(), self.slot.into(), self.serial]
            .into_iter()
            .for_each(|n| out.put_number(n));
    }

    fn decode(r: &mut Reader<'_>) -> Result<BatchId, Malformed> {
        Ok(BatchId { worker: r.narrow()?, slot: r.narrow()?, serial: r.number()? })
    }
}

impl Replies {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_number(self.requests as u64);
        out.push(self.overflowed.into());
        out.put_bytes(&self.bytes);
    }

    pub fn decode(
        r: &mut Reader<'_>,
        keep: impl FnOnce(&[u8]) -> Bytes,
    ) -> Result<Replies, Malformed> {
        Ok(Replies { requests: r.narrow()?, overflowed: r.flag()?, bytes: keep(r.bytes()?) })
    }
}
