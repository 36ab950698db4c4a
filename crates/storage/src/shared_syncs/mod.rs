//! Lets the logs in one directory share their syncs.
//!
//! While several logs are busy, a small batch goes to its own file only as far as the page cache.
//! What makes it durable is a copy in the [`journal`], where one write and one sync serve every log
//! that waits. The journal is emptied once the files themselves have been synced, and after a crash
//! what it holds is written to them again.
//!
//! A copy must never be written over something newer that was synced. So the journal is emptied
//! before bytes that it covers are synced without it, and before a name that it covers changes hands.

mod file;
mod journal;
mod pool;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::file::{LogFile, Patched};
use self::journal::Found;
use self::pool::Pool;
use crate::name::Name;
use crate::section::SEPARATOR;
use crate::{Access, Disk, Error, File, Result, SyncCounts};

const JOURNAL_BYTES: u64 = 4 << 20;

/// A directory whose logs, its own and those of its [sections](crate::Section), share syncs.
///
/// It changes nothing until a log is opened for writing. Until then, reads show the logs with what
/// the journal holds, and if that is damaged, so is every log.
pub struct SharedSyncs {
    disk: Arc<dyn Disk>,
    pool: Arc<Pool>,
}

impl SharedSyncs {
    /// The journal is made when it is first needed. Clients must not be able to guess `seed`.
    pub fn open(disk: Arc<dyn Disk>, journal_bytes: u64, seed: u64) -> Result<SharedSyncs> {
        let found = match Found::read(&*disk) {
            Err(error) if !error.is_damage() => return Err(error),
            found => found,
        };
        Ok(SharedSyncs {
            pool: Arc::new(Pool::new(disk.clone(), found, journal_bytes, seed)),
            disk,
        })
    }

    /// `disk` itself, unless sharing `is_wanted`, or its logs can only be read with a journal.
    pub fn over(disk: Arc<dyn Disk>, is_wanted: bool, seed: u64) -> Result<Arc<dyn Disk>> {
        let names = disk.list().map_err(|cause| Error::io("list", disk.path(), cause))?;
        match is_wanted || names.iter().any(|name| journal::is_own(name)) {
            true => Ok(Arc::new(SharedSyncs::open(disk, JOURNAL_BYTES, seed)?)),
            false => Ok(disk),
        }
    }

    fn log_file(&self, name: &str, direct: Box<dyn File>) -> io::Result<Box<dyn File>> {
        let cached = self.disk.open(name, Access::Write)?;
        Ok(Box::new(LogFile::new(self.pool.clone(), name, direct, cached)))
    }
}

/// Splits the name of a log's file into its section, with the separator, and the rest.
fn split_log_name(name: &str) -> Option<(&str, &str)> {
    let parts = name.split_at(name.find(SEPARATOR).map_or(0, |at| at + 1));
    matches!(Name::parse(parts.1), Some(Name::Log(_))).then_some(parts)
}

fn is_log(name: &str) -> bool {
    split_log_name(name).is_some()
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// For a sync within some other call, which must not be taken for that call's failure, or be repeated.
fn failed_sync(path: PathBuf, cause: io::Error) -> io::Error {
    io::Error::other(Error::Sync { path, cause })
}

impl Disk for SharedSyncs {
    fn path(&self) -> &Path {
        self.disk.path()
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.disk.path_of(name)
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        if !is_log(name) {
            return self.disk.create(name, access);
        }
        self.pool.write_off_damage()?;
        self.pool.release(name)?;
        self.log_file(name, self.disk.create(name, access)?)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        if !is_log(name) {
            return self.disk.open(name, access);
        }
        self.pool.check_damage()?;
        if matches!(access, Access::Read | Access::ReadDirect) {
            return Ok(Box::new(Patched::new(
                self.pool.clone(),
                name,
                self.disk.open(name, access)?,
            )));
        }
        self.pool.replay()?;
        self.log_file(name, self.disk.open(name, access)?)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        for name in [from, to].into_iter().filter(|name| is_log(name)) {
            self.pool.release(name)?;
        }
        self.disk.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match is_log(name).then(|| self.pool.release(name)) {
            // This may be what makes room. The name cannot be used again until there is some.
            Some(Err(error)) if !is_full(&error) => Err(error),
            _ => self.disk.remove(name),
        }
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.disk.sync_dir()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.disk.free_bytes()
    }

    fn shared_syncs(&self) -> Option<SyncCounts> {
        Some(self.pool.counts())
    }
}
