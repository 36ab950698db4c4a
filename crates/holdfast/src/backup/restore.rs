//! Builds a new directory from an archive.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use keyspace::codec::Reader;
use keyspace::{UnixMillis, Unloadable};
use node::dataset::Replay;

use super::catalog::{Base, Catalog};
use super::{Store, show_time};
use crate::machine::founder;
use crate::overflow::MemoryFlag;
use crate::staging;

/// Makes `dir` a group of one, with every archived write up to `at`, or with all.
pub fn restore(
    store: &Store,
    dir: &Path,
    at: Option<UnixMillis>,
    memory: &MemoryFlag,
) -> Result<()> {
    let (catalog, until) = (Catalog::of(&store.names()?), at.unwrap_or(UnixMillis(u64::MAX)));
    let first = catalog.bases.first();
    let first = first.with_context(|| format!("{:?} holds no backup", store.location()))?;
    let Some(&base) = catalog.bases.iter().rfind(|base| base.time <= until) else {
        bail!("the earliest backup is of {}, after {}", show_time(first.time), show_time(until));
    };
    let (disk, identity) = (staging::open_fresh(dir)?, founder());
    let (_folder, overflow) = memory.overflow(dir)?;
    let mut replay = Replay::new(identity.seed, overflow);
    load_base(store, base, &mut replay)?;
    let (reached, is_exact) = apply_log(store, &catalog, base, until, &mut replay)?;
    if replay.is_half_copied() {
        bail!(
            "at {} the group held only part of a full copy from the server that it followed; \
             choose another moment with --at",
            show_time(reached)
        );
    }
    replay.cut_ties();
    let keys = replay.keys();
    staging::found(&*disk, &identity, |founding| {
        replay.snapshot(|stripe, block| Ok(founding.add(stripe, block)?))
    })?;
    if at.is_some_and(|at| !is_exact && at > reached) {
        let (reached, until) = (show_time(reached), show_time(until));
        eprintln!(
            "warning: the archive does not show whether there were writes from {reached} to {until}"
        );
    }
    println!("restored {keys} keys into {dir:?}, as they were at {}", show_time(reached));
    Ok(())
}

fn load_base(store: &Store, base: Base, replay: &mut Replay) -> Result<()> {
    for part in 0..Reader(&store.get(&base.name())?).number()? {
        let name = base.part_name(part);
        let body = store.get(&name)?;
        let mut blocks = Reader(&body);
        while !blocks.is_empty() {
            let added =
                blocks.bytes().map_err(Into::into).and_then(|block| replay.add_block(block));
            added.map_err(|error| explain(error, &name))?;
        }
    }
    Ok(())
}

/// Gives the time that the state is of, and whether the next write is known to be after `until`.
fn apply_log(
    store: &Store,
    catalog: &Catalog,
    base: Base,
    until: UnixMillis,
    replay: &mut Replay,
) -> Result<(UnixMillis, bool)> {
    let (mut applied, mut reached) = (base.index, base.time);
    for run in catalog.runs.iter().filter(|run| run.group == base.group) {
        if run.through <= applied {
            continue;
        }
        let name = run.name();
        if run.after > applied {
            // After a gap, archiving begins again at a base. Any other hole is a lost object.
            let begins_it = |next: &Base| (next.group, next.index) == (run.group, run.after);
            if reached >= until || catalog.bases.iter().any(begins_it) {
                break;
            }
            bail!(
                "the log is missing from entry {} up to {name}; what comes before can be restored \
                 with --at {}",
                applied + 1,
                show_time(reached)
            );
        }
        let body = store.get(&name)?;
        let mut entries = Reader(&body);
        while !entries.is_empty() {
            let (index, records) = (entries.number()?, entries.bytes()?);
            // Two archivers may have stored the same entries.
            if index > applied {
                let (last, is_past) =
                    replay.add_records(records, until).map_err(|error| explain(error, &name))?;
                (applied, reached) = (index, reached.max(last.unwrap_or_default()));
                if is_past {
                    return Ok((reached, true));
                }
            }
        }
    }
    Ok((reached, false))
}

fn explain(error: Unloadable, name: &str) -> anyhow::Error {
    match error {
        Unloadable::Malformed(_) => {
            anyhow!("{name} is intact but cannot be understood; it may come from a newer Holdfast")
        }
        other => other.into(),
    }
}
