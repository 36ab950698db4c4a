//! Builds a new directory from an archive.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use keyspace::codec::Reader;
use keyspace::{HashSeed, UnixMillis, Unloadable};
use node::dataset::{Assembly, Gap, Replay};
use tempfile::TempDir;

use super::catalog::{Base, Catalog, Set};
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
    let bases = catalog.bases.iter().filter(|base| !base.is_shard);
    let origins = (bases.map(|&base| (base.time, Origin::Base(base))))
        .chain(catalog.sets.iter().map(|&set| (set.time, Origin::Set(set))));
    let first = origins.clone().map(|(time, _)| time).min();
    let first = first.with_context(|| format!("{:?} holds no backup", store.location()))?;
    let Some((_, origin)) = origins.filter(|(time, _)| *time <= until).max() else {
        bail!("the earliest backup is of {}, after {}", show_time(first), show_time(until));
    };
    let (disk, identity) = (staging::open_fresh(dir)?, founder());
    let restoration =
        Restoration { store, catalog, until, seed: identity.seed, parent: dir, memory };
    let State { folder: _folder, mut replay, reached, is_exact } = match origin {
        Origin::Base(base) => restoration.of_base(base)?,
        Origin::Set(set) => restoration.of_set(set)?,
    };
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

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Base(Base),
    Set(Set),
}

/// The way to the state of one moment.
pub(super) struct Restoration<'a> {
    pub store: &'a Store,
    pub catalog: Catalog,
    pub until: UnixMillis,
    pub seed: HashSeed,
    /// Where temporary files go.
    pub parent: &'a Path,
    pub memory: &'a MemoryFlag,
}

pub(super) struct State {
    pub replay: Replay,
    /// It has what does not fit in memory.
    pub folder: TempDir,
    reached: UnixMillis,
    /// Whether the next write is known to be after the moment.
    is_exact: bool,
}

impl Restoration<'_> {
    fn of_base(&self, base: Base) -> Result<State> {
        let (folder, mut replay) = self.empty(base.is_shard)?;
        load_base(self.store, base, &mut replay)?;
        let (reached, is_exact) =
            apply_log(self.store, &self.catalog, base, self.until, &mut replay)?;
        Ok(State { folder, replay, reached, is_exact })
    }

    /// An idle group's log shows nothing of time, so it is enough if one log passes the moment,
    /// unless another breaks off.
    pub fn of_set(&self, set: Set) -> Result<State> {
        let name = set.name();
        let bases = Set::decode(&self.store.get(&name)?).map_err(|it| explain(it.into(), &name))?;
        let (folder, whole) = self.empty(true)?;
        let (mut assembly, mut reached) = (Assembly::new(whole), set.time);
        let (mut has_passed, mut is_broken) = (false, false);
        for (number, base) in bases {
            let part = self.of_base(base)?;
            let last_base = self.catalog.last_base_of(base.group);
            is_broken |= !part.is_exact && last_base.is_some_and(|it| it.time > part.reached);
            (reached, has_passed) = (reached.max(part.reached), has_passed || part.is_exact);
            assembly
                .add(number, part.replay, part.reached)
                .map_err(|it| explain(it, &base.name()))?;
        }
        let replay = assembly.finish().map_err(|Gap { slots, since }| {
            let advice = match since.filter(|&since| since > set.time) {
                Some(since) => format!("--at {}", show_time(UnixMillis(since.0 - 1))),
                None => "another moment with --at".to_owned(),
            };
            anyhow!(
                "the archive shows {} slots leave a group and reach no other; choose {advice}",
                slots.len()
            )
        })?;
        Ok(State { folder, replay, reached, is_exact: has_passed && !is_broken })
    }

    /// One of a cluster's groups is held beside the whole.
    fn empty(&self, is_one_of_two: bool) -> Result<(TempDir, Replay)> {
        let (folder, mut overflow) = self.memory.overflow(self.parent)?;
        overflow.memory_bytes /= 1 + usize::from(is_one_of_two);
        Ok((folder, Replay::new(self.seed, overflow)))
    }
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
