//! The group, as an observer of all machines sees it.

use std::time::Duration;

use cluster::is_hosted_by;
use consensus::{Identity, NodeId, Role};
use history::Token;

use super::{Setup, World};
use crate::{Failure, Result};

impl World {
    /// A world with a group of so many voters, ready to serve.
    pub fn with_group(setup: Setup, voters: usize) -> Result<World> {
        let mut world = World::new(setup);
        for _ in 0..voters {
            world.add_machine(false);
            world.converge()?;
        }
        Ok(world)
    }

    /// The running machine that leads in the highest term.
    pub fn leader(&self) -> Option<usize> {
        let views =
            self.machines().filter_map(|machine| Some((self.node(machine)?.view(), machine)));
        let leaders = views.filter(|(view, _)| view.role == Role::Leader);
        leaders.max_by_key(|(view, _)| view.term).map(|(_, machine)| machine)
    }

    /// Whether any running node knows that the machine's present id has been removed.
    pub fn is_removed(&self, machine: usize) -> bool {
        let Some(identity) = &self.machines[machine].identity else { return false };
        let mut nodes = self.machines().filter_map(|other| self.node(other));
        nodes.any(|node| node.view().membership.removed.contains(&identity.node))
    }

    /// Whether every machine that was not removed is a loaded member with the vote that it wants,
    /// there are no others, and all agree on this and on the leader.
    pub fn is_settled(&self) -> bool {
        let Some(leader) = self.leader().and_then(|machine| self.node(machine)) else {
            return false;
        };
        let membership = leader.view().membership;
        let agrees = |machine| {
            self.node(machine).is_some_and(|node| {
                let view = node.view();
                let member = membership.get(node.id());
                member.is_some_and(|member| member.votes == member.wants_vote)
                    && node.is_loaded()
                    && (view.leader, &view.membership) == (Some(leader.id()), &membership)
            })
        };
        let staying = self.staying();
        staying.len() == membership.members.len() && staying.into_iter().all(agrees)
    }

    /// Whether the leader's members are just the machines that were not removed, up or down.
    pub(crate) fn has_all_joined(&self) -> bool {
        let Some(leader) = self.leader().and_then(|machine| self.node(machine)) else {
            return false;
        };
        let membership = leader.view().membership;
        let mut members =
            Vec::from_iter(membership.members.iter().map(|it| self.machine_of(it.id)));
        members.sort();
        members.into_iter().eq(self.staying().into_iter().map(Some))
    }

    /// Runs until the group is settled and all its members have the same data. Nobody may write.
    pub fn converge(&mut self) -> Result {
        if self.is_cluster() {
            return self.converge_cluster();
        }
        let end = self.now + World::PATIENCE;
        while self.now < end {
            self.run_for(Duration::from_millis(20))?;
            let staying = self.staying();
            let index_of = |machine| self.node(machine)?.exact_index();
            let Some(index) = self.leader().and_then(index_of) else { continue };
            if self.is_settled() && staying.iter().all(|&machine| index_of(machine) == Some(index))
            {
                let mut is_readable = true;
                for machine in staying {
                    let node = self.machines[machine].node().expect("a settled group runs");
                    let invariants = self.invariants.entry(node.group_id()).or_default();
                    is_readable &=
                        invariants.check_state(machine, index, node, &mut self.coverage)?;
                    self.machines[machine].wake(None, self.now, &mut self.rng);
                }
                // Otherwise that member now knows of its damage, and has to repair it.
                if is_readable {
                    return Ok(());
                }
            }
        }
        Err(self.stuck("the group to converge"))
    }

    pub(crate) fn staying(&self) -> Vec<usize> {
        self.machines().filter(|&it| !self.is_removed(it) && !self.machines[it].is_dead).collect()
    }

    /// Commit before reply: a value that a client learns of is in the logs of a majority.
    pub(crate) fn check_committed(&self, token: Token) -> Result {
        let copies = self.machines.iter().filter(|machine| machine.witness.has_seen(token)).count();
        let needs = self.invariants.values().filter_map(|group| group.least_copies(token));
        let needed = needs.min().unwrap_or(1);
        match copies >= needed {
            true => Ok(()),
            false => {
                Err(Failure::EarlyReply(format!("{token} is on {copies} disks, not {needed}")))
            }
        }
    }

    pub(super) fn machine_of(&self, id: NodeId) -> Option<usize> {
        let is_host = |identity: &Identity| is_hosted_by(id, identity.node);
        self.machines.iter().position(|it| it.identity.as_ref().is_some_and(is_host))
    }
}
