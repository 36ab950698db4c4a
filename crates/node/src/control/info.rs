//! `INFO`. Fields that Valkey has keep its names and meanings.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use commands::{Args, Result};
use consensus::{Link, Role, Vitals};
use keyspace::Census;
use keyspace::Keyspace;
use wire::Reply;

use super::{Context, REDIS_VERSION, host_and_port};
use crate::channels::Topic;
use crate::clients::Activity;
use crate::diagnosis::{Database, Totals};
use crate::memory::Point;
use crate::tenant::Resource;
use crate::{Durability, VERSION};

type Section = fn(&mut Context, &mut Lines);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Sizing", sizing),
    ("Flash", flash),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("Consensus", consensus),
    ("CPU", cpu),
    ("Tenants", tenants),
    ("Modules", |_, _| {}),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Latencystats", latencystats),
    ("Cluster", cluster),
    ("Keyspace", keyspace),
];

#[derive(Default)]
pub(super) struct Lines(pub String);

impl Lines {
    pub fn add(&mut self, name: impl Display, value: impl Display) {
        let value = value.to_string().replace(['\r', '\n'], " ");
        let _ = write!(self.0, "{name}:{value}\r\n");
    }
}

/// INFO [section ...]
pub(super) fn info(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let is_named = |name: &str| args.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let wants_all = ["all", "everything"].into_iter().any(is_named);
    let wants_default = !args.has_more() || is_named("default");
    let is_wanted = |title| {
        wants_all
            || is_named(title)
            || (wants_default
                && !["Sizing", "Tenants", "Commandstats", "Latencystats"].contains(&title))
    };
    let sections = SECTIONS.iter().filter(|(title, _)| is_wanted(title)).map(|(title, fill)| {
        let mut lines = Lines(format!("# {title}\r\n"));
        fill(context, &mut lines);
        lines.0
    });
    out.text(Vec::from_iter(sections).join("\r\n"));
    Ok(())
}

fn server(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let (process, uptime) = (node.host.process_stats(), node.uptime().as_secs());
    lines.add("redis_version", REDIS_VERSION);
    lines.add("server_name", "holdfast");
    lines.add("holdfast_version", VERSION);
    lines.add("redis_mode", super::mode(node));
    lines.add("server_mode", super::mode(node));
    lines.add("os", format_args!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    lines.add("arch_bits", usize::BITS);
    lines.add("multiplexing_api", process.io_backend);
    lines.add("process_id", process.process_id);
    lines.add("run_id", format_args!("{}{:024x}", node.id(), node.placement.identity.starts));
    lines.add("tcp_port", node.settings().port);
    lines.add("server_time_usec", node.host.wall_clock().as_micros());
    lines.add("uptime_in_seconds", uptime);
    lines.add("uptime_in_days", uptime / 86_400);
    lines.add("config_file", node.settings().file.clone().unwrap_or_default().display());
    lines.add("threads", node.workers());
}

fn clients(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let activities =
        Vec::from_iter(node.clients.all().iter().map(|client| *client.activity.lock()));
    lines.add("connected_clients", activities.len());
    let most = |bytes: fn(&Activity) -> usize| activities.iter().map(bytes).max().unwrap_or(0);
    lines.add("client_recent_max_input_buffer", most(|activity| activity.input_bytes));
    lines.add("client_recent_max_output_buffer", most(|activity| activity.output_bytes));
    lines.add("watching_clients", activities.iter().filter(|it| it.watched_keys > 0).count());
    lines.add("tracking_clients", node.tracking.sizes().clients);
    lines.add("maxclients", node.settings().maxclients);
    lines.add("blocked_clients", activities.iter().filter(|activity| activity.is_blocked).count());
    let [keys, on_loss] = node.waiters.lock().key_counts();
    lines.add("total_blocking_keys", keys);
    lines.add("total_blocking_keys_on_nokey", on_loss);
    lines.add(
        "pubsub_clients",
        activities.iter().filter(|activity| activity.is_subscriber()).count(),
    );
}

fn memory(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let (data, settings) = (node.data_bytes(Keyspace::used_bytes) as u64, node.settings());
    let resident = node.host.process_stats().resident_bytes;
    let peak = data.max(node.diagnosis.pace.lock().peak_bytes as u64);
    for (name, bytes) in [
        ("used_memory", data),
        ("used_memory_held", node.data_bytes(Keyspace::bytes) as u64),
        ("used_memory_rss", resident),
        ("used_memory_peak", peak),
        ("maxmemory", settings.maxmemory.0),
    ] {
        let power = (bytes.max(1).ilog2() / 10).min(4) as usize;
        let scaled = bytes as f64 / (1u64 << (10 * power)) as f64;
        lines.add(name, bytes);
        lines.add(
            format_args!("{name}_human"),
            format_args!("{scaled:.*}{}", 2.min(2 * power), &"BKMGT"[power..=power]),
        );
    }
    lines.add("maxmemory_for_data", node.memory.whole_budget_bytes(&settings).unwrap_or(0));
    lines.add("maxmemory_policy", settings.maxmemory_policy.name());
    let reader_bytes = node.posts.iter().map(|post| post.reader_bytes.load(Relaxed));
    lines.add("mem_clients_normal", reader_bytes.sum::<usize>());
    lines.add("lazyfree_pending_objects", node.data_bytes(Keyspace::unfreed_values));
    lines.add(
        "mem_fragmentation_ratio",
        format_args!("{:.2}", resident as f64 / data.max(1) as f64),
    );
    lines.add("mem_allocator", "mimalloc");
}

fn sizing(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let curve = node.miss_ratio_curve();
    lines.add("sizing_enabled", u8::from(curve.is_some()));
    let Some((curve, points)) = curve else { return };
    lines.add("sizing_reads", curve.reads);
    let is_tiered = node.group.keyspace.is_tiered();
    lines.add("sizing_miss", if is_tiered { "flash_read" } else { "absent_key" });
    if !is_tiered {
        lines.add("sizing_actual_miss_ratio", format_args!("{:.4}", curve.actual_miss_ratio));
    }
    lines.add("sizing_one_key_in", curve.thinning);
    for (number, Point { scale, limit_bytes, miss_ratio }) in points.into_iter().enumerate() {
        lines.add(
            format_args!("size{number}"),
            format_args!("scale={scale},maxmemory={limit_bytes},miss_ratio={miss_ratio:.4}"),
        );
    }
}

fn flash(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    for figure in node.flash_figures() {
        lines.add(format_args!("flash_{}", figure.name), figure.value);
    }
}

fn persistence(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let (group, status) = (&node.group, |is_ok: bool| if is_ok { "ok" } else { "err" });
    let report = group.checkpoints.report();
    lines.add("loading", u8::from(!node.is_loaded()));
    lines.add("durability", node.durability.name());
    lines.add("rdb_bgsave_in_progress", u8::from(group.checkpoints.is_under_way()));
    lines.add("rdb_last_save_time", report.last_success.0 / 1000);
    lines.add("rdb_last_bgsave_status", status(report.failure.is_none()));
    lines.add("rdb_saves", report.successes);
    lines.add("aof_enabled", u8::from(node.durability != Durability::Off));
    lines.add("aof_rewrite_in_progress", u8::from(group.checkpoints.is_under_way()));
    lines.add("aof_rewrite_scheduled", 0);
    lines.add("aof_last_bgrewrite_status", status(report.failure.is_none()));
    lines.add("aof_last_write_status", status(!group.is_disk_full()));
    lines.add("aof_current_size", group.disk_use.log_bytes.load(Relaxed));
    lines.add("log_syncs", group.disk_use.syncs.load(Relaxed));
    if let Some(syncs) = node.host.shared_syncs() {
        lines.add("shared_syncs_asked", syncs.asked);
        lines.add("shared_syncs_made", syncs.made);
    }
}

fn stats(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let total = node.stats();
    lines.add("total_connections_received", total.connections);
    lines.add("total_commands_processed", total.commands);
    lines.add("total_commands_forwarded", total.forwarded_commands);
    lines.add("total_net_input_bytes", total.received_bytes);
    lines.add("total_net_output_bytes", total.sent_bytes);
    lines.add("total_net_repl_input_bytes", node.host.process_stats().bytes_from_peers);
    let pace = node.diagnosis.pace.lock();
    let kib = |bytes: f64| format!("{:.2}", bytes / 1024.0);
    lines.add("instantaneous_ops_per_sec", pace.per_second(|stats| stats.commands) as u64);
    lines.add("instantaneous_input_kbps", kib(pace.per_second(|stats| stats.received_bytes)));
    lines.add("instantaneous_output_kbps", kib(pace.per_second(|stats| stats.sent_bytes)));
    drop(pace);
    lines.add("queueing_delay_usec", node.queueing_delay().as_micros());
    lines.add("rejected_connections", total.rejected_connections);
    for (kind, count) in node.access.denials.lock().totals() {
        lines.add(format!("acl_access_denied_{kind}"), count);
    }
    lines.add("expired_keys", total.keyspace.expired_keys);
    lines.add("expired_fields", total.keyspace.expired_fields);
    lines.add("evicted_keys", total.keyspace.evicted_keys);
    lines.add("keyspace_hits", total.keyspace.hits);
    lines.add("keyspace_misses", total.keyspace.misses);
    lines.add("total_changes", total.keyspace.changes);
    for (name, topic) in [
        ("pubsub_channels", Topic::Channel),
        ("pubsub_patterns", Topic::Pattern),
        ("pubsubshard_channels", Topic::Shard),
    ] {
        lines.add(name, node.channels.names(topic, |_| true).len());
    }
    let tracking = node.tracking.sizes();
    lines.add("tracking_total_keys", tracking.keys);
    lines.add("tracking_total_items", tracking.readings);
    lines.add("tracking_total_prefixes", tracking.prefixes);
    lines.add("total_error_replies", node.diagnosis.counts.errors.lock().total);
    lines.add("client_query_buffer_limit_disconnections", total.input_limit_closures);
    lines.add("client_output_buffer_limit_disconnections", total.output_limit_closures);
}

fn replication(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let view = node.view();
    if node.is_in_cluster() {
        lines.add("role", "master");
        lines.add("connected_slaves", 0);
    } else if view.role == Role::Leader {
        if let Some(upstream) = crate::Upstream::of(node) {
            return super::upstream::describe(node, &upstream, lines);
        }
        let followers = super::replication::followers(&view);
        lines.add("role", "master");
        lines.add("connected_slaves", followers.len());
        for (number, (host, port, synced)) in followers.into_iter().enumerate() {
            let value = format_args!("ip={host},port={port},state=online,offset={synced},lag=0");
            lines.add(format_args!("slave{number}"), value);
        }
    } else {
        let (host, port) =
            host_and_port(view.leader_member().map_or("", |leader| &leader.client_address));
        lines.add("role", "slave");
        lines.add("master_host", host);
        lines.add("master_port", port);
        lines.add("master_link_status", if view.leader.is_some() { "up" } else { "down" });
        lines.add("slave_repl_offset", node.group.applied.load(Relaxed));
        // Writes are taken, and go to the leader.
        lines.add("slave_read_only", 0);
        lines.add("connected_slaves", 0);
    }
    lines
        .add("master_replid", format_args!("{:0>40}", node.placement.identity.cluster.to_string()));
    lines.add("master_repl_offset", view.committed);
}

fn consensus(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let view = node.view();
    let state = match view.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Candidate => "candidate",
        Role::Learner => "learner",
    };
    lines.add("state", state);
    lines.add("voters", view.membership.voters().count());
    lines.add("leader", view.leader_member().map_or("", |leader| &leader.client_address));
    lines.add("commit_index", view.committed);
    lines.add("applied_index", node.group.applied.load(Relaxed));
    lines.add("term", view.term);
    lines.add("node_id", node.id());
    lines.add("cluster_id", node.placement.identity.cluster);
    lines.add("peer_address", &node.placement.peer_address);
    lines.add("removed", u8::from(view.is_removed));
    for (number, member) in view.membership.members.iter().enumerate() {
        let role = match () {
            _ if view.leader == Some(member.id) => "leader",
            _ if member.votes => "follower",
            _ => "learner",
        };
        let mut value = format!("id={},address={},role={role}", member.id, member.client_address);
        if let Some(progress) = view.progress_of(member.id) {
            let _ = write!(
                value,
                ",reachable={},synced_index={}",
                u8::from(progress.reachable),
                progress.synced
            );
        }
        if let Some(health) = view.health.iter().find(|health| health.id == member.id) {
            let Vitals { stall, sync, round_trip } = health.vitals;
            value += &(micros("stall", stall) + &micros("sync", sync));
            value += &micros("round_trip", round_trip);
            value.extend(health.ailment.map(|ailment| format!(",slow={ailment}")));
        }
        lines.add(format_args!("member{number}"), value);
    }
    // A member that has been removed is probed for a while longer.
    let is_member = |id| view.membership.get(id).is_some();
    let links = node.relay.links().into_iter().filter(|it| is_member(it.from) && is_member(it.to));
    for (number, Link { from, to, is_up, round_trip }) in links.enumerate() {
        let (up, time) = (u8::from(is_up), micros("round_trip", round_trip));
        lines.add(format_args!("link{number}"), format_args!("from={from},to={to},up={up}{time}"));
    }
    let detours = node.relay.detours().into_iter().filter(|(to, _)| is_member(*to));
    for (number, (to, relays)) in detours.enumerate() {
        let relays = Vec::from_iter(relays.iter().map(ToString::to_string)).join("+");
        lines.add(format_args!("detour{number}"), format_args!("to={to},through={relays}"));
    }
}

/// A further part of a line, if the time is known.
fn micros(name: &str, time: Option<Duration>) -> String {
    time.map(|time| format!(",{name}_usec={}", time.as_micros())).unwrap_or_default()
}

fn cpu(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    let process = node.host.process_stats();
    lines.add("used_cpu_sys", format_args!("{:.6}", process.system_cpu.as_secs_f64()));
    lines.add("used_cpu_user", format_args!("{:.6}", process.user_cpu.as_secs_f64()));
}

fn tenants(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    for (number, report) in node.tenant_reports().into_iter().enumerate() {
        let [cpu, network, log, flash] = Resource::ALL.map(|resource| report.used[resource]);
        let value = format_args!(
            "user={},weight={},cpu_usec={},network_bytes={network},log_bytes={log},\
            flash_bytes={flash},refused_requests={}",
            report.label,
            report.weight,
            cpu / 1000,
            report.refused_requests,
        );
        lines.add(format_args!("tenant{number}"), value);
    }
}

/// The times are those of the calls that were timed.
fn commandstats(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    for (number, command) in node.commands.iter().enumerate() {
        let Totals { calls, failed, rejected, timed, time, .. } =
            node.diagnosis.counts.totals(number);
        let (micros, mean) = (time.as_micros(), time.as_secs_f64() * 1e6 / timed.max(1) as f64);
        if calls + rejected > 0 {
            let value = format_args!(
                "calls={calls},usec={micros},usec_per_call={mean:.2},rejected_calls={rejected},\
                failed_calls={failed}"
            );
            lines.add(format_args!("cmdstat_{}", command.spec.name), value);
        }
    }
}

/// Each is rounded up to a power of two.
fn latencystats(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    for (number, command) in node.commands.iter().enumerate() {
        let Totals { timed, histogram, .. } = node.diagnosis.counts.totals(number);
        let percentile = |percent: f64| {
            let covers =
                |&&(_, calls): &&(u64, u64)| calls as f64 * 100.0 >= timed as f64 * percent;
            Some(format!("p{percent}={}.000", histogram.iter().find(covers)?.0))
        };
        if let Some(all) =
            [50.0, 99.0, 99.9].into_iter().map(percentile).collect::<Option<Vec<_>>>()
        {
            lines
                .add(format_args!("latency_percentiles_usec_{}", command.spec.name), all.join(","));
        }
    }
}

fn errorstats(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    for (code, count) in &node.diagnosis.counts.errors.lock().by_code {
        lines.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn cluster(&mut Context { node, .. }: &mut Context, lines: &mut Lines) {
    lines.add("cluster_enabled", u8::from(node.settings().cluster_enabled));
    if node.is_in_cluster() {
        let moved = node.move_figures();
        lines.add("cluster_moved_slots", moved.slots.load(Relaxed));
        lines.add("cluster_moved_keys", moved.keys.load(Relaxed));
        lines.add("cluster_moved_bytes", moved.bytes.load(Relaxed));
        lines.add("cluster_move_restarts", moved.restarts.load(Relaxed));
        lines.add("cluster_longest_pause_usec", moved.longest_pause_micros.load(Relaxed));
    }
    for (name, value, _) in node.cluster_figures() {
        lines.add(format_args!("cluster_{name}"), value);
    }
}

/// This node's own copy. Its counts show writes, so the reply waits for those like any read.
fn keyspace(context: &mut Context, lines: &mut Lines) {
    let databases;
    (databases, context.depends_on) = context.node.databases();
    for Database { number, census: Census { keys, with_deadline, .. }, mean_millis_left } in
        databases
    {
        let value = format_args!("keys={keys},expires={with_deadline},avg_ttl={mean_millis_left}");
        lines.add(format_args!("db{number}"), value);
    }
}
