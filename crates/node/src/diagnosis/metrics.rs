//! What the admin port says of a node: whether it is ready, and its figures for Prometheus.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use consensus::Role;

use super::Totals;
use crate::tenant::Resource;
use crate::{Node, VERSION};

/// A member that is further behind the leader would hold up writes once another member stops.
const READY_LAG_ENTRIES: u64 = 4096;
/// A histogram's bounds are the powers of four microseconds, up to a second.
const DURATION_BUCKETS: u32 = 11;

/// Prometheus's text format.
#[derive(Default)]
struct Page(String);

impl Page {
    fn head(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let quoted =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", quoted(text)));
        let _ = match Vec::from_iter(pairs).join(",") {
            none if none.is_empty() => writeln!(self.0, "{name} {value}"),
            pairs => writeln!(self.0, "{name}{{{pairs}}} {value}"),
        };
    }

    /// By Prometheus's convention, the name tells a counter from a gauge.
    fn family(&mut self, name: &str, help: &str) {
        self.head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
    }

    fn one(&mut self, name: &str, value: impl Display, help: &str) {
        self.family(name, help);
        self.sample(name, &[], value);
    }

    fn each(
        &mut self,
        (name, label): (&str, &str),
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
        help: &str,
    ) {
        self.family(name, help);
        for (text, value) in samples {
            self.sample(name, &[(label, &text.to_string())], value);
        }
    }
}

const NO_LEADER: &str = "no leader";

impl Node {
    /// Whether clients should be sent here, and another member may be stopped. The error says why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        let seats = self.seats();
        // Data groups serve without the directory, so its lack of a leader must not empty a balancer.
        let is_excused = |node: &Node, why| why == NO_LEADER && node.is_root() && seats.len() > 1;
        seats.iter().try_for_each(|node| {
            node.own_readiness().or_else(|why| is_excused(node, why).then_some(()).ok_or(why))
        })
    }

    fn own_readiness(&self) -> Result<(), &'static str> {
        let view = self.view();
        let leader = view.leader.and_then(|leader| view.progress_of(leader));
        let newest = view.committed.max(leader.map_or(0, |leader| leader.synced));
        let is_behind = view.role != Role::Leader
            && newest > self.group.applied.load(Relaxed) + READY_LAG_ENTRIES;
        match view.membership.get(self.id()) {
            _ if self.is_closing.load(Relaxed) => Err("stopping"),
            _ if view.is_removed => Err("removed from its group"),
            _ if !self.is_loaded() => Err("loading its data"),
            _ if view.leader.is_none() => Err(NO_LEADER),
            Some(me) if me.votes == me.wants_vote && !is_behind => Ok(()),
            _ => Err("catching up"),
        }
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let mut page = Page::default();
        page.family("holdfast_info", "The version and the durability.");
        page.sample(
            "holdfast_info",
            &[("version", VERSION), ("durability", self.durability.name())],
            1,
        );
        for fill in
            [process, clients, tenants, data, memory, flash, group, cluster, moves, commands]
        {
            fill(self, &mut page);
        }
        page.0
    }
}

fn process(node: &Node, page: &mut Page) {
    let process = node.host.process_stats();
    let cpu = process.user_cpu + process.system_cpu;
    page.one("holdfast_ready", u8::from(node.readiness().is_ok()), "1 if /readyz succeeds.");
    page.one("holdfast_uptime_seconds", node.uptime().as_secs(), "Time since the start.");
    page.one("process_cpu_seconds_total", cpu.as_secs_f64(), "User and system time.");
    page.one("process_resident_memory_bytes", process.resident_bytes, "Resident memory.");
}

fn moves(node: &Node, page: &mut Page) {
    if node.is_in_cluster() {
        let moved = node.move_figures();
        for (name, count, help) in [
            ("holdfast_moved_slots_total", &moved.slots, "Slots given to other groups."),
            ("holdfast_moved_keys_total", &moved.keys, "Keys that those slots had."),
            ("holdfast_moved_bytes_total", &moved.bytes, "Bytes sent to move slots."),
            ("holdfast_move_restarts_total", &moved.restarts, "Batches of slots begun anew."),
        ] {
            page.one(name, count.load(Relaxed), help);
        }
        let pause = moved.longest_pause_micros.load(Relaxed) as f64 / 1e6;
        page.one("holdfast_longest_pause_seconds", pause, "The longest that a move paused a slot.");
    }
}

fn clients(node: &Node, page: &mut Page) {
    let (stats, clients) = (node.stats(), node.clients.all());
    let blocked = clients.iter().filter(|client| client.activity.lock().is_blocked).count();
    page.one("holdfast_clients", clients.len(), "Open connections.");
    page.one("holdfast_blocked_clients", blocked, "Connections in a command that waits.");
    page.one("holdfast_max_clients", node.settings().maxclients, "The setting maxclients.");
    page.one("holdfast_connections_total", stats.connections, "Connections accepted.");
    page.one(
        "holdfast_rejected_connections_total",
        stats.rejected_connections,
        "Connections beyond maxclients.",
    );
    page.one("holdfast_received_bytes_total", stats.received_bytes, "Bytes from clients.");
    page.one("holdfast_sent_bytes_total", stats.sent_bytes, "Bytes to clients.");
    page.one("holdfast_requests_total", stats.commands, "Requests of this node's clients.");
    page.one(
        "holdfast_forwarded_requests_total",
        stats.forwarded_commands,
        "Those that another member ran.",
    );
}

fn tenants(node: &Node, page: &mut Page) {
    let (reports, delay) = (node.tenant_reports(), node.queueing_delay().as_secs_f64());
    let used = |resource| reports.iter().map(move |report| (&report.label, report.used[resource]));
    let seconds = used(Resource::Cpu).map(|(user, nanos)| (user, nanos as f64 / 1e9));
    let refused = reports.iter().map(|report| (&report.label, report.refused_requests));
    page.one("holdfast_queueing_delay_seconds", delay, "How long requests wait for their turns.");
    page.each(("holdfast_tenant_cpu_seconds_total", "user"), seconds, "Time spent on the user.");
    for (name, resource, help) in [
        (
            "holdfast_tenant_network_bytes_total",
            Resource::Network,
            "Bytes from and to its clients.",
        ),
        ("holdfast_tenant_log_bytes_total", Resource::Log, "Bytes that its writes logged."),
        ("holdfast_tenant_flash_bytes_total", Resource::Flash, "Bytes read from flash for it."),
    ] {
        page.each((name, "user"), used(resource), help);
    }
    page.each(
        ("holdfast_tenant_refused_requests_total", "user"),
        refused,
        "Its requests that were refused with OVERLOADED.",
    );
}

fn data(node: &Node, page: &mut Page) {
    let (counters, (databases, _), group) = (node.stats().keyspace, node.databases(), &node.group);
    let keys = databases.iter().map(|db| (db.number, db.census.keys as u64));
    let expiring = databases.iter().map(|db| (db.number, db.census.with_deadline as u64));
    let checkpoints = group.checkpoints.report();
    page.each(("holdfast_keys", "db"), keys, "Keys in this node's copy.");
    page.each(("holdfast_expiring_keys", "db"), expiring, "Those that have a deadline.");
    page.one("holdfast_keyspace_hits_total", counters.hits, "Reads that found their key.");
    page.one("holdfast_keyspace_misses_total", counters.misses, "Reads that did not.");
    page.one(
        "holdfast_expired_keys_total",
        counters.expired_keys,
        "Keys that this node expired as leader.",
    );
    page.one(
        "holdfast_used_memory_bytes",
        group.keyspace.used_bytes(),
        "Memory that the data takes.",
    );
    page.one("holdfast_max_memory_bytes", node.settings().maxmemory.0, "The setting maxmemory.");
    page.one("holdfast_log_bytes", group.disk_use.log_bytes.load(Relaxed), "The size of the log.");
    page.one("holdfast_log_syncs_total", group.disk_use.syncs.load(Relaxed), "Syncs of the log.");
    page.one(
        "holdfast_disk_full",
        u8::from(group.is_disk_full()),
        "1 while writes are refused for lack of space.",
    );
    page.one("holdfast_checkpoints_total", checkpoints.successes, "Checkpoints written.");
    page.one(
        "holdfast_checkpoint_failed",
        u8::from(checkpoints.failure.is_some()),
        "1 if the last one failed.",
    );
}

fn memory(node: &Node, page: &mut Page) {
    const CURVE: &str = "holdfast_predicted_miss_ratio";
    let budget_bytes = node.memory.whole_budget_bytes(&node.settings()).unwrap_or(0);
    let evicted = node.stats().keyspace.evicted_keys;
    page.one("holdfast_data_budget_bytes", budget_bytes, "What maxmemory leaves for the data.");
    page.one("holdfast_evicted_keys_total", evicted, "Keys that this node evicted as leader.");
    page.family(CURVE, "The share of reads that would miss memory at a multiple of maxmemory.");
    for point in node.miss_ratio_curve().into_iter().flat_map(|(_, points)| points) {
        let (scale, limit) = (point.scale.to_string(), point.limit_bytes.to_string());
        page.sample(CURVE, &[("scale", &scale), ("maxmemory_bytes", &limit)], point.miss_ratio);
    }
}

fn flash(node: &Node, page: &mut Page) {
    for figure in node.flash_figures() {
        let suffix = if figure.is_count { "_total" } else { "" };
        page.one(&format!("holdfast_flash_{}{suffix}", figure.name), figure.value, figure.help);
    }
}

fn group(node: &Node, page: &mut Page) {
    let view = node.view();
    let members = || {
        view.membership
            .members
            .iter()
            .filter_map(|member| Some((&member.client_address, view.progress_of(member.id)?)))
    };
    let reachable = members().map(|(address, progress)| (address, u8::from(progress.reachable)));
    let lags = members()
        .map(|(address, progress)| (address, view.committed.saturating_sub(progress.synced)));
    page.one("holdfast_is_leader", u8::from(view.role == Role::Leader), "1 if this node leads.");
    page.one("holdfast_has_leader", u8::from(view.leader.is_some()), "1 if it knows a leader.");
    page.one("holdfast_term", view.term, "It rises with each election.");
    page.one("holdfast_voters", view.membership.voters().count(), "Members that vote.");
    page.one("holdfast_commit_index", view.committed, "The last entry known to have committed.");
    page.one(
        "holdfast_applied_index",
        node.group.applied.load(Relaxed),
        "The last entry in this node's copy.",
    );
    page.each(
        ("holdfast_member_reachable", "member"),
        reachable,
        "1 if the member answers the leader.",
    );
    page.each(
        ("holdfast_member_lag_entries", "member"),
        lags,
        "Committed entries that are not on its disk.",
    );
}

fn cluster(node: &Node, page: &mut Page) {
    for (name, value, help) in node.cluster_figures() {
        page.one(&format!("holdfast_cluster_{name}"), value, help);
    }
    if let Some(rules) = node.broken_rules() {
        let help = "Breaches of each rule of placement. Only the directory's leader has this.";
        page.each(("holdfast_cluster_unmet", "rule"), rules, help);
    }
}

fn commands(node: &Node, page: &mut Page) {
    const DURATION: &str = "holdfast_command_duration_seconds";
    let counts = &node.diagnosis.counts;
    let all = node.commands.iter().enumerate().map(|(at, it)| (it.spec.name, counts.totals(at)));
    let used = Vec::from_iter(all.filter(|(_, totals)| totals.calls > 0));
    let calls = used.iter().map(|(name, totals)| (name, totals.calls));
    page.each(("holdfast_commands_total", "command"), calls, "Commands that ran on this node.");
    let errors = counts.errors.lock().by_code.clone();
    page.each(("holdfast_errors_total", "code"), errors, "Error replies.");
    page.head(
        DURATION,
        "histogram",
        "How long the calls ran that were timed, without the wait for a commit.",
    );
    for &(name, Totals { timed, time, ref histogram, .. }) in &used {
        let (command, bucket) = (("command", name), format!("{DURATION}_bucket"));
        for micros in (0..DURATION_BUCKETS).map(|power| 4u64.pow(power)) {
            let within = histogram.iter().rfind(|(bound, _)| *bound <= micros).map_or(0, |it| it.1);
            page.sample(&bucket, &[command, ("le", &(micros as f64 / 1e6).to_string())], within);
        }
        page.sample(&bucket, &[command, ("le", "+Inf")], timed);
        page.sample(&format!("{DURATION}_sum"), &[command], time.as_secs_f64());
        page.sample(&format!("{DURATION}_count"), &[command], timed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut page = Page::default();
        page.sample("m", &[("a", "x\"} 1\n\\")], 2);
        assert_eq!(page.0, "m{a=\"x\\\"} 1\\n\\\\\"} 2\n");
    }
}
