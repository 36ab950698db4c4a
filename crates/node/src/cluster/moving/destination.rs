//! The side of a move that gets the slots.

use std::collections::VecDeque;

use bytes::Bytes;
use consensus::{NodeId, Result};
use keyspace::{Db, Seq, SlotSet};
use tracing::warn;

use super::message::Body;
use super::ownership::{Attempt, Handover, Ownership};
use super::tenure::Tenure;
use crate::Node;
use crate::feed::Lineage;

/// A batch is in memory twice until its source has deleted it, so it may exceed the budget by a
/// sixteenth, or by this much.
const LEAST_SLACK_BYTES: usize = 16 << 20;

/// The attempt that is arriving. Another leader would not know how far it has come.
struct Arrival {
    source: NodeId,
    attempt: Attempt,
    /// What [`keyspace::Db::sweeps`] was at its beginning.
    sweeps: u64,
    /// How many parcels have been received, and how many have committed.
    received: u64,
    stored: u64,
    /// Those that are yet to be applied, with whether each is urgent.
    waiting: VecDeque<(Bytes, bool)>,
    /// The records of those in between.
    logged: VecDeque<Seq>,
}

#[derive(Default)]
pub(super) struct Destination {
    arrival: Option<Arrival>,
    /// Who is to be told of which adoption, once that record has committed.
    adopted: Option<(NodeId, Attempt, Seq)>,
    has_warned: bool,
}

impl Destination {
    /// Whether it has work that only a later look can show to be possible.
    pub fn has_parcels(&self) -> bool {
        self.arrival.as_ref().is_some_and(|arrival| !arrival.waiting.is_empty())
    }

    /// A later attempt shows that the source has ceded nothing under an earlier one that is still
    /// to be adopted, so whatever those left can go.
    pub fn handle_begin(
        &mut self,
        tenure: &mut Tenure,
        from: NodeId,
        attempt: Attempt,
        slots: SlotSet,
    ) {
        if self.arrival.as_ref().is_some_and(|arrival| arrival.attempt == attempt) {
            return self.handle_parcel(tenure, (from, attempt), 0, Default::default());
        }
        let old = tenure.ownership.clone();
        if attempt <= old.admitted || !slots.without(&old.foreign()).is_empty() {
            return tenure.send(from, attempt, Body::Refused);
        }
        let (mut sweeps, leftovers) = (0, slots.union(&old.awaited));
        let next = Ownership { admitted: attempt, awaited: slots, ..old };
        let admitted = tenure.change(next, None, |db| {
            sweeps = db.sweeps();
            true
        });
        tenure.leftovers.add(&leftovers);
        self.arrival = admitted.map(|_| Arrival {
            source: from,
            attempt,
            sweeps,
            received: 1,
            stored: 0,
            // As a parcel, its beginning is confirmed only once the leftovers have gone.
            waiting: [Default::default()].into(),
            logged: VecDeque::new(),
        });
    }

    pub fn handle_parcel(
        &mut self,
        tenure: &Tenure,
        (from, attempt): (NodeId, Attempt),
        number: u64,
        parcel: (Bytes, bool),
    ) {
        match self.arrival.as_mut().filter(|arrival| arrival.attempt == attempt) {
            None => tenure.send(from, attempt, Body::Refused),
            Some(arrival) if number == arrival.received => {
                arrival.received += 1;
                arrival.waiting.push_back(parcel);
            }
            Some(arrival) if number < arrival.stored => arrival.acknowledge(tenure),
            Some(_) => {}
        }
    }

    /// The keys have committed here and the cession there, so the slots are served at once.
    pub fn handle_adopt(
        &mut self,
        tenure: &mut Tenure,
        from: NodeId,
        handover: Handover,
        lineage: &Lineage,
    ) {
        let (old, attempt) = (tenure.ownership.clone(), handover.attempt);
        let seq = if old.admitted == attempt && !old.awaited.is_empty() {
            let sweeps = self.arrival.take().map(|arrival| arrival.sweeps);
            let owned = old.owned.union(&handover.slots);
            let next = Ownership { owned, awaited: SlotSet::default(), ..old };
            tenure.lineage.inherit(&handover, lineage);
            // A flush that came after the last parcel was too late to stop the cession. Another
            // leader cannot tell whether there was one.
            let tell_of_flush = |db: &mut Db<'_>| {
                if sweeps != Some(db.sweeps()) {
                    handover.note_if_empty(db);
                }
            };
            tenure.change_and(next, Some(&handover), |_| true, tell_of_flush)
        } else if old.admitted >= attempt {
            tenure.record(|db| db.mark_as_move()).map(|((), seq)| seq)
        } else {
            None
        };
        let is_known = self.adopted.is_some_and(|(to, it, _)| (to, it) == (from, attempt));
        if let Some(seq) = seq.filter(|_| !is_known) {
            self.adopted = Some((from, attempt, seq));
        }
    }

    /// Applies one parcel, and says whether it did. Only an urgent one is applied without `may_work`.
    pub fn step(&mut self, tenure: &mut Tenure, may_work: bool) -> Result<bool> {
        if let Some((to, attempt, _)) = self.adopted.take_if(|it| tenure.has_committed(it.2)) {
            tenure.send(to, attempt, Body::Adopted { time: tenure.node.group.keyspace.now() });
        }
        let Some(arrival) = &mut self.arrival else { return Ok(false) };
        let before = arrival.stored;
        while arrival.logged.pop_front_if(|seq| tenure.has_committed(*seq)).is_some() {
            arrival.stored += 1;
        }
        if arrival.stored > before {
            arrival.acknowledge(tenure);
        }
        let Some((effects, is_urgent)) = arrival.waiting.front() else { return Ok(false) };
        if !is_urgent {
            if !may_work || !tenure.leftovers.is_done() {
                return Ok(false);
            }
            tenure.node.spill_now(&mut tenure.scratch)?;
            let lack = shortage(&tenure.node).filter(|_| !effects.is_empty());
            if let Some(lack) = lack.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
                warn!("slots cannot move to {} until it has more {lack}", tenure.node.group_id);
            }
            if lack.is_some() {
                return Ok(false);
            }
        }
        // After a flush, the keys that came before it would be missing.
        match tenure.record(|db| db.sweeps() == arrival.sweeps && db.take_in(effects).is_ok()) {
            Some((true, seq)) => {
                arrival.waiting.pop_front();
                arrival.logged.push_back(seq);
            }
            _ => {
                tenure.send(arrival.source, arrival.attempt, Body::Refused);
                self.arrival = None;
            }
        }
        Ok(true)
    }
}

impl Arrival {
    fn acknowledge(&self, tenure: &Tenure) {
        let body = Body::Stored { parcels: self.stored, index: tenure.committed_index() };
        tenure.send(self.source, self.attempt, body);
    }
}

fn shortage(node: &Node) -> Option<&'static str> {
    let is_over = |budget_bytes: usize| {
        let slack_bytes = LEAST_SLACK_BYTES.max(budget_bytes / 16);
        node.group.keyspace.last_used_bytes() > budget_bytes.saturating_add(slack_bytes)
    };
    let lacks_memory = node.memory.budget_bytes(&node.settings()).is_some_and(is_over);
    lacks_memory.then_some("memory").or(node.group.is_disk_full().then_some("disk space"))
}
