//! `cargo xtask chaos`: kills, pauses and partitions, judged for strict serializability.
//!
//! The seed fixes the faults and the commands. Timing is the machine's, so a run does not replay.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;

use super::network::Network;
use super::recorder::{self, Recorder};
use super::{rows, with_clients};
use crate::group::Group;
use crate::server::Launch;
use crate::workspace::Build;

const CLIENTS_PER_NODE: usize = 3;
/// A run in which less was answered shows nothing.
const MIN_ANSWERED: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// How long faults go on
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(5..=3600))]
    seconds: u64,
    /// The same seed gives the same faults and commands
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The size of the group
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=7))]
    nodes: u8,
    #[command(flatten)]
    table: rows::Options,
    #[command(flatten)]
    build: Build,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(usize),
    KillAll,
    Pause(usize),
    /// Cut off from every other node.
    Isolate(usize),
    /// It hears the others, and they do not hear it.
    Mute(usize),
    /// The others hear it, and it does not hear them.
    Deafen(usize),
    /// Two nodes lose each other, and both still reach the rest.
    Separate(usize, usize),
}

struct Stage {
    group: Group,
    network: Network,
    killed: Vec<usize>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.table.is_chosen() {
        return rows::run(&options.table, &options.build.program()?);
    }
    // Frequent checkpoints make restarted nodes fetch one, and a short wait makes refusals common.
    let launch = Launch::holdfast(&options.build.program()?)
        .flag("peer-secret", "chaos")
        .flag("threads", 2)
        .flag("checkpoint-log-size", "64kb")
        .flag("leader-wait", 600);
    let mut stage = Stage::start(launch, options.nodes.into())?;
    judge(&mut stage, options).map_err(|error| anyhow!("{error:#}{}", stage.group.log_tails()))
}

fn judge(stage: &mut Stage, options: &Options) -> Result<()> {
    let addresses = Vec::from_iter(stage.group.nodes.iter().map(|node| node.address));
    let (recorder, size) = (Recorder::new(options.seed), addresses.len());
    let client = |number: usize, goes_on: &dyn Fn() -> bool| {
        recorder.drive(number as u64, addresses[number % size], number < size, goes_on);
        Ok(())
    };
    let (clients, faults) = with_clients(CLIENTS_PER_NODE * size, client, |_| stage.play(options))?;
    stage.group.leader()?;
    let readers = addresses.iter().map(|&address| recorder::connect(address, true));
    let readers = readers.collect::<Option<_>>().context("a node is unreachable at the end")?;
    let history = recorder.finish(clients.len() as u64, readers)?;
    let summary = history.check()?;
    ensure!(summary.answered >= MIN_ANSWERED, "only {} commands were answered", summary.answered);
    println!(
        "strictly serializable through {faults} faults, up to term {}: {} commands answered, {} refused, {} unknown",
        stage.group.nodes[0].consensus_number("term")?,
        summary.answered,
        summary.refused,
        summary.unknown
    );
    Ok(())
}

impl Fault {
    fn draw(rng: &mut Rng, size: usize, leader: usize) -> Fault {
        let node = (leader + if rng.bool() { 0 } else { rng.usize(..size) }) % size;
        match rng.u8(..13) {
            0..2 => Fault::Kill(node),
            2 => Fault::KillAll,
            3..5 => Fault::Pause(node),
            5..7 => Fault::Isolate(node),
            7..9 => Fault::Mute(node),
            9..11 => Fault::Deafen(node),
            _ => Fault::Separate(node, (node + rng.usize(1..size)) % size),
        }
    }
}

impl Stage {
    fn start(launch: Launch, size: usize) -> Result<Stage> {
        let network = Network::enter(size)?;
        Ok(Stage { group: network.start_group(launch)?, network, killed: Vec::new() })
    }

    /// Rounds of one fault, or of two that overlap. Gives their number.
    fn play(&mut self, options: &Options) -> Result<usize> {
        let (mut rng, started, mut faults) = (Rng::with_seed(options.seed), Instant::now(), 0);
        let size = self.group.nodes.len();
        while started.elapsed().as_secs() < options.seconds {
            sleep(Duration::from_millis(rng.u64(..600)));
            let leader = self.group.leader()?;
            for _ in 0..rng.u8(1..=2) {
                let fault = Fault::draw(&mut rng, size, leader);
                eprintln!("{:5.1} s: {fault:?}; {leader} led", started.elapsed().as_secs_f64());
                self.inflict(fault)?;
                faults += 1;
                sleep(Duration::from_millis(rng.u64(100..1200)));
            }
            self.repair()?;
        }
        Ok(faults)
    }

    fn inflict(&mut self, fault: Fault) -> Result<()> {
        let all = 0..self.group.nodes.len();
        let is_cut = |from: usize, to: usize| match fault {
            Fault::Isolate(node) => from == node || to == node,
            Fault::Mute(node) => from == node,
            Fault::Deafen(node) => to == node,
            Fault::Separate(a, b) => (from, to) == (a, b) || (from, to) == (b, a),
            Fault::Kill(_) | Fault::KillAll | Fault::Pause(_) => false,
        };
        for (from, to) in all.clone().flat_map(|from| all.clone().map(move |to| (from, to))) {
            if from != to && is_cut(from, to) {
                self.network.cut(from, to, self.group.nodes[to].peer_port)?;
            }
        }
        match fault {
            Fault::Kill(node) => self.kill(node),
            Fault::KillAll => all.into_iter().try_for_each(|node| self.kill(node)),
            Fault::Pause(node) if !self.killed.contains(&node) => {
                self.group.nodes[node].process.pause()
            }
            _ => Ok(()),
        }
    }

    fn kill(&mut self, node: usize) -> Result<()> {
        if !self.killed.contains(&node) {
            // A crash of its own must not pass for ours.
            self.group.nodes[node].process.ensure_running()?;
            self.group.nodes[node].process.kill();
            self.killed.push(node);
        }
        Ok(())
    }

    fn repair(&mut self) -> Result<()> {
        for node in std::mem::take(&mut self.killed) {
            self.network.on(node, || self.group.nodes[node].respawn())?;
        }
        self.group.ensure_running()?;
        self.group.nodes.iter().try_for_each(|node| node.process.resume())?;
        self.network.heal()?;
        self.group.nodes.iter_mut().try_for_each(|node| node.wait_until_ready())
    }
}
