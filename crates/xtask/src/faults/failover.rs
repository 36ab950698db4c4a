//! `cargo xtask failover`: how long writes stop when a leader is killed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::counters::Load;
use super::is_refusal;
use crate::group::Group;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE};
use crate::workspace::Build;

const LOAD: Load = Load { connections: 6, filler_keys: 10_000 };
/// Longer than any election timeout.
const FOLLOWER_PAUSE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Options {
    /// How many times to kill the leader
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    kills: u32,
    /// Pause a follower for half a second before each kill, and resume it just then
    #[arg(long)]
    pause_follower: bool,
    #[command(flatten)]
    build: Build,
}

pub fn run(options: &Options) -> Result<()> {
    let mut group = Group::start(&Launch::holdfast(&options.build.program()?), 3)?;
    let rounds = |group: &mut Group, goes_on: &dyn Fn() -> bool| {
        let kills = (0..options.kills).take_while(|_| goes_on());
        kills.map(|_| round(group, options.pause_follower)).collect::<Result<Vec<_>>>()
    };
    let (tally, mut outages) =
        LOAD.run(&mut group, rounds).map_err(|error| anyhow!("{error:#}{}", group.log_tails()))?;
    outages.sort();
    println!(
        "{} leader kills under {} acknowledged writes: no counter lost or doubled one",
        outages.len(),
        tally.acknowledged_writes
    );
    println!(
        "a write through a survivor succeeded after: median {} ms, worst {} ms",
        outages[outages.len() / 2].as_millis(),
        outages[outages.len() - 1].as_millis()
    );
    Ok(())
}

/// Gives the time from the kill to the answer of a write that was sent after it.
fn round(group: &mut Group, pauses_follower: bool) -> Result<Duration> {
    // The kill must not keep step with the heartbeats.
    sleep(Duration::from_millis(fastrand::u64(50..150)));
    let leader = group.leader()?;
    let mut survivor = group.nodes[(leader + fastrand::usize(1..3)) % 3].connect()?;
    if pauses_follower {
        let follower = &group.nodes[(leader + 1) % 3].process;
        follower.pause()?;
        sleep(FOLLOWER_PAUSE);
        follower.resume()?;
    }
    let killed = Instant::now();
    group.nodes[leader].process.kill();
    wait_for("a write to succeed", PATIENCE, POLL, || {
        match survivor.call(&["SET", "probe", "1"])? {
            reply if is_refusal(&reply) => Ok(None),
            reply if reply.text() == Some("OK") => Ok(Some(())),
            reply => Err(anyhow!("SET gave {reply}")),
        }
    })?;
    let outage = killed.elapsed();

    group.nodes[leader].respawn()?;
    group.nodes[leader].wait_until_ready()?;
    let committed = group.nodes[(leader + 1) % 3].consensus_number("commit_index")?;
    wait_for("the killed node to catch up", PATIENCE, POLL, || {
        Ok((group.nodes[leader].consensus_number("applied_index")? >= committed).then_some(()))
    })?;
    Ok(outage)
}
