//! RDB files in: `holdfast import`, and a `dump.rdb` that a node finds at its start.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use consensus::Identity;
use indicatif::{ProgressBar, ProgressStyle};
use keyspace::HashSeed;
use node::Node;
use node::dataset::{self, Imported};
use storage::Disk;
use tracing::{info, warn};

use crate::machine::{founder, unix_now};
use crate::staging;

/// How far the reading may be ahead of the writing, so that it goes on during a sync.
const BLOCKS_AHEAD: usize = 128;

/// `holdfast import`
pub fn run(file: &Path, dir: &Path) -> Result<()> {
    // First, so that a mistyped name makes no directory.
    open(file)?;
    let imported = into_directory(file, &*staging::open_fresh(dir)?, &founder())?;
    omissions(&imported).for_each(|omission| eprintln!("warning: {omission}"));
    println!("{} into {dir:?}", summary(&imported));
    Ok(())
}

/// The `dump.rdb` in `dir`, if there is one.
pub fn dump_in(dir: &Path) -> Option<PathBuf> {
    Some(dir.join("dump.rdb")).filter(|dump| dump.exists())
}

/// For a node that is starting on a fresh directory.
pub fn found_group(dump: &Path, disk: &dyn Disk) -> Result<()> {
    into_directory(dump, disk, &founder()).map(|imported| log(&imported, dump))
}

/// For a node that is starting with durability off.
pub fn preload(dump: &Path, node: &Node, seed: HashSeed) -> Result<()> {
    let imported = read(dump, seed, |stripe, block| Ok(node.preload(stripe, block)?))?;
    log(&imported, dump);
    Ok(())
}

fn into_directory(file: &Path, disk: &dyn Disk, identity: &Identity) -> Result<Imported> {
    staging::found(disk, identity, |founding| {
        read(file, identity.seed, |stripe, block| Ok(founding.add(stripe, block)?))
    })
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot open {path:?}"))
}

fn read(
    path: &Path,
    seed: HashSeed,
    mut store: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<Imported> {
    let file = open(path)?;
    // It draws only on a terminal, and clears itself when dropped.
    let style =
        ProgressStyle::with_template("importing {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let file = ProgressBar::new(file.metadata()?.len()).with_style(style).wrap_read(file);
    let (blocks, arrivals) = mpsc::sync_channel(BLOCKS_AHEAD);
    let parse = move || {
        dataset::import(file, seed, unix_now(), |stripe, block| {
            anyhow::Ok(blocks.send((stripe, block))?)
        })
    };
    let imported = thread::scope(|scope| {
        let parser =
            thread::Builder::new().stack_size(dataset::STACK_BYTES).spawn_scoped(scope, parse)?;
        arrivals.into_iter().try_for_each(|(stripe, block)| store(stripe, &block))?;
        parser.join().expect("a panic ends the process")
    });
    imported.with_context(|| format!("nothing was imported from {path:?}"))
}

fn log(imported: &Imported, dump: &Path) {
    omissions(imported).for_each(|omission| warn!("{omission}"));
    info!("{} from {dump:?}", summary(imported));
}

fn summary(Imported { keys, expired_keys, libraries, .. }: &Imported) -> String {
    format!("imported {keys} keys ({expired_keys} more had expired) and {libraries} libraries")
}

pub fn omissions(imported: &Imported) -> impl Iterator<Item = String> {
    imported.modules.iter().map(|name| format!("the state of the module {name} was left out"))
}
