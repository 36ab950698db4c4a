//! `cargo xtask chaos --row`: named faults, each with the result that is promised for it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::gray::{self, Contender, Handicap};
use super::{cut_connections, leader_kills, soak};
use crate::peers;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Row {
    /// Every row but the soak
    All,
    /// The leader is killed under pipelined INCRs through a follower
    LeaderKills,
    /// Connections are cut at random, and retry with ONCE
    CutConnections,
    /// 50 ms are added to every sync of one node
    SlowDisk,
    /// The leader is held to a tenth of a core
    SlowCpu,
    /// The leader's links are delayed by 50 ms each way
    SlowLinks,
    /// Every partial partition of three nodes that leaves them connected
    Partitions,
    /// No fault, at full load
    Soak,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Run these named faults instead of random ones, and print a Markdown table
    #[arg(long = "row", value_name = "NAME", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["seconds", "seed", "nodes"])]
    rows: Vec<Row>,
    /// Leave etcd out of the table
    #[arg(long, requires = "rows")]
    without_etcd: bool,
    /// How long the row `soak` lasts; may be a fraction
    #[arg(long, default_value = "30", value_parser = soak::minutes, requires = "rows")]
    minutes: Duration,
}

impl Options {
    pub fn is_chosen(&self) -> bool {
        !self.rows.is_empty()
    }

    fn has(&self, row: Row) -> bool {
        self.rows.contains(&row) || (row != Row::Soak && self.rows.contains(&Row::All))
    }
}

/// What a system did under a fault.
pub struct Cell {
    pub text: String,
    pub keeps_promise: bool,
}

struct Table<'a> {
    holdfast: &'a Path,
    etcd: Option<&'a Path>,
    misses: usize,
}

pub fn run(options: &Options, holdfast: &Path) -> Result<()> {
    let compared = [Row::SlowDisk, Row::SlowCpu, Row::SlowLinks, Row::Partitions];
    let wants_etcd = !options.without_etcd && compared.into_iter().any(|row| options.has(row));
    let etcd = wants_etcd.then(|| peers::ETCD.program()).transpose()?;
    let mut table = Table { holdfast, etcd: etcd.as_deref(), misses: 0 };
    let rival = table.etcd.map(peers::version).transpose()?;
    println!("| fault | Holdfast | {} |\n|---|---|---|", rival.as_deref().unwrap_or("etcd"));
    for &row in Row::value_variants().iter().filter(|&&row| options.has(row)) {
        match row {
            Row::All => {}
            Row::LeaderKills => table.alone(
                "100 leader kills under pipelined INCRs through a follower",
                leader_kills::run(holdfast),
            ),
            Row::CutConnections => table.alone(
                "connections cut at random, retrying with ONCE",
                cut_connections::run(holdfast),
            ),
            Row::SlowDisk => {
                table.slow("50 ms more for each sync of the leader", Handicap::Disk, 0)?;
                table.slow("50 ms more for each sync of a follower", Handicap::Disk, 1)?;
            }
            Row::SlowCpu => table.slow("the leader held to a tenth of a core", Handicap::Cpu, 0)?,
            Row::SlowLinks => table.slow("the leader's links delayed 50 ms", Handicap::Links, 0)?,
            Row::Partitions => {
                for partition in &gray::PARTITIONS {
                    // Both ends of an etcd link dial, so a closed port is no one-way cut there.
                    let measure = |contender: Contender<'_>| partition.measure(contender);
                    table.compare(partition.name, partition.is_two_way(), measure)?;
                }
            }
            Row::Soak => {
                table.alone("none, at full load", soak::keep_up(holdfast, options.minutes))
            }
        }
    }
    ensure!(table.misses == 0, "Holdfast missed its promise in {} of the rows", table.misses);
    Ok(())
}

impl Table<'_> {
    fn slow(&mut self, fault: &str, handicap: Handicap, place: usize) -> Result<()> {
        self.compare(fault, true, |contender| handicap.measure(contender, place))
    }

    fn compare(
        &mut self,
        fault: &str,
        suits_etcd: bool,
        measure: impl Fn(Contender<'_>) -> Result<Cell>,
    ) -> Result<()> {
        let ours = measure(Contender::Holdfast(self.holdfast)).with_context(|| fault.to_owned())?;
        let etcd = self.etcd.filter(|_| suits_etcd).map(|etcd| measure(Contender::Etcd(etcd)));
        let theirs = etcd.transpose().with_context(|| format!("{fault}, on etcd"))?;
        self.print(fault, &ours, theirs.as_ref().map_or("", |cell| &cell.text));
        Ok(())
    }

    /// A row of Holdfast's only, which gives its result or fails.
    fn alone(&mut self, fault: &str, outcome: Result<String>) {
        let keeps_promise = outcome.is_ok();
        let text = outcome.unwrap_or_else(|error| {
            eprintln!("{fault}: {error:#}");
            "it failed".to_owned()
        });
        self.print(fault, &Cell { text, keeps_promise }, "");
    }

    fn print(&mut self, fault: &str, ours: &Cell, theirs: &str) {
        self.misses += usize::from(!ours.keeps_promise);
        let mark = if ours.keeps_promise { "" } else { "**missed:** " };
        println!("| {fault} | {mark}{} | {theirs} |", ours.text);
    }
}
