//! Decides which groups there are, and on which nodes each belongs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use consensus::NodeId;

use super::view::{View, slots_of, zone_mates};
use crate::rules::HOLDING_PERCENT;
use crate::{GroupId, GroupRecord, Holdings, Map, REPLICAS, Replica, Stage};

/// Fills `chosen` up to three nodes: in distinct zones, then among `present`, which need no copy,
/// then by least `cost`. A node that is to go is kept only for want of another.
pub(super) fn choose(
    map: &Map,
    view: &View<'_>,
    mut chosen: Vec<NodeId>,
    present: &[NodeId],
    cost: impl Fn(NodeId) -> u64,
) -> Vec<NodeId> {
    while chosen.len() < REPLICAS {
        let newcomers = view.staying.iter().filter(|&&node| view.is_up(node));
        let known = present.iter().filter(|node| map.nodes.contains_key(node));
        let candidates = known.chain(newcomers).filter(|node| !chosen.contains(node));
        let best = candidates.min_by_key(|&&node| {
            (
                !view.stays(node),
                zone_mates(map, node, &chosen),
                !present.contains(&node),
                cost(node),
            )
        });
        let Some(&best) = best else { break };
        chosen.push(best);
    }
    chosen
}

fn place(map: &mut Map, view: &View<'_>, id: GroupId, home: NodeId) {
    let (held, group) = (view.held(map), &map.groups[&id]);
    let weight = view.weight(map, id);
    let cost = |node| {
        let own = if group.hosts.contains(&node) { weight } else { 0 };
        held.get(&node).map_or(u64::MAX, |held| held - own)
    };
    // A host that is down with nothing on it is not worth waiting for.
    let has_data = |node| {
        group.replica_on(node).is_some_and(|it| it.stage == Stage::Voting && !view.is_lost(it.id))
    };
    let present = group.hosts.iter().copied().filter(|&node| has_data(node) || view.is_up(node));
    let mut hosts = choose(map, view, vec![home], &Vec::from_iter(present), cost);
    hosts[1..].sort();
    map.groups.entry(id).and_modify(|group| group.hosts = hosts);
}

/// Finds other hosts for groups that have too few, two in a zone, or one that is to go.
pub(super) fn repair(map: &mut Map, view: &View<'_>) {
    let is_amiss = |(_, group): &(GroupId, &GroupRecord)| {
        let misfit = |&node: &NodeId| !view.stays(node) || zone_mates(map, node, &group.hosts) > 0;
        group.hosts.len() < REPLICAS || group.hosts.iter().any(misfit)
    };
    for id in Vec::from_iter(map.data_groups().filter(is_amiss).map(|(id, _)| id)) {
        let group = &map.groups[&id];
        let home = group.home().filter(|&home| view.stays(home)).or_else(|| {
            let homes = view.homes(map).into_iter().filter(|&(node, _)| view.is_up(node));
            let best = homes.min_by_key(|(node, groups)| {
                (groups.len(), !group.hosts.contains(node), slots_of(groups))
            });
            best.map(|(node, _)| node)
        });
        if let Some(home) = home {
            place(map, view, id, home);
        }
    }
}

/// A group that exists is cheaper to hand on than a new one is to fill.
pub(super) fn give_each_a_group(map: &mut Map, view: &View<'_>) {
    loop {
        let homes = view.homes(map);
        let Some((&poorest, few)) = homes.iter().min_by_key(|(_, it)| it.len()) else { return };
        let rich = homes.values().filter(|groups| groups.len() >= few.len() + 2);
        let spare = rich.flatten().min_by_key(|&&(id, slots)| {
            (!map.groups[&id].hosts.contains(&poorest), slots, Reverse(id))
        });
        let id = match spare {
            Some(&(id, _)) => id,
            None if few.is_empty() => {
                let Some(founder) = map.name_replica(poorest) else { return };
                map.groups_founded += 1;
                let replicas = vec![Replica { id: founder, stage: Stage::Founding }];
                let id = GroupId(map.groups_founded);
                map.groups.insert(id, GroupRecord { replicas, ..GroupRecord::default() });
                id
            }
            None => return,
        };
        place(map, view, id, poorest);
    }
}

/// The groups that have no slots and will get none.
pub(super) fn unused(map: &Map, view: &View<'_>) -> Vec<GroupId> {
    let unused = map.data_groups().filter(|&(id, group)| {
        if !group.slots.is_empty() || map.moves.iter().any(|it| it.from == id || it.to == id) {
            return false;
        }
        let homes = view.homes(map);
        let led = group.home().and_then(|home| homes.get(&home));
        let is_spare = led.is_none_or(|groups| groups[0].0 != id);
        match view.report(id) {
            Some(report) => is_spare && report.holdings == Holdings::default(),
            // One that no move has ever reached need not be heard from, and may be beyond repair.
            None => {
                let is_gone = |it: &Replica| {
                    view.is_lost(it.id) || !map.host_of(it.id).is_some_and(|it| view.stays(it.0))
                };
                group.committed == 0 && group.replicas.iter().any(is_gone)
            }
        }
    });
    unused.map(|(id, _)| id).collect()
}

/// Shifts replicas from full nodes to empty ones, each group's at most once.
pub(super) fn balance(map: &mut Map, view: &View<'_>) {
    shift(map, view, |_| true);
}

/// Likewise, but only from the nodes that the moves are to.
pub(super) fn make_room(map: &mut Map, view: &View<'_>) {
    let cramped = Vec::from_iter(map.moves.iter().filter_map(|it| map.groups.get(&it.to)?.home()));
    shift(map, view, |node| cramped.contains(&node));
}

fn shift(map: &mut Map, view: &View<'_>, may_give: impl Fn(NodeId) -> bool) {
    let mut weights =
        BTreeMap::from_iter(map.data_groups().map(|(id, _)| (id, view.weight(map, id))));
    while let Some((id, from, to)) = best_shift(map, &view.held(map), &weights, &may_give) {
        weights.remove(&id);
        map.groups.entry(id).and_modify(|group| {
            group.hosts.retain(|&node| node != from);
            group.hosts.push(to);
            group.hosts[1..].sort();
        });
    }
}

fn best_shift(
    map: &Map,
    held: &BTreeMap<NodeId, u64>,
    weights: &BTreeMap<GroupId, u64>,
    may_give: impl Fn(NodeId) -> bool,
) -> Option<(GroupId, NodeId, NodeId)> {
    let even = held.values().sum::<u64>() / held.len().max(1) as u64;
    let [least, most] = [HOLDING_PERCENT.start(), HOLDING_PERCENT.end()].map(|it| even / 100 * it);
    let mut emptiest = Vec::from_iter(held.iter().map(|(&node, &held)| (held, node)));
    emptiest.sort();
    let mut best = None;
    for (&id, &weight) in weights {
        let hosts = &map.groups[&id].hosts;
        for &from in hosts.iter().skip(1).filter(|&&node| may_give(node)) {
            let Some(&full) = held.get(&from) else { continue };
            let others = Vec::from_iter(hosts.iter().copied().filter(|&node| node != from));
            // The margin keeps a replica from going back when sizes change a little.
            let mut worthwhile = emptiest.iter().take_while(|&&(empty, _)| {
                empty + weight + weight / 8 < full && (empty < least || full > most)
            });
            let fit = worthwhile.find(|&&(_, to)| {
                !hosts.contains(&to)
                    && zone_mates(map, to, &others) <= zone_mates(map, from, &others)
            });
            if let Some(&(empty, to)) = fit {
                let gain = u128::from(weight) * u128::from(full - empty - weight);
                best = best.max(Some((gain, (id, from, to))));
            }
        }
    }
    best.map(|(_, shift)| shift)
}
