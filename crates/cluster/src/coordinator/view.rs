//! What one round takes to be true of nodes and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consensus::NodeId;
use keyspace::{SLOTS, UnixMillis};

use super::{Facts, elapsed};
use crate::{GroupId, Map, NodeState, Presence, Report, Stage, is_hosted_by};

/// Nothing is decided on an older report.
const REPORT_LIFE: Duration = Duration::from_secs(5);
/// Below this, copying costs nothing worth saving.
const SMALL_BYTES: u64 = 4 << 20;

pub(super) struct View<'a> {
    pub now: UnixMillis,
    /// The nodes that are to have replicas: not drained, and not down for long. In order.
    pub staying: Vec<NodeId>,
    /// The nodes that answer. In order.
    up: Vec<NodeId>,
    /// Replicas that will never answer again.
    lost: BTreeSet<NodeId>,
    reports: BTreeMap<GroupId, &'a Report>,
    /// Of all groups, counting one replica of each.
    pub bytes: u64,
}

impl<'a> View<'a> {
    pub fn new(
        map: &Map,
        facts: &Facts,
        reports: &'a BTreeMap<GroupId, (Report, Option<UnixMillis>)>,
        presences: &BTreeMap<NodeId, Presence>,
    ) -> View<'a> {
        let members = BTreeMap::from_iter(facts.members.iter().copied());
        let (mut staying, mut up) = (Vec::new(), Vec::new());
        for (&id, node) in &map.nodes {
            let Some(&reachable) = members.get(&id) else { continue };
            let dead = |since| elapsed(since, facts.now) >= facts.rebuild_after;
            if node.state == NodeState::Active && !node.down_since.is_some_and(dead) {
                staying.push(id);
            }
            up.extend(reachable.then_some(id));
        }
        let replicas = map.groups.values().flat_map(|group| &group.replicas).map(|it| it.id);
        let lost = replicas.filter(|&replica| match map.host_of(replica) {
            Some((node, _)) if members.contains_key(&node) => {
                presences.get(&node).is_some_and(|presence| presence.lost.contains(&replica))
            }
            _ => true,
        });
        let fresh = reports.iter().filter(|(_, (_, seen))| {
            seen.is_none_or(|seen| elapsed(seen, facts.now) < REPORT_LIFE)
        });
        View {
            now: facts.now,
            staying,
            up,
            lost: lost.collect(),
            reports: fresh.map(|(&group, (report, _))| (group, report)).collect(),
            bytes: reports.values().map(|(report, _)| report.bytes).fold(0, u64::saturating_add),
        }
    }

    pub fn report(&self, group: GroupId) -> Option<&'a Report> {
        self.reports.get(&group).copied()
    }

    pub fn stays(&self, node: NodeId) -> bool {
        self.staying.binary_search(&node).is_ok()
    }

    /// Of a node, or of the node of a replica.
    pub fn is_up(&self, replica: NodeId) -> bool {
        let at = self.up.partition_point(|&node| node < replica && !is_hosted_by(replica, node));
        self.up.get(at).is_some_and(|&node| is_hosted_by(replica, node))
    }

    pub fn is_all_up(&self) -> bool {
        self.staying.iter().all(|&node| self.is_up(node))
    }

    pub fn is_lost(&self, replica: NodeId) -> bool {
        self.lost.contains(&replica)
    }

    /// Whether `replica` counts towards its group's majority right now.
    pub fn is_sound(&self, report: &Report, replica: NodeId) -> bool {
        let answers = self.is_up(replica) && !report.lagging.contains(&replica);
        report.voters.contains(&replica) && answers && !self.is_lost(replica)
    }

    /// Whether each of the group's hosts has a sound voter.
    pub fn is_whole(&self, map: &Map, group: GroupId) -> bool {
        let (Some(record), Some(report)) = (map.groups.get(&group), self.report(group)) else {
            return false;
        };
        record.hosts.iter().all(|&node| {
            let replica = record.replica_on(node);
            replica.is_some_and(|it| it.stage == Stage::Voting && self.is_sound(report, it.id))
        })
    }

    /// Whether every group is where it belongs, and nowhere else.
    pub fn is_settled(&self, map: &Map) -> bool {
        map.groups.iter().all(|(&id, group)| {
            let at_home = group.home().is_none_or(|home| self.stays(home));
            at_home && group.replicas.len() == group.hosts.len() && self.is_whole(map, id)
        })
    }

    pub fn is_small(&self) -> bool {
        self.bytes < SMALL_BYTES
    }

    /// How long to wait for more nodes to come or go.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.is_small() { 1 } else { 5 })
    }

    /// The slots of one node, if all lead alike.
    pub fn even_slots(&self) -> usize {
        SLOTS / self.staying.len().max(1)
    }

    /// What a replica is taken to cost: its bytes and a little for each slot, so that an empty cluster
    /// is balanced too. A new group counts as what it will be.
    pub fn weight(&self, map: &Map, group: GroupId) -> u64 {
        let slots = map.groups.get(&group).map_or(0, |group| group.slots.len()) as u64;
        let even = (self.bytes / self.staying.len().max(1) as u64).min(u64::MAX >> 24);
        let bytes = self.report(group).map_or(even, |report| report.bytes.min(u64::MAX >> 24));
        let slot_bytes = SMALL_BYTES / SLOTS as u64;
        match slots {
            0 => even + self.even_slots() as u64 * slot_bytes,
            _ => bytes + slots * slot_bytes,
        }
    }

    /// The weight that each staying node is to hold.
    pub fn held(&self, map: &Map) -> BTreeMap<NodeId, u64> {
        let mut held = BTreeMap::from_iter(self.staying.iter().map(|&node| (node, 0)));
        for (id, group) in map.data_groups() {
            let weight = self.weight(map, id);
            for &node in &group.hosts {
                held.entry(node).and_modify(|held| *held += weight);
            }
        }
        held
    }

    /// The groups that each staying node is to lead with their numbers of slots, the largest first.
    pub fn homes(&self, map: &Map) -> BTreeMap<NodeId, Vec<(GroupId, usize)>> {
        let mut homes = BTreeMap::from_iter(self.staying.iter().map(|&node| (node, Vec::new())));
        for (id, group) in map.data_groups() {
            if let Some(groups) = group.home().and_then(|home| homes.get_mut(&home)) {
                let slots = group.slots.len();
                groups.insert(groups.partition_point(|&(_, other)| other >= slots), (id, slots));
            }
        }
        homes
    }
}

pub(super) fn slots_of(groups: &[(GroupId, usize)]) -> usize {
    groups.iter().map(|&(_, slots)| slots).sum()
}

/// How many of `others` are in the zone of `node`. A node with no zone shares none.
pub(super) fn zone_mates(map: &Map, node: NodeId, others: &[NodeId]) -> usize {
    let zone = |node| map.host_of(node).map(|(_, it)| &it.zone).filter(|zone| !zone.is_empty());
    let Some(own) = zone(node) else { return 0 };
    others.iter().filter(|&&other| other != node && zone(other) == Some(own)).count()
}
