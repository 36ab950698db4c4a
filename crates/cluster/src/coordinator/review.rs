//! Judges the cluster as it is, for an operator.

use std::collections::BTreeMap;

use consensus::NodeId;

use super::shares::strains;
use super::view::{View, zone_mates};
use super::{Coordinator, Refusal};
use crate::rules::{LEADING_PERCENT, STRAIN_PERCENT};
use crate::{Map, NodeState, REPLICAS, Report, Rule, Unmet, is_hosted_by};

impl Coordinator {
    /// The rules that do not hold now, the gravest first.
    pub fn unmet(&self, map: &Map) -> Result<Vec<Unmet>, Refusal> {
        let view = self.view(map)?;
        let mut unmet = Vec::new();
        let mut note = |rule, cause| unmet.push(Unmet { rule, cause });
        for id in self.missing_since.keys().filter(|id| !map.nodes.contains_key(id)) {
            note(Rule::Nodes, format!("member {id} has not been seen with cluster-enabled"));
        }
        for node in map.nodes.values() {
            if node.down_since.is_some() {
                note(Rule::Nodes, format!("{} is down", node.client_address));
            }
            if node.state != NodeState::Active {
                note(Rule::Drain, format!("{} has yet to leave", node.client_address));
            }
        }
        for it in map.moves.iter().filter(|it| self.stalls.is_stalled(it, view.now)) {
            let cause = "has stalled; their leaders' logs say why";
            note(Rule::Leaders, format!("the move from {} to {} {cause}", it.from, it.to));
        }
        review_groups(map, &view, &mut note);
        review_balance(map, &view, &mut note);
        unmet.sort_by_key(|unmet| unmet.rule);
        Ok(unmet)
    }

    /// Why `node` should not be stopped now. With no reason, every group keeps its majority.
    pub fn reasons_to_keep_running(&self, map: &Map, node: NodeId) -> Result<Vec<String>, Refusal> {
        map.nodes.get(&node).ok_or(Refusal::UnknownNode)?;
        let view = self.view(map)?;
        let reasons = map.groups.iter().filter_map(|(&id, group)| {
            let Some(report) = view.report(id) else {
                let is_member = group.replicas.is_empty() || group.replica_on(node).is_some();
                return is_member.then(|| format!("{id} has no leader that reports"));
            };
            let own = report.voters.iter().find(|&&voter| is_hosted_by(voter, node))?;
            let left = sound_voters(&view, report).iter().filter(|&voter| voter != own).count();
            let all = report.voters.len();
            (left <= all / 2).then(|| format!("{id} would be left with {left} of its {all} voters"))
        });
        Ok(reasons.collect())
    }
}

fn sound_voters(view: &View<'_>, report: &Report) -> Vec<NodeId> {
    report.voters.iter().copied().filter(|&voter| view.is_sound(report, voter)).collect()
}

fn review_groups(map: &Map, view: &View<'_>, note: &mut impl FnMut(Rule, String)) {
    let usable = view.staying.iter().filter(|&&node| view.is_up(node)).count();
    for &id in map.groups.keys() {
        let Some(report) = view.report(id) else {
            note(Rule::Quorum, format!("{id} has no leader that reports"));
            continue;
        };
        let sound = sound_voters(view, report).len();
        if sound < REPLICAS {
            let remedy = if usable < REPLICAS { "; it needs another node" } else { "" };
            note(Rule::Replicas, format!("{id} has {sound} of {REPLICAS} voters{remedy}"));
        }
        let voters = &report.voters;
        let crowded = voters.iter().find(|&&voter| zone_mates(map, voter, voters) > 0);
        if let Some((_, node)) = crowded.and_then(|&voter| map.host_of(voter)) {
            note(Rule::Zones, format!("{id} has more than one voter in zone {}", node.zone));
        }
    }
}

fn review_balance(map: &Map, view: &View<'_>, note: &mut impl FnMut(Rule, String)) {
    let mut led = BTreeMap::from_iter(view.staying.iter().map(|&node| (node, 0)));
    for group in map.groups.values() {
        if let Some((node, _)) = group.leader.and_then(|leader| map.host_of(leader)) {
            led.entry(node).and_modify(|slots| *slots += group.slots.len());
        }
    }
    let even = view.even_slots();
    let bounds = even * LEADING_PERCENT.start() / 100..=even * LEADING_PERCENT.end() / 100;
    for (node, slots) in led.into_iter().filter(|(_, slots)| !bounds.contains(slots)) {
        let name = map.name_of(node);
        note(Rule::Leaders, format!("{name} leads {slots} slots, and an even share is {even}"));
    }
    let held = view.held(map);
    let even = (held.values().sum::<u64>() / held.len().max(1) as u64).max(1);
    for (node, percent) in held.into_iter().map(|(node, held)| (node, held * 100 / even)) {
        if percent > STRAIN_PERCENT && !view.is_small() {
            note(Rule::Bytes, format!("{} holds {percent}% of an even share", map.name_of(node)));
        }
    }
    let strains = strains(map, view).into_iter().map(|(node, strain)| (node, strain.percent()));
    for (node, percent) in strains.filter(|&(_, percent)| percent > STRAIN_PERCENT) {
        let name = map.name_of(node);
        note(Rule::Load, format!("{name} leads {percent}% of an even share of commands or bytes"));
    }
}
