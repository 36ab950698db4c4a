//! Runs a range of seeds, and prints what they covered.

use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use holdfast_sim::Coverage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Holdfast's nodes under seeded faults, and judges what their clients saw.
#[derive(Parser)]
struct Arguments {
    /// One seed, or `A..B` for those from A up to but not including B.
    #[arg(long, default_value = "0..100", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Print every fault, request and reply, and what the nodes log.
    #[arg(long)]
    trace: bool,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|error| error.to_string());
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)?..number(end)?,
        None => number(text)?..number(text)?.saturating_add(1),
    };
    if seeds.is_empty() { Err("the range holds no seed".to_owned()) } else { Ok(seeds) }
}

fn main() -> ExitCode {
    let Arguments { seeds, trace } = Arguments::parse();
    if trace {
        tracing_subscriber::fmt().without_time().with_target(false).init();
    }
    let (mut coverage, mut failed, started) = (Coverage::default(), 0, Instant::now());
    for seed in seeds.clone() {
        // In a release build a panic ends the process, so it has to name its seed itself.
        std::panic::set_hook(Box::new(move |panic| println!("seed {seed} FAILED: {panic}")));
        match std::panic::catch_unwind(|| holdfast_sim::run(seed, None, trace)) {
            Ok(Ok(report)) => coverage.merge(&report.coverage),
            Err(_) => failed += 1,
            Ok(Err(failure)) => {
                println!("seed {seed} FAILED: {failure}");
                failed += 1;
            }
        }
    }
    let count = seeds.end - seeds.start;
    let each = Duration::div_f64(started.elapsed(), count as f64);
    println!("{coverage}{} of {count} seeds passed, in {each:.1?} each", count - failed);
    if failed > 0 {
        println!("replay one with --seeds SEED --trace");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
