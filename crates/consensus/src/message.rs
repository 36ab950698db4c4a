//! What replicas say to each other. We encode Raft's messages ourselves: they are flat here, so
//! no peer's bytes reach a recursive parser.

use bytes::Bytes;
use keyspace::codec::{Malformed, Put, Reader};
use raft::prelude::{Message as RaftMessage, MessageType};
use storage::CheckpointId;

use crate::raft_store::{from_raft, to_raft};
use crate::{Member, NodeId, Vitals};

/// Each lane is a connection of its own, so that urgent messages never queue behind bulky ones.
/// Within a lane, messages may be lost but must stay in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Heartbeat,
    Log,
    /// Clients' requests on their way to the leader, and the answers.
    Requests,
    Bulk,
}

impl Lane {
    pub const ALL: [Lane; 4] = [Lane::Heartbeat, Lane::Log, Lane::Requests, Lane::Bulk];
}

/// How far one member has come, as the leader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub id: NodeId,
    /// The log is known to be on its disk up to here.
    pub synced: u64,
    pub reachable: bool,
}

/// A message between replicas, opaque to what carries it.
#[derive(Clone, Debug, PartialEq)]
pub struct Message(pub(crate) Body);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    Raft(Box<RaftMessage>),
    /// A node asks to be let in, or to have its record corrected.
    Announce(Member),
    /// The receiver is no longer a member.
    Removed,
    /// From the leader, so that any node can report on the group.
    Progress(Vec<Progress>),
    /// Asks the leader how far a follower must have applied to answer the reads up to `ticket`.
    ReadRequest {
        ticket: u64,
    },
    ReadIndex {
        ticket: u64,
        index: u64,
    },
    /// The leader's log no longer reaches back far enough; the receiver should fetch this.
    Offer {
        term: u64,
        checkpoint: CheckpointId,
        bytes: u64,
    },
    Fetch {
        checkpoint: CheckpointId,
        offset: u64,
    },
    Chunk {
        checkpoint: CheckpointId,
        offset: u64,
        data: Bytes,
    },
    /// The sender's flash is damaged, and it asks for a checkpoint at this index or later.
    Borrow {
        index: u64,
    },
    /// The answer: it may fetch this.
    Loan {
        checkpoint: CheckpointId,
        bytes: u64,
    },
    /// A voter's own vitals, and whether it wants another leader.
    Report {
        vitals: Vitals,
        objects: bool,
    },
    /// From the leader: those of all voters.
    Reports(Vec<(NodeId, Vitals)>),
}

/// The kinds that cross a link, by their number there.
const RAFT_KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

impl Message {
    pub fn lane(&self) -> Lane {
        use MessageType::{MsgAppend, MsgAppendResponse};
        match &self.0 {
            Body::Raft(raft) if matches!(raft.msg_type, MsgAppend | MsgAppendResponse) => Lane::Log,
            Body::Fetch { .. } | Body::Chunk { .. } => Lane::Bulk,
            _ => Lane::Heartbeat,
        }
    }

    /// The first version of the peer protocol that has it.
    pub fn version(&self) -> u64 {
        if matches!(self.0, Body::Report { .. } | Body::Reports(_)) { 2 } else { 1 }
    }

    /// The memory that it holds, leaving out what every message has.
    pub fn payload_bytes(&self) -> usize {
        match &self.0 {
            Body::Raft(raft) => raft.entries.iter().map(|entry| entry.data.len()).sum(),
            Body::Chunk { data, .. } => data.len(),
            _ => 0,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |numbers: &[u64]| numbers.iter().for_each(|&number| out.put_number(number));
        match &self.0 {
            Body::Raft(raft) => {
                put(&[0]);
                encode_raft(raft, out);
            }
            Body::Announce(member) => {
                put(&[1]);
                member.encode(out);
            }
            Body::Removed => put(&[2]),
            Body::Progress(members) => {
                put(&[3, members.len() as u64]);
                members
                    .iter()
                    .for_each(|each| put(&[each.id.0, each.synced, each.reachable.into()]));
            }
            Body::ReadRequest { ticket } => put(&[4, *ticket]),
            Body::ReadIndex { ticket, index } => put(&[5, *ticket, *index]),
            Body::Offer { term, checkpoint: id, bytes } => {
                put(&[6, *term, id.index, id.term, id.nonce, *bytes]);
            }
            Body::Fetch { checkpoint: id, offset } => {
                put(&[7, id.index, id.term, id.nonce, *offset])
            }
            Body::Chunk { checkpoint: id, offset, data } => {
                put(&[8, id.index, id.term, id.nonce, *offset]);
                out.put_bytes(data);
            }
            Body::Borrow { index } => put(&[9, *index]),
            Body::Loan { checkpoint: id, bytes } => put(&[10, id.index, id.term, id.nonce, *bytes]),
            Body::Report { vitals, objects } => {
                put(&[20, u64::from(*objects)]);
                vitals.encode(out);
            }
            Body::Reports(all) => {
                put(&[21, all.len() as u64]);
                for (id, vitals) in all {
                    out.put_number(id.0);
                    vitals.encode(out);
                }
            }
        }
    }

    /// The message shares `frame`'s memory.
    pub fn decode(frame: &Bytes) -> Result<Message, Malformed> {
        let r = &mut Reader(frame);
        let checkpoint = |r: &mut Reader<'_>| {
            Ok(CheckpointId { index: r.number()?, term: r.number()?, nonce: r.number()? })
        };
        Ok(Message(match r.number()? {
            0 => Body::Raft(Box::new(decode_raft(r, frame)?)),
            1 => Body::Announce(Member::decode(r)?),
            2 => Body::Removed,
            3 => Body::Progress(r.list(|r| {
                Ok(Progress { id: NodeId(r.number()?), synced: r.number()?, reachable: r.flag()? })
            })?),
            4 => Body::ReadRequest { ticket: r.number()? },
            5 => Body::ReadIndex { ticket: r.number()?, index: r.number()? },
            6 => Body::Offer { term: r.number()?, checkpoint: checkpoint(r)?, bytes: r.number()? },
            7 => Body::Fetch { checkpoint: checkpoint(r)?, offset: r.number()? },
            8 => Body::Chunk {
                checkpoint: checkpoint(r)?,
                offset: r.number()?,
                data: frame.slice_ref(r.bytes()?),
            },
            9 => Body::Borrow { index: r.number()? },
            10 => Body::Loan { checkpoint: checkpoint(r)?, bytes: r.number()? },
            20 => Body::Report { objects: r.flag()?, vitals: Vitals::decode(r)? },
            21 => Body::Reports(r.list(|r| Ok((NodeId(r.number()?), Vitals::decode(r)?)))?),
            _ => return Err(Malformed),
        }))
    }
}

/// The sender and the receiver are the link's. Entries follow on from `index`.
fn encode_raft(m: &RaftMessage, out: &mut Vec<u8>) {
    let kind = RAFT_KINDS.iter().position(|&kind| kind == m.msg_type);
    out.extend([kind.expect("only these kinds are sent") as u8, m.reject.into()]);
    for number in [m.term, m.log_term, m.index, m.commit, m.commit_term, m.reject_hint] {
        out.put_number(number);
    }
    out.put_bytes(&m.context);
    out.put_number(m.entries.len() as u64);
    for entry in m.entries.iter().map(from_raft) {
        out.put_number(entry.term);
        out.push(entry.kind);
        out.put_bytes(&entry.data);
    }
}

fn decode_raft(r: &mut Reader<'_>, frame: &Bytes) -> Result<RaftMessage, Malformed> {
    let mut message = RaftMessage {
        msg_type: *RAFT_KINDS.get(usize::from(r.byte()?)).ok_or(Malformed)?,
        reject: r.flag()?,
        term: r.number()?,
        log_term: r.number()?,
        index: r.number()?,
        commit: r.number()?,
        commit_term: r.number()?,
        reject_hint: r.number()?,
        context: frame.slice_ref(r.bytes()?),
        ..RaftMessage::default()
    };
    let mut index = message.index;
    message.entries = r.list(|r| {
        index = index.checked_add(1).ok_or(Malformed)?;
        let (term, kind, data) = (r.number()?, r.byte()?, frame.slice_ref(r.bytes()?));
        Ok(to_raft(storage::Entry { index, term, kind, data }))
    })?;
    Ok(message)
}
