//! Moves of slots: what must hold while they run, and at which of their steps faults strike.

use std::collections::BTreeMap;

use cluster::GroupId;
use keyspace::{SLOTS, Slot};
use node::{Attempt, MoveStep, Node};

use super::World;
use crate::{Event, Failure, Result};

/// Slots move in long ranges, so each look at one in so many finds a range with two owners.
const SLOT_STRIDE: usize = 251;

/// The leaders that a move depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Source,
    Destination,
    Coordinator,
}

impl Party {
    pub const ALL: [Party; 3] = [Party::Source, Party::Destination, Party::Coordinator];
}

#[derive(Default)]
pub(super) struct Moves {
    /// By source and attempt: the fingerprint of what was ceded, if it could be taken.
    ceded: BTreeMap<(GroupId, Attempt), Option<u64>>,
    looks: usize,
    ambush: Option<(MoveStep, Party)>,
    quarry: Option<usize>,
}

impl World {
    /// Has [`World::quarry`] name the machine that is `party` to the next move that reaches `step`.
    pub(crate) fn lie_in_wait(&mut self, ambush: Option<(MoveStep, Party)>) {
        (self.moves.ambush, self.moves.quarry) = (ambush, None);
    }

    /// Clients stop running the world as soon as there is one.
    pub(crate) fn quarry(&self) -> Option<usize> {
        self.moves.quarry
    }

    /// After a mover's step.
    pub(super) fn check_move(&mut self, number: usize, member: usize) -> Result {
        let machine = &self.machines[number];
        let process = machine.process.as_ref().expect("it has just been stepped");
        let node = &process.members[member].node;
        for handover in process.host.handovers.lock().drain(..) {
            let (own, slots) = (node.group_id(), &handover.slots);
            self.note(format_args!("machine {number} in {own}: {handover:?}"));
            let data = (!machine.has_flipped_bit).then(|| node.fingerprint_of(slots)).flatten();
            if !handover.is_arrival {
                self.moves.ceded.insert((own, handover.attempt), data);
                continue;
            }
            let fault = match (self.moves.ceded.get(&(handover.peer, handover.attempt)), data) {
                (None, _) => Some("which were not ceded"),
                (Some(&Some(ceded)), Some(data)) => {
                    self.coverage.add(Event::BatchCompared, 1);
                    (ceded != data).then_some("with other data than was ceded")
                }
                _ => None,
            };
            if let Some(fault) = fault {
                return Err(Failure::BadMove(format!("{own} adopted {slots}, {fault}")));
            }
            self.coverage.add(Event::BatchMoved, 1);
        }
        if let Some((step, party)) = self.moves.ambush
            && let Some(mover) = &process.members[member].mover
            && let Some((_, to)) = mover.outgoing().filter(|(reached, _)| *reached == step)
            && let Some(quarry) = self.party(party, number, to)
        {
            (self.moves.ambush, self.moves.quarry, self.has_output) = (None, Some(quarry), true);
        }
        self.check_owners()
    }

    /// No slot is served by two groups. A leader without a lease can answer nobody.
    pub(super) fn check_owners(&mut self) -> Result {
        self.moves.looks += 1;
        self.machines.iter().for_each(|machine| machine.show_time(self.now));
        let nodes = self.machines.iter().flat_map(|machine| machine.nodes());
        let leaders = Vec::from_iter(nodes.filter(|node| node.holds_lease()));
        let numbers = (self.moves.looks % SLOT_STRIDE..SLOTS).step_by(SLOT_STRIDE);
        for slot in numbers.filter_map(|number| Slot::numbered(number as i64)) {
            let mut owners = leaders.iter().filter(|node| node.serves(slot));
            if let (Some(one), Some(other)) = (owners.next(), owners.next()) {
                let groups = [*one, *other].map(Node::group_id);
                return Err(Failure::TwoOwners { slot, groups });
            }
        }
        Ok(())
    }

    /// For a machine that is about to crash.
    pub(super) fn count_moves_hit(&mut self, victim: usize) {
        for machine in &self.machines {
            let members = machine.process.iter().flat_map(|process| &process.members);
            for (step, to) in members.filter_map(|member| member.mover.as_ref()?.outgoing()) {
                for party in Party::ALL {
                    if self.party(party, machine.number, to) == Some(victim) {
                        self.coverage.add(Event::MoveHit(step, party), 1);
                    }
                }
            }
        }
    }

    fn party(&self, party: Party, source: usize, to: GroupId) -> Option<usize> {
        match party {
            Party::Source => Some(source),
            Party::Destination => self.leader_of(to).map(|(machine, _)| machine),
            Party::Coordinator => self.leader(),
        }
    }
}
