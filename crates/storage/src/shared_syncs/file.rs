//! A log's file, as its writer and its readers get it.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::journal;
use super::pool::{Owner, Pool};
use crate::File;

/// Writing more than this twice would cost more than a sync of its own.
const MAX_SHARED_BYTES: usize = 128 << 10;
/// A file with this much in the page cache is synced itself, which keeps emptying the journal brief.
const MAX_CACHED_BYTES: usize = 512 << 10;

pub(super) struct LogFile {
    pool: Arc<Pool>,
    owner: Arc<Owner>,
    direct: Box<dyn File>,
    unsynced: Mutex<Unsynced>,
}

#[derive(Default)]
struct Unsynced {
    /// The writes since the last sync, for the journal, and where the furthest ends.
    records: Vec<u8>,
    /// Where the first begins, whether the records have it or not.
    start: Option<u64>,
    end: u64,
    /// Whether there has been a change that the records lack.
    is_partial: bool,
    cached_bytes: usize,
}

impl LogFile {
    pub fn new(
        pool: Arc<Pool>,
        name: &str,
        direct: Box<dyn File>,
        cached: Box<dyn File>,
    ) -> LogFile {
        // An earlier process may have left changes that are not synced.
        let unsynced =
            Mutex::new(Unsynced { is_partial: true, start: Some(0), ..Unsynced::default() });
        LogFile { owner: pool.enrol(name, cached), pool, direct, unsynced }
    }
}

impl File for LogFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.direct.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        unsynced.start = Some(unsynced.start.map_or(offset, |start| start.min(offset)));
        let is_shared = self.pool.is_worthwhile()
            && !unsynced.is_partial
            && unsynced.records.len() + bytes.len() <= MAX_SHARED_BYTES
            && unsynced.cached_bytes < MAX_CACHED_BYTES;
        // After a failure, nobody knows how much of it was written.
        unsynced.is_partial = true;
        if !is_shared {
            return self.direct.write_at(bytes, offset);
        }
        self.owner.cached.write_at(bytes, offset)?;
        journal::encode_record(&self.owner.name, offset, bytes, &mut unsynced.records);
        unsynced.is_partial = false;
        unsynced.cached_bytes += bytes.len();
        unsynced.end = unsynced.end.max(offset + bytes.len() as u64);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        let Unsynced { records, start, end, is_partial, cached_bytes } =
            std::mem::take(&mut *unsynced);
        if !is_partial
            && !records.is_empty()
            && self.pool.sync_shared(&self.owner, &records, end)?
        {
            unsynced.cached_bytes = cached_bytes;
            return Ok(());
        }
        self.pool.sync_alone(&self.owner, &*self.direct, start.unwrap_or(u64::MAX))
    }

    fn size_bytes(&self) -> io::Result<u64> {
        self.direct.size_bytes()
    }

    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        self.unsynced.lock().is_partial = true;
        self.direct.grow_to(size_bytes)
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.direct.drop_cache()
    }

    fn read_alignment(&self) -> usize {
        self.direct.read_alignment()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.direct.descriptor()
    }
}

/// A file that is only read, and shows what the journal has yet to write to it.
pub(super) struct Patched {
    pool: Arc<Pool>,
    name: String,
    file: Box<dyn File>,
}

impl Patched {
    pub fn new(pool: Arc<Pool>, name: &str, file: Box<dyn File>) -> Patched {
        Patched { pool, name: name.to_owned(), file }
    }
}

impl File for Patched {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.pool.read_patched(&self.name, &*self.file, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn size_bytes(&self) -> io::Result<u64> {
        self.file.size_bytes()
    }

    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        self.file.grow_to(size_bytes)
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.file.drop_cache()
    }

    fn read_alignment(&self) -> usize {
        self.file.read_alignment()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
