//! What must hold of each group at every moment.

use std::collections::BTreeMap;

use consensus::{NodeId, Role};
use history::Token;
use node::Node;

use crate::{Coverage, Event, Failure, Result};

#[derive(Default)]
pub(crate) struct Invariants {
    leaders: BTreeMap<u64, NodeId>,
    /// By index: the first machine that was seen there, and its data's fingerprint.
    states: BTreeMap<u64, (usize, u64)>,
    /// The quorums that leaders have worked with, each with the newest token at its first sighting.
    quorums: Vec<(Token, usize)>,
    /// The newest leader's term, and its numbers of members and of voters.
    shape: (u64, [usize; 2]),
}

impl Invariants {
    /// One leader a term.
    pub fn check_leader(&mut self, node: &Node, newest: Token, coverage: &mut Coverage) -> Result {
        let view = node.view();
        if view.role != Role::Leader {
            return Ok(());
        }
        let first = *self.leaders.entry(view.term).or_insert_with(|| {
            coverage.add(Event::Election, 1);
            node.id()
        });
        if first != node.id() {
            return Err(Failure::TwoLeaders(view.term));
        }
        // A group without slots commits no value.
        let quorum = if node.has_slots() { view.membership.quorum() } else { usize::MAX };
        if self.quorums.last().is_none_or(|&(_, last)| last != quorum) {
            self.quorums.push((newest, quorum));
        }
        let counts = [view.membership.members.len(), view.membership.voters().count()];
        if view.term >= self.shape.0
            && std::mem::replace(&mut self.shape, (view.term, counts)).1 != counts
        {
            coverage.add(Event::MembershipChange, 1);
            coverage.add(Event::FiveVoters, u64::from(counts[1] == 5));
        }
        Ok(())
    }

    /// No lease outlasts the next leader's election. `node` must know the time.
    pub fn check_lease(&self, machine: usize, node: &Node) -> Result {
        let newest_term = self.leaders.last_key_value().map_or(0, |(&term, _)| term);
        match node.holds_lease() && node.view().term < newest_term {
            true => Err(Failure::StaleLease(machine)),
            false => Ok(()),
        }
    }

    pub fn elections(&self) -> usize {
        self.leaders.len()
    }

    /// Equal data at equal positions. Says whether the machine could read its own.
    pub fn check_state(
        &mut self,
        machine: usize,
        index: u64,
        node: &Node,
        coverage: &mut Coverage,
    ) -> Result<bool> {
        let Some(fingerprint) = node.fingerprint() else { return Ok(false) };
        let Some((other, expected)) = self.states.insert(index, (machine, fingerprint)) else {
            return Ok(true);
        };
        coverage.add(Event::StatesCompared, 1);
        match expected == fingerprint {
            true => Ok(true),
            false => Err(Failure::Diverged { machines: [other, machine], index }),
        }
    }

    /// The fewest copies with which a value can have committed since it was made.
    pub fn least_copies(&self, token: Token) -> Option<usize> {
        let from = self.quorums.partition_point(|&(newest, _)| newest < token).saturating_sub(1);
        self.quorums[from..].iter().map(|&(_, quorum)| quorum).min()
    }
}
