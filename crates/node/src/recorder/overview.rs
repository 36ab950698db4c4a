//! All that the dashboard shows of a node. Its texts are [`printable`].

use std::time::Duration;

use cluster::{GroupId, Map, NodeState, Stage};
use consensus::NodeId;

use super::ledger::second_of;
use super::{Findings, Keys, millis, printable};
use crate::access::Observer;
use crate::tenant::Resource;
use crate::{Node, View};

pub struct Overview {
    pub address: String,
    pub role: &'static str,
    pub readiness: Result<(), &'static str>,
    pub durability: &'static str,
    pub uptime: Duration,
    pub clients: usize,
    pub keys: usize,
    pub max_memory_bytes: u64,
    pub flash_size_bytes: u64,
    /// Of whole seconds, the oldest first.
    pub history: Vec<Point>,
    /// Limits on memory, and the share of reads that would miss at each.
    pub miss_ratios: Vec<(u64, f64)>,
    pub members: Vec<MemberRow>,
    pub links: Vec<LinkRow>,
    /// Empty in a plain group.
    pub groups: Vec<GroupRow>,
    pub moves: Vec<MoveRow>,
    pub tenants: Vec<TenantRow>,
    pub top: Keys,
    pub findings: Findings,
}

pub struct Point {
    pub seconds_ago: u64,
    pub requests_per_second: f64,
    pub network_bytes_per_second: f64,
    /// The 50th, 99th and 99.9th.
    pub percentiles_ms: [Option<f64>; 3],
    /// Of all causes, summed over all who waited.
    pub delay_ms: f64,
    pub used_bytes: u64,
    pub flash_bytes: u64,
}

pub struct MemberRow {
    pub address: String,
    pub role: String,
    pub zone: String,
    /// None while no leader reports on it.
    pub is_reachable: Option<bool>,
    pub lag_entries: Option<u64>,
}

/// One direction, between two of the members.
pub struct LinkRow {
    pub from: usize,
    pub to: usize,
    pub is_up: bool,
    pub round_trip_ms: Option<f64>,
}

pub struct GroupRow {
    pub id: u32,
    /// The first and the last of each run.
    pub slots: Vec<(usize, usize)>,
    pub leader: Option<String>,
    pub replicas: Vec<String>,
}

pub struct MoveRow {
    pub from: u32,
    pub to: u32,
    pub slots: usize,
}

/// Its use since the start.
pub struct TenantRow {
    pub user: String,
    pub weight: u32,
    pub cpu: Duration,
    pub network_bytes: u64,
    pub log_bytes: u64,
    pub flash_bytes: u64,
    pub refused_requests: u64,
}

impl Node {
    /// Of the last `seconds`.
    pub fn overview(&self, observer: &Observer, seconds: u64) -> Overview {
        let (view, map, settings) = (self.view(), self.map(), self.settings());
        let leading = self.find_seat(|it| it.group.is_serving() && it.group.keyspace.has_slots());
        let curve = leading.as_deref().unwrap_or(self).miss_ratio_curve();
        let points = curve.into_iter().flat_map(|(_, points)| points);
        let tenants = self.tenant_reports().into_iter().map(|report| TenantRow {
            user: report.label,
            weight: report.weight,
            cpu: Duration::from_nanos(report.used[Resource::Cpu]),
            network_bytes: report.used[Resource::Network],
            log_bytes: report.used[Resource::Log],
            flash_bytes: report.used[Resource::Flash],
            refused_requests: report.refused_requests,
        });
        let moves = map.iter().flat_map(|map| &map.moves);
        Overview {
            address: printable(self.placement.client_address.as_bytes()),
            role: if self.is_in_cluster() { "cluster node" } else { role(&view, self.id()) },
            readiness: self.readiness(),
            durability: self.durability.name(),
            uptime: self.uptime(),
            clients: self.clients.all().len(),
            keys: self.databases().0.iter().map(|db| db.census.keys).sum(),
            max_memory_bytes: settings.maxmemory.0,
            flash_size_bytes: self.flash_figure("size_bytes"),
            history: self.history(seconds),
            miss_ratios: points.map(|point| (point.limit_bytes, point.miss_ratio)).collect(),
            members: members(&view, map.as_deref()),
            links: self.link_rows(&view),
            groups: map.as_deref().map(|map| self.group_rows(map)).unwrap_or_default(),
            moves: moves
                .map(|it| MoveRow { from: it.from.0, to: it.to.0, slots: it.slots.len() })
                .collect(),
            tenants: tenants.collect(),
            top: self.keys_for(&observer.0),
            findings: self.findings(seconds, 0),
        }
    }

    fn history(&self, seconds: u64) -> Vec<Point> {
        let present = second_of(self.host.now());
        let ledger = self.recorder.ledger.lock();
        let whole = ledger.within(present.saturating_sub(seconds)..=present.saturating_sub(1));
        let whole = Vec::from_iter(whole.filter(|second| !second.counted.is_zero()).cloned());
        drop(ledger);
        let points = whole.into_iter().map(|second| Point {
            seconds_ago: present - second.number,
            requests_per_second: second.requests as f64 / second.counted.as_secs_f64(),
            network_bytes_per_second: second.network_bytes as f64 / second.counted.as_secs_f64(),
            percentiles_ms: [0.5, 0.99, 0.999].map(|it| second.tally.percentile(it).map(millis)),
            delay_ms: millis(second.costs.iter().map(|cost| cost.delay).sum()),
            used_bytes: second.used_bytes,
            flash_bytes: second.flash_bytes.unwrap_or(0),
        });
        points.collect()
    }

    fn link_rows(&self, view: &View) -> Vec<LinkRow> {
        let place = |id| view.membership.members.iter().position(|member| member.id == id);
        let links = self.relay.links().into_iter().filter_map(|link| {
            let (from, to) = (place(link.from)?, place(link.to)?);
            Some(LinkRow {
                from,
                to,
                is_up: link.is_up,
                round_trip_ms: link.round_trip.map(millis),
            })
        });
        links.collect()
    }

    fn group_rows(&self, map: &Map) -> Vec<GroupRow> {
        let host = |replica| Some(printable(map.host_of(replica)?.1.client_address.as_bytes()));
        let with_data =
            map.groups.iter().filter(|(id, it)| **id != GroupId::DIRECTORY || !it.slots.is_empty());
        let rows = with_data.map(|(&id, record)| {
            let replicas = record.replicas.iter().filter_map(|replica| {
                let note = match replica.stage {
                    Stage::Founding | Stage::Voting => "",
                    Stage::Joining | Stage::Learning => " (catching up)",
                    Stage::Leaving => " (leaving)",
                };
                Some(host(replica.id)? + note)
            });
            let runs = record.slots.ranges().into_iter();
            GroupRow {
                id: id.0,
                slots: runs.map(|run| (run.start().number(), run.end().number())).collect(),
                leader: self.leader_of(map, id).and_then(host),
                replicas: replicas.collect(),
            }
        });
        rows.collect()
    }
}

fn role(view: &View, id: NodeId) -> &'static str {
    match view.membership.get(id) {
        _ if view.leader == Some(id) => "leader",
        Some(member) if member.votes => "follower",
        _ => "learner",
    }
}

fn members(view: &View, map: Option<&Map>) -> Vec<MemberRow> {
    let newest = view.progress.iter().map(|progress| progress.synced).max().unwrap_or(0);
    let rows = view.membership.members.iter().map(|member| {
        let (progress, record) =
            (view.progress_of(member.id), map.and_then(|map| map.nodes.get(&member.id)));
        let role = match record.map(|record| record.state) {
            None => role(view, member.id).to_owned(),
            Some(NodeState::Active) => format!("directory {}", role(view, member.id)),
            Some(NodeState::Draining) => "draining".to_owned(),
            Some(NodeState::Leaving) => "leaving".to_owned(),
        };
        MemberRow {
            address: printable(member.client_address.as_bytes()),
            role,
            zone: record.map(|record| printable(record.zone.as_bytes())).unwrap_or_default(),
            is_reachable: progress.map(|progress| progress.reachable),
            lag_entries: progress.map(|progress| newest - progress.synced),
        }
    });
    rows.collect()
}
