//! A part of a directory that passes for a directory of its own.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use crate::name::Name;
use crate::{Access, Disk, Error, File, Result};

pub(crate) const SEPARATOR: char = '+';

/// The files whose names begin with `NAME+`.
pub struct Section {
    whole: Arc<dyn Disk>,
    prefix: String,
    /// Held while a name is made, so that none appears once it is false.
    is_open: RwLock<bool>,
}

impl Section {
    pub fn new(whole: Arc<dyn Disk>, name: &str) -> Section {
        Section { whole, prefix: format!("{name}{SEPARATOR}"), is_open: RwLock::new(true) }
    }

    /// Of the sections that have any file.
    pub fn names(whole: &dyn Disk) -> Result<BTreeSet<String>> {
        let files = whole.list().map_err(|cause| Error::io("list", whole.path(), cause))?;
        Ok(files.iter().filter_map(|file| Some(file.split_once(SEPARATOR)?.0.to_owned())).collect())
    }

    /// Deletes its files, though they may still be in use. After a crash it is whole, or has no
    /// manifest.
    pub fn destroy(&self) -> Result<()> {
        *self.is_open.write() = false;
        let remove = |name: &str| match self.remove(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        };
        let failed = |cause| Error::io("remove", &self.path_of("*"), cause);
        remove(&Name::Manifest.to_string()).map_err(failed)?;
        self.sync_dir().map_err(|cause| Error::Sync { path: self.path().to_owned(), cause })?;
        self.list().and_then(|names| names.iter().try_for_each(|it| remove(it))).map_err(failed)
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn while_open<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let is_open = self.is_open.read();
        if *is_open { work() } else { Err(io::Error::other("its replica has been deleted")) }
    }
}

impl Disk for Section {
    fn path(&self) -> &Path {
        self.whole.path()
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.whole.path_of(&self.full_name(name))
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.while_open(|| self.whole.create(&self.full_name(name), access))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.whole.open(&self.full_name(name), access)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let all = self.whole.list()?;
        Ok(all
            .iter()
            .filter_map(|name| Some(name.strip_prefix(&self.prefix)?.to_owned()))
            .collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.while_open(|| self.whole.rename(&self.full_name(from), &self.full_name(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.whole.remove(&self.full_name(name))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.whole.sync_dir()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.whole.free_bytes()
    }
}
