//! `CLUSTER`, as far as clients and tools use it to find their way.

use std::fmt::Write;

use commands::{Args, Categories, Error, Flags as F, Result};
use consensus::NodeId;
use keyspace::SLOTS;
use wire::Reply;

use super::info::Lines;
use super::{Context, Control, ControlCommand as C, help, host_and_port};
use crate::cluster::{Primary, Topology};

const fn query(name: &'static str, handler: Control, summary: &'static str) -> C {
    C::new(name, 2, handler, summary).flags(&[F::LOADING, F::STALE])
}

const fn admin(name: &'static str, arity: i32, handler: Control, summary: &'static str) -> C {
    C::new(name, arity, handler, summary).flags(&[F::ADMIN, F::STALE])
}

const fn by_hand(name: &'static str, arity: i32) -> C {
    admin(name, arity, refuse, "Fails.").difference("The cluster arranges itself.")
}

const fn absent(name: &'static str, arity: i32) -> C {
    C::new(name, arity, refuse, "Fails.")
        .flags(&[F::STALE])
        .difference("`holdfast cluster status` has the figures that there are.")
}

const NO_REPLICAS: &str = "Every node is shown as a primary, and none as a replica.";

pub(super) const COMMANDS: &[C] = &[
    C::new("asking", 1, agree, "Does nothing.")
        .flags(&[F::FAST])
        .category(Categories::CONNECTION)
        .difference("Slots move whole, so no client is told ASK."),
    by_hand("cluster|addslots", -3),
    by_hand("cluster|addslotsrange", -4),
    by_hand("cluster|bumpepoch", 2),
    by_hand("cluster|cancelslotmigrations", 2),
    absent("cluster|count-failure-reports", 3).flags(&[F::ADMIN]),
    by_hand("cluster|delslots", -3),
    by_hand("cluster|delslotsrange", -4),
    by_hand("cluster|failover", -2),
    by_hand("cluster|flushslots", 2),
    by_hand("cluster|forget", 3),
    query("cluster|help", help, "Lists the subcommands."),
    query("cluster|info", info, "Says whether every slot is served.")
        .difference("There is no gossip, so no messages are counted."),
    absent("cluster|links", 2),
    by_hand("cluster|meet", -4),
    by_hand("cluster|migrateslots", -4),
    query("cluster|myid", my_id, "Gives this node's id."),
    query("cluster|myshardid", my_id, "Gives this node's id, which is also its shard's."),
    query("cluster|nodes", nodes, "Describes each node in a line.").difference(NO_REPLICAS),
    admin("cluster|replicas", 3, replicas, "Gives an empty list.").difference(NO_REPLICAS),
    by_hand("cluster|replicate", -3),
    by_hand("cluster|reset", -2).flags(&[F::NOSCRIPT]),
    admin("cluster|saveconfig", 2, agree, "Does nothing.").difference("The map is always on disk."),
    by_hand("cluster|set-config-epoch", 3),
    by_hand("cluster|setslot", -4),
    query("cluster|shards", shards, "Describes each node and its slots.").difference(NO_REPLICAS),
    admin("cluster|slaves", 3, replicas, "Gives an empty list.").difference(NO_REPLICAS),
    absent("cluster|slot-stats", -4).flags(&[F::LOADING]),
    query("cluster|slots", slots, "Gives the node of each range of slots.").difference(NO_REPLICAS),
];

/// Clients expect 40 digits, and some show only the first few.
pub(super) fn long_id(node: NodeId) -> String {
    format!("{node}{:024}", 0)
}

fn topology(context: &Context) -> Result<Topology> {
    context.node.topology().ok_or(Error::NO_CLUSTER)
}

fn endpoint(primary: &Primary) -> (&str, i64) {
    let (host, port) = host_and_port(&primary.client_address);
    (host, port.parse().unwrap_or_default())
}

fn agree(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.node.is_in_cluster().then(|| out.ok()).ok_or(Error::NO_CLUSTER)
}

fn refuse(context: &mut Context, args: &mut Args, _: &mut Reply) -> Result {
    let why = match args.command().trim_start_matches("cluster|") {
        _ if !context.node.is_in_cluster() => return Err(Error::NO_CLUSTER),
        "meet" => "a node is added by starting it with --cluster-enabled yes --join HOST:PORT",
        "forget" | "reset" => "a node is removed with holdfast cluster drain",
        "failover" | "replicate" => "the cluster chooses its own replicas and leaders",
        "bumpepoch" | "set-config-epoch" => "consensus orders the cluster's changes",
        "count-failure-reports" | "links" | "slot-stats" => "it keeps no such figures",
        _ => "the cluster assigns and moves its slots by itself",
    };
    let name = args.command().replace('|', " ").to_uppercase();
    Err(format!("ERR Holdfast has no {name}: {why}. See holdfast cluster status").into())
}

/// CLUSTER INFO
fn info(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let (topology, mut lines) = (topology(context)?, Lines::default());
    let led = topology.primaries.values().map(|primary| primary.slots.len());
    lines.add("cluster_state", if topology.is_whole() { "ok" } else { "fail" });
    lines.add("cluster_slots_assigned", SLOTS);
    lines.add("cluster_slots_ok", topology.slots_served);
    lines.add("cluster_slots_pfail", 0);
    lines.add("cluster_slots_fail", SLOTS - topology.slots_served);
    lines.add("cluster_known_nodes", topology.primaries.len());
    lines.add("cluster_size", led.filter(|&slots| slots > 0).count());
    lines.add("cluster_current_epoch", topology.epoch);
    lines.add("cluster_my_epoch", topology.epoch);
    out.text(lines.0);
    Ok(())
}

/// CLUSTER MYID
fn my_id(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let node = context.node.root();
    node.is_in_cluster().then(|| out.bulk(long_id(node.id()))).ok_or(Error::NO_CLUSTER)
}

/// CLUSTER NODES
fn nodes(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let (Topology { epoch, primaries, .. }, mut text) = (topology(context)?, String::new());
    for (&id, primary) in &primaries {
        let ((host, port), (_, bus)) = (endpoint(primary), host_and_port(&primary.peer_address));
        let (flags, link) = match primary.is_down {
            _ if id == context.node.root().id() => ("myself,master", "connected"),
            true => ("master,fail", "disconnected"),
            false => ("master", "connected"),
        };
        let (id, slots) = (long_id(id), &primary.slots);
        let line = format!("{id} {host}:{port}@{bus} {flags} - 0 0 {epoch} {link} {slots}");
        let _ = writeln!(text, "{}", line.trim_end());
    }
    out.text(text);
    Ok(())
}

/// CLUSTER REPLICAS id
fn replicas(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let name = args.bytes()?;
    let is_known = topology(context)?.primaries.keys().any(|&id| long_id(id).as_bytes() == name);
    is_known.then(|| out.array(0)).ok_or_else(|| Error::quoting("ERR Unknown node ", name, ""))
}

/// CLUSTER SHARDS
fn shards(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let primaries = topology(context)?.primaries;
    let port_name = if context.node.settings().advertises_tls() { "tls-port" } else { "port" };
    out.array(primaries.len());
    for (&id, primary) in &primaries {
        let (id, ranges, (host, port)) = (long_id(id), primary.slots.ranges(), endpoint(primary));
        out.map(2);
        out.bulk("slots");
        out.array(2 * ranges.len());
        ranges.iter().flat_map(|it| [it.start(), it.end()]).for_each(|it| out.count(it.number()));
        out.bulk("nodes");
        out.array(1);
        out.map(7);
        ["id", &id, port_name].iter().for_each(|word| out.bulk(word));
        out.integer(port);
        let words = ["ip", host, "endpoint", host, "role", "master", "replication-offset"];
        words.iter().for_each(|word| out.bulk(word));
        out.integer(0);
        out.bulk("health");
        out.bulk(if primary.is_down { "fail" } else { "online" });
    }
    Ok(())
}

/// CLUSTER SLOTS
fn slots(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let primaries = topology(context)?.primaries;
    let mut ranges = Vec::from_iter(primaries.iter().flat_map(|(&id, primary)| {
        primary.slots.ranges().into_iter().map(move |range| (range, id, primary))
    }));
    ranges.sort_by_key(|(range, ..)| *range.start());
    out.array(ranges.len());
    for (range, id, primary) in ranges {
        let (host, port) = endpoint(primary);
        out.array(3);
        out.count(range.start().number());
        out.count(range.end().number());
        out.array(4);
        out.bulk(host);
        out.integer(port);
        out.bulk(long_id(id));
        out.map(0);
    }
    Ok(())
}
