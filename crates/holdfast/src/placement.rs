//! `holdfast cluster`: asks the leader of a cluster's directory.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use client::Frame;
use serde_json::{Value, json};

use crate::dialer::Remote;
use crate::operator::consensus_info;

const TIMEOUT: Duration = Duration::from_secs(30);
/// For an election, or for a wish to reach the map.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_PERIOD: Duration = Duration::from_millis(200);

/// The nodes through which the directory's leader is found.
pub struct Cluster {
    /// The last is the one that answered last. The one that the operator named may be drained.
    known: Vec<Remote>,
    as_json: bool,
}

impl Cluster {
    pub fn through(node: Remote, as_json: bool) -> Result<Cluster> {
        let fields = node.ask(TIMEOUT, |mut client| client.info("cluster"))?;
        let is_enabled = fields.get("cluster_enabled").is_some_and(|flag| flag == "1");
        ensure!(is_enabled, "{node} does not have cluster-enabled; see holdfast status");
        Ok(Cluster { known: vec![node], as_json })
    }

    fn ask(&mut self, request: &[&str]) -> Result<Value> {
        let started = Instant::now();
        for node in self.known.iter().rev().cycle() {
            let why = match ask_leader(node, request) {
                Ok(Frame::Error(text)) => match text.split_once(' ') {
                    Some(("TRYAGAIN", why)) => why.to_owned(),
                    other => bail!("{}", other.map_or(&*text, |(_code, why)| why)),
                },
                Ok(reply) => return Ok(to_json(&reply)),
                Err(error) => format!("{error:#}"),
            };
            ensure!(started.elapsed() < PATIENCE, "{why}");
            sleep(POLL_PERIOD);
        }
        unreachable!("a node is always known")
    }

    fn placement(&mut self) -> Result<Value> {
        let status = self.ask(&["HOLDFAST", "PLACEMENT"])?;
        let staying = items(&status["nodes"]).filter(|it| it["up"] == true);
        let staying = staying.filter(|node| node["state"] == "active");
        let dialer = self.known[0].dialer.clone();
        self.known.truncate(1);
        self.known.extend(staying.map(|node| dialer.at(&cell(&node["address"]))));
        Ok(status)
    }

    /// Says whether it has.
    fn prints_json(&self, value: &Value) -> bool {
        self.as_json.then(|| println!("{value:#}")).is_some()
    }

    pub fn status(mut self) -> Result<()> {
        let status = self.placement()?;
        if self.prints_json(&status) {
            return Ok(());
        }
        let nodes = items(&status["nodes"]).map(|node| {
            let down = if node["up"] == true { "" } else { ", down" };
            let [id, address, zone, state, led, replicas] =
                ["id", "address", "zone", "state", "slots_led", "replicas"]
                    .map(|it| cell(&node[it]));
            [id, address, zone, state + down, led, replicas, size(&node["bytes"])]
        });
        print_table(["NODE", "ADDRESS", "ZONE", "STATE", "SLOTS LED", "REPLICAS", "DATA"], nodes);
        println!();
        let groups = items(&status["groups"]).map(|group| {
            let others = items(&group["replicas"]).filter(|it| it["address"] != group["leader"]);
            let others = Vec::from_iter(others.map(|it| match cell(&it["state"]).as_str() {
                "voting" => cell(&it["address"]),
                state => format!("{} ({state})", cell(&it["address"])),
            }));
            let name = if group["id"] == 0 { "directory".to_owned() } else { cell(&group["id"]) };
            let [slots, keys, rate, leader] =
                ["slots", "keys", "commands_per_second", "leader"].map(|it| cell(&group[it]));
            [name, slots, keys, size(&group["bytes"]), rate, leader, others.join(" ")]
        });
        print_table(
            ["GROUP", "SLOTS", "KEYS", "DATA", "COMMANDS/S", "LEADER", "FOLLOWERS"],
            groups,
        );
        println!();
        items(&status["under_way"]).for_each(|step| println!("under way: {}", progress(step)));
        print_unmet("unmet", &status);
        if items(&status["unmet"]).next().is_none() {
            println!("Every rule holds.");
        }
        Ok(())
    }

    pub fn plan(mut self, drained: &[String]) -> Result<()> {
        let wishes = drained.first().map(|_| "DRAIN").into_iter();
        let wishes = wishes.chain(drained.iter().map(String::as_str));
        let plan = self.ask(&Vec::from_iter(["HOLDFAST", "PLAN"].into_iter().chain(wishes)))?;
        if self.prints_json(&plan) {
            return Ok(());
        }
        for (number, step) in (1..).zip(items(&plan["steps"])) {
            let cost = Some(&step["bytes"]).filter(|&bytes| bytes != 0);
            let cost = cost.map(|bytes| format!(" ({})", size(bytes))).unwrap_or_default();
            println!("{number:3}. {}{cost}", cell(&step["step"]));
        }
        let bytes = items(&plan["steps"]).filter_map(|step| step["bytes"].as_u64());
        match bytes.reduce(u64::saturating_add) {
            Some(bytes) => println!("About {} will be copied.", size(&bytes.into())),
            None => println!("There is nothing to do."),
        }
        print_unmet("unmet even then", &plan);
        Ok(())
    }

    pub fn drain(mut self, name: &str, cancels: bool, waits: bool) -> Result<()> {
        let request = ["HOLDFAST", "DRAIN", name, "CANCEL"];
        let request = &request[..3 + usize::from(cancels)];
        let id = self.ask(request)?;
        let (started, mut has_begun, mut told) = (Instant::now(), false, Vec::new());
        let state = loop {
            let status = self.placement()?;
            let node = items(&status["nodes"]).find(|node| node["id"] == id);
            let state = node.map_or("removed".to_owned(), |node| cell(&node["state"]));
            if (state == "active") != cancels {
                ensure!(!has_begun, "the drain of {name} was cancelled");
                ensure!(started.elapsed() < PATIENCE, "the directory has not recorded the change");
                // A wish that is not yet in the map is lost with the directory's leader.
                self.ask(request)?;
            } else if !waits || state == "removed" {
                break state;
            } else if !self.as_json {
                let steps = Vec::from_iter(items(&status["under_way"]).map(|it| cell(&it["step"])));
                steps.iter().filter(|it| !told.contains(*it)).for_each(|it| println!("{it}"));
                told = steps;
            }
            has_begun |= state != "active" && !cancels;
            sleep(POLL_PERIOD);
        };
        if !self.prints_json(&json!({ "id": id, "state": state })) {
            match state.as_str() {
                "active" => println!("{name} stays"),
                "removed" => println!("{name} has left the cluster; stop it if it is running"),
                _ => println!("{name} is being drained; see holdfast cluster status"),
            }
        }
        Ok(())
    }

    pub fn safe_to_stop(mut self, name: &str) -> Result<()> {
        let reasons = self.ask(&["HOLDFAST", "SAFE-TO-STOP", name])?;
        let reasons = Vec::from_iter(items(&reasons).map(cell));
        let is_safe = reasons.is_empty();
        if !self.prints_json(&json!({ "safe": is_safe, "reasons": reasons })) && is_safe {
            println!("every group keeps its majority without {name}");
        }
        ensure!(is_safe, "{name} should keep running: {}", reasons.join("; "));
        Ok(())
    }
}

fn ask_leader(node: &Remote, request: &[&str]) -> Result<Frame> {
    let leader = consensus_info(node)?.remove("leader").unwrap_or_default();
    ensure!(!leader.is_empty(), "{node} knows of no leader of the directory; see holdfast status");
    node.dialer.at(&leader).ask(TIMEOUT, |mut client| {
        client.call(&["HELLO", "3"])?;
        client.call(request)
    })
}

fn to_json(frame: &Frame) -> Value {
    match frame {
        Frame::Integer(number) => json!(number),
        Frame::Boolean(flag) => json!(flag),
        Frame::Array(items) => items.iter().map(to_json).collect(),
        Frame::Map(pairs) => {
            pairs.iter().map(|(name, it)| (name.text().unwrap_or_default(), to_json(it))).collect()
        }
        other => json!(other.text()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::String(_) | Value::Null => "-".to_owned(),
        other => other.to_string(),
    }
}

fn size(bytes: &Value) -> String {
    let bytes = bytes.as_u64().unwrap_or_default();
    let power = (bytes.max(1).ilog2() / 10).clamp(1, 4) as usize;
    let scaled = bytes as f64 / (1u64 << (10 * power)) as f64;
    format!("{scaled:.1} {}iB", &"KMGT"[power - 1..power])
}

fn progress(step: &Value) -> String {
    match step["slots"].as_u64() {
        Some(1..) => format!("{}: {} moved", cell(&step["step"]), step["slots_moved"]),
        _ => cell(&step["step"]),
    }
}

fn print_unmet(heading: &str, reply: &Value) {
    for unmet in items(&reply["unmet"]) {
        println!("{heading}: {}: {}", cell(&unmet["rule"]), cell(&unmet["cause"]));
    }
}

fn print_table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows = Vec::from_iter([head.map(str::to_owned)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}"));
        println!("{}", Vec::from_iter(cells).join("  ").trim_end());
    }
}
