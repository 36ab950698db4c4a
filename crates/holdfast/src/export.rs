//! RDB files out: `holdfast export`.

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use client::{Client, Frame};
use commands::rdb::{self, Dialect, Item};
use consensus::Stored;
use keyspace::HashSeed;
use node::dataset::{RdbEncoder, Replay};

use crate::backup::{self, Listing, TRANSFER_PATIENCE};
use crate::dialer::Remote;
use crate::machine::{founder, replace_file, unix_now};
use crate::overflow::MemoryFlag;
use crate::payload::Payload;

/// From the directories of stopped nodes, which are not changed.
pub fn from_directories(
    dirs: &[PathBuf],
    path: &Path,
    dialect: Dialect,
    memory: &MemoryFlag,
) -> Result<()> {
    if let [dir] = dirs
        && !crate::offline::is_of_cluster(dir)?
    {
        return from_directory(dir, path, dialect, memory);
    }
    let (parent, seed) = (path.parent().unwrap_or(path), founder().seed);
    let (_folder, replay) = crate::salvage::assemble(dirs, (parent, memory), seed)?;
    write(replay, seed, path, dialect)
}

fn from_directory(dir: &Path, path: &Path, dialect: Dialect, memory: &MemoryFlag) -> Result<()> {
    let stored = Stored::read(crate::offline::read_only(dir)?)?;
    let stored = stored.with_context(|| format!("{dir:?} holds no Holdfast data"))?;
    let (seed, committed) = (stored.identity.seed, stored.committed()?);
    if let left @ 1.. = stored.last_position().index - committed {
        eprintln!("warning: {left} log entries are left out, since they may not have committed");
    }
    let (_folder, overflow) = memory.overflow(path.parent().unwrap_or(path))?;
    let mut replay = Replay::new(seed, overflow);
    replay.add_stored(&stored, committed)?;
    if replay.is_half_copied() {
        bail!(
            "{dir:?} holds only part of a full copy from the server that it follows; start the \
             node, and let it finish or run REPLICAOF NO ONE FORCE"
        );
    }
    if replay.is_part_of_cluster() {
        bail!("{dir:?} holds only part of a cluster's data; give --dir for further nodes");
    }
    write(replay, seed, path, dialect)
}

fn write(mut replay: Replay, seed: HashSeed, path: &Path, dialect: Dialect) -> Result<()> {
    let (keys, dialect) = (replay.keys(), replay.has_field_deadlines().then_some(dialect));
    replace_file(path, |file| {
        let mut encoder = RdbEncoder::new(dialect, seed, unix_now());
        replay.snapshot(|_, block| anyhow::Ok(file.write_all(&encoder.add(block)?)?))?;
        Ok(file.write_all(&encoder.finish())?)
    })?;
    println!("exported {keys} keys to {path:?}");
    Ok(())
}

/// From a running node, or from all of its cluster.
pub fn from_node(node: &Remote, path: &Path, dialect: Dialect, memory: &MemoryFlag) -> Result<()> {
    let Some(listing) = Listing::of(node)? else {
        return from_group(node.connect(TRANSFER_PATIENCE)?, path, dialect);
    };
    let (parent, seed) = (path.parent().unwrap_or(path), founder().seed);
    let (_folder, replay) = backup::gather(node, listing, (parent, memory), seed)?;
    write(replay, seed, path, dialect)
}

/// The file is checked as it arrives.
fn from_group(mut client: Client, path: &Path, dialect: Dialect) -> Result<()> {
    let name = if dialect == Dialect::Redis { "redis" } else { "valkey" };
    if let Frame::Error(why) =
        client.call(&["REPLCONF", "capa", "eof", "rdb-only", "1", "dialect", name])?
    {
        bail!("the node refuses to export: {why}");
    }
    client.queue(&["SYNC"]);
    client.flush()?;
    let (mut link, mut keys) = (BufReader::with_capacity(64 << 10, client.raw()), 0u64);
    let payload = Payload::begin(&mut link)?;
    replace_file(path, |copy| {
        rdb::read_file(Tee { source: payload, copy }, |item| {
            keys += u64::from(matches!(item, Item::Key { .. }));
            Ok(())
        })
    })?;
    println!("exported {keys} keys to {path:?}");
    Ok(())
}

struct Tee<R, W> {
    source: R,
    copy: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.copy.write_all(&buffer[..count]).map(|()| count)
    }
}
