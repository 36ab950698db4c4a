//! Decides how many slots each node leads, and which.
//!
//! A slot that moves is written to all three replicas of its new group, also to a node that has it
//! already. So slots move only when a share is out of bounds, which is then made even.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use consensus::NodeId;
use keyspace::{SLOTS, Slot, SlotSet, UnixMillis};

use super::elapsed;
use super::view::{View, slots_of};
use crate::rules::{LEADING_PERCENT, STRAIN_PERCENT};
use crate::{GroupId, Map, Move, Report};

/// How far the nodes that make up the difference may be pushed, and a strained one relieved.
const PARTNER_PERCENT: (usize, usize) = (80, 120);
/// A node that leads more of the commands is relieved, before that breaks the rule.
const BUSY_PERCENT: u64 = 125;
/// With so few partners for each node that is out of bounds, ranges stay few in a large cluster.
const PARTNERS: usize = 4;
/// How long a node must be strained, and by how much at least, before slots move for that.
const STRAIN_TIME: Duration = Duration::from_secs(300);
const STRAIN_COMMANDS_PER_SECOND: u64 = 1000;
const STRAIN_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
struct Transfer {
    from: GroupId,
    to: GroupId,
    slots: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shares {
    /// What has been decided and is not yet in the map.
    queue: Vec<Transfer>,
    strained_since: BTreeMap<NodeId, UnixMillis>,
    /// Nodes that have taken slots from a strained one. They hand none on, or a hot key would circle.
    relievers: BTreeSet<NodeId>,
}

impl Shares {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn forget(&mut self) {
        *self = Shares::default();
    }

    /// Each staying node must be the home of a group.
    pub fn plan(&mut self, map: &Map, view: &View<'_>) {
        self.queue = even_out(map, view);
        if self.queue.is_empty() {
            self.queue = Vec::from_iter(self.relieve(map, view));
        }
    }

    pub fn begin_moves(&mut self, map: &mut Map, view: &View<'_>) {
        self.queue.retain(|&Transfer { from, to, slots }| {
            let (Some(source), Some(target)) = (map.groups.get(&from), map.groups.get(&to)) else {
                return false;
            };
            let is_busy = map.moves.iter().any(|it| it.from == from || it.to == to);
            if is_busy || view.report(from).is_none() || !view.is_whole(map, to) {
                return true;
            }
            let slots = pick(&source.slots, &target.slots, slots);
            if !slots.is_empty() {
                map.moves.push(Move { id: map.epoch + 1, from, to, slots });
                map.moves.sort_by_key(|it| it.from);
            }
            false
        });
    }

    /// Nothing says which slots are hot or big, so a strained node's are taken to be alike.
    fn relieve(&mut self, map: &Map, view: &View<'_>) -> Option<Transfer> {
        let strains = strains(map, view);
        let strained = strains.iter().filter(|(_, it)| {
            it.commands_percent > BUSY_PERCENT || it.bytes_percent > STRAIN_PERCENT
        });
        let since = |node| self.strained_since.get(node).copied().unwrap_or(view.now);
        self.strained_since = strained.map(|(node, _)| (*node, since(node))).collect();
        let mut overdue = self.strained_since.iter().filter(|&(node, &since)| {
            elapsed(since, view.now) >= STRAIN_TIME && !self.relievers.contains(node)
        });
        let (even, homes) = (view.even_slots(), view.homes(map));
        let (least, most) = (even * PARTNER_PERCENT.0 / 100, even * PARTNER_PERCENT.1 / 100);
        let (node, reliever, transfer) = overdue.find_map(|(node, _)| {
            let is_busy = strains[node].commands_percent > BUSY_PERCENT;
            let measure =
                |it: &Strain| if is_busy { it.commands_percent } else { it.bytes_percent };
            let (led, percent) = (slots_of(&homes[node]), measure(&strains[node]) as usize);
            let offers = strains.iter().map(|(other, strain)| {
                let shift = (percent - 100).min(100usize.saturating_sub(measure(strain) as usize));
                let room = most.saturating_sub(slots_of(&homes[other]));
                ((led * shift / percent).min(room).min(led.saturating_sub(least)), other)
            });
            let (slots, reliever) = offers.max().filter(|&(slots, _)| slots > even / 20)?;
            let (from, to) = (homes[node].first()?.0, homes[reliever].first()?.0);
            Some((*node, *reliever, Transfer { from, to, slots }))
        })?;
        self.strained_since.remove(&node);
        self.relievers.insert(reliever);
        Some(transfer)
    }
}

/// What a node leads, in hundredths of an even share.
#[derive(Clone, Copy)]
pub(super) struct Strain {
    commands_percent: u64,
    bytes_percent: u64,
}

impl Strain {
    pub fn percent(self) -> u64 {
        self.commands_percent.max(self.bytes_percent)
    }
}

pub(super) fn strains(map: &Map, view: &View<'_>) -> BTreeMap<NodeId, Strain> {
    let homes = view.homes(map);
    let percents = |measure: fn(&Report) -> u64, floor: u64| {
        let led = Vec::from_iter(homes.values().map(|groups| {
            let reports = groups.iter().filter_map(|&(id, _)| view.report(id));
            reports.map(|report| u128::from(measure(report))).sum::<u128>()
        }));
        let even = (led.iter().sum::<u128>() / led.len().max(1) as u128).max(floor.into());
        led.into_iter().map(move |led| (led * 100 / even) as u64)
    };
    let commands = percents(|report| report.commands_per_second, STRAIN_COMMANDS_PER_SECOND);
    let bytes = percents(|report| report.bytes, STRAIN_BYTES);
    let strain = |(commands_percent, bytes_percent)| Strain { commands_percent, bytes_percent };
    homes.keys().copied().zip(commands.zip(bytes).map(strain)).collect()
}

fn even_out(map: &Map, view: &View<'_>) -> Vec<Transfer> {
    let mut homes = Vec::from_iter(view.homes(map).into_values());
    if homes.is_empty() || homes.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    let share = |percent: usize| view.even_slots() * percent / 100;
    let bounds = share(*LEADING_PERCENT.start())..=share(*LEADING_PERCENT.end());

    // A second group costs a node less than merging it would, unless there is next to nothing in it.
    let mut gives = vec![(GroupId::DIRECTORY, map.groups[&GroupId::DIRECTORY].slots.len())];
    for groups in &mut homes {
        let keeps_two =
            !view.is_small() && slots_of(&groups[..groups.len().min(2)]) <= *bounds.end();
        gives.extend(groups.drain(groups.len().min(1 + usize::from(keeps_two))..));
    }
    gives.retain(|&(_, slots)| slots > 0);

    let led = Vec::from_iter(homes.iter().map(|groups| slots_of(groups)));
    let causes = gives.len() + led.iter().filter(|&led| !bounds.contains(led)).count();
    if causes == 0 {
        return Vec::new();
    }
    let aim = |led: &usize| if bounds.contains(led) { *led } else { view.even_slots() };
    let mut aims = Vec::from_iter(led.iter().map(aim));
    level(&mut aims, causes * PARTNERS, (share(PARTNER_PERCENT.0), share(PARTNER_PERCENT.1)));

    let mut takes = Vec::new();
    for ((groups, led), aim) in homes.iter().zip(led).zip(aims) {
        takes.extend((aim > led).then(|| (groups[0].0, aim - led)));
        let mut excess = led.saturating_sub(aim);
        for &(group, slots) in groups.iter().rev() {
            gives.extend((excess.min(slots) > 0).then_some((group, excess.min(slots))));
            excess = excess.saturating_sub(slots);
        }
    }
    pair(gives, takes)
}

/// Makes `aims` add up to all slots, by raising the lowest or lowering the highest. It touches no more
/// than `partners` of them, unless that would take those beyond `least` or `most`.
fn level(aims: &mut [usize], partners: usize, (least, most): (usize, usize)) {
    let lacking = SLOTS as isize - aims.iter().sum::<usize>() as isize;
    let step = lacking.signum();
    let mut order =
        Vec::from_iter(aims.iter().zip(0..).map(|(&aim, at)| (aim as isize * step, at)));
    order.sort();
    let limit = if step > 0 { most as isize } else { -(least as isize) };
    let mut room = 0;
    let enough = order.iter().position(|&(aim, _)| {
        room += limit - aim;
        room >= lacking.abs()
    });
    order.truncate(enough.map_or(aims.len(), |last| partners.max(last + 1)));
    let mut heap: BinaryHeap<Reverse<(isize, usize)>> = order.into_iter().map(Reverse).collect();
    for _ in 0..lacking.abs() {
        let Some(mut first) = heap.peek_mut() else { return };
        let Reverse((aim, at)) = &mut *first;
        *aim += 1;
        aims[*at] = aim.unsigned_abs();
    }
}

/// Fewer transfers than there are groups in both lists.
fn pair(gives: Vec<(GroupId, usize)>, mut takes: Vec<(GroupId, usize)>) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    for (from, mut left) in gives {
        for (to, wanted) in &mut takes {
            let slots = left.min(*wanted);
            transfers.extend((slots > 0).then_some(Transfer { from, to: *to, slots }));
            (left, *wanted) = (left - slots, *wanted - slots);
        }
    }
    transfers
}

/// `count` of the slots of `source`: neighbours of `target` first, then the shortest ranges.
fn pick(source: &SlotSet, target: &SlotSet, count: usize) -> SlotSet {
    let numbered = |number: usize| Slot::numbered(number as i64);
    let touches = |number: usize| numbered(number).is_some_and(|slot| target.contains(slot));
    let mut ranges = Vec::from_iter(source.ranges().into_iter().map(|range| {
        let (first, last) = (range.start().number(), range.end().number());
        (touches(first.wrapping_sub(1)), touches(last + 1), first, last)
    }));
    ranges.sort_by_key(|&(before, after, first, last)| (!before && !after, last - first));
    let numbers = ranges.into_iter().flat_map(|(before, after, first, last)| {
        (0..=last - first).map(move |at| if after && !before { last - at } else { first + at })
    });
    numbers.take(count).filter_map(numbered).collect()
}
