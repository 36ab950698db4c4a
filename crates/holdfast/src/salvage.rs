//! A cluster's data from the directories of stopped nodes, which need not be a majority of any group.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use consensus::Stored;
use keyspace::HashSeed;
use node::dataset::{Assembly, Gap, Overflow, Replay};
use storage::{Disk, Section};
use tempfile::TempDir;

use crate::offline::read_only;
use crate::overflow::MemoryFlag;

/// It needs the folder that comes with it. Whole logs are applied: a replica that has an
/// acknowledged write may not have heard that it has committed.
pub fn assemble(
    dirs: &[PathBuf],
    (parent, memory): (&Path, &MemoryFlag),
    seed: HashSeed,
) -> Result<(TempDir, Replay)> {
    // One group is held beside the whole.
    let empty = |seed| -> Result<_> {
        let (folder, overflow) = memory.overflow(parent)?;
        let half = Overflow { memory_bytes: overflow.memory_bytes / 2, ..overflow };
        Ok((folder, Replay::new(seed, half)))
    };
    let (folder, whole) = empty(seed)?;
    let (mut assembly, mut warnings) = (Assembly::new(whole), Vec::new());
    for (group, replicas) in find_replicas(dirs)? {
        let recency = |it: &&Stored| (it.last_position().term, it.last_position().index);
        let newest = replicas.iter().max_by_key(recency).expect("a group is found by a replica");
        let voters = newest.membership()?.voters().collect::<Vec<_>>();
        let found = replicas.iter().filter(|it| voters.contains(&it.identity.node)).count();
        if 2 * found <= voters.len() {
            warnings.push(format!(
                "group {group} may lack its last writes, since only {found} of its {} \
                 voters were found",
                voters.len()
            ));
        }
        let (_folder, mut part) = empty(newest.identity.seed)?;
        let time = part.add_stored(newest, newest.last_position().index)?;
        assembly.add(group, part, time).with_context(|| format!("cannot read group {group}"))?;
    }
    let whole = assembly.finish().map_err(|Gap { slots, .. }| {
        anyhow!("no replica of {} slots was found; give --dir for further nodes", slots.len())
    })?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok((folder, whole))
}

/// By the number of their group.
fn find_replicas(dirs: &[PathBuf]) -> Result<BTreeMap<u32, Vec<Stored>>> {
    let (mut groups, mut cluster) = (BTreeMap::<_, Vec<Stored>>::new(), None);
    for dir in dirs {
        let disk = read_only(dir)?;
        let sections = Section::names(&*disk)?.into_iter().filter_map(|name| {
            let group = name.strip_prefix("group-")?.split('-').next()?.parse().ok()?;
            Some((group, Arc::new(Section::new(disk.clone(), &name)) as Arc<dyn Disk>))
        });
        let mut has_data = false;
        for (group, disk) in sections.chain([(0, disk.clone())]) {
            let stored = Stored::read(disk).unwrap_or_else(|error| {
                eprintln!("warning: the replica of group {group} in {dir:?} is left out: {error}");
                has_data = true;
                None
            });
            let Some(stored) = stored else { continue };
            let id = stored.identity.cluster;
            ensure!(*cluster.get_or_insert(id) == id, "{dir:?} has data of another cluster");
            let known = groups.entry(group).or_default();
            let is_new = known.iter().all(|it| it.identity.node != stored.identity.node);
            known.extend(is_new.then_some(stored));
            has_data = true;
        }
        ensure!(has_data, "{dir:?} holds no Holdfast data");
    }
    Ok(groups)
}
