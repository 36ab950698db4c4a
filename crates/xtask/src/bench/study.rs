//! Groups of rows that come out of one long run, and so are not declared one by one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use client::Client;

use super::plan::{Figure, Target};
use super::{cache, feed, flash, scale_out, table};

pub struct Study {
    pub name: &'static str,
    pub summary: &'static str,
    pub run: fn(&Terms) -> Result<()>,
}

pub const STUDIES: &[Study] = &[
    Study { name: "cache", summary: "misses, and their prediction", run: cache::run },
    Study { name: "feed", summary: "the change feed's delay", run: feed::run },
    Study { name: "flash", summary: "ten times more data than memory", run: flash::run },
    Study { name: "cluster", summary: "moves, balance and their cost", run: scale_out::run },
];

pub struct Terms<'a> {
    pub holdfast: &'a Path,
    /// Servers have the first, and the load has the last.
    pub cores: &'a [usize],
    pub duration: Duration,
    pub rounds: usize,
    /// Memory and data are divided by this.
    pub scale_down: u64,
}

impl Terms<'_> {
    pub fn median(&self, run: impl FnMut() -> Result<f64>) -> Result<f64> {
        std::iter::repeat_with(run).take(self.rounds).collect::<Result<_>>().map(table::median)
    }
}

/// Prints a row. `peer` is what `ours` is set against.
pub fn report(name: &str, figure: Figure, ours: f64, peer: (f64, &str), target: Target) {
    println!("{}", table::comparison(name, figure, ours, peer, target));
}

pub fn info_number(client: &mut Client, section: &str, field: &str) -> Result<f64> {
    let value = client.info(section)?.remove(field);
    Ok(value.with_context(|| format!("INFO {section} has no {field}"))?.parse()?)
}
