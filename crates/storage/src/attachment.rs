//! Files that checkpoints refer to. What is in them is their owner's business.

use std::path::PathBuf;
use std::sync::Arc;

use crate::directory::{Directory, Handle};
use crate::name::Name;
use crate::{Access, Disk, Result};

/// A finished file. Its id means the same bytes on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment {
    pub id: u64,
    pub bytes: u64,
}

/// A directory's attachments. They bypass the page cache, so writes must be of whole blocks.
#[derive(Clone)]
pub struct Attachments(Directory);

impl Attachments {
    pub fn new(disk: Arc<dyn Disk>) -> Attachments {
        Attachments(Directory(disk))
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        self.0.path_of(Name::Attachment(id))
    }

    pub fn ids(&self) -> Result<Vec<u64>> {
        let id = |name| if let Name::Attachment(id) = name { Some(id) } else { None };
        Ok(self.0.our_names()?.into_iter().filter_map(id).collect())
    }

    pub fn create(&self, id: u64) -> Result<Handle> {
        self.0.create(Name::Attachment(id), Access::WriteBlocks)
    }

    /// Creates a file that no name leads to, so that it ends with the process.
    pub fn create_nameless(&self, id: u64) -> Result<Handle> {
        let file = self.create_incoming(id)?;
        self.remove_incoming(id)?;
        Ok(file)
    }

    pub fn open(&self, id: u64) -> Result<Handle> {
        self.0.open(Name::Attachment(id), Access::ReadDirect)
    }

    /// Succeeds too if there is no such file.
    pub fn remove(&self, id: u64) -> Result<()> {
        self.0.remove(Name::Attachment(id))
    }

    /// Begins a copy under a name of its own, which a start clears away.
    pub fn create_incoming(&self, id: u64) -> Result<Handle> {
        self.remove_incoming(id)?;
        self.0.create(Name::IncomingAttachment(id), Access::WriteBlocks)
    }

    /// Gives a synced copy its real name, in place of any file that has it.
    pub fn accept_incoming(&self, id: u64) -> Result<()> {
        self.0.rename(Name::IncomingAttachment(id), &Name::Attachment(id).to_string())
    }

    pub fn remove_incoming(&self, id: u64) -> Result<()> {
        self.0.remove(Name::IncomingAttachment(id))
    }

    /// Makes the names durable.
    pub fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}
