//! `cargo xtask soak`: load alone must never cause an election.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::counters::Load;
use crate::group::Group;
use crate::server::Launch;
use crate::workspace::Build;

const LOAD: Load = Load { connections: 50, filler_keys: 1_000_000 };
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Options {
    /// How long to keep the load up; may be a fraction
    #[arg(long, default_value = "10", value_parser = minutes)]
    minutes: Duration,
    #[command(flatten)]
    build: Build,
}

pub fn minutes(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * 60.0)?)
}

pub fn run(options: &Options) -> Result<()> {
    println!("{}", keep_up(&options.build.program()?, options.minutes)?);
    Ok(())
}

pub fn keep_up(program: &Path, span: Duration) -> Result<String> {
    let mut group = Group::start(&Launch::holdfast(program), 3)?;
    let term = group.nodes[0].consensus_number("term")?;
    let watch = |group: &mut Group, goes_on: &dyn Fn() -> bool| {
        let started = Instant::now();
        while started.elapsed() < span && goes_on() {
            sleep(POLL);
            for node in &group.nodes {
                let (now, elapsed) = (node.consensus_number("term")?, started.elapsed());
                ensure!(now == term, "the term went from {term} to {now} after {elapsed:.1?}");
            }
        }
        Ok(started.elapsed())
    };
    let (tally, elapsed) =
        LOAD.run(&mut group, watch).map_err(|error| anyhow!("{error:#}{}", group.log_tails()))?;
    let (refused, broken) = (tally.refused_writes, tally.broken_connections);
    ensure!(
        (refused, broken) == (0, 0),
        "{refused} writes were refused, and {broken} connections broke{}",
        group.log_tails()
    );
    Ok(format!(
        "no election in {elapsed:.0?}, under {} acknowledged writes ({:.0} a second)",
        tally.acknowledged_writes,
        tally.acknowledged_writes as f64 / elapsed.as_secs_f64()
    ))
}
