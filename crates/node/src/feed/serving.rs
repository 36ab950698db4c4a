//! A replica's work on one question.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use consensus::{Moment, NodeId};
use keyspace::Seq;
use parking_lot::Mutex;

use super::barrier::Barrier;
use super::call::{self, NO_LEADER, SILENCE};
use super::feeder::{Halt, Job, Poll, Turn};
use super::lineage::Lineage;
use super::message::{Answer, FeedMessage, Question};
use super::shelf::is_in_touch;
use super::subscriptions::Petition;
use crate::{Node, Seat};

/// How long a question for entries waits for the first.
const ENTRIES_PATIENCE: Duration = Duration::from_secs(1);

/// When each question that is being worked on was last asked, by its asker and serial.
#[derive(Default)]
pub(super) struct Servings(Mutex<BTreeMap<(NodeId, u64), Moment>>);

/// It never waits.
pub(super) fn admit(node: &Node, asker: NodeId, serial: u64, question: Question) {
    let (feed, now) = (&node.feed, node.host.now());
    if let Question::Keep { hold, is_wanted } = question {
        return feed.snapshots.keep(hold, is_wanted, now);
    }
    if feed.servings.0.lock().insert((asker, serial), now).is_some() {
        return call::send(node.root(), asker, FeedMessage::Answer(serial, Answer::Working));
    }
    feed.front.send(Job::Serving(Box::new(Serving {
        seat: node.seat,
        asker,
        serial,
        question,
        began: now,
        barrier: Barrier::default(),
        checkpoint_ticket: None,
        held: None,
    })));
}

pub(super) struct Serving {
    seat: Seat,
    asker: NodeId,
    serial: u64,
    question: Question,
    began: Moment,
    barrier: Barrier,
    checkpoint_ticket: Option<u64>,
    /// An answer that waits at the gate.
    held: Option<(Answer, Seq)>,
}

impl Serving {
    /// Says why it is not over.
    pub fn step(&mut self, turn: &mut Turn<'_>) -> Option<Halt> {
        let (root, id) = (turn.root, (self.asker, self.serial));
        let asked = root.feed.servings.0.lock().get(&id).copied();
        let is_wanted = asked.is_some_and(|asked| turn.now.since(asked) < 2 * SILENCE);
        let node = root.seat(self.seat).filter(|node| is_wanted && node.is_loaded());
        let answer = match node.map(|node| self.poll(&node, turn)) {
            Some(Ok(answer)) => answer,
            Some(Err(Halt::Failed(error))) if error != NO_LEADER => {
                Answer::Refused(error.text().to_vec())
            }
            Some(Err(Halt::Failed(_))) | None => Answer::Declined,
            Some(Err(halt)) => return Some(halt),
        };
        root.feed.servings.0.lock().remove(&id);
        call::send(root, self.asker, FeedMessage::Answer(self.serial, answer));
        None
    }

    fn poll(&mut self, node: &Node, turn: &mut Turn<'_>) -> Poll<Answer> {
        match self.question {
            Question::End => self.barrier.poll(node).map(Answer::End),
            Question::Bounds => {
                let last = self.barrier.poll(node)?;
                let first = node.shipping.entries.get().ok_or(NO_LEADER)?.first_index();
                Ok(Answer::Bounds { first, last, lineage: Lineage::of(node, turn)? })
            }
            Question::Entries(first) => self.gather_entries(node, first, turn),
            Question::Snapshot => self.take_snapshot(node, turn),
            Question::Part { hold, part } => node.feed.snapshots.read(node, hold, part, turn),
            Question::Keep { .. } => Ok(Answer::Declined),
            Question::Subscriptions(ref petition) => {
                if self.held.is_none() {
                    self.barrier.poll(node)?;
                    self.held = Some(Petition::grant(petition, node, turn)?);
                }
                self.release(node)
            }
        }
    }

    fn release(&mut self, node: &Node) -> Poll<Answer> {
        let passage = node.group.gate.passage();
        match self.held.take_if(|(_, record)| passage.has_committed(*record)) {
            Some((answer, _)) => Ok(answer),
            None if node.group.is_serving() && is_in_touch(node) => Err(Halt::Waiting),
            None => Ok(Answer::Declined),
        }
    }

    fn gather_entries(&self, node: &Node, first: u64, turn: &mut Turn<'_>) -> Poll<Answer> {
        let mut entries = Vec::new();
        for index in first..=node.group.applied.load(SeqCst) {
            match turn.go_on().and_then(|()| node.feed.shelf.own_entry(node, index, turn)) {
                Ok(Some(entry)) => entries.push(entry),
                _ if !entries.is_empty() => break,
                Ok(None) => return Ok(Answer::Gone),
                Err(halt) => return Err(halt),
            }
        }
        match entries.is_empty() {
            true if !is_in_touch(node) => Ok(Answer::Declined),
            true if turn.now.since(self.began) < ENTRIES_PATIENCE => Err(Halt::Waiting),
            _ => Ok(Answer::Entries(entries)),
        }
    }

    fn take_snapshot(&mut self, node: &Node, turn: &Turn<'_>) -> Poll<Answer> {
        let checkpoints = &node.group.checkpoints;
        if self.checkpoint_ticket.is_none() {
            self.barrier.poll(node)?;
            self.checkpoint_ticket = Some(checkpoints.request());
        }
        let report = checkpoints.report();
        if Some(report.ticket) < self.checkpoint_ticket {
            return Err(Halt::Waiting);
        }
        if let Some(failure) = report.failure {
            return Ok(Answer::Refused(format!("ERR No snapshot could be made: {failure}").into()));
        }
        turn.take_time()?;
        let current = node.shipping.entries.get().and_then(|entries| entries.checkpoint());
        match current.zip(report.cut).filter(|(current, (id, _))| current.file.id() == *id) {
            Some((current, (_, cut))) => {
                Ok(node.feed.snapshots.hold(node, current, (*cut).clone(), turn.now))
            }
            // Another has taken its place.
            None => {
                self.checkpoint_ticket = None;
                Err(Halt::Waiting)
            }
        }
    }
}
