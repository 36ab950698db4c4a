//! The coordinator, against a model of a cluster.

mod model;

use std::collections::BTreeMap;
use std::time::Duration;

use consensus::NodeId;
use holdfast_cluster::{
    Coordinator, GroupId, Map, NodeState, Presence, Refusal, Report, Step, is_hosted_by,
};
use keyspace::codec::Reader;
use keyspace::{SLOTS, Slot};
use model::{Model, REBUILD_AFTER};

/// The bytes in each slot of a cluster with a gigabyte in all.
const FULL: u64 = 64 << 10;

/// A cluster at rest, with nothing counted yet.
fn settled(seed: u64, zones: &[&str], slot_bytes: u64) -> Model {
    let mut model = Model::new(seed, zones, slot_bytes);
    model.settle();
    (model.steps, model.copied) = (Vec::new(), 0);
    model
}

#[track_caller]
fn assert_sound(model: &Model) {
    assert_eq!(model.unmet(), [""; 0]);
    assert!(model.groups[&GroupId::DIRECTORY].holdings.owned.is_empty());
    for (id, group) in &model.groups {
        assert_eq!(group.voters.len(), 3, "{id}");
        assert_eq!(group.holdings.owned, model.map.groups[id].slots);
    }
    let (led, even) = (model.led(), SLOTS / model.nodes.len());
    assert!(led.iter().all(|&slots| slots > 0 && slots * 2 <= even * 3), "{led:?}");
}

fn some_node(model: &mut Model) -> NodeId {
    *model.chance.choice(model.nodes.keys()).unwrap()
}

#[test]
fn a_new_cluster_gives_each_node_one_range() {
    let model = settled(1, &[""; 3], 0);
    assert_sound(&model);
    assert_eq!(model.led(), [5462, 5461, 5461]);
    assert!(model.map.data_groups().all(|(_, group)| group.slots.ranges().len() == 1));
}

#[test]
fn a_cluster_grows_from_one_node_and_names_what_it_lacks() {
    let mut model = settled(2, &["a"], 0);
    assert_eq!(model.unmet()[1], "replicas: group 1 has 1 of 3 voters; it needs another node");
    for zone in ["b", "a"] {
        model.join(zone);
        model.settle();
    }
    assert_eq!(model.unmet()[1], "zones: group 1 has more than one voter in zone a");
    let node = some_node(&mut model);
    assert_eq!(model.coordinator.drain(&model.map, node), Err(Refusal::TooFewNodes(2)));
    model.join("c");
    model.settle();
    assert_sound(&model);
}

#[test]
fn a_move_that_finds_no_room_is_named_and_goes_on_once_a_node_is_added() {
    let mut model = settled(3, &[""; 5], FULL);
    model.room_slots = SLOTS * 9 / 10;
    for _ in 0..2 {
        let node = *model.nodes.keys().next().unwrap();
        model.coordinator.drain(&model.map, node).unwrap();
        model.settle();
    }
    model.run(Duration::from_secs(120));
    assert!(model.unmet().iter().any(|it| it.contains("has stalled")), "{:?}", model.unmet());
    model.join("");
    model.run(Duration::from_secs(120));
    model.settle();
    assert_eq!(model.map.moves, []);
    assert_sound(&model);
}

/// Two measures of what `change` costs, each over the least possible.
#[derive(Debug)]
struct Cost {
    /// The slots that another node leads. The least is what each node lacked of an even share.
    reassigned: f64,
    /// All copies, to every replica. The least is what each node holds more than before.
    copied: f64,
}

fn cost_of(model: &mut Model, change: impl FnOnce(&mut Model)) -> Cost {
    let state = |model: &Model| {
        let nodes = model.nodes.keys().zip(model.held());
        BTreeMap::from_iter(nodes.map(|(&node, held)| (node, (model.slots_of(node), held))))
    };
    let mut before = state(model);
    model.copied = 0;
    change(model);
    model.settle();
    assert_sound(model);
    let (even, mut reassigned, mut lacked, mut gained) = (SLOTS / model.nodes.len(), 0, 0, 0);
    for (node, (led, held)) in state(model) {
        let (led_before, held_before) = before.remove(&node).unwrap_or_default();
        reassigned += led.without(&led_before).len();
        lacked += even.saturating_sub(led_before.len());
        gained += held.saturating_sub(held_before);
    }
    let (reassigned, copied) =
        (reassigned as f64 / lacked as f64, model.copied as f64 / gained as f64);
    let (nodes, shares) = (model.nodes.len(), model.led().into_iter().map(|led| led * 100 / even));
    let shares = shares.clone().min().zip(shares.max()).unwrap();
    println!("to {nodes} nodes: reassigned {reassigned:.2}, copied {copied:.2}, led {shares:?}%");
    Cost { reassigned, copied }
}

#[test]
fn from_three_nodes_to_five_and_back_every_share_is_even() {
    let (mut model, mut joiners) = (settled(0, &[""; 3], FULL), Vec::new());
    let grown = cost_of(&mut model, |model| {
        joiners.push(model.join(""));
        model.run(Duration::from_secs(3));
        joiners.push(model.join(""));
    });
    assert!(grown.reassigned < 1.01 && grown.copied < 1.34, "{grown:?}");
    assert!(model.led().iter().all(|led| led.abs_diff(SLOTS / 5) <= 1), "{:?}", model.led());
    assert!(model.held().iter().all(|&slots| slots * 5 <= SLOTS * 3 * 125 / 100));
    let drained = cost_of(&mut model, |model| {
        joiners.iter().for_each(|&node| model.coordinator.drain(&model.map, node).unwrap());
    });
    assert!(drained.reassigned < 1.34 && drained.copied < 1.34, "{drained:?}");
    assert_eq!(model.nodes.len(), 3);
}

/// A new group needs three hosts, and those that are not new gain nothing by what it is sent.
#[test]
fn nodes_that_join_together_waste_less_than_one_alone() {
    for (nodes, joiners, most) in
        [(3, 1, 1.7), (6, 1, 1.7), (6, 2, 1.35), (3, 3, 1.01), (9, 3, 1.01)]
    {
        let mut model = settled(10, &vec![""; nodes], FULL);
        let cost = cost_of(&mut model, |model| (0..joiners).for_each(|_| _ = model.join("")));
        assert!(cost.reassigned < 1.01 && cost.copied < most, "{nodes} and {joiners}: {cost:?}");
    }
}

#[test]
fn an_almost_empty_cluster_is_even_within_a_minute_of_a_join() {
    for nodes in [3, 4, 7] {
        let mut model = settled(11, &vec![""; nodes], 0);
        model.join("");
        model.run(Duration::from_secs(60));
        assert_sound(&model);
        assert_eq!(model.coordinator.is_at_rest(&model.map), Ok(true));
    }
}

#[test]
fn a_node_under_lasting_load_gives_up_slots() {
    let mut model = settled(12, &[""; 3], FULL);
    let node = some_node(&mut model);
    (model.hot, model.hot_commands) = (model.slots_of(node), 2);
    model.run(Duration::from_secs(250));
    assert_eq!(model.steps, []);
    model.run(Duration::from_secs(100));
    model.settle();
    assert_sound(&model);
    assert!(model.slots_of(node).len() < SLOTS / 3 * 85 / 100, "{:?}", model.led());
}

#[test]
fn an_almost_empty_cluster_keeps_one_group_for_each_node() {
    let mut model = settled(3, &[""; 5], 0);
    for _ in 0..2 {
        let node = some_node(&mut model);
        model.coordinator.drain(&model.map, node).unwrap();
        model.settle();
    }
    assert_sound(&model);
    assert_eq!(model.map.data_groups().count(), 3);
}

#[test]
fn an_emptied_group_keeps_its_log_a_while_for_readers_of_changes() {
    let mut model = settled(3, &[""; 4], 0);
    model.nodes.values_mut().for_each(|node| node.presence.has_readers = true);
    let node = some_node(&mut model);
    model.coordinator.drain(&model.map, node).unwrap();
    model.settle();
    let empty = |model: &Model| model.map.data_groups().filter(|it| it.1.slots.is_empty()).count();
    assert_eq!((model.nodes.len(), empty(&model), model.unmet().len()), (3, 1, 0));
    model.now.0 += holdfast_cluster::READERS_GRACE.as_millis() as u64;
    model.settle();
    assert_eq!(empty(&model), 0);
}

#[test]
fn the_dry_run_says_what_is_then_done() {
    let mut model = settled(4, &[""; 3], FULL);
    let joiners = [model.join(""), model.join("")];
    model.tick();
    for drained in [None, Some(joiners[0])] {
        drained.inspect(|&node| model.coordinator.drain(&model.map, node).unwrap());
        let plan = model.coordinator.clone().preview(&model.map).unwrap();
        (model.steps, model.copied) = (Vec::new(), 0);
        model.settle();
        assert!(plan.unmet.is_empty() && !plan.steps.is_empty(), "{plan:?}");
        // Which slots a move takes depends on which moves have ended before it.
        let outline = |step: &Step| match step {
            Step::MoveSlots { from, to, slots } => format!("{} from {from} to {to}", slots.len()),
            other => format!("{other:?}"),
        };
        let done = Vec::from_iter(model.steps.iter().map(outline));
        for (step, _) in &plan.steps {
            assert!(done.contains(&outline(step)), "no {step:?} in {done:?}");
        }
        assert_eq!(plan.steps.iter().map(|it| it.1).sum::<u64>(), model.copied as u64 * FULL);
    }
    assert_eq!(model.coordinator.clone().preview(&model.map).unwrap().steps, []);
}

#[test]
fn a_short_absence_moves_nothing_and_a_long_one_is_made_good() {
    let mut model = settled(5, &[""; 5], FULL);
    let node = some_node(&mut model);
    let group = model.map.data_groups().find(|(_, it)| it.home() == Some(node)).unwrap().1;
    let mate = group.hosts[1];
    let reasons =
        |model: &Model| model.coordinator.reasons_to_keep_running(&model.map, mate).unwrap();
    assert_eq!(reasons(&model), [""; 0]);
    model.node(node).is_up = false;
    model.run(REBUILD_AFTER / 2);
    assert!(reasons(&model)[0].ends_with("would be left with 1 of its 3 voters"));
    model.node(node).is_up = true;
    model.settle();
    assert_sound(&model);
    assert!(matches!(model.steps[..], [Step::HandOver { .. }]), "{:?}", model.steps);

    model.node(node).is_up = false;
    model.run(REBUILD_AFTER);
    model.settle();
    assert_eq!(model.unmet(), [format!("nodes: {node}:6379 is down")]);
    assert!(model.groups.values().flat_map(|it| &it.voters).all(|&it| !is_hosted_by(it, node)));
    model.coordinator.drain(&model.map, node).unwrap();
    model.settle();
    assert_sound(&model);
}

#[test]
fn a_slow_home_is_offered_its_group_ever_more_rarely() {
    let mut model = settled(6, &[""; 3], FULL);
    let node = some_node(&mut model);
    model.node(node).is_slow = true;
    model.run(Duration::from_secs(600));
    assert!(model.steps.iter().all(|step| matches!(step, Step::HandOver { .. })));
    assert!((4..=8).contains(&model.steps.len()), "{:?}", model.steps);
}

#[test]
fn a_hot_slot_does_not_go_round_in_circles() {
    let mut model = settled(7, &[""; 3], FULL);
    model.hot.insert(Slot::numbered(5461).unwrap());
    model.hot_commands = 100_000;
    model.run(Duration::from_secs(1500));
    assert!(matches!(model.steps[..], [Step::MoveSlots { .. }]), "{:?}", model.steps);
    assert!(model.unmet()[0].starts_with("load: "), "{:?}", model.unmet());
}

#[test]
fn any_course_of_events_ends_with_every_rule_met() {
    let seeds = std::env::var("PLANNER_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let zones = if seed % 2 == 0 { [""; 3] } else { ["a", "b", "c"] };
        let mut model = settled(seed, &zones, if seed % 4 < 2 { FULL } else { 0 });
        for turn in 0..12 {
            let node = some_node(&mut model);
            match model.chance.u8(..7) {
                0..=1 => _ = model.join(zones[turn % 3]),
                2 => _ = model.coordinator.drain(&model.map, node),
                3 => _ = model.coordinator.keep(&model.map, node),
                4 => model.coordinator = Coordinator::default(),
                5 => {
                    model.node(node).is_up = false;
                    let absence = Duration::from_secs(model.chance.u64(..60));
                    model.run(absence);
                    model.nodes.entry(node).and_modify(|node| node.is_up = true);
                }
                _ => {
                    model.settle();
                    let data = model.groups.values().skip(1).flat_map(|group| &group.voters);
                    let lost = data.copied().filter(|&it| is_hosted_by(it, node)).collect();
                    model.nodes.entry(node).and_modify(|node| node.presence.lost = lost);
                }
            }
            let pause = Duration::from_secs(model.chance.u64(..15));
            model.run(pause);
        }
        for zone in zones {
            if model.map.nodes.values().all(|it| it.zone != zone || it.state != NodeState::Active) {
                model.join(zone);
            }
        }
        model.run(Duration::from_secs(70));
        model.settle();
        // A zone of one node among many has to hold everything.
        let unmet = model.unmet();
        if !unmet.iter().any(|it| it.starts_with("bytes") && !zones[0].is_empty()) {
            assert_sound(&model);
        }
        assert!(unmet.iter().all(|it| it.starts_with("bytes")), "{unmet:?}");
    }
}

#[test]
fn a_hundred_nodes_balance_with_few_ranges_and_local_changes() {
    let mut model = settled(8, &["a", "b", "c", "d"].repeat(22), FULL);
    let cost = cost_of(&mut model, |model| {
        for zone in ["a", "b", "c", "d"].repeat(3) {
            model.join(zone);
            model.run(Duration::from_secs(8));
        }
    });
    let ranges = model.map.data_groups().map(|(_, group)| group.slots.ranges().len());
    assert!(ranges.clone().max() <= Some(8), "{:?}", Vec::from_iter(ranges));
    assert!(cost.reassigned < 1.2 && cost.copied < 1.5, "{cost:?}");
}

#[test]
fn what_is_encoded_is_decoded_and_a_part_of_it_is_refused() {
    let mut model = Model::new(9, &["a", "b", "c"], FULL);
    for _ in 0..60 {
        model.tick();
        let records = model.map.to_records();
        let backwards = records.iter().rev().map(|(key, value)| (&key[..], &value[..]));
        assert_eq!(Map::from_records(backwards).as_ref(), Ok(&model.map));
        for (key, value) in &records {
            assert!(Map::from_records([(&key[..], &value[..value.len() - 1])]).is_err());
        }
        for (report, node) in model.groups.values().zip(model.nodes.values()) {
            let mut bytes = Vec::new();
            report.encode(&mut bytes);
            node.presence.encode(&mut bytes);
            let reader = &mut Reader(&bytes);
            assert_eq!(Report::decode(reader).as_ref(), Ok(report));
            assert_eq!(Presence::decode(reader).as_ref(), Ok(&node.presence));
        }
    }
}
