//! Fills a fresh data directory with data from elsewhere, all or nothing.
//!
//! The files are written in a folder within it, whose renaming commits them. Whoever opens the
//! directory next throws away a folder that was not renamed, and moves up the files of one that was.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use consensus::{Founding, Identity};
use storage::{Disk, Options, OsDisk};

use crate::machine::random_id;

const UNFINISHED: &str = "staging.tmp";
const FINISHED: &str = "staging.done";
/// A directory's other files count only once this one is there.
const MANIFEST: &str = "manifest";

/// Opens a directory that must hold no Holdfast data, and makes it if need be.
pub fn open_fresh(dir: &Path) -> Result<Arc<dyn Disk>> {
    let disk: Arc<dyn Disk> = Arc::new(OsDisk::open(dir)?);
    settle(&*disk)?;
    if storage::read_identity(disk.clone())?.is_some() {
        bail!("{dir:?} already holds Holdfast data; choose a new directory with --dir");
    }
    Ok(disk)
}

/// Makes `disk` the directory of a new group, with the blocks that `fill` adds.
pub fn found<T>(
    disk: &dyn Disk,
    identity: &Identity,
    fill: impl FnOnce(&mut Founding) -> Result<T>,
) -> Result<T> {
    let folder = disk.path().join(UNFINISHED);
    let write = || {
        let staged = Arc::new(OsDisk::open(&folder)?);
        let mut founding = Founding::begin(staged, identity, Options::new(random_id()))?;
        let filled = fill(&mut founding)?;
        founding.finish()?;
        fs::rename(&folder, disk.path().join(FINISHED))?;
        disk.sync_dir()?;
        anyhow::Ok(filled)
    };
    let (written, settled) = (write(), settle(disk));
    written.and_then(|filled| settled.map(|()| filled))
}

/// Undoes or completes what [`found`] began.
pub fn settle(disk: &dyn Disk) -> Result<()> {
    let (unfinished, finished) = (disk.path().join(UNFINISHED), disk.path().join(FINISHED));
    if unfinished.exists() {
        fs::remove_dir_all(&unfinished).with_context(|| format!("cannot remove {unfinished:?}"))?;
    }
    if !finished.exists() {
        return Ok(());
    }
    let move_up = || {
        let names = fs::read_dir(&finished)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| name == MANIFEST);
        for name in names {
            fs::rename(finished.join(&name), disk.path().join(&name))?;
            disk.sync_dir()?;
            File::open(&finished)?.sync_all()?;
        }
        fs::remove_dir(&finished)
    };
    move_up().with_context(|| format!("cannot move the files of {finished:?} up"))
}
