//! The group `cluster`. All nodes share one core and one disk.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keyspace::{SLOTS, Slot};
use serde_json::Value;

use super::load::{self, Extent, Share};
use super::plan::{Figure, Target};
use super::study::{Terms, info_number, report};
use super::subject::PIPELINE;
use super::table::median;
use super::workload::{Expect, NOISE_BYTES, Workload};
use crate::cluster::{Cluster, items, total};
use crate::group::Group;
use crate::peers;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, demand};

const MILLION: u64 = 1_000_000;
const GET: Workload = Workload::new("GET key:############", MILLION, Expect::Value);
const SET: Workload = Workload::new("SET key:############ VALUE", MILLION, Expect::Ok);
/// Values that no copy can make smaller, and beside which all else is small. Each group has more
/// than `changes-window`, so that its log is trimmed.
const BULK: Workload = Workload::new("SET key:############ NOISE", 160_000, Expect::Ok);
const KEY_BYTES: usize = 16;
const IDLE_TIME: Duration = Duration::from_secs(5);
const MEBIBYTE: f64 = (1 << 20) as f64;

pub fn run(terms: &Terms) -> Result<()> {
    let launch = Launch::holdfast(terms.holdfast).pinned(&terms.cores[..1]).flag("threads", 1);
    balance(&launch)?;
    copies(&launch, BULK.over(BULK.items / terms.scale_down))?;
    costs(terms, &launch)
}

/// Each node's part of the workload's items.
fn shares(cluster: &Cluster, workload: Workload) -> Result<Vec<Share>> {
    let (owners, mut parts) = (cluster.owners()?, BTreeMap::<_, Vec<_>>::new());
    for item in 0..workload.items {
        let slot = Slot::of(format!("key:{item:012}").as_bytes());
        parts.entry(owners[slot.number()]).or_default().push(item);
    }
    Ok(parts.into_iter().map(|(address, items)| Share { address, items: Some(items) }).collect())
}

fn cpu_seconds(group: &Group) -> Result<f64> {
    group.nodes.iter().map(|node| Ok(node.process.cpu_time()?.as_secs_f64())).sum()
}

/// Of one core.
fn idle_percent(group: &Group) -> Result<f64> {
    let before = cpu_seconds(group)?;
    sleep(IDLE_TIME);
    Ok((cpu_seconds(group)? - before) * 100.0 / IDLE_TIME.as_secs_f64())
}

fn report_leaders(when: &str, status: &Value) {
    let led = items(status, "nodes").iter().filter_map(|node| node["slots_led"].as_u64());
    let even = 100.0 / led.clone().count() as f64;
    for (which, slots, target) in [
        ("largest", led.clone().max(), Target::RatioAtMost(1.5)),
        ("smallest", led.min(), Target::None),
    ] {
        let name = format!("{when}: the {which} share of slots that a node leads");
        let percent = slots.unwrap_or(0) as f64 * 100.0 / SLOTS as f64;
        report(&name, Figure::Percent, percent, (even, "even"), target);
    }
}

fn balance(launch: &Launch) -> Result<()> {
    let plain = idle_percent(&Group::start(launch, 3)?)?;
    let mut cluster = Cluster::start(launch, 3)?;
    let groups = items(&cluster.wait_for_rest()?, "groups").len() as f64;
    let each = idle_percent(&cluster.group)? / groups;
    let name = "share of a core that an idle group takes, on all its three nodes";
    report(name, Figure::Percent, each, (plain, "a plain group"), Target::None);

    let few = SET.over(1000);
    load::run_spread(&shares(&cluster, few)?, few, PIPELINE, Extent::EveryItem)?;
    let began = Instant::now();
    cluster.join()?;
    let status = cluster.wait_for_rest()?;
    let (name, seconds) = ("almost empty: from a join to balance", began.elapsed().as_secs_f64());
    report(name, Figure::Seconds, seconds, (60.0, "a minute"), Target::OursAtMost(60.0));
    report_leaders("almost empty, after the join", &status);
    Ok(())
}

/// The slots that change their primary are set against what the nodes lacked of even shares. All
/// bytes that cross the links between nodes are set against what each node holds more than before.
fn copies(launch: &Launch, data: Workload) -> Result<()> {
    let slot_bytes = (data.items * (KEY_BYTES + NOISE_BYTES) as u64) as f64 / SLOTS as f64;
    for sizes in [&[5, 3][..], &[4]] {
        let mut cluster = Cluster::start(launch, 3)?;
        load::run_spread(&shares(&cluster, data)?, data, PIPELINE, Extent::EveryItem)?;
        // The planner has to know that the cluster is no longer empty.
        cluster
            .wait_for("the keys to be counted", |it| total(it, "groups", "keys") == data.items)?;
        // Until its log is trimmed, a group sends a new replica its whole history.
        save(&cluster.group)?;
        for &size in sizes {
            let (from, before) = (cluster.group.nodes.len(), cluster.wait_for_rest()?);
            let owners_before = cluster.owners()?;
            let received_before = received_bytes(&cluster.group, from.min(size))?;
            (from..size).try_for_each(|_| cluster.join())?;
            let after = cluster.shrink_to(size)?;
            let held = |node: &Value| node["slots_held"].as_u64().unwrap_or(0);
            let gains = items(&after, "nodes").iter().map(|node| {
                let earlier = items(&before, "nodes").iter().find(|it| it["id"] == node["id"]);
                held(node).saturating_sub(earlier.map_or(0, held))
            });
            let least = gains.sum::<u64>() as f64 * slot_bytes / MEBIBYTE;
            let copied = (received_bytes(&cluster.group, size)? - received_before) / MEBIBYTE;
            let when = format!("from {from} nodes to {size}");
            let owners = cluster.owners()?;
            let reassigned = owners.iter().zip(&owners_before).filter(|(new, old)| new != old);
            let lacked = cluster.group.nodes.iter().map(|node| {
                let led = owners_before.iter().filter(|&&owner| owner == node.address).count();
                (SLOTS / size).saturating_sub(led)
            });
            let [reassigned, lacked] =
                [reassigned.count(), lacked.sum()].map(|it| it as f64 * slot_bytes / MEBIBYTE);
            for (what, ours, least) in [
                ("bytes of the slots that changed their primary", reassigned, lacked),
                ("all bytes copied between nodes", copied, least),
            ] {
                let (name, target) = (format!("{when}: {what}"), Target::RatioAtMost(1.2));
                report(&name, Figure::Mebibytes, ours, (least, "the least possible"), target);
            }
            report_leaders(&when, &after);
        }
    }
    Ok(())
}

fn save(group: &Group) -> Result<()> {
    group.nodes.iter().try_for_each(|node| demand(&mut node.connect()?, &["SAVE"]).map(drop))
}

fn received_bytes(group: &Group, nodes: usize) -> Result<f64> {
    let nodes = group.nodes[..nodes].iter();
    nodes.map(|node| info_number(&mut node.connect()?, "stats", "total_net_repl_input_bytes")).sum()
}

/// The same group with the same keys, before and after it becomes a cluster. That moves every key.
fn costs(terms: &Terms, launch: &Launch) -> Result<()> {
    let [get, set] = [GET, SET].map(|it| it.over(MILLION / terms.scale_down));
    let trials = [("GET", get, 1), ("GET", get, 16), ("SET", set, 1), ("SET", set, 16)];
    let measure = |group: &Group, shares: &[Share]| -> Result<Vec<f64>> {
        let mut rates = vec![Vec::new(); trials.len()];
        for _ in 0..terms.rounds {
            for (&(_, workload, pipeline), rates) in trials.iter().zip(&mut rates) {
                let (before, end) = (cpu_seconds(group)?, Instant::now() + terms.duration);
                let extent = Extent::While(&|| Instant::now() < end);
                let requests = load::run_spread(shares, workload, pipeline, extent)?.requests;
                rates.push(requests as f64 / (cpu_seconds(group)? - before));
            }
        }
        Ok(rates.into_iter().map(median).collect())
    };
    let mut group = Group::start(launch, 3)?;
    let leader = group.leader()?;
    let whole = [Share { address: group.nodes[leader].address, items: None }];
    load::run_spread(&whole, set, PIPELINE, Extent::EveryItem)?;
    let plain = measure(&group, &whole)?;
    save(&group)?;

    let cluster = Cluster::convert(group, launch)?;
    cluster.wait_for("a move", |status| total(status, "under_way", "slots") > 0)?;
    let began = Instant::now();
    cluster.wait_for("the last move", |status| {
        status["groups"][0]["slots"] == 0 && total(status, "under_way", "slots") == 0
    })?;
    let ours = set.items as f64 / began.elapsed().as_secs_f64();
    cluster.wait_for_rest()?;

    let clustered = measure(&cluster.group, &shares(&cluster, set)?)?;
    drop(cluster);
    for ((command, _, pipeline), (ours, plain)) in
        trials.iter().zip(clustered.into_iter().zip(plain))
    {
        let name = format!("{command} per CPU-second, pipeline {pipeline}, a cluster of three");
        let peer = (plain, "a plain group of three");
        report(&name, Figure::PerCpuSecond, ours, peer, Target::RatioAtLeast(0.85));
    }
    let name =
        format!("keys moved per second, of {}: to three disks, against one memory", set.items);
    let peer = (reshard(terms, set)?, "valkey-cli --cluster reshard");
    report(&name, Figure::PerSecond, ours, peer, Target::RatioAtLeast(3.0));
    Ok(())
}

/// The keys per second that go from one Valkey to another, with no replicas and no log.
fn reshard(terms: &Terms, data: Workload) -> Result<f64> {
    let valkey = peers::VALKEY.program()?;
    let launch = Launch::valkey(&valkey).pinned(&terms.cores[..1]).with_port("cluster-port");
    let launch =
        launch.flag("cluster-enabled", "yes").flag("cluster-allow-replica-migration", "no");
    let servers = [launch.start()?, launch.start()?];
    let mut clients = [servers[0].connect()?, servers[1].connect()?];
    demand(&mut clients[0], &["CLUSTER", "ADDSLOTSRANGE", "0", &(SLOTS - 1).to_string()])?;
    let [port, bus] = [servers[1].address, servers[1].address_of("cluster-port")?]
        .map(|it| it.port().to_string());
    demand(&mut clients[0], &["CLUSTER", "MEET", "127.0.0.1", &port, &bus])?;
    let mut ids = Vec::new();
    for client in &mut clients {
        wait_for("Valkey's cluster", PATIENCE, Duration::from_millis(50), || {
            let info = demand(client, &["CLUSTER", "INFO"])?;
            let has = |line| info.text().is_some_and(|text| text.contains(line));
            Ok((has("cluster_state:ok") && has("cluster_known_nodes:2")).then_some(()))
        })?;
        ids.push(demand(client, &["CLUSTER", "MYID"])?.text().unwrap_or_default().to_owned());
    }
    load::run(servers[0].address, data, PIPELINE, Extent::EveryItem)?;
    let mut tool = Command::new(valkey.with_file_name("valkey-cli"));
    tool.args(["--cluster", "reshard", &servers[0].address.to_string(), "--cluster-yes"]);
    tool.args(["--cluster-from", &ids[0], "--cluster-to", &ids[1]]);
    let began = Instant::now();
    let status =
        tool.args(["--cluster-slots", &SLOTS.to_string()]).stdout(Stdio::null()).status()?;
    let (seconds, arrived) = (began.elapsed().as_secs_f64(), demand(&mut clients[1], &["DBSIZE"])?);
    ensure!(
        arrived.integer() == Some(data.items as i64),
        "reshard moved {arrived} keys ({status})"
    );
    Ok(data.items as f64 / seconds)
}
