//! What both sides of a move need of a group's leader: its records, and word of their commits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cluster::Holdings;
use consensus::NodeId;
use keyspace::{Db, Scratch, Seq, SlotWalk, StripeSet};

use super::message::{Body, MoveMessage};
use super::ownership::{Attempt, Handover, Ownership};
use crate::Node;
use crate::feed::Lineage;
use crate::peer::Content;

/// It lasts while a node serves in one term, so all its records commit in order, or it ends.
pub(super) struct Tenure {
    pub node: Arc<Node>,
    pub term: u64,
    /// With the changes that have yet to commit.
    pub ownership: Ownership,
    /// Those changes, for the reports.
    unreported: VecDeque<(Seq, Holdings)>,
    pub lineage: Lineage,
    /// The slots that may have keys which nobody needs.
    pub leftovers: SlotWalk,
    pub scratch: Scratch,
}

impl Tenure {
    pub fn begin(node: &Arc<Node>, term: u64) -> Option<Tenure> {
        let (ownership, unreported, lineage, leftovers) = Default::default();
        let (node, scratch) = (node.clone(), Scratch::new(0));
        let mut tenure = Tenure { node, term, ownership, unreported, lineage, leftovers, scratch };
        let node = tenure.node.clone();
        let ((ownership, lineage), seq) = tenure.record(|db| {
            // It may have served in this term before, and left records on their way.
            if node.group.journal.last() > node.group.gate.passage().committed {
                db.mark_as_move();
            }
            (node.ownership(), Lineage::read(db))
        })?;
        tenure.leftovers.add(&ownership.foreign().without(&ownership.awaited));
        tenure.unreported.push_back((seq, ownership.holdings()));
        (tenure.ownership, tenure.lineage) = (ownership, lineage);
        Some(tenure)
    }

    pub fn goes_on(&self) -> bool {
        let passage = self.node.group.gate.passage();
        serving_term(&self.node) == Some(self.term)
            && !self.unreported.iter().any(|(seq, _)| passage.is_lost(*seq))
    }

    /// Does `work` under all locks, as one record. None if the tenure has ended.
    pub fn record<T>(&mut self, work: impl FnOnce(&mut Db<'_>) -> T) -> Option<(T, Seq)> {
        let Tenure { node, term, scratch, .. } = self;
        let (result, seq) = node.record(StripeSet::ALL, scratch, |db| {
            (serving_term(node) == Some(*term)).then(|| work(db))
        })?;
        Some((result?, seq))
    }

    /// Records `next` as the group's ownership, if `is_due` agrees under the same locks.
    pub fn change(
        &mut self,
        next: Ownership,
        handover: Option<&Handover>,
        is_due: impl FnOnce(&mut Db<'_>) -> bool,
    ) -> Option<Seq> {
        self.change_and(next, handover, is_due, |_| {})
    }

    /// Likewise, and does `more` in the same record, once the change is in force.
    pub fn change_and(
        &mut self,
        next: Ownership,
        handover: Option<&Handover>,
        is_due: impl FnOnce(&mut Db<'_>) -> bool,
        more: impl FnOnce(&mut Db<'_>),
    ) -> Option<Seq> {
        let node = self.node.clone();
        let lineage = handover.filter(|it| it.is_arrival).map(|_| self.lineage.clone());
        let (is_made, seq) = self.record(|db| {
            is_due(db).then(|| {
                handover.into_iter().for_each(|handover| handover.write(db));
                next.write(db);
                lineage.iter().for_each(|lineage| lineage.write(db));
                node.enforce_ownership(db).expect("it has just been written");
                more(db);
            })
        })?;
        is_made?;
        #[cfg(feature = "simulation")]
        handover.into_iter().for_each(|handover| node.host.observe_handover(handover));
        self.unreported.push_back((seq, next.holdings()));
        self.ownership = next;
        Some(seq)
    }

    /// If it has not, the mover is rung once it has.
    pub fn has_committed(&self, seq: Seq) -> bool {
        let is_past = || self.node.group.gate.passage().has_committed(seq);
        is_past() || {
            self.node.duties.moves.awaited.fetch_min(seq.0, SeqCst);
            is_past()
        }
    }

    /// Whether every change of ownership has committed, which the next report then says.
    pub fn settle(&mut self) -> bool {
        while self.unreported.front().is_some_and(|(seq, _)| self.has_committed(*seq)) {
            let committed = self.unreported.pop_front().map(|(_, holdings)| (self.term, holdings));
            *self.node.duties.moves.reported.lock() = committed;
            self.node.call_steward();
        }
        self.unreported.is_empty()
    }

    /// An index that covers all that [`Tenure::has_committed`].
    pub fn committed_index(&self) -> u64 {
        self.node.group.view.lock().committed
    }

    /// Whether bulk work has to wait for the log, as clients' writes would.
    pub fn is_backlogged(&self) -> bool {
        self.node.group.journal.is_full(self.node.workers()) || self.node.group.outruns_checkpoint()
    }

    pub fn discard_step(&mut self) {
        let mut leftovers = std::mem::take(&mut self.leftovers);
        self.record(|db| db.discard_step(&mut leftovers));
        self.leftovers = leftovers;
    }

    pub fn send(&self, to: NodeId, attempt: Attempt, body: Body) {
        self.node.send(to, Content::Move(Box::new(MoveMessage { attempt, body })));
    }
}

pub(super) fn serving_term(node: &Node) -> Option<u64> {
    // In this order: a term is in the view before its leader serves.
    node.group.is_serving().then(|| node.group.view.lock().term)
}
