//! `cargo xtask chaos --row`: single faults, each with what clients may see of it.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{cut_connections, leader_kills};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// Every row
    All,
    /// 100 leader kills under pipelined INCRs through a follower
    LeaderKills,
    /// Connections cut at random, retrying with ONCE
    CutConnections,
}

impl Row {
    /// Gives what was seen. It fails if that is not good enough.
    fn run(self, program: &Path) -> Result<String> {
        match self {
            Row::All => unreachable!("it stands for the others"),
            Row::LeaderKills => leader_kills::run(program),
            Row::CutConnections => cut_connections::run(program),
        }
    }
}

/// Prints a Markdown table. A row that fails does not stop the others.
pub fn run(chosen: &[Row], program: &Path) -> Result<()> {
    let rows = if chosen.contains(&Row::All) { &Row::value_variants()[1..] } else { chosen };
    println!("| fault | result |\n|---|---|");
    let mut failed = Vec::new();
    for row in rows {
        let named = row.to_possible_value().expect("no row is hidden");
        let result = row.run(program).unwrap_or_else(|error| {
            eprintln!("{}: {error:#}", named.get_name());
            failed.push(named.get_name().to_owned());
            "FAILED".to_owned()
        });
        println!("| {} | {result} |", named.get_help().expect("each row is described"));
    }
    ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
    Ok(())
}
