//! `cargo xtask interop`: checks against things that this project did not write.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::server::Launch;
use crate::stock_clients::{self, Language, Program, Route};
use crate::workspace::Build;
use crate::{dashboard, differential, faults, memcached, moving, peers, scaling, security, tools};

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Generated commands, sent to both Holdfast and Valkey
    Differential,
    /// The same with every value on flash
    DifferentialCold,
    RedisPy,
    Ioredis,
    GoRedis,
    Celery,
    Rq,
    Bullmq,
    Sidekiq,
    /// A live move from Valkey, and back by export
    FromValkey,
    /// The same from Redis
    FromRedis,
    /// A restore to a moment, from a folder and from SeaweedFS
    Backups,
    /// Generated requests in memcached's three protocols, sent to both Holdfast and memcached
    Memcached,
    Pymemcache,
    /// The example that keeps a SQLite table in step with the change feed
    SqliteMirror,
    /// redis-cli's --pipe, --scan, --bigkeys and --memkeys, and redis_exporter
    Tools,
    /// The dashboard, in headless Chromium
    Dashboard,
    /// Each node is stopped and started in turn, under writes that are all checked
    RollingRestart,
    /// Generated ACL rules, judged by both Holdfast and Valkey, and TLS against OpenSSL
    Security,
    /// A cluster grows from three nodes to five and back, under cluster clients and a kill
    Cluster,
}

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run [default: all]
    #[arg(value_name = "SUITE")]
    suites: Vec<Suite>,
    /// Group sizes to run each suite with. With three or more, the differential test also goes
    /// through a follower, the clients and BullMQ use Sentinel mode while the leader is killed, and
    /// the other job queues talk to a follower
    #[arg(long, value_delimiter = ',', default_value = "1,3", value_parser = group_size)]
    nodes: Vec<usize>,
    /// Have Holdfast pause after every element of every command that can be sliced
    #[arg(long)]
    sliced: bool,
    #[command(flatten)]
    differential: differential::Options,
    #[command(flatten)]
    build: Build,
}

fn group_size(text: &str) -> Result<usize> {
    let size = text.parse()?;
    ensure!(matches!(size, 1 | 3 | 5), "a group has 1, 3 or 5 nodes");
    Ok(size)
}

pub fn run(options: &Options) -> Result<()> {
    // Two workers, so that connections meet across threads whatever the machine.
    let holdfast = Launch::holdfast(&options.build.program()?).flag("threads", 2);
    let holdfast = if options.sliced { holdfast.flag("slice-time", 0) } else { holdfast };
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    let mut failed = Vec::new();
    for &suite in suites {
        let sizes = if matches!(suite, Suite::Cluster) { &[3][..] } else { &options.nodes };
        for &nodes in sizes {
            let value = suite.to_possible_value().expect("no suite is hidden");
            let name = format!("{} --nodes {nodes}", value.get_name());
            let start = Instant::now();
            match run_suite(suite, &holdfast, nodes, options) {
                Ok(()) => println!("{name}: passed in {:.1?}", start.elapsed()),
                Err(error) => {
                    println!("{name}: FAILED: {error:#}");
                    failed.push(name);
                }
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join("; "));
    Ok(())
}

fn run_suite(suite: Suite, holdfast: &Launch, nodes: usize, options: &Options) -> Result<()> {
    let program = |folder, language, route| {
        stock_clients::run(Program { folder, language, route }, holdfast, nodes)
    };
    match suite {
        Suite::Differential => {
            let valkey = Launch::valkey(&peers::VALKEY.program()?);
            differential::run(&options.differential, holdfast, &valkey, nodes)
        }
        Suite::DifferentialCold => {
            let valkey = Launch::valkey(&peers::VALKEY.program()?);
            // Its values are too small for any limit on memory to tell them from their keys.
            let cold = holdfast.clone().flag("maxmemory", "32mb").flag("flash-size", "256mb");
            let cold = cold.flag("flash-spill-percent", 0).flag("flash-min-value-size", 1);
            differential::run(&options.differential.shortened(3), &cold, &valkey, nodes)
        }
        Suite::RedisPy => program("redis-py", Language::Python, Route::Sentinel),
        Suite::Ioredis => program("ioredis", Language::JavaScript, Route::Sentinel),
        Suite::GoRedis => program("go-redis", Language::Go, Route::Sentinel),
        Suite::Celery => program("celery", Language::Python, Route::Follower),
        Suite::Rq => program("rq", Language::Python, Route::Follower),
        Suite::Bullmq => program("bullmq", Language::JavaScript, Route::Sentinel),
        Suite::Sidekiq => program("sidekiq", Language::Ruby, Route::Follower),
        Suite::FromValkey => moving::run_live(holdfast, &peers::VALKEY, "valkey", nodes),
        Suite::FromRedis => moving::run_live(holdfast, &peers::REDIS, "redis", nodes),
        Suite::Backups => moving::run_backups(holdfast, nodes),
        Suite::Memcached => {
            memcached::run(holdfast, &Launch::memcached(&peers::from_debian("memcached")?), nodes)
        }
        Suite::Pymemcache => program("pymemcache", Language::Python, Route::Memcached),
        Suite::SqliteMirror => program("sqlite-mirror", Language::Python, Route::Follower),
        Suite::Tools => tools::run(holdfast, nodes),
        Suite::Dashboard => dashboard::run(holdfast, nodes),
        Suite::RollingRestart => faults::rolling::run(holdfast, nodes),
        Suite::Security => security::run(holdfast, nodes),
        Suite::Cluster => scaling::run(holdfast),
    }
}
