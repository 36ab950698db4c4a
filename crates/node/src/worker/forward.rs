//! Sends a session's requests to the leader, and goes on sending them until it has the replies.
//!
//! Sending a batch again is always safe: the leader stores the replies in the same record as the
//! effects, and answers a repeat from there.

use std::time::Duration;

use commands::Flags;
use consensus::{Moment, NodeId};
use slab::Slab;
use tracing::warn;
use wire::encode_request;

use super::session::{BACKLOG_BYTES, Replying, Wait};
use super::{ConnectionId, Worker};
use crate::control::Action;
use crate::peer::{Answer, BatchId, Content, Forward};
use crate::{Node, View};

const BATCH_REQUESTS: usize = 1024;
/// The wait for an answer before a batch is sent again. It doubles each time.
const ANSWER_PATIENCE: Duration = Duration::from_millis(250);
const MAX_ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// What that wait grows by for each MiB of the batch.
const PATIENCE_PER_MIB: Duration = Duration::from_millis(100);
/// The wait after a node said that it could not run the batch.
const REFUSAL_PATIENCE: Duration = Duration::from_millis(10);
/// A leader that is there and does not answer is given up on after this long.
const MAX_WAIT: Duration = Duration::from_secs(60);

const NO_LEADER: &str = "CLUSTERDOWN The group has no leader, so the command was not run";
const REMOVED: &str =
    "CLUSTERDOWN This node was removed from its group, so the command was not run";

struct Outstanding {
    connection: ConnectionId,
    forward: Forward,
    /// Where each request ends in the session's input.
    ends: Vec<usize>,
    has_writes: bool,
    since: Moment,
    /// The leader and term that it was last sent to.
    sent_to: Option<(NodeId, u64)>,
    send_again_at: Moment,
    sends: u32,
    /// How many sends are known to have done nothing.
    refusals: u32,
}

pub(super) struct Forwarder {
    /// By slot. The lowest free slots are used again first, which keeps the leader's receipts few.
    batches: Slab<Outstanding>,
    last_serial: u64,
    next_check: Moment,
}

impl Forwarder {
    pub fn new(first_serial: u64) -> Forwarder {
        Forwarder { batches: Slab::new(), last_serial: first_serial, next_check: Moment::NEVER }
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn forget(&mut self, connection: ConnectionId) {
        self.batches.retain(|_, batch| batch.connection != connection);
    }
}

impl Outstanding {
    fn send_if_due(&mut self, node: &Node, view: &View, now: Moment) {
        let Some(leader) = view.leader.filter(|_| !view.is_removed) else { return };
        if self.sent_to.replace((leader, view.term)) != Some((leader, view.term))
            || now >= self.send_again_at
        {
            let unanswered = (self.sends - self.refusals).min(8);
            let for_size = PATIENCE_PER_MIB * (self.forward.requests.len() >> 20) as u32;
            self.send_again_at =
                now + (ANSWER_PATIENCE * (1 << unanswered)).min(MAX_ANSWER_PATIENCE) + for_size;
            self.sends += 1;
            node.send(leader, Content::Forward(self.forward.clone()));
        }
    }
}

impl Worker {
    /// Forwards the requests on data that the session's input starts with.
    pub(super) fn forward(&mut self, id: ConnectionId) {
        let (session, now) = (&mut self.sessions[id.0], self.runner.conditions.now);
        let (state, input) = (&session.state, session.input.unread());
        let most = if state.replying == Replying::On { BATCH_REQUESTS } else { 1 };
        session
            .parser
            .parse(input, most, &mut self.batch)
            .expect("its first request was parsed before");
        let (mut requests, mut ends, mut has_writes) = (Vec::new(), Vec::new(), false);
        for index in 0..self.batch.len() {
            let request = self.batch.request(index, input);
            let command = self
                .node
                .commands
                .resolve(request)
                .map(|number| self.node.commands.command(number));
            let Some(command) = command.ok().filter(|c| matches!(c.handler, Some(Action::Data(_))))
            else {
                break;
            };
            if index > 0
                && (requests.len() >= BACKLOG_BYTES
                    || self.runner.conditions.is_paused(&command.spec))
            {
                break;
            }
            has_writes |= command.spec.flags.contains(Flags::WRITE);
            encode_request(&mut requests, request.iter());
            ends.push(self.batch.consumed_by(index + 1));
        }
        self.forwarder.last_serial += 1;
        let slot = self.forwarder.batches.vacant_entry();
        let batch_id = BatchId {
            worker: self.runner.worker as u32,
            slot: slot.key() as u32,
            serial: self.forwarder.last_serial,
        };
        let batch = slot.insert(Outstanding {
            connection: id,
            forward: Forward {
                id: batch_id,
                db: state.db,
                protocol: state.protocol,
                requests: requests.into(),
            },
            ends,
            has_writes,
            since: now,
            sent_to: None,
            send_again_at: now,
            sends: 0,
            refusals: 0,
        });
        batch.send_if_due(&self.node, &self.view, now);
        self.forwarder.next_check = self.forwarder.next_check.min(batch.send_again_at);
        session.wait = Some(Wait::Leader);
        // A read index from before this batch does not cover its writes.
        session.readable_bytes = 0;
    }

    pub(super) fn handle_answer(&mut self, Answer { id, replies, committed }: Answer) {
        let slot = id.slot as usize;
        let Some(batch) =
            self.forwarder.batches.get_mut(slot).filter(|batch| batch.forward.id == id)
        else {
            return;
        };
        let Some(replies) = replies else {
            batch.refusals = batch.sends.min(batch.refusals + 1);
            batch.send_again_at = self.runner.conditions.now + REFUSAL_PATIENCE;
            self.forwarder.next_check = self.forwarder.next_check.min(batch.send_again_at);
            return;
        };
        let batch = self.forwarder.batches.remove(slot);
        let session = &mut self.sessions[batch.connection.0];
        session.state.last_forwarded_index = session.state.last_forwarded_index.max(committed);
        match batch.ends.get(replies.requests.wrapping_sub(1)).filter(|_| !replies.overflowed) {
            Some(&end) => self.conclude(&batch, replies.requests, end, &replies.bytes),
            None => {
                warn!(
                    "closing client {}: its replies exceed client-reply-buffer-limit",
                    session.state.client.id
                );
                self.abort(batch.connection);
            }
        }
    }

    /// Sends batches again, or gives up on them. `is_new_leader` skips their waits.
    pub(super) fn check_forwards(&mut self, is_new_leader: bool) {
        let now = self.runner.conditions.now;
        if self.forwarder.is_idle() || !(is_new_leader || now >= self.forwarder.next_check) {
            return;
        }
        let is_hopeless = self.view.is_removed || self.is_leader_overdue();
        let (mut failed, mut next_check) = (Vec::new(), Moment::NEVER);
        for (slot, batch) in &mut self.forwarder.batches {
            if is_hopeless || now.since(batch.since) > MAX_WAIT {
                failed.push(slot);
            } else {
                batch.send_if_due(&self.node, &self.view, now);
                next_check = next_check.min(if self.view.leader.is_some() {
                    batch.send_again_at
                } else {
                    now
                });
            }
        }
        self.forwarder.next_check = next_check;
        for slot in failed {
            let batch = self.forwarder.batches.remove(slot);
            // Clients retry on an error, so one is given only if it is true. Otherwise the closed
            // connection says that the outcome is unknown.
            if batch.has_writes && batch.refusals < batch.sends {
                self.abort(batch.connection);
                continue;
            }
            let error = format!("-{}\r\n", if self.view.is_removed { REMOVED } else { NO_LEADER });
            let requests = batch.ends.len();
            self.runner.stats.errors += requests as u64;
            self.conclude(
                &batch,
                requests,
                batch.ends[requests - 1],
                error.repeat(requests).as_bytes(),
            );
        }
    }

    fn conclude(
        &mut self,
        batch: &Outstanding,
        requests: usize,
        input_bytes: usize,
        replies: &[u8],
    ) {
        let session = &mut self.sessions[batch.connection.0];
        if session.state.end_command() {
            session.output.bytes.extend_from_slice(replies);
        }
        session.consume(input_bytes);
        session.activity.commands += requests as u64;
        session.activity.last_active = self.runner.conditions.now;
        session.wait = None;
        self.runner.stats.commands += requests as u64;
        self.runner.stats.forwarded_commands += requests as u64;
        self.make_runnable(batch.connection);
    }
}
