//! Brings each group's members to its hosts. It adds before it removes, so no step costs a quorum.

use consensus::NodeId;

use super::hosts::choose;
use super::view::View;
use crate::{GroupId, Map, NodeState, Replica, Stage, is_hosted_by};

/// How many replicas a node is sent at a time.
const COPIES_AT_ONCE: usize = 3;

pub(super) fn converge(map: &mut Map, view: &View<'_>) {
    for id in Vec::from_iter(map.data_groups().map(|(id, _)| id)) {
        let Some(report) = view.report(id) else { continue };
        let is_whole = view.is_whole(map, id);
        let Some(group) = map.groups.get_mut(&id) else { continue };
        let mut is_shrinking = group.replicas.iter().any(|it| it.stage == Stage::Leaving);
        for replica in &mut group.replicas {
            let is_wanted = group.hosts.iter().any(|&node| is_hosted_by(replica.id, node));
            let may_go = replica.stage != Stage::Voting || (is_whole && !is_shrinking);
            // A lost voter is part of no majority, so the group is no worse off without it.
            if (view.is_lost(replica.id) && replica.id != report.leader) || (!is_wanted && may_go) {
                replica.stage = Stage::Leaving;
                is_shrinking = true;
            }
        }
        let lacks = |node: &NodeId| group.replica_on(*node).is_none() && view.is_up(*node);
        for node in Vec::from_iter(group.hosts.iter().copied().filter(lacks)) {
            if copies_to(map, view, node) < COPIES_AT_ONCE
                && let Some(joiner) = map.name_replica(node)
            {
                let replica = Replica { id: joiner, stage: Stage::Joining };
                map.groups.entry(id).and_modify(|group| group.replicas.push(replica));
            }
        }
    }
}

fn copies_to(map: &Map, view: &View<'_>, node: NodeId) -> usize {
    let led = map.data_groups().filter(|&(id, _)| view.report(id).is_some());
    let replicas = led.filter_map(|(_, group)| group.replica_on(node));
    replicas.filter(|replica| matches!(replica.stage, Stage::Joining | Stage::Learning)).count()
}

/// The directory has a replica on every node, so only its votes move.
pub(super) fn choose_voters(map: &mut Map, view: &View<'_>) {
    let Some(report) = view.report(GroupId::DIRECTORY) else { return };
    let present = Vec::from_iter(map.nodes.iter().filter(|(_, it)| it.votes).map(|(&id, _)| id));
    let cost = |node| u64::from(node != report.leader) + u64::from(!view.is_sound(report, node));
    let chosen = choose(map, view, Vec::new(), &present, cost);
    let is_whole = chosen.iter().all(|&node| view.is_sound(report, node));
    for (id, node) in &mut map.nodes {
        node.votes = chosen.contains(id) || (node.votes && !is_whole);
    }
}

pub(super) fn dismiss_drained(map: &mut Map, view: &View<'_>) {
    let Some(directory) = view.report(GroupId::DIRECTORY) else { return };
    for (&id, node) in map.nodes.iter_mut().filter(|(_, it)| it.state == NodeState::Draining) {
        let mut groups = map.groups.values();
        let hosts = groups.any(|it| it.hosts.contains(&id) || it.replica_on(id).is_some());
        if !hosts && !node.votes && !directory.voters.contains(&id) {
            node.state = NodeState::Leaving;
        }
    }
}
