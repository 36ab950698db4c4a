//! A dry run: the real planner, on a copy of the cluster in which every step succeeds at once.

use keyspace::{SlotSet, UnixMillis};

use super::{Coordinator, Facts, Refusal};
use crate::{GroupId, Holdings, Map, NodeState, Replica, Report, Stage, Step, Unmet};

/// Far more than a plan for a thousand nodes takes.
const MOST_ROUNDS: usize = 10_000;
/// The rounds without a change, of a second each, that outlast the wait for more nodes.
const QUIET_ROUNDS: usize = 7;

/// What remains to be done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Those under way come first. With each, about how many bytes it copies, to all replicas.
    pub steps: Vec<(Step, u64)>,
    /// The rules that will not hold even then.
    pub unmet: Vec<Unmet>,
}

impl Coordinator {
    /// It takes a copy, which may first be given a wish, so that no lock is held meanwhile.
    pub fn preview(mut self, map: &Map) -> Result<Plan, Refusal> {
        let mut facts = self.facts.clone().ok_or(Refusal::Uninformed)?;
        let view = self.view(map)?;
        let silent = Vec::from_iter(
            map.groups
                .keys()
                .copied()
                .filter(|&id| view.report(id).is_none() && map.groups[&id].leader.is_some()),
        );
        // Time passes here only to end waits, and must not turn a node that is down into a dead one.
        let (began, rebuild_after) = (facts.now, facts.rebuild_after);
        self.handovers = Default::default();
        let (mut map, mut steps, mut quiet) = (map.clone(), Vec::new(), 0);
        let mut begun = Step::under_way(&map);
        for round in 1..MOST_ROUNDS as u64 {
            steps.extend(begun.drain(..).map(|step| (step.clone(), self.cost(&map, &step))));
            self.pretend(&map, &mut facts, &silent);
            facts.now = UnixMillis(began.0 + round * 1000);
            facts.rebuild_after = rebuild_after.saturating_add(super::elapsed(began, facts.now));
            match self.advance(&map, &facts) {
                Some(next) => (begun, map, quiet) = (Step::between(&map, &next), next, 0),
                None if quiet == QUIET_ROUNDS => break,
                None => quiet += 1,
            }
        }
        Ok(Plan { steps, unmet: self.unmet(&map)? })
    }

    fn cost(&self, map: &Map, step: &Step) -> u64 {
        match step {
            Step::AddReplica { group, .. } => self.report(*group).map_or(0, |it| it.bytes),
            Step::MoveSlots { from, to, slots } => {
                let copies = map.groups.get(to).map_or(0, |group| group.hosts.len()) as u64;
                self.report(*from)
                    .map_or(0, |it| part_in(it, slots, it.bytes).saturating_mul(copies))
            }
            _ => 0,
        }
    }

    /// Reports that all that `map` asks for has been done, except by the groups that are `silent`.
    fn pretend(&mut self, map: &Map, facts: &mut Facts, silent: &[GroupId]) {
        let leaves = |id| map.nodes.get(&id).is_some_and(|it| it.state == NodeState::Leaving);
        facts.members.retain(|&(id, _)| !leaves(id));
        for (&id, group) in map.groups.iter().filter(|(id, _)| !silent.contains(id)) {
            let voters = if id == GroupId::DIRECTORY {
                Vec::from_iter(map.nodes.iter().filter(|(_, it)| it.votes).map(|(&id, _)| id))
            } else {
                let staying = |it: &&Replica| it.stage != Stage::Leaving;
                group.replicas.iter().filter(staying).map(|it| it.id).collect()
            };
            let leader = group.successor.or(group.leader).filter(|it| voters.contains(it));
            let heir = group.home().and_then(|home| group.replica_on(home)).map(|it| it.id);
            let Some(leader) = leader.or(heir).or(voters.first().copied()) else { continue };
            let last = self.reports.remove(&id).map(|(report, _)| report);
            let last = last.as_ref();
            let owned = last.map_or(&group.slots, |it| &it.holdings.owned).clone();
            self.handle_report(Report {
                group: id,
                leader,
                term: group.term + u64::from(group.leader != Some(leader)),
                committed: group.committed + 1,
                voters,
                learners: Vec::new(),
                lagging: Vec::new(),
                holdings: Holdings { owned, ..Holdings::default() },
                keys: 0,
                bytes: last.map_or(0, |it| it.bytes),
                commands_per_second: last.map_or(0, |it| it.commands_per_second),
            });
        }
        for it in
            map.moves.iter().filter(|it| !silent.contains(&it.from) && !silent.contains(&it.to))
        {
            let Some((from, _)) = self.reports.get_mut(&it.from) else { continue };
            let [bytes, commands] =
                [from.bytes, from.commands_per_second].map(|all| part_in(from, &it.slots, all));
            from.commands_per_second -= commands;
            from.bytes -= bytes;
            from.holdings.owned = from.holdings.owned.without(&it.slots);
            let Some((to, _)) = self.reports.get_mut(&it.to) else { continue };
            to.bytes = to.bytes.saturating_add(bytes);
            to.commands_per_second = to.commands_per_second.saturating_add(commands);
            to.holdings.owned = to.holdings.owned.union(&it.slots);
        }
    }
}

/// The part of a group's `total` that falls to `slots`, if all of its slots are alike.
fn part_in(report: &Report, slots: &SlotSet, total: u64) -> u64 {
    let owned = &report.holdings.owned;
    let part = u128::from(total) * owned.intersection(slots).len() as u128;
    (part / owned.len().max(1) as u128) as u64
}
