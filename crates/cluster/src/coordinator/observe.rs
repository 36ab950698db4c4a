//! Writes into the map what has happened. Nothing is decided here.

use std::time::Duration;

use keyspace::SlotSet;

use super::{Coordinator, Facts, elapsed};
use crate::{GroupId, GroupRecord, Map, NodeRecord, NodeState, Replica, Report, Stage};

/// A shorter silence is not worth a change of the map.
const DOWN_AFTER: Duration = Duration::from_secs(1);

impl Coordinator {
    pub(super) fn observe(&mut self, map: &mut Map, facts: &Facts) {
        let directory = || GroupRecord { slots: SlotSet::all(), ..GroupRecord::default() };
        map.groups.entry(GroupId::DIRECTORY).or_insert_with(directory);
        self.reports.retain(|id, (report, seen)| {
            seen.get_or_insert(facts.now);
            let current =
                |it: &GroupRecord| report.term >= it.term && report.committed >= it.committed;
            map.groups.get(id).is_some_and(current)
        });
        self.observe_nodes(map, facts);
        for (id, group) in &mut map.groups {
            if let Some(report) = self.report(*id) {
                observe_members(group, report);
            }
        }
        self.observe_owners(map);
        self.end_moves(map);
    }

    fn observe_nodes(&mut self, map: &mut Map, facts: &Facts) {
        let voters = self.report(GroupId::DIRECTORY).map(|report| report.voters.clone());
        let mut missing_before = std::mem::take(&mut self.missing_since);
        let mut presences = std::mem::take(&mut self.presences);
        for &(id, reachable) in &facts.members {
            if let Some(presence) = presences.remove(&id) {
                if let Some(voters) = &voters {
                    let node = map.nodes.entry(id).or_insert_with(|| NodeRecord {
                        client_address: String::new(),
                        peer_address: String::new(),
                        zone: String::new(),
                        state: NodeState::Active,
                        down_since: None,
                        votes: voters.contains(&id),
                        replicas_named: 0,
                    });
                    node.client_address.clone_from(&presence.client_address);
                    node.peer_address.clone_from(&presence.peer_address);
                    node.zone.clone_from(&presence.zone);
                }
                self.presences.insert(id, presence);
            }
            match map.nodes.get_mut(&id) {
                Some(node) if reachable => node.down_since = None,
                node => {
                    let since = missing_before.remove(&id).unwrap_or(facts.now);
                    self.missing_since.insert(id, since);
                    if let Some(node) = node.filter(|_| elapsed(since, facts.now) >= DOWN_AFTER) {
                        // An earlier leader's clock may have been ahead.
                        node.down_since = Some(node.down_since.map_or(since, |it| it.min(since)));
                    }
                }
            }
        }
        for (id, wish) in std::mem::take(&mut self.wishes) {
            if let Some(node) = map.nodes.get_mut(&id).filter(|it| it.state != NodeState::Leaving) {
                node.state = wish;
            }
        }
        // A node that is no member any more keeps its record while a replica needs its name.
        map.nodes.retain(|&id, node| {
            let is_member =
                self.presences.contains_key(&id) || facts.members.iter().any(|it| it.0 == id);
            if !is_member {
                node.down_since.get_or_insert(facts.now);
            }
            is_member || map.groups.values().any(|group| group.replica_on(id).is_some())
        });
    }

    /// A claim to a slot is believed if a move explains it, or once the last owner agrees.
    fn observe_owners(&self, map: &mut Map) {
        for (&claimant, (report, _)) in &self.reports {
            let owned = &report.holdings.owned;
            let Some(group) = map.groups.get(&claimant).filter(|it| it.slots != *owned) else {
                continue;
            };
            let claimed = owned.without(&group.slots);
            if claimed.is_empty() {
                continue;
            }
            let moving = map.moves.iter().find(|it| it.to == claimant);
            let mut believed = moving.map(|it| it.slots.intersection(&claimed)).unwrap_or_default();
            if believed != claimed {
                for (&id, group) in &map.groups {
                    let Some(report) = self.report(id) else { continue };
                    let given_up = group.slots.without(&report.holdings.owned);
                    believed = believed.union(&given_up.intersection(&claimed));
                }
            }
            for (&id, GroupRecord { slots, .. }) in &mut map.groups {
                *slots =
                    if id == claimant { slots.union(&believed) } else { slots.without(&believed) };
            }
        }
    }

    /// No move is withdrawn. It ends when its source has nothing left to say to its destination.
    fn end_moves(&self, map: &mut Map) {
        map.moves.retain(|it| {
            let (Some(from), Some(to)) = (self.report(it.from), self.report(it.to)) else {
                return true;
            };
            let overlaps = |slots: &SlotSet| !slots.intersection(&it.slots).is_empty();
            let listed = map.groups.get(&it.from).is_some_and(|group| overlaps(&group.slots));
            if listed || overlaps(&from.holdings.owned) || from.holdings.ceded.is_some() {
                return true;
            }
            for report in [from, to] {
                map.groups.entry(report.group).and_modify(|it| it.committed = report.committed);
            }
            false
        });
    }
}

fn observe_members(group: &mut GroupRecord, report: &Report) {
    if report.term > group.term {
        group.successor = None;
    }
    (group.leader, group.term) = (Some(report.leader), report.term);
    if report.group == GroupId::DIRECTORY {
        return;
    }
    group.replicas.retain_mut(|Replica { id, stage }| {
        let (votes, learns) = (report.voters.contains(id), report.learners.contains(id));
        match *stage {
            Stage::Leaving => return votes || learns,
            _ if votes => *stage = Stage::Voting,
            Stage::Joining if learns => *stage = Stage::Learning,
            _ => {}
        }
        true
    });
    // A joiner may be let in after it was called off.
    for &id in report.voters.iter().chain(&report.learners) {
        if group.replicas.iter().all(|replica| replica.id != id) {
            group.replicas.push(Replica { id, stage: Stage::Leaving });
        }
    }
}
