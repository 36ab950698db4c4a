//! A cluster grows and shrinks under the cluster clients of three libraries, and loses nothing.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use client::Frame;
use keyspace::Slot;

use crate::cluster::{Cluster, items, total};
use crate::process::{Process, wait_for};
use crate::server::{Launch, PATIENCE, demand};
use crate::stock_clients::{Language, install, output_lines};
use crate::{peers, workspace};

const LIBRARIES: [(&str, Language); 3] =
    [("redis-py", Language::Python), ("ioredis", Language::JavaScript), ("go-redis", Language::Go)];
/// Enough data for each move to take several batches.
const BALLAST_KEYS: usize = 10_000;
const BALLAST_BYTES: usize = 8192;
/// Longer than an election, so that the victim's groups go on without it.
const OUTAGE: Duration = Duration::from_secs(2);

/// An append, as its client saw it. Times are in Unix milliseconds.
struct Write {
    is_acknowledged: bool,
    key: String,
    number: String,
    began: u64,
    ended: u64,
}

pub fn run(holdfast: &Launch) -> Result<()> {
    let programs = LIBRARIES.iter().map(|&(folder, language)| install(folder, language));
    let programs = programs.collect::<Result<_>>()?;
    let mut cluster = Cluster::start(holdfast, 3)?;
    exercise(&mut cluster, programs)
        .map_err(|error| anyhow!("{error:#}{}", cluster.group.log_tails()))
}

fn exercise(cluster: &mut Cluster, programs: Vec<Command>) -> Result<()> {
    fill(cluster)?;
    let (folder, mut clients) = (workspace::scratch()?, Vec::new());
    for (mut program, (name, _)) in programs.into_iter().zip(LIBRARIES) {
        program.args(["--cluster", &cluster.group.nodes[0].address.to_string()]);
        let mut process = Process::start_piped(&mut program, folder.path().join(name))?;
        let lines = output_lines(&mut process);
        let first = lines.recv_timeout(PATIENCE);
        let first = first.with_context(|| format!("{name} wrote nothing{}", process.log_tail()))?;
        clients.push((name, process, first, lines));
    }

    let joined = now_millis();
    (0..2).try_for_each(|_| cluster.join())?;
    let (killed, pause_before) = kill_during_a_move(cluster)?;
    cluster.wait_for_rest()?;
    let pause_micros = pause_before.max(longest_pause_micros(cluster)?);
    find_keys(cluster)?;
    check_with_valkey_cli(cluster)?;
    cluster.shrink_to(3)?;

    let mut writes = Vec::new();
    for (name, mut process, first, lines) in clients {
        let own = finish(&mut process, first, lines);
        writes.extend(own.with_context(|| format!("{name}{}", process.log_tail()))?);
    }
    let repeated = judge(cluster, &writes, killed)?;
    check_with_valkey_cli(cluster)?;
    let benchmark = ["--cluster", "-t", "set,get,lpush", "-n", "1000", "-c", "6", "-q"];
    let port = cluster.group.nodes[0].address.port().to_string();
    let report = valkey_tool("valkey-benchmark", &[&["-p", &port], &benchmark[..]].concat())?;
    ensure!(report.matches("requests per second").count() == 3, "valkey-benchmark: {report}");

    let before_kill = writes.iter().filter(|it| it.began >= joined && it.ended < killed);
    println!(
        "cluster: {} writes, of which {} failed and {repeated} were sent again by a client at the \
         kill; the longest pause of a slot was {:.1} ms, and the slowest write from the join to \
         the kill took {} ms",
        writes.len(),
        writes.iter().filter(|write| !write.is_acknowledged).count(),
        pause_micros as f64 / 1e3,
        before_kill.map(|write| write.ended - write.began).max().unwrap_or(0),
    );
    cluster.group.ensure_running()
}

fn now_millis() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

fn ballast(key: &str) -> String {
    format!("{key:.<BALLAST_BYTES$}")
}

fn fill(cluster: &Cluster) -> Result<()> {
    let owners = cluster.owners()?;
    for node in &cluster.group.nodes {
        let (mut client, keys) =
            (node.connect()?, (0..BALLAST_KEYS).map(|n| format!("ballast:{n}")));
        let own = keys.filter(|key| owners[Slot::of(key.as_bytes()).number()] == node.address);
        for batch in Vec::from_iter(own).chunks(100) {
            batch.iter().for_each(|key| client.queue(&["SET", key, &ballast(key)]));
            for _ in batch {
                let reply = client.receive()?;
                ensure!(reply.text() == Some("OK"), "SET gave {reply}");
            }
        }
    }
    Ok(())
}

/// Kills the leader of a group that is giving slots away or taking them, and starts it again. Gives
/// the moment, and the longest pause before it.
fn kill_during_a_move(cluster: &mut Cluster) -> Result<(u64, u64)> {
    let status = cluster.wait_for("a move to be part done", |status| {
        total(status, "under_way", "slots_moved") > 0
    })?;
    let step = items(&status, "under_way").iter().max_by_key(|step| {
        step["slots"].as_u64().zip(step["slots_moved"].as_u64()).map(|(all, moved)| all - moved)
    });
    let side = if fastrand::bool() { "from" } else { "to" };
    let group = &step.context("no step is under way")?[side];
    let group = items(&status, "groups").iter().find(|it| it["id"] == *group);
    let leader = &group.with_context(|| format!("no such group in {status}"))?["leader"];
    let pause_micros = longest_pause_micros(cluster)?;
    let victim = cluster.group.nodes.iter_mut().find(|node| *leader == node.address.to_string());
    let victim = victim.with_context(|| format!("no node is {leader}"))?;
    let killed = now_millis();
    victim.process.kill();
    println!("cluster: killed {}, which led the group that slots moved {side}", victim.address);
    sleep(OUTAGE);
    victim.restart()?;
    Ok((killed, pause_micros))
}

fn longest_pause_micros(cluster: &Cluster) -> Result<u64> {
    cluster.group.nodes.iter().try_fold(0, |longest: u64, node| {
        let field = node.connect()?.info("cluster")?.remove("cluster_longest_pause_usec");
        Ok(longest.max(field.context("INFO cluster has no longest pause")?.parse()?))
    })
}

fn finish(process: &mut Process, first: String, lines: Receiver<String>) -> Result<Vec<Write>> {
    drop(process.child().stdin.take());
    let ended = || Ok(process.child().try_wait()?);
    let status = wait_for("the client to end", PATIENCE, Duration::from_millis(20), ended)?;
    ensure!(status.success(), "the client failed ({status})");
    let parse = |line: String| match Vec::from_iter(line.split(' '))[..] {
        [outcome @ ("ok" | "unknown"), key, number, began, ended] => Ok(Write {
            is_acknowledged: outcome == "ok",
            key: key.to_owned(),
            number: number.to_owned(),
            began: began.parse()?,
            ended: ended.parse()?,
        }),
        _ => bail!("the client printed {line:?}"),
    };
    let writes: Vec<_> = [first].into_iter().chain(lines).map(parse).collect::<Result<_>>()?;
    ensure!(writes.last().is_some_and(|it| it.is_acknowledged), "its last write failed");
    Ok(writes)
}

fn texts(reply: &Frame) -> impl Iterator<Item = &str> {
    reply.items().unwrap_or_default().iter().filter_map(Frame::text)
}

/// The node of each key. No node but its slot's primary may show it.
fn find_keys(cluster: &Cluster) -> Result<BTreeMap<String, usize>> {
    let (owners, mut places) = (cluster.owners()?, BTreeMap::new());
    for (at, node) in cluster.group.nodes.iter().enumerate() {
        for key in texts(&demand(&mut node.connect()?, &["KEYS", "*"])?) {
            let owner = owners[Slot::of(key.as_bytes()).number()];
            ensure!(owner == node.address, "{key} is on {}, but {owner} leads it", node.address);
            ensure!(places.insert(key.to_owned(), at).is_none(), "{key} is in two places");
        }
    }
    Ok(places)
}

/// A library sends a request again if its connection breaks, so an append that was under way at the
/// kill may be there twice. Gives how many are.
fn judge(cluster: &Cluster, writes: &[Write], killed: u64) -> Result<usize> {
    let places = find_keys(cluster)?;
    let nodes = cluster.group.nodes.iter();
    let mut connections = nodes.map(|node| node.connect()).collect::<Result<Vec<_>>>()?;
    let (mut stored, mut ballast_keys) = (BTreeMap::new(), 0);
    for (key, &at) in &places {
        if key.starts_with("ballast:") {
            let value = demand(&mut connections[at], &["GET", key])?;
            ensure!(value.text() == Some(&ballast(key)), "{key} has changed");
            ballast_keys += 1;
        } else {
            for number in texts(&demand(&mut connections[at], &["LRANGE", key, "0", "-1"])?) {
                *stored.entry((key.as_str(), number.to_owned())).or_insert(0) += 1;
            }
        }
    }
    ensure!(ballast_keys == BALLAST_KEYS, "{ballast_keys} of {BALLAST_KEYS} keys are left");
    let mut repeated = 0;
    for Write { is_acknowledged, key, number, began, ended } in writes {
        ensure!(*is_acknowledged || *ended >= killed, "{number} in {key} failed before the kill");
        // The process ends a little after the signal.
        let met_the_kill = *began <= killed + 100 && *ended >= killed;
        match stored.remove(&(key, number.clone())).unwrap_or(0) {
            0 => ensure!(!is_acknowledged, "{number} was acknowledged, and is not in {key}"),
            1 => {}
            2 if met_the_kill => repeated += 1,
            times => bail!("{number} is in {key} {times} times"),
        }
    }
    ensure!(stored.is_empty(), "nobody wrote {:?}", stored.keys().next());
    Ok(repeated)
}

fn check_with_valkey_cli(cluster: &Cluster) -> Result<()> {
    let address = cluster.group.nodes[0].address.to_string();
    let report = valkey_tool("valkey-cli", &["--cluster", "check", &address])?;
    let primaries = format!("keys in {} primaries", cluster.group.nodes.len());
    for part in ["All nodes agree about slots", "All 16384 slots covered", &primaries] {
        ensure!(report.contains(part), "no {part:?} in:\n{report}");
    }
    Ok(())
}

fn valkey_tool(name: &str, words: &[&str]) -> Result<String> {
    let output =
        Command::new(peers::VALKEY.program()?.with_file_name(name)).args(words).output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    let complains = ["ERR", "Error", "WARN"].iter().any(|word| text.contains(word));
    ensure!(output.status.success() && !complains, "{name} {words:?} failed:\n{text}");
    Ok(text)
}
