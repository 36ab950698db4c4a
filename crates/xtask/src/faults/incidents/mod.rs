//! `cargo xtask incidents`: plants causes of delay, and asks `holdfast why` what they were.

mod plants;

use std::path::Path;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use client::Client;
use serde_json::Value;

use self::plants::*;
use super::with_clients;
use crate::group::Group;
use crate::server::{Launch, Server, demand};
use crate::workspace::Build;

/// Of a hundred, how many incidents must have their true cause first.
const LEAST_PERCENT: usize = 90;
const CALM: Duration = Duration::from_millis(500);
/// The recorder counts whole seconds, so a period may reach this much further back than is wanted.
const MARGIN: Duration = Duration::from_secs(2);
const BYSTANDERS: usize = 4;
const BYSTANDER_PAUSE: Duration = Duration::from_millis(2);
const CULPRIT: &str = "culprit";

#[derive(clap::Args)]
pub struct Options {
    /// Run only those whose description has this in it
    #[arg(value_name = "TEXT", default_value = "")]
    only: String,
    #[command(flatten)]
    build: Build,
}

/// The nodes of one run. The leader is the first.
struct Scene {
    nodes: Vec<Server>,
    /// When the preparations ended, if they had delays of their own.
    prepared: OnceLock<Instant>,
}

struct Incident {
    about: &'static str,
    nodes: usize,
    flags: &'static str,
    plant: fn(&Scene) -> Result<()>,
    /// The kind and the culprit that must come first. None for a healthy run.
    truth: Option<(&'static str, Who)>,
}

#[derive(Clone, Copy)]
enum Who {
    Nobody,
    Client,
    /// The last node, or any but the first.
    LastNode,
    Follower,
}

const MEMORY: &str = "durability off";
const TIERED: &str = "durability off maxmemory 8mb flash-size 256mb";

fn incidents() -> Vec<Incident> {
    use Who::*;
    let incident = |about, (nodes, flags), kind, who, plant: fn(&Scene) -> Result<()>| Incident {
        about,
        nodes,
        flags,
        plant,
        truth: Some((kind, who)),
    };
    let healthy = |about, (nodes, flags), plant: fn(&Scene) -> Result<()>| Incident {
        about,
        nodes,
        flags,
        plant,
        truth: None,
    };
    let (alone, cluster, two_workers) = ((1, ""), (1, "cluster-enabled yes"), (1, "threads 2"));
    vec![
        incident("one script of 400 ms", (1, MEMORY), "long_script", Client, |it| {
            scripts(it, 1, 400)
        }),
        incident("scripts of 40 ms, two workers", two_workers, "long_script", Client, |it| {
            scripts(it, 8, 40)
        }),
        incident("scripts of 150 ms, three nodes", (3, ""), "long_script", Client, |it| {
            scripts(it, 3, 150)
        }),
        incident("scripts of 150 ms, a cluster", cluster, "long_script", Client, |it| {
            scripts(it, 3, 150)
        }),
        incident("a flood of GETs", (1, MEMORY), "pipeline_flood", Client, |it| {
            flood(it, 1, "GET some")
        }),
        incident("a flood of durable INCRs", alone, "pipeline_flood", Client, |it| {
            flood(it, 1, "INCR count")
        }),
        incident("a flood from a pool of eight", (1, MEMORY), "pipeline_flood", Client, |it| {
            flood(it, 8, "LCS left right LEN")
        }),
        incident("syncs of 150 ms", alone, "slow_fsync", Nobody, |it| slow_syncs(&it.nodes, 150)),
        incident("syncs of 15 ms", two_workers, "slow_fsync", Nobody, |it| {
            slow_syncs(&it.nodes, 15)
        }),
        incident("syncs of 40 ms on all three nodes", (3, ""), "slow_fsync", Nobody, |it| {
            slow_syncs(&it.nodes, 40)
        }),
        incident("single reads of cold values", (1, TIERED), "flash_misses", Client, |it| {
            cold_reads(it, 1)
        }),
        incident("pipelined reads of cold values", (1, TIERED), "flash_misses", Client, |it| {
            cold_reads(it, 32)
        }),
        incident("the only follower pauses", (2, ""), "slow_follower", LastNode, |it| {
            pauses(it, false)
        }),
        incident("a follower pauses under WAIT", (3, ""), "slow_follower", LastNode, |it| {
            pauses(it, true)
        }),
        incident("syncs of 40 ms on both followers", (3, ""), "slow_follower", Follower, |it| {
            slow_syncs(&it.nodes[1..], 40)
        }),
        incident("a client that stops reading", (1, MEMORY), "slow_reader", Client, |it| {
            slow_reader(it, 0)
        }),
        incident(
            "a client that reads 1 MB a second",
            (1, "io-backend poll"),
            "slow_reader",
            Client,
            |it| slow_reader(it, 10 << 10),
        ),
        incident("a path that loses a tenth", (1, MEMORY), "lossy_path", Client, lossy_path),
        incident("a long transaction", alone, "long_command", Client, long_transaction),
        incident("the process is stopped", (1, MEMORY), "stall", Nobody, stall),
        healthy("healthy, in memory", (1, MEMORY), ordinary_work),
        healthy("healthy, durable, two workers", two_workers, ordinary_work),
        healthy("healthy, three nodes", (3, ""), ordinary_work),
        healthy("healthy, a cluster", cluster, ordinary_work),
    ]
}

/// Prints a Markdown table.
pub fn run(options: &Options) -> Result<()> {
    let program = options.build.program()?;
    let (mut planted, mut found, mut false_alarms) = (0, 0, 0);
    println!("| run | first cause | delay | right |\n|---|---|--:|---|");
    for incident in incidents().iter().filter(|it| it.about.contains(&options.only)) {
        // A thread of its own, which takes its network with it.
        let outcome = thread::scope(|scope| scope.spawn(|| incident.run(&program)).join());
        let (causes, is_right) = outcome.expect("no run panics").context(incident.about)?;
        let (kind, delay) = (causes[0]["kind"].as_str(), causes[0]["delay_ms"].as_f64());
        let (kind, delay) = (kind.unwrap_or("none"), delay.unwrap_or(0.0));
        let verdict = if is_right { "yes" } else { "NO" };
        println!("| {} | {kind} | {delay:.0} ms | {verdict} |", incident.about);
        if !is_right {
            let all = causes.as_array().into_iter().flatten();
            all.for_each(|cause| eprintln!("  {}", cause["explanation"]));
        }
        planted += usize::from(incident.truth.is_some());
        found += usize::from(incident.truth.is_some() && is_right);
        false_alarms += usize::from(incident.truth.is_none() && !is_right);
    }
    println!("\nThe true cause came first in {found} of {planted}. False alarms: {false_alarms}.");
    ensure!(found * 100 >= planted * LEAST_PERCENT && false_alarms == 0, "that is too few");
    Ok(())
}

impl Incident {
    /// Gives the causes, and whether they are right.
    fn run(&self, program: &Path) -> Result<(Value, bool)> {
        enter_own_network()?;
        let words = Vec::from_iter(self.flags.split_whitespace());
        let launch = Launch::holdfast(program).flag("threads", 1);
        let launch = words.chunks(2).fold(launch, |launch, pair| launch.flag(pair[0], pair[1]));
        let mut group = Group::start(&launch, self.nodes)?;
        let leader = group.leader()?;
        group.nodes.swap(0, leader);
        let scene = Scene { nodes: group.nodes, prepared: OnceLock::new() };
        let mut client = scene.connect("loader")?;
        for (key, text) in
            [("some", "value"), ("left", &"ab".repeat(8)), ("right", &"ba".repeat(8))]
        {
            demand(&mut client, &["SET", key, text])?;
        }
        let bystander = |number: usize, goes_on: &dyn Fn() -> bool| {
            let (mut client, key) = (scene.connect("bystander")?, format!("key:{number}"));
            while goes_on() {
                demand(&mut client, &[if number == 0 { "INCR" } else { "GET" }, &key])?;
                thread::sleep(BYSTANDER_PAUSE);
            }
            Ok(())
        };
        with_clients(BYSTANDERS, bystander, |_| {
            thread::sleep(CALM);
            (self.plant)(&scene)?;
            thread::sleep(CALM);
            Ok(())
        })?;
        let port = scene.nodes[0].address.port().to_string();
        let mut why = launch.tool();
        why.args(["why", "--json", "--port", &port]);
        if let Some(prepared) = scene.prepared.get() {
            why.arg("--last").arg((prepared.elapsed() + MARGIN).as_secs().to_string());
        }
        let output = why.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let causes = serde_json::from_slice::<Value>(&output.stdout)?["causes"].take();
        let first = &causes[0];
        let is_member = |node: &Server| first["member"] == node.address.to_string();
        let is_right = self.truth.map_or(first.is_null(), |(kind, who)| {
            first["kind"] == kind
                && match who {
                    Who::Nobody => first["client"].is_null(),
                    Who::Client => first["client"] == CULPRIT,
                    Who::LastNode => scene.nodes.last().is_some_and(is_member),
                    Who::Follower => scene.nodes[1..].iter().any(is_member),
                }
        });
        Ok((causes, is_right))
    }
}

impl Scene {
    /// What has happened so far is left out of the question.
    fn end_preparations(&self) {
        thread::sleep(MARGIN + CALM);
        self.prepared.get_or_init(Instant::now);
    }

    fn connect(&self, name: &str) -> Result<Client> {
        let mut client = self.nodes[0].connect()?;
        demand(&mut client, &["CLIENT", "SETNAME", name])?;
        Ok(client)
    }
}
