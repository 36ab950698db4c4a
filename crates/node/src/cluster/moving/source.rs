//! The side of a move that has the slots, and drives it.

use std::time::Duration;

use cluster::{Map, Move};
use consensus::probe::{self, Bug};
use consensus::{Moment, NodeId};

use super::batch::{Batch, Headway};
use super::message::Body;
use super::ownership::{Attempt, Handover, Ownership};
use super::tenure::Tenure;
use crate::Node;

/// Between an attempt that has failed and the next.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Between two calls to adopt what has been ceded, unless the destination has a new leader.
const REMIND_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Source {
    pub batch: Option<Batch>,
    not_before: Moment,
    /// Whom it last called on to adopt, and when.
    pub called: Option<(NodeId, Moment)>,
    /// Since when the ceded slots have been paused, if this leader paused them.
    paused: Option<Moment>,
    /// It outlasts a tenure, since a term can have several.
    attempts: u64,
}

impl Source {
    pub fn deadline(&self) -> Option<Moment> {
        self.batch.as_ref()?.deadline()
    }

    /// What the group has left to give away. A map that is older than the last move into the group
    /// could name slots that have left once, and come back.
    pub fn order(tenure: &Tenure, map: &Map) -> Option<Move> {
        let order = map.moves.iter().find(|it| it.from == tenure.node.group_id)?;
        let slots = order.slots.intersection(&tenure.ownership.owned);
        (map.epoch >= tenure.ownership.admitted.move_id && !slots.is_empty())
            .then_some(Move { slots, ..*order })
    }

    pub fn handle_stored(&mut self, attempt: Attempt, parcels: u64, index: u64, now: Moment) {
        if let Some(batch) = self.batch.as_mut().filter(|it| it.stream.attempt == attempt) {
            batch.stream.handle_stored(parcels, index, now);
        }
    }

    pub fn handle_refused(&mut self, node: &Node, attempt: Attempt) {
        if self.batch.as_ref().is_some_and(|batch| batch.stream.attempt == attempt) {
            self.abandon(node);
        }
    }

    pub fn handle_adopted(&mut self, tenure: &mut Tenure, attempt: Attempt) {
        let mut next = tenure.ownership.clone();
        if let Some(ceded) = next.ceded.take_if(|ceded| ceded.attempt == attempt)
            && tenure.change(next, None, |_| true).is_some()
        {
            tenure.leftovers.add(&ceded.slots);
            self.called = None;
            if let Some(since) = self.paused.take() {
                tenure.node.move_figures().note_pause(tenure.node.host.now().since(since));
            }
        }
    }

    /// Rolls back whatever has not been ceded.
    pub fn abandon(&mut self, node: &Node) {
        self.batch.take().into_iter().for_each(|batch| batch.abandon(node));
        (self.not_before, self.called, self.paused) = (node.host.now() + RETRY_AFTER, None, None);
    }

    /// Says whether it did anything. Without `may_work` it does only what ends a pause.
    pub fn step(&mut self, tenure: &mut Tenure, map: &Map, now: Moment, may_work: bool) -> bool {
        let node = tenure.node.clone();
        if tenure.ownership.ceded.is_some() {
            self.call_to_adopt(tenure, map, now);
            return false;
        }
        let order = Source::order(tenure, map);
        let target = order.and_then(|order| Some((node.leader_of(map, order.to)?, order)));
        let Some(batch) = &mut self.batch else {
            if let Some((leader, order)) = target.filter(|_| may_work && now >= self.not_before) {
                self.attempts += 1;
                self.batch = Batch::begin(tenure, order, leader, self.attempts);
            }
            return self.batch.is_some();
        };
        let is_wanted = target.is_some_and(|(leader, order)| {
            (leader, order.id) == (batch.stream.to, batch.stream.attempt.move_id)
        });
        match if is_wanted { batch.step(tenure, now, may_work) } else { Headway::Failed } {
            Headway::None => return false,
            Headway::Made => {}
            Headway::Complete { paused } if cede(tenure, batch) => {
                (self.batch, self.paused) = (None, Some(paused));
            }
            Headway::Complete { .. } | Headway::Failed => self.abandon(&node),
        }
        true
    }

    fn call_to_adopt(&mut self, tenure: &mut Tenure, map: &Map, now: Moment) {
        let Some(ceded) = tenure.ownership.ceded.clone() else { return };
        let Some(leader) = tenure.node.leader_of(map, ceded.peer) else { return };
        let is_due = match self.called {
            Some((called, when)) => called != leader || now.since(when) >= REMIND_AFTER,
            None => tenure.settle() || probe::is_planted(Bug::AdoptBeforeCessionCommits),
        };
        if is_due {
            let (from, time) = (tenure.node.group_id, tenure.node.group.keyspace.now());
            let (slots, index) = (ceded.slots, tenure.committed_index());
            let lineage = tenure.lineage.clone();
            tenure.send(leader, ceded.attempt, Body::Adopt { from, slots, index, time, lineage });
            self.called = Some((leader, now));
        }
    }
}

/// Once this record has committed there is no way back. False if it cannot be made.
fn cede(tenure: &mut Tenure, batch: &Batch) -> bool {
    let Batch { to, stream, slots, .. } = batch;
    let handover = Handover {
        is_arrival: false,
        peer: *to,
        peer_index: stream.stored_index,
        attempt: stream.attempt,
        slots: slots.clone(),
    };
    let (old, mut keys) = (tenure.ownership.clone(), 0);
    let next = Ownership { owned: old.owned.without(slots), ceded: Some(handover.clone()), ..old };
    let ceded = tenure.change(next, Some(&handover), |db| {
        let is_unchanged = db.drain_tap().is_some_and(|changes| changes.is_empty());
        db.close_tap();
        keys = db.within(keyspace::DbIndex::FIRST, |db| {
            slots.iter().map(|slot| db.count_in_slot(slot)).sum()
        });
        is_unchanged
    });
    ceded.inspect(|_| tenure.node.move_figures().count_ceded(slots.len(), keys)).is_some()
}
