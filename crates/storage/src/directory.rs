//! The disk interface with typed names, and errors that say which file failed.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;

use crate::name::Name;
use crate::{Access, Disk, Error, FORMAT_VERSION, File, Result};

#[derive(Clone)]
pub(crate) struct Directory(pub Arc<dyn Disk>);

impl Directory {
    pub fn path_of(&self, name: Name) -> PathBuf {
        self.0.path_of(&name.to_string())
    }

    pub fn create(&self, name: Name, access: Access) -> Result<Handle> {
        let path = self.path_of(name);
        match self.0.create(&name.to_string(), access) {
            Ok(file) => Ok(Handle { file, path }),
            Err(cause) => Err(Error::io("create", &path, cause)),
        }
    }

    pub fn open(&self, name: Name, access: Access) -> Result<Handle> {
        let path = self.path_of(name);
        match self.0.open(&name.to_string(), access) {
            Ok(file) => Ok(Handle { file, path }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::Missing { path }),
            Err(cause) => Err(Error::io("open", &path, cause)),
        }
    }

    pub fn all_names(&self) -> Result<Vec<String>> {
        self.0.list().map_err(|cause| Error::io("list", self.0.path(), cause))
    }

    pub fn our_names(&self) -> Result<Vec<Name>> {
        Ok(self.all_names()?.iter().filter_map(|text| Name::parse(text)).collect())
    }

    pub fn rename(&self, from: Name, to: &str) -> Result<()> {
        let renamed = self.0.rename(&from.to_string(), to);
        renamed.map_err(|cause| Error::io("rename", &self.path_of(from), cause))
    }

    /// Succeeds too if there is no such file.
    pub fn remove(&self, name: Name) -> Result<()> {
        match self.0.remove(&name.to_string()) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io("remove", &self.path_of(name), cause))
            }
            _ => Ok(()),
        }
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync_dir().map_err(|cause| Error::Sync { path: self.0.path().to_owned(), cause })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.0.free_bytes().map_err(|cause| Error::io("measure", self.0.path(), cause))
    }
}

/// An open file, whose errors name it.
pub struct Handle {
    file: Box<dyn File>,
    pub path: PathBuf,
}

impl Handle {
    /// Only for bytes that are known to have been written: their absence is damage.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_at(buffer, offset).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => self.damaged(offset, "the file is cut short"),
            _ => Error::io("read", &self.path, cause),
        })
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.named("write", self.file.write_at(bytes, offset))
    }

    /// Never gives `Full`: whatever the cause, a failed sync may have lost data for good.
    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::Sync { path: self.path.clone(), cause })
    }

    pub fn size_bytes(&self) -> Result<u64> {
        self.named("measure", self.file.size_bytes())
    }

    pub fn grow_to(&self, size_bytes: u64) -> Result<()> {
        self.named("extend", self.file.grow_to(size_bytes))
    }

    pub fn drop_cache_gently(&self) {
        self.file.drop_cache_gently();
    }

    pub fn drop_cache(&self) -> Result<()> {
        self.named("drop the cached pages of", self.file.drop_cache())
    }

    /// See [`File::read_alignment`].
    pub fn read_alignment(&self) -> usize {
        self.file.read_alignment()
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.descriptor()
    }

    pub fn damaged(&self, offset: u64, problem: &'static str) -> Error {
        Error::Damaged { path: self.path.clone(), offset, problem }
    }

    /// To be called once a checksum has vouched for `version`, so that damage is called damage.
    pub fn accept_version(&self, version: u32) -> Result<()> {
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path: self.path.clone(), version });
        }
        Ok(())
    }

    fn named<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::io(action, &self.path, cause))
    }
}

/// Files that nothing refers to any more. Freeing a big file is slow, so it is left to a thread
/// other than the log's. What is never removed is cleared at the next start.
#[must_use = "the files take space until they are removed"]
pub struct Garbage {
    pub(crate) directory: Directory,
    pub(crate) names: Vec<Name>,
}

impl Garbage {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn remove(self) -> Result<()> {
        self.names.iter().try_for_each(|&name| self.directory.remove(name))
    }
}
