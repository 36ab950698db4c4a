//! What nodes say to each other. A node sends itself the same orders as it sends to a leader.

use std::time::Duration;

use bytes::Bytes;
use consensus::{Lane, Probe, Waybill};
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{DbIndex, EventClasses};
use wire::Protocol;

use crate::access::Author;
use crate::channels::{Census, Topic};
use crate::cluster::{ClusterMessage, MoveMessage};
use crate::feed::FeedMessage;
use crate::worker::ScriptKind;

/// Names an order, among those of its origin.
///
/// A slot has one order under way at a time, and its serials only rise, across restarts too. The
/// leader therefore needs to remember one receipt for each slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OrderId {
    pub worker: u32,
    pub slot: u32,
    pub serial: u64,
}

/// A key under WATCH, and the token that the leader gave for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Watch {
    pub db: DbIndex,
    pub key: Vec<u8>,
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Run a pipeline, or as much of it as one answer holds.
    Run,
    /// Give a token for each key of a WATCH, as numbers.
    Watch,
    /// Run a transaction. The replies are a flag that says whether it ran, and then those of its
    /// commands on data, each as bytes.
    Exec(Vec<Watch>),
    /// Run one command, once it has something to take.
    Block,
    /// Take such a command back, if it has not run. The replies are then for no request.
    Withdraw,
    /// Run SCRIPT KILL or FUNCTION KILL, which cannot wait for locks.
    Kill,
    /// Change the users as the origin's settings ask. It is no client's.
    Errand,
}

/// Requests from one connection, for the leader to run.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub id: OrderId,
    pub purpose: Purpose,
    pub db: DbIndex,
    pub protocol: Protocol,
    pub has_scripts: bool,
    /// Its connection's id on its origin.
    pub client: u64,
    pub author: Author,
    /// Whether the replies are to name the keys that were read.
    pub tracks_reads: bool,
    /// In RESP.
    pub requests: Bytes,
}

/// The committed replies to the first `requests` of an order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replies {
    pub requests: usize,
    pub bytes: Bytes,
    /// Whether they outgrew the limit on a reply, and so were left out.
    pub overflowed: bool,
    pub read: KeysRead,
}

/// What an order read for a client that caches.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeysRead {
    pub keys: Vec<Vec<u8>>,
    /// Whether there were more than could be named.
    pub is_partial: bool,
}

/// A command that waits at the leader.
#[derive(Clone, Debug)]
pub(crate) struct Blocked {
    pub timeout: Option<Duration>,
    /// What to send from now on, to this leader or the next.
    pub request: Bytes,
}

#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    /// This attempt did nothing.
    Refused,
    /// Likewise, because a script has run for too long.
    Busy(ScriptKind),
    /// Likewise, because it could not meet the latency target.
    Overloaded,
    /// Likewise, because its tenant is over a cap for this much longer.
    Capped(Duration),
    Blocked(Blocked),
    Done(Replies),
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub id: OrderId,
    pub verdict: Verdict,
    /// The leader's commit index, which covers the order.
    pub committed: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Consensus(consensus::Message),
    Order(Order),
    Answer(Answer),
    Subscribers(Census),
    Cluster(Box<ClusterMessage>),
    Probe(Box<Probe>),
    /// Only ever the outermost.
    Routed(Waybill, Box<Content>),
    Move(Box<MoveMessage>),
    Feed(Box<FeedMessage>),
}

/// A message between nodes, opaque to what carries it.
#[derive(Clone, Debug)]
pub struct PeerMessage(pub(crate) Content);

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        self.0.lane()
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// As a peer that speaks this version of the protocol can take it, if it can.
    pub fn for_version(self, version: u64) -> Option<PeerMessage> {
        match self.0 {
            content if content.version() <= version => Some(PeerMessage(content)),
            Content::Routed(waybill, content) if waybill.is_direct() => {
                PeerMessage(*content).for_version(version)
            }
            _ => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }

    /// For what an envelope holds, which is never another, nor anything of the mesh's.
    pub(crate) fn decode_inner(frame: &Bytes) -> Result<PeerMessage, Malformed> {
        match frame.first() {
            Some(8 | 20) => Err(Malformed),
            _ => Content::decode(frame).map(PeerMessage),
        }
    }

    /// The message shares `frame`'s memory.
    pub fn decode(frame: &Bytes) -> Result<PeerMessage, Malformed> {
        let r = &mut Reader(frame);
        Ok(PeerMessage(match r.byte()? {
            21 => {
                let waybill = Waybill::decode(r)?;
                Content::Routed(waybill, Box::new(Content::decode(&frame.slice_ref(r.0))?))
            }
            _ => Content::decode(frame)?,
        }))
    }
}

impl Content {
    /// The first version of the peer protocol that has it.
    fn version(&self) -> u64 {
        match self {
            Content::Consensus(message) => message.version(),
            Content::Order(_) | Content::Answer(_) | Content::Subscribers(_) => 1,
            Content::Routed(_, content) => content.version().max(2),
            _ => 2,
        }
    }

    pub fn lane(&self) -> Lane {
        match self {
            Content::Probe(_) => Lane::Heartbeat,
            Content::Routed(_, content) => content.lane(),
            Content::Consensus(message) => message.lane(),
            Content::Cluster(message) => message.lane(),
            Content::Move(message) => message.lane(),
            Content::Feed(message) => message.lane(),
            _ => Lane::Requests,
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Content::Probe(probe) => probe.bytes(),
                Content::Routed(_, content) => content.bytes(),
                Content::Consensus(message) => message.payload_bytes(),
                Content::Order(order) => order.requests.len(),
                Content::Answer(Answer { verdict: Verdict::Done(replies), .. }) => {
                    replies.bytes.len() + replies.read.keys.iter().map(Vec::len).sum::<usize>()
                }
                Content::Answer(_) => 0,
                Content::Cluster(message) => message.bytes(),
                Content::Move(message) => message.payload_bytes(),
                Content::Feed(message) => message.payload_bytes(),
                Content::Subscribers(census) => {
                    census.counts.iter().map(|(_, name, _)| name.len()).sum()
                }
            }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Content::Probe(probe) => {
                out.push(20);
                probe.encode(out);
            }
            Content::Routed(waybill, content) => {
                out.push(21);
                waybill.encode(out);
                content.encode(out);
            }
            Content::Consensus(message) => {
                out.push(0);
                message.encode(out);
            }
            Content::Order(order) => {
                out.push(1);
                order.encode(out);
            }
            Content::Answer(answer) => {
                out.push(2);
                answer.encode(out);
            }
            Content::Cluster(message) => {
                out.push(8);
                message.encode(out);
            }
            Content::Feed(message) => {
                out.push(10);
                message.encode(out);
            }
            Content::Move(message) => {
                out.push(9);
                message.encode(out);
            }
            Content::Subscribers(Census { is_complete, classes, counts }) => {
                out.extend([3, u8::from(*is_complete)]);
                out.put_number(classes.bits().into());
                out.put_number(counts.len() as u64);
                for (topic, name, count) in counts {
                    out.push(*topic as u8);
                    out.put_bytes(name);
                    out.put_number((*count).into());
                }
            }
        }
    }

    /// Anything but [`Content::Routed`].
    pub fn decode(frame: &Bytes) -> Result<Content, Malformed> {
        let r = &mut Reader(frame);
        Ok(match r.byte()? {
            0 => Content::Consensus(consensus::Message::decode(&frame.slice(1..))?),
            1 => Content::Order(Order::decode(r, frame)?),
            2 => Content::Answer(Answer::decode(r, frame)?),
            3 => Content::Subscribers(Census {
                is_complete: r.flag()?,
                classes: EventClasses::from_bits_retain(r.narrow()?),
                counts: r.list(|r| {
                    let topic = *Topic::ALL.get(usize::from(r.byte()?)).ok_or(Malformed)?;
                    Ok((topic, r.bytes()?.to_vec(), r.narrow()?))
                })?,
            }),
            9 => Content::Move(Box::new(MoveMessage::decode(r, frame)?)),
            10 => Content::Feed(Box::new(FeedMessage::decode(&frame.slice(1..))?)),
            8 => Content::Cluster(Box::new(ClusterMessage::decode(&frame.slice(1..))?)),
            20 => Content::Probe(Box::new(Probe::decode(r)?)),
            _ => return Err(Malformed),
        })
    }
}

impl OrderId {
    fn encode(self, out: &mut Vec<u8>) {
        [self.worker.into(), self.slot.into(), self.serial]
            .into_iter()
            .for_each(|n| out.put_number(n));
    }

    fn decode(r: &mut Reader<'_>) -> Result<OrderId, Malformed> {
        Ok(OrderId { worker: r.narrow()?, slot: r.narrow()?, serial: r.number()? })
    }
}

impl Order {
    fn encode(&self, out: &mut Vec<u8>) {
        self.id.encode(out);
        match &self.purpose {
            Purpose::Run => out.push(0),
            Purpose::Watch => out.push(1),
            Purpose::Exec(watches) => {
                out.push(2);
                out.put_number(watches.len() as u64);
                for Watch { db, key, token } in watches {
                    db.encode(out);
                    out.put_bytes(key);
                    out.put_number(*token);
                }
            }
            Purpose::Block => out.push(3),
            Purpose::Withdraw => out.push(4),
            Purpose::Kill => out.push(5),
            Purpose::Errand => out.push(6),
        }
        self.db.encode(out);
        out.extend([self.protocol as u8, u8::from(self.has_scripts)]);
        out.put_number(self.client);
        self.author.encode(out);
        out.push(self.tracks_reads.into());
        out.put_bytes(&self.requests);
    }

    fn decode(r: &mut Reader<'_>, frame: &Bytes) -> Result<Order, Malformed> {
        let watch = |r: &mut Reader<'_>| {
            Ok(Watch { db: DbIndex::decode(r)?, key: r.bytes()?.to_vec(), token: r.number()? })
        };
        Ok(Order {
            id: OrderId::decode(r)?,
            purpose: match r.byte()? {
                0 => Purpose::Run,
                1 => Purpose::Watch,
                2 => Purpose::Exec(r.list(watch)?),
                3 => Purpose::Block,
                4 => Purpose::Withdraw,
                5 => Purpose::Kill,
                6 => Purpose::Errand,
                _ => return Err(Malformed),
            },
            db: DbIndex::decode(r)?,
            protocol: *[Protocol::Resp2, Protocol::Resp3, Protocol::Memcached]
                .get(usize::from(r.byte()?))
                .ok_or(Malformed)?,
            has_scripts: r.flag()?,
            client: r.number()?,
            author: Author::decode(r)?,
            tracks_reads: r.flag()?,
            requests: frame.slice_ref(r.bytes()?),
        })
    }
}

impl Answer {
    fn encode(&self, out: &mut Vec<u8>) {
        self.id.encode(out);
        out.put_number(self.committed);
        match &self.verdict {
            Verdict::Refused => out.push(0),
            Verdict::Busy(kind) => out.extend([3, u8::from(*kind == ScriptKind::Function)]),
            Verdict::Overloaded => out.push(4),
            Verdict::Capped(time) => {
                out.push(5);
                out.put_number(time.as_millis().min(u32::MAX.into()) as u64);
            }
            Verdict::Done(replies) => {
                out.push(1);
                replies.encode(out);
            }
            Verdict::Blocked(Blocked { timeout, request }) => {
                out.push(2);
                out.put_number(timeout.map_or(0, |timeout| timeout.as_millis() as u64));
                out.put_bytes(request);
            }
        }
    }

    fn decode(r: &mut Reader<'_>, frame: &Bytes) -> Result<Answer, Malformed> {
        Ok(Answer {
            id: OrderId::decode(r)?,
            committed: r.number()?,
            verdict: match r.byte()? {
                0 => Verdict::Refused,
                3 => Verdict::Busy(if r.flag()? { ScriptKind::Function } else { ScriptKind::Eval }),
                4 => Verdict::Overloaded,
                5 => Verdict::Capped(Duration::from_millis(r.narrow::<u32>()?.into())),
                1 => Verdict::Done(Replies::decode(r, |bytes| frame.slice_ref(bytes))?),
                2 => Verdict::Blocked(Blocked {
                    timeout: Some(Duration::from_millis(r.number()?))
                        .filter(|timeout| !timeout.is_zero()),
                    request: frame.slice_ref(r.bytes()?),
                }),
                _ => return Err(Malformed),
            },
        })
    }
}

impl Replies {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_number(self.requests as u64);
        out.push(self.overflowed.into());
        out.put_bytes(&self.bytes);
        out.push(self.read.is_partial.into());
        out.put_number(self.read.keys.len() as u64);
        self.read.keys.iter().for_each(|key| out.put_bytes(key));
    }

    pub fn decode(
        r: &mut Reader<'_>,
        keep: impl FnOnce(&[u8]) -> Bytes,
    ) -> Result<Replies, Malformed> {
        Ok(Replies {
            requests: r.narrow()?,
            overflowed: r.flag()?,
            bytes: keep(r.bytes()?),
            read: KeysRead { is_partial: r.flag()?, keys: r.list(|r| Ok(r.bytes()?.to_vec()))? },
        })
    }
}
