//! Watches what goes into a machine's log, so that no node is taken at its word about a commit.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use history::Token;
use parking_lot::Mutex;
use storage::simulated::SimDisk;
use storage::{Access, Disk, File};

/// The values that a machine has ever written to its log. A batch is written and synced within one
/// step, so a node cannot act in between.
#[derive(Clone, Default)]
pub(crate) struct Witness(Arc<Mutex<BTreeSet<Token>>>);

impl Witness {
    pub fn has_seen(&self, token: Token) -> bool {
        self.0.lock().contains(&token)
    }

    pub fn watch(&self, disk: &SimDisk) -> Arc<dyn Disk> {
        Arc::new(Watched { inner: disk.clone(), witness: self.clone() })
    }

    fn wrap(&self, inner: Box<dyn File>, name: &str) -> Box<dyn File> {
        match within_section(name).starts_with("log-") {
            true => Box::new(Watched { inner, witness: self.clone() }),
            false => inner,
        }
    }
}

/// A file's name without the part that says which of a cluster's groups it is of.
pub(crate) fn within_section(name: &str) -> &str {
    name.rsplit('+').next().unwrap_or(name)
}

/// The workload's values that occur in `bytes`.
pub(crate) fn tokens(bytes: &[u8]) -> impl Iterator<Item = Token> {
    memchr::memchr_iter(b'v', bytes).filter_map(|at| {
        let digits = str::from_utf8(bytes.get(at + 1..at + 11)?).ok()?;
        digits.parse().ok().map(Token)
    })
}

struct Watched<T> {
    inner: T,
    witness: Witness,
}

impl Disk for Watched<SimDisk> {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(self.witness.wrap(self.inner.create(name, access)?, name))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(self.witness.wrap(self.inner.open(name, access)?, name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.inner.list()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inner.remove(name)
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.inner.sync_dir()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.inner.free_bytes()
    }
}

impl File for Watched<Box<dyn File>> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.inner.read_at(buffer, offset)
    }

    /// Even a write that fails may leave a whole batch, which a restart then finds.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.witness.0.lock().extend(tokens(bytes));
        self.inner.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }

    fn size_bytes(&self) -> io::Result<u64> {
        self.inner.size_bytes()
    }

    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        self.inner.grow_to(size_bytes)
    }

    fn read_alignment(&self) -> usize {
        self.inner.read_alignment()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.inner.drop_cache()
    }
}
