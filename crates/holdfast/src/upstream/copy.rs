//! A full copy. It is spooled and checked to its end before it replaces anything.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use commands::rdb::FileError;
use keyspace::{DbIndex, HashSeed, UnixMillis};
use node::dataset::{self, BadLibrary};
use node::{Durability, Intake, Node, StreamPlace};
use tracing::{info, warn};

use super::source::Link;
use super::{REPORT_PERIOD, ROUND_BYTES, SILENCE_PATIENCE, is_timeout, settle};
use crate::import::omissions;
use crate::payload::Payload;

/// Takes the RDB file that `link` is about to bring, after which the stream is at `offset`.
pub(super) fn take(
    node: &Node,
    link: &mut Link,
    intake: &mut Intake,
    history: &str,
    offset: u64,
) -> Result<()> {
    intake.expect_copy()?;
    let settings = node.settings();
    let spool = match settings.durability {
        Durability::Off => tempfile::tempfile(),
        Durability::Sync | Durability::Async => tempfile::tempfile_in(&settings.dir),
    };
    let mut spool = BufWriter::new(spool.context("cannot make a file for the full copy")?);
    intake.report(|status| (status.copied_bytes, status.last_failure) = (Some(0), None));
    let mut arrivals = BufReader::with_capacity(64 << 10, Download { link, intake });
    // At time zero no key has expired: that is for the source to say.
    let (seed, time) = (HashSeed::new([0; 16]), UnixMillis(0));
    let imported = dataset::import(Payload::begin(&mut arrivals)?, seed, time, |_, block| {
        put_block(&mut spool, &block).context("cannot spool the full copy")
    });
    let early_stream = arrivals.buffer().to_vec();
    let imported = imported.or_else(|error| {
        let is_bad_file = error.downcast_ref().is_some_and(|it: &FileError| !it.is_interruption());
        if is_bad_file || error.is::<BadLibrary>() {
            intake.halt(format!("its data was refused: {error}"))?;
        }
        Err(error)
    })?;
    omissions(&imported).for_each(|omission| warn!("{omission}"));
    info!("replacing the data with a copy of {} keys", imported.keys);
    let mut spool = spool.into_inner().context("cannot spool the full copy")?;
    spool.rewind()?;
    load(spool, link, intake)?;
    let db = imported.stream_db.unwrap_or(DbIndex::FIRST);
    intake.end_copy(StreamPlace { history: history.to_owned(), offset, db })?;
    Ok(intake.handle_stream(&early_stream)?)
}

fn load(spool: File, link: &mut Link, intake: &mut Intake) -> Result<()> {
    let (mut spool, mut unsettled_bytes, mut reported) = (BufReader::new(spool), 0, Instant::now());
    intake.begin_copy()?;
    while !spool.fill_buf()?.is_empty() {
        let block = take_block(&mut spool).context("cannot read the spooled copy")?;
        intake.add_block(&block)?;
        unsettled_bytes += block.len();
        if unsettled_bytes >= ROUND_BYTES {
            settle(intake)?;
            unsettled_bytes = 0;
        }
        if reported.elapsed() >= REPORT_PERIOD {
            // Should the source be gone, the copy is still worth having.
            let _ = link.keep_alive();
            reported = Instant::now();
        }
    }
    Ok(())
}

fn put_block(spool: &mut impl Write, block: &[u8]) -> io::Result<()> {
    spool.write_all(&block.len().to_le_bytes())?;
    spool.write_all(&crc32fast::hash(block).to_le_bytes())?;
    spool.write_all(block)
}

fn take_block(spool: &mut impl Read) -> Result<Vec<u8>> {
    let (mut length, mut checksum, mut block) = (0usize.to_le_bytes(), [0; 4], Vec::new());
    spool.read_exact(&mut length)?;
    spool.read_exact(&mut checksum)?;
    spool.take(usize::from_le_bytes(length) as u64).read_to_end(&mut block)?;
    ensure!(crc32fast::hash(&block) == u32::from_le_bytes(checksum), "its checksum is wrong");
    Ok(block)
}

/// Reads the link for as long as the copy is wanted, and counts what arrives.
struct Download<'a> {
    link: &'a mut Link,
    intake: &'a mut Intake,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        loop {
            self.intake.poll_settled().map_err(io::Error::other)?;
            match self.link.read(buffer) {
                Err(error) if is_timeout(&error) && began.elapsed() < SILENCE_PATIENCE => {}
                read => {
                    let count = read? as u64;
                    self.intake.report(|status| *status.copied_bytes.get_or_insert(0) += count);
                    return Ok(count as usize);
                }
            }
        }
    }
}
