//! What the disk under the servers can do by itself.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{scheduling, workspace};

pub const DEPTH: usize = 32;
const BLOCK_BYTES: usize = 4096;

#[cfg(target_os = "linux")]
const DIRECT: i32 = rustix::fs::OFlags::DIRECT.bits() as i32;
/// The benchmark stops before this on other systems, where it cannot pin to cores.
#[cfg(not(target_os = "linux"))]
const DIRECT: i32 = 0;

/// Random reads of a block, past the page cache, with [`DEPTH`] of them under way on all `cores`.
pub fn reads_per_second(file_mib: u64, cores: &[usize], duration: Duration) -> Result<f64> {
    let folder = workspace::scratch()?;
    let (path, mut noise) = (folder.path().join("blocks"), vec![0; 1 << 20]);
    let mut file = File::create(&path)?;
    for _ in 0..file_mib {
        fastrand::fill(&mut noise);
        file.write_all(&noise)?;
    }
    file.sync_all()?;
    let file = File::options().read(true).custom_flags(DIRECT).open(&path);
    let file = file.context("the scratch folder's file system has no direct I/O")?;
    let (blocks, start) = ((file_mib << 20) / BLOCK_BYTES as u64, Instant::now());
    let read = |core| -> Result<u64> {
        scheduling::pin_this_thread(core)?;
        let (mut buffer, mut reads) = (vec![0u8; 2 * BLOCK_BYTES], 0);
        let aligned = buffer.as_ptr().align_offset(BLOCK_BYTES);
        while start.elapsed() < duration {
            let offset = fastrand::u64(..blocks) * BLOCK_BYTES as u64;
            file.read_exact_at(&mut buffer[aligned..][..BLOCK_BYTES], offset)?;
            reads += 1;
        }
        Ok(reads)
    };
    let reads: Result<u64> = thread::scope(|scope| {
        let cores = cores.iter().cycle().take(DEPTH);
        let readers = Vec::from_iter(cores.map(|&core| scope.spawn(move || read(core))));
        readers.into_iter().map(|reader| reader.join().expect("a reader does not panic")).sum()
    });
    Ok(reads? as f64 / start.elapsed().as_secs_f64())
}
