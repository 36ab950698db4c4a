//! What `holdfast cluster` asks of the directory's leader.

use cluster::{Coordinator, GroupId, Map, NodeState, Plan, Refusal, Stage, Step, Unmet};
use commands::{Args, Error, Flags as F, Result};
use consensus::NodeId;
use wire::Reply;

use super::cluster::long_id;
use super::{Context, ControlCommand as C};

const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::STALE, F::NO_MULTI];

pub(super) const COMMANDS: &[C] = &[
    C::new("holdfast|drain", -3, drain, "Starts emptying a cluster's node, or with CANCEL stops.")
        .flags(ADMIN),
    C::new("holdfast|placement", 2, placement, "Describes a cluster's nodes, groups and moves.")
        .flags(ADMIN),
    C::new(
        "holdfast|plan",
        -2,
        plan,
        "Says what a cluster will do, or would if it lost these nodes.",
    )
    .flags(ADMIN),
    C::new("holdfast|safe-to-stop", 3, safe_to_stop, "Lists the reasons to keep a node running.")
        .flags(ADMIN),
];

type Outcome = std::result::Result<(), Refusal>;

/// `answer` runs on the steward's thread. What it writes is dropped if it refuses.
fn consult(
    context: &mut Context,
    out: &mut Reply,
    answer: impl FnOnce(&mut Coordinator, &Map, &mut Reply) -> Outcome + Send + 'static,
) -> Result {
    let protocol = out.protocol();
    let reply = context.node.consult(move |coordinator, map| {
        let mut bytes = Vec::new();
        answer(coordinator, map, &mut Reply::new(&mut bytes, protocol)).map(|()| bytes)
    });
    let reply = reply.ok_or(Error::NO_CLUSTER)?;
    context.finish_later(out, move |_, out| {
        match reply.get() {
            None => return false,
            Some(None) => out.error("TRYAGAIN this node does not lead the directory"),
            Some(Some(Ok(bytes))) => out.raw(bytes),
            Some(Some(Err(why @ Refusal::Uninformed))) => out.error(format!("TRYAGAIN {why}")),
            Some(Some(Err(why))) => out.error(format!("ERR {why}")),
        }
        true
    })
}

fn find(map: &Map, name: &[u8]) -> std::result::Result<NodeId, Refusal> {
    let named = map.nodes.iter().filter(|&(&id, node)| {
        [&node.client_address, &id.to_string(), &long_id(id)].iter().any(|it| it.as_bytes() == name)
    });
    // A node that lost its disk comes back at its address under a new id.
    match Vec::from_iter(named)[..] {
        [] if map.nodes.is_empty() => Err(Refusal::Uninformed),
        [] => Err(Refusal::UnknownNode),
        [(&id, _)] => Ok(id),
        _ => Err(Refusal::SharedAddress),
    }
}

/// HOLDFAST DRAIN node [CANCEL]
fn drain(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (name, cancels) = (args.bytes()?.to_vec(), args.keyword("cancel"));
    args.end()?;
    consult(context, out, move |coordinator, map, out| {
        let node = find(map, &name)?;
        if cancels { coordinator.keep(map, node) } else { coordinator.drain(map, node) }?;
        out.bulk(node.to_string());
        Ok(())
    })
}

/// HOLDFAST SAFE-TO-STOP node
fn safe_to_stop(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let name = args.bytes()?.to_vec();
    consult(context, out, move |coordinator, map, out| {
        out.bulks(&coordinator.reasons_to_keep_running(map, find(map, &name)?)?);
        Ok(())
    })
}

/// HOLDFAST PLAN [DRAIN node ...]
fn plan(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    if args.has_more() && !(args.keyword("drain") && args.has_more()) {
        return Err(Error::SYNTAX);
    }
    let drained = Vec::from_iter(args.map(<[u8]>::to_vec));
    consult(context, out, move |coordinator, map, out| {
        let mut copy = coordinator.clone();
        drained.iter().try_for_each(|name| copy.drain(map, find(map, name)?))?;
        let Plan { steps, unmet } = copy.preview(map)?;
        out.map(2);
        list(out, "steps", steps, |out, (step, bytes)| {
            out.map(2);
            text(out, "step", step.describe(map));
            number(out, "bytes", bytes);
        });
        write_unmet(out, unmet);
        Ok(())
    })
}

/// HOLDFAST PLACEMENT
fn placement(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    consult(context, out, |coordinator, map, out| {
        out.map(6);
        number(out, "epoch", map.epoch);
        flag(out, "at_rest", coordinator.is_at_rest(map)?);
        list(out, "nodes", map.nodes.keys(), |out, &id| write_node(out, coordinator, map, id));
        list(out, "groups", map.groups.keys(), |out, &id| write_group(out, coordinator, map, id));
        list(out, "under_way", Step::under_way(map), |out, step| write_progress(out, map, &step));
        write_unmet(out, coordinator.unmet(map)?);
        Ok(())
    })
}

fn write_progress(out: &mut Reply, map: &Map, step: &Step) {
    out.map(if matches!(step, Step::MoveSlots { .. }) { 5 } else { 1 });
    text(out, "step", step.describe(map));
    if let Step::MoveSlots { from, to, slots } = step {
        let moved = map.groups.get(to).map_or(0, |to| to.slots.intersection(slots).len());
        number(out, "from", from.0.into());
        number(out, "to", to.0.into());
        number(out, "slots", slots.len() as u64);
        number(out, "slots_moved", moved as u64);
    }
}

fn write_node(out: &mut Reply, coordinator: &Coordinator, map: &Map, id: NodeId) {
    let node = &map.nodes[&id];
    let held = map.data_groups().filter(|(_, group)| group.replica_on(id).is_some());
    let led = map.groups.values().filter(|it| it.is_led_by(id));
    let reports = held.clone().filter_map(|(group, _)| coordinator.report(group));
    let state = match node.state {
        NodeState::Active => "active",
        NodeState::Draining => "draining",
        NodeState::Leaving => "leaving",
    };
    out.map(9);
    text(out, "id", id.to_string());
    text(out, "address", &node.client_address);
    text(out, "zone", &node.zone);
    text(out, "state", state);
    flag(out, "up", node.down_since.is_none());
    number(out, "slots_led", led.map(|group| group.slots.len() as u64).sum());
    number(out, "slots_held", held.clone().map(|(_, group)| group.slots.len() as u64).sum());
    number(out, "replicas", held.count() as u64);
    number(out, "bytes", reports.map(|report| report.bytes).fold(0, u64::saturating_add));
}

fn write_group(out: &mut Reply, coordinator: &Coordinator, map: &Map, id: GroupId) {
    let (group, report) = (&map.groups[&id], coordinator.report(id));
    let voters = map.nodes.iter().filter(|(_, node)| node.votes && id == GroupId::DIRECTORY);
    let voters = voters.map(|(&node, _)| (node, Stage::Voting));
    let replicas = group.replicas.iter().map(|it| (it.id, it.stage)).chain(voters);
    out.map(8);
    number(out, "id", id.0.into());
    out.bulk("leader");
    out.bulk_or_null(group.leader.map(|leader| map.name_of(leader)));
    number(out, "slots", group.slots.len() as u64);
    text(out, "ranges", group.slots.to_string());
    number(out, "keys", report.map_or(0, |report| report.keys));
    number(out, "bytes", report.map_or(0, |report| report.bytes));
    number(out, "commands_per_second", report.map_or(0, |report| report.commands_per_second));
    list(out, "replicas", replicas, |out, (replica, stage)| {
        let stage = match stage {
            Stage::Voting if report.is_some_and(|it| it.lagging.contains(&replica)) => "lagging",
            Stage::Voting => "voting",
            Stage::Founding | Stage::Joining | Stage::Learning => "joining",
            Stage::Leaving => "leaving",
        };
        out.map(2);
        text(out, "address", map.name_of(replica));
        text(out, "state", stage);
    });
}

fn write_unmet(out: &mut Reply, unmet: Vec<Unmet>) {
    list(out, "unmet", unmet, |out, Unmet { rule, cause }| {
        let (name, demand) = rule.declaration();
        out.map(3);
        text(out, "rule", name);
        text(out, "demand", demand);
        text(out, "cause", cause);
    });
}

fn text(out: &mut Reply, name: &str, value: impl AsRef<[u8]>) {
    out.bulk(name);
    out.bulk(value);
}

fn number(out: &mut Reply, name: &str, value: u64) {
    out.bulk(name);
    out.integer(value.try_into().unwrap_or(i64::MAX));
}

fn flag(out: &mut Reply, name: &str, value: bool) {
    out.bulk(name);
    out.boolean(value);
}

fn list<T>(
    out: &mut Reply,
    name: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Reply, T),
) {
    let items = Vec::from_iter(items);
    out.bulk(name);
    out.array(items.len());
    items.into_iter().for_each(|item| write(out, item));
}
