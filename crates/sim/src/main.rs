//! Runs a range of seeds, and prints what they covered.

use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use holdfast_sim::{Coverage, Scale};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Holdfast's nodes under seeded faults, and judges what their clients saw.
#[derive(Parser)]
struct Arguments {
    /// One seed, or `A..B` for those from A up to but not including B.
    #[arg(long, default_value = "0..100", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Run clusters, whose nodes come and go, in place of plain groups.
    #[arg(long)]
    cluster: bool,
    /// Run no seeds, but measure idle clusters of so many nodes, as in `10,30,100`.
    #[arg(long, value_name = "NODES", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(5..))]
    scale: Vec<u8>,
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

fn measure(sizes: &[u8], seed: u64, trace: bool) -> ExitCode {
    println!("{}", Scale::HEADER);
    for &nodes in sizes {
        match Scale::measure(nodes.into(), seed, trace) {
            Ok(scale) => println!("{scale}"),
            Err(failure) => {
                println!("{nodes} nodes FAILED: {failure}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let Arguments { seeds, cluster, scale, trace } = Arguments::parse();
    if trace {
        tracing_subscriber::fmt().without_time().with_target(false).init();
    }
    if !scale.is_empty() {
        return measure(&scale, seeds.start, trace);
    }
    let run = if cluster { holdfast_sim::run_cluster } else { holdfast_sim::run };
    let (mut coverage, mut failed, started) = (Coverage::default(), 0, Instant::now());
    for seed in seeds.clone() {
        // In a release build a panic ends the process, so it has to name its seed itself.
        std::panic::set_hook(Box::new(move |panic| println!("seed {seed} FAILED: {panic}")));
        match std::panic::catch_unwind(|| run(seed, None, trace)) {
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
        println!("replay one with{} --seeds SEED --trace", if cluster { " --cluster" } else { "" });
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
