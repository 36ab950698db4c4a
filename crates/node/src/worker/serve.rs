//! The leader's side of forwarding: runs another node's batch, at most once.
//!
//! A batch that may write is one record, which also stores its replies as a receipt in the system
//! database. Whoever leads later finds the receipt exactly if the batch took effect.

use bytes::Bytes;
use commands::Flags;
use consensus::NodeId;
use consensus::probe::{self, Bug, Path};
use keyspace::codec::{Put, Reader};
use keyspace::{Db, DbIndex, Key, Seq, StripeSet};
use wire::{Reply, RequestParser};

use super::Worker;
use super::runner::run_data;
use super::session::BACKLOG_BYTES;
use crate::control::Action;
use crate::peer::{Answer, BatchId, Content, Forward, Replies};

/// An answer that waits at the gate.
pub(super) struct HeldAnswer {
    depends_on: Seq,
    origin: NodeId,
    id: BatchId,
    replies: Replies,
}

impl Worker {
    pub(super) fn handle_forward(&mut self, origin: NodeId, forward: Forward) {
        match self.serve(origin, &forward) {
            Some((Some(replies), depends_on)) => {
                self.held_answers.push(HeldAnswer { depends_on, origin, id: forward.id, replies });
            }
            // The origin has moved on to a later batch.
            Some((None, _)) => {}
            None => {
                let refusal = Answer { id: forward.id, replies: None, committed: 0 };
                self.node.send(origin, Content::Answer(refusal));
            }
        }
    }

    /// Sends the answers that have committed. A lost one needs no word: its origin asks again.
    pub(super) fn release_answers(&mut self) {
        let passage = self.runner.conditions.passage;
        let settled = self.held_answers.extract_if(.., |held| held.depends_on <= passage.committed);
        // This worker's view may be older than the passage, and then would not cover the answers.
        let mut committed = None;
        for HeldAnswer { depends_on, origin, id, replies } in settled {
            if !passage.is_lost(depends_on) {
                let committed =
                    *committed.get_or_insert_with(|| self.node.group.view.lock().committed);
                let answer = Answer { id, replies: Some(replies), committed };
                self.node.send(origin, Content::Answer(answer));
            }
        }
    }

    /// None if this node cannot run the batch now.
    fn serve(&mut self, origin: NodeId, forward: &Forward) -> Option<(Option<Replies>, Seq)> {
        let (node, input) = (&*self.node, &forward.requests[..]);
        RequestParser::default().parse(input, usize::MAX, &mut self.batch).ok()?;
        self.runner.plan(&self.batch, input, forward.db, &mut self.plans);
        let (mut stripes, mut has_writes) = (StripeSet::NONE, false);
        for command in
            self.plans.iter().filter_map(|plan| Some((plan, *plan.command.as_ref().ok()?)))
        {
            let (plan, command) = (command.0, node.commands.command(command.1));
            let is_data = matches!(command.handler, Some(Action::Data(_)));
            if !is_data || self.runner.conditions.is_paused(&command.spec) {
                return None;
            }
            has_writes |= command.spec.flags.contains(Flags::WRITE);
            stripes = stripes.union(plan.call.stripes);
        }
        if has_writes && self.runner.is_backlogged() {
            return None;
        }
        // Even a write that changed nothing needs its receipt: run again later, it might.
        let name = receipt_name(origin, forward.id);
        let receipt = has_writes.then(|| node.group.keyspace.seed().key(&name));
        stripes = receipt.map_or(stripes, |key| stripes.union(StripeSet::of(key.hash)));

        let (batch, plans) = (&self.batch, &self.plans);
        self.runner.lead(stripes, forward.db, |db, conditions| {
            match receipt.and_then(|key| read_receipt(db, key)) {
                Some((serial, replies))
                    if serial >= forward.id.serial && !probe::is_planted(Bug::NoReceiptCheck) =>
                {
                    probe::reach(Path::RepeatAnsweredFromReceipt);
                    return (serial == forward.id.serial).then_some(replies);
                }
                _ => {}
            }
            let (mut bytes, mut requests) = (Vec::new(), 0);
            let mut out =
                Reply::new(&mut bytes, forward.protocol).limited(conditions.reply_limit_bytes());
            while let Some(plan) = plans.get(requests).filter(|_| out.position() < BACKLOG_BYTES) {
                let request = batch.request(requests, input);
                match plan.command {
                    Ok(number) => {
                        _ = run_data(node, conditions, (number, &plan.call), request, db, &mut out)
                    }
                    Err(ref error) => out.error(error.text()),
                }
                requests += 1;
            }
            let overflowed = out.has_overflowed();
            let replies = Replies {
                requests,
                overflowed,
                bytes: if overflowed { Bytes::new() } else { bytes.into() },
            };
            receipt.into_iter().for_each(|key| write_receipt(db, key, forward.id.serial, &replies));
            Some(replies)
        })
    }
}

fn receipt_name(origin: NodeId, id: BatchId) -> Vec<u8> {
    let mut name = b"receipt:".to_vec();
    [origin.0, id.worker.into(), id.slot.into()]
        .into_iter()
        .for_each(|number| name.put_number(number));
    name
}

fn read_receipt(db: &mut Db<'_>, key: Key<'_>) -> Option<(u64, Replies)> {
    db.within(DbIndex::SYSTEM, |db| {
        db.touch(key);
        let mut reader = Reader(db.peek(key)?.value.as_string()?);
        Some((reader.number().ok()?, Replies::decode(&mut reader, Bytes::copy_from_slice).ok()?))
    })
}

fn write_receipt(db: &mut Db<'_>, key: Key<'_>, serial: u64, replies: &Replies) {
    let mut receipt = Vec::with_capacity(replies.bytes.len() + 24);
    receipt.put_number(serial);
    replies.encode(&mut receipt);
    db.within(DbIndex::SYSTEM, |db| db.put_string(key, &receipt, None));
}
