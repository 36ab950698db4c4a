//! A cluster, as an observer of all machines sees it.

use std::sync::Arc;
use std::time::Duration;

use cluster::{GroupId, GroupRecord, Map, NodeState, REPLICAS, Stage};
use consensus::Role;
use keyspace::{Slot, SlotSet};
use node::Node;
use storage::Section;

use super::{ClusterSetup, World};
use crate::{Failure, Result};

impl World {
    /// Restarts the machines of a plain group as a cluster's, one soon after another.
    pub fn convert(&mut self, cluster: ClusterSetup) {
        self.setup.cluster = Some(cluster);
        for machine in self.machines() {
            let downtime = Duration::from_millis(self.rng.u64(..400));
            self.stop(machine, downtime);
        }
    }

    /// The newest that any running machine has.
    pub fn map(&self) -> Arc<Map> {
        let maps = self.machines().filter_map(|machine| self.node(machine)?.map());
        maps.max_by_key(|map| map.epoch).unwrap_or_default()
    }

    /// The running members of a group, each with its machine.
    fn members_of(&self, group: GroupId) -> impl Iterator<Item = (usize, &Node)> {
        let all = self.machines.iter().flat_map(|it| it.nodes().map(|node| (it.number, node)));
        all.filter(move |(_, node)| node.group_id() == group)
    }

    /// The one that leads in the highest term.
    pub fn leader_of(&self, group: GroupId) -> Option<(usize, &Node)> {
        let leaders = self.members_of(group).filter(|(_, node)| node.view().role == Role::Leader);
        leaders.max_by_key(|(_, node)| node.view().term)
    }

    /// The machine that holds a lease on a key's slot.
    pub fn server_of(&self, key: &str) -> Option<usize> {
        let serves = |node: &Node| node.serves(Slot::of(key.as_bytes())) && node.holds_lease();
        self.machines.iter().position(|machine| machine.nodes().any(serves))
    }

    pub fn machine_at(&self, address: &str) -> Option<usize> {
        self.machines().find(|&machine| self.address(machine) == address)
    }

    /// Whether a group has three voters, and all its members run and agree on who they are.
    fn is_whole(&self, group: GroupId) -> bool {
        let Some((_, leader)) = self.leader_of(group) else { return false };
        let membership = leader.view().membership;
        let agrees = |id| {
            let member = self.members_of(group).find(|(_, node)| node.id() == id);
            member.is_some_and(|(_, it)| it.is_loaded() && it.view().membership == membership)
        };
        // The directory keeps a dead node as a learner, until an operator drains it.
        let needed = membership.members.iter().filter(|it| it.votes || !leader.is_root());
        membership.voters().count() >= REPLICAS && needed.map(|member| member.id).all(agrees)
    }

    /// Whether any one machine's data could be lost for good, and no slot with it.
    pub(crate) fn can_spare_a_machine(&mut self) -> bool {
        let map = self.map();
        let matters = |&(&id, group): &(&GroupId, &GroupRecord)| {
            id == GroupId::DIRECTORY
                || !group.slots.is_empty()
                || map.moves.iter().any(|it| it.from == id || it.to == id)
        };
        !map.groups.is_empty()
            && map.groups.iter().filter(matters).all(|(&id, _)| self.is_whole(id))
            && !self.has_damage()
    }

    /// What the cluster has yet to do. None once each machine that stays leads slots, each group
    /// has three voters where the map wants them, and nothing is left of any move.
    pub fn unrest(&self) -> Option<String> {
        let (map, staying) = (self.map(), self.staying());
        if let Some(order) = map.moves.first() {
            return Some(format!("{} has yet to give slots to {}", order.from, order.to));
        }
        if let Some(node) = map.nodes.values().find(|node| node.state != NodeState::Active) {
            return Some(format!("{} has yet to leave", node.client_address));
        }
        for machine in staying {
            let is_home = |node: &Node| {
                let mut groups = map.data_groups().map(|(_, group)| group);
                groups.any(|it| it.home() == Some(node.id()) && !it.slots.is_empty())
            };
            if !self.node(machine).is_some_and(is_home) {
                return Some(format!("machine {machine} is the home of no slots"));
            }
        }
        map.groups.iter().find_map(|(&id, group)| {
            let is_placed = group.replicas.len() == group.hosts.len()
                && group.replicas.iter().all(|replica| replica.stage == Stage::Voting)
                && group.hosts.iter().all(|&host| group.replica_on(host).is_some());
            let holdings = self.leader_of(id).and_then(|(_, leader)| leader.holdings());
            let problem = match holdings {
                _ if !is_placed || !self.is_whole(id) => "lacks its replicas",
                None => "has no leader",
                Some(held) if held.ceded.is_some() => "has ceded slots that nobody confirms",
                Some(held) if !held.arrived.is_empty() => "awaits slots",
                Some(held) if held.owned != group.slots => "has other slots than the map says",
                Some(held) if id == GroupId::DIRECTORY && !held.owned.is_empty() => "has slots",
                Some(_) => return None,
            };
            Some(format!("{id} {problem}"))
        })
    }

    /// Runs until the cluster is at rest, and each group's members have the same data, all of it
    /// in the group's own slots. Nobody may write.
    pub(super) fn converge_cluster(&mut self) -> Result {
        let (end, mut awaited) = (self.now + World::PATIENCE, String::new());
        while self.now < end {
            self.run_for(Duration::from_millis(20))?;
            match self.unrest().or_else(|| self.leftover()) {
                Some(unrest) => awaited = unrest,
                None if self.compare_groups()? => return self.check_all_slots(),
                None => awaited = "a replica lags or is damaged".to_owned(),
            }
        }
        Err(self.stuck(&format!("the cluster to converge: {awaited}")))
    }

    /// Replicas and their files, where the map lists none.
    fn leftover(&self) -> Option<String> {
        let map = self.map();
        self.staying().into_iter().find_map(|number| {
            let (machine, root) = (&self.machines[number], self.node(number)?);
            let listed = map.data_groups().filter_map(|(_, it)| it.replica_on(root.id())).count();
            let sections = Section::names(&machine.disk.fork(0)).unwrap_or_default().len();
            if (machine.nodes().count() - 1, sections) != (listed, listed) {
                return Some(format!("machine {number} has a replica that the map does not list"));
            }
            machine.nodes().find_map(|node| {
                let owned = &map.groups.get(&node.group_id())?.slots;
                let strays = node.occupied_slots()?.without(owned);
                (!strays.is_empty()).then(|| {
                    format!("machine {number} has keys of slots {strays} in {}", node.group_id())
                })
            })
        })
    }

    /// False unless all members of each group are at one index, and can read their data.
    fn compare_groups(&mut self) -> Result<bool> {
        let (staying, mut is_equal) = (self.staying(), true);
        for &number in &staying {
            for node in self.machines[number].nodes() {
                let leader = self.leader_of(node.group_id()).and_then(|(_, it)| it.exact_index());
                let invariants = self.invariants.entry(node.group_id()).or_default();
                is_equal &= match node.exact_index().filter(|&own| Some(own) == leader) {
                    Some(index) if is_equal => {
                        invariants.check_state(number, index, node, &mut self.coverage)?
                    }
                    _ => false,
                };
            }
        }
        // One that could not read its data now knows of its damage, and has to repair it.
        staying.into_iter().for_each(|it| self.machines[it].wake(None, self.now, &mut self.rng));
        Ok(is_equal)
    }

    /// Each slot is served by one group, which is the one that the map names.
    fn check_all_slots(&self) -> Result {
        let mut served = SlotSet::default();
        for (&id, group) in &self.map().groups {
            let (_, leader) = self.leader_of(id).expect("the cluster is at rest");
            if let Some(slot) =
                Slot::all().find(|&it| leader.serves(it) != group.slots.contains(it))
            {
                return Err(Failure::BadMove(format!("{id} and the map differ on slot {slot}")));
            }
            served = served.union(&group.slots);
        }
        match SlotSet::all().without(&served) {
            lost if lost.is_empty() => Ok(()),
            lost => Err(Failure::BadMove(format!("no group has slots {lost}"))),
        }
    }
}
