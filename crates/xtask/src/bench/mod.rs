//! `cargo xtask bench`: Holdfast beside its peers, as a table.
//!
//! [`rows`] declares what is compared, in the terms of [`plan`] and [`workload`]. The [`lab`] keeps
//! the loaded [`subject`]s and runs each [`trial`] once a round, with [`load`] and a [`probe`].
//! A [`study`] is a group that has a run of its own.

mod big_work;
mod cache;
mod contention;
mod device;
mod etcd;
mod feed;
mod flash;
mod lab;
mod load;
mod open_loop;
mod plan;
mod plot;
mod probe;
mod rows;
mod scale_out;
mod study;
mod subject;
mod table;
mod trial;
mod workload;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::lab::Lab;
use self::plan::{Figure, Row, Section, Trial};
use self::study::{STUDIES, Study, Terms};
use crate::scheduling;
use crate::workspace::Build;

#[derive(clap::Args)]
pub struct Options {
    /// A group's name, part of a row's name, or `all` [default: the single-node string groups]
    #[arg(value_name = "ROW-FILTER")]
    filters: Vec<String>,
    /// How many runs each median is taken from
    #[arg(long, default_value = "3")]
    rounds: NonZero<usize>,
    /// The length of a timed run
    #[arg(long = "seconds", value_name = "S", default_value = "1", value_parser = seconds)]
    duration: Duration,
    /// Divide the memory and the data of the groups `cache` and `flash` by this
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u64).range(1..=64))]
    scale_down: u64,
    /// Also print every figure of every run, to stderr
    #[arg(long)]
    verbose: bool,
    /// Draw the delays beside big commands, of the group `slices`, into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print the groups and rows that are selected, and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    build: Build,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.1..=3600.0).contains(&seconds), "a run takes from 0.1 to 3600 seconds");
    Ok(Duration::from_secs_f64(seconds))
}

pub fn run(options: &Options) -> Result<()> {
    let is_named =
        |study: &&Study| options.filters.iter().any(|it| it == study.name || it == "all");
    let studies = Vec::from_iter(STUDIES.iter().filter(is_named));
    let sections = select(rows::sections(), &options.filters)?;
    if options.list {
        for section in &sections {
            section.rows.iter().for_each(|row| println!("{}: {}", section.name, row.name));
        }
        studies.iter().for_each(|study| println!("{}: {}", study.name, study.summary));
        return Ok(());
    }
    let measures = |from: usize| {
        sections[from..].iter().flat_map(|section| &section.rows).flat_map(Row::measures)
    };
    let (holdfast, cores) = (options.build.program()?, scheduling::usable_cores()?);
    let mut lab = Lab::open(holdfast.clone(), measures(0), options.duration)?;
    let (start, mut plotted) = (Instant::now(), Vec::new());
    println!("{} Medians of {} runs.\n\n{}", lab.description(), options.rounds, table::HEADER);
    for (index, section) in sections.iter().enumerate() {
        lab.keep_only(measures(index));
        lab.prepare(section.rows.iter().flat_map(Row::measures))?;
        let mut figures = vec![[Vec::new(), Vec::new()]; section.rows.len()];
        for round in 0..options.rounds.get() {
            lab.begin_round();
            for (row, figures) in section.rows.iter().zip(&mut figures) {
                // Sides take turns to go first, so that a drift in the machine favours neither.
                for side in [round % 2, 1 - round % 2] {
                    let figure = lab.measure(row.measures()[side]);
                    figures[side].push(figure.with_context(|| format!("in row {:?}", row.name))?);
                    if options.verbose {
                        let sample = table::sample(lab.sample(row.measures()[side])?);
                        eprintln!("{}: {}: {sample}", row.name, ["ours", "peer"][side]);
                    }
                }
            }
        }
        for (row, [ours, peer]) in section.rows.iter().zip(figures) {
            let (ours, peer) = (table::median(ours), table::median(peer));
            println!("{}", table::line(row, ours, peer));
            if let (Trial::Beside(command), Figure::ProbeP99Millis) =
                (row.ours.trial, row.ours.figure)
            {
                plotted.push((command.name(), [ours, peer]));
            }
        }
    }
    if let Some(path) = &options.plot {
        ensure!(!plotted.is_empty(), "--plot needs rows of the group slices");
        std::fs::write(path, plot::svg(&plotted)?).with_context(|| path.display().to_string())?;
    }
    drop(lab);
    let Options { duration, rounds, scale_down, .. } = *options;
    let terms =
        Terms { holdfast: &holdfast, cores: &cores, duration, rounds: rounds.get(), scale_down };
    for study in studies {
        (study.run)(&terms).with_context(|| format!("in the group {:?}", study.name))?;
    }
    eprintln!("\nmeasured in {:.0?}", start.elapsed());
    Ok(())
}

fn select(mut sections: Vec<Section>, filters: &[String]) -> Result<Vec<Section>> {
    let studies = || STUDIES.iter().map(|study| study.name);
    let groups: Vec<_> = sections.iter().map(|section| section.name).chain(studies()).collect();
    let matches = |filter: &str, group: &str, row: &Row| match filter {
        "all" => true,
        _ if groups.contains(&filter) => filter == group,
        _ => row.name.to_lowercase().contains(&filter.to_lowercase()),
    };
    for filter in filters {
        let selects =
            |section: &Section| section.rows.iter().any(|row| matches(filter, section.name, row));
        ensure!(
            sections.iter().any(selects) || studies().any(|name| name == filter),
            "no row matches {filter:?}: the groups are {}, and `all --list` prints their rows",
            groups.join(", ")
        );
    }
    for Section { name, by_default, rows } in &mut sections {
        rows.retain(|row| match filters {
            [] => *by_default,
            _ => filters.iter().any(|filter| matches(filter, name, row)),
        });
    }
    sections.retain(|section| !section.rows.is_empty());
    Ok(sections)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(filter: &str) -> Result<Vec<(&'static str, usize)>> {
        let sections = select(rows::sections(), &[filter.to_owned()])?;
        Ok(sections.iter().map(|section| (section.name, section.rows.len())).collect())
    }

    #[test]
    fn a_filter_is_a_group_or_else_part_of_a_row_name() {
        assert_eq!(selected("memory").unwrap(), [("memory", 2)]);
        assert_eq!(selected("lpop").unwrap(), [("collections", 1)]);
        assert!(selected("nonsense").is_err());
    }
}
