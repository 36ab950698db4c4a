//! Makes a checkpoint file, from blocks or from a peer's bytes.
//!
//! The file has its final name from the start: it counts only once the manifest names it.

use std::sync::Arc;

use super::format::{self, Block};
use super::{CheckpointId, CheckpointReader};
use crate::directory::{Directory, Handle};
use crate::name::Name;
use crate::{Access, Attachment, Disk, Error, FIRST_VERSION, Result};

/// The most that is left unsynced, and so the most that a sync of the log can queue behind.
const SYNC_EVERY_BYTES: usize = 4 << 20;

/// Writes a new checkpoint. Unless it is finished, dropping it removes the file.
///
/// A call that gave [`Error::Full`] added nothing and may be repeated.
pub struct CheckpointWriter {
    file: Unfinished,
    blocks: Vec<Block>,
}

impl CheckpointWriter {
    /// The directory must have an open [`Log`](crate::Log).
    pub fn create(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<CheckpointWriter> {
        let mut file = Unfinished::create(disk, id)?;
        file.append(&format::encode_header(id, FIRST_VERSION))?;
        Ok(CheckpointWriter { file, blocks: Vec::new() })
    }

    /// Adds a block at the end of `lane`.
    pub fn block(&mut self, lane: u16, data: &[u8]) -> Result<()> {
        let (offset, checksum) = (self.file.bytes, crc32fast::hash(data));
        self.file.append(data)?;
        self.blocks.push(Block { lane, offset, bytes: data.len() as u64, checksum });
        Ok(())
    }

    /// The bytes written so far.
    pub fn bytes(&self) -> u64 {
        self.file.bytes
    }

    /// Makes the checkpoint durable, ready for [`Log::adopt`](crate::Log::adopt).
    pub fn finish(self, summary: &[u8]) -> Result<CheckpointId> {
        self.finish_with(&[], summary)
    }

    /// Likewise, for one that refers to `attachments`, which must be durable.
    pub fn finish_with(
        mut self,
        attachments: &[Attachment],
        summary: &[u8],
    ) -> Result<CheckpointId> {
        if !attachments.is_empty() {
            let header = format::encode_header(self.file.id, format::ATTACHMENTS_VERSION);
            self.file.file.write_at(&header, 0)?;
        }
        let offset = self.file.bytes;
        self.file.append(&format::encode_trailer(&self.blocks, attachments, summary, offset))?;
        self.file.finish()
    }

    pub fn abandon(self) -> Result<()> {
        self.file.abandon()
    }
}

/// A copy of a peer's checkpoint, as it arrives. Dropping it unfinished removes the file.
pub struct IncomingCheckpoint {
    file: Unfinished,
}

impl IncomingCheckpoint {
    /// `id` has the sender's index and term, and a nonce that is new to this directory.
    pub fn create(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<IncomingCheckpoint> {
        Ok(IncomingCheckpoint { file: Unfinished::create(disk, id)? })
    }

    pub fn id(&self) -> CheckpointId {
        self.file.id
    }

    /// How much has arrived: the offset from which the sender should go on.
    pub fn bytes(&self) -> u64 {
        self.file.bytes
    }

    /// Adds what [`CheckpointReader::read_raw`] gave. After [`Error::Full`] it may be repeated.
    pub fn append(&mut self, raw: &[u8]) -> Result<()> {
        self.file.append(raw)
    }

    /// What the copy refers to, once all of it has arrived.
    pub fn attachments(&self) -> Result<Vec<Attachment>> {
        let copy = CheckpointReader::open(self.file.directory.0.clone(), self.file.id)?;
        Ok(copy.attachments().to_vec())
    }

    /// Verifies every byte and makes the copy durable, ready for
    /// [`Log::reset_to`](crate::Log::reset_to). Damage here is the copy's, which is removed.
    pub fn finish(self) -> Result<CheckpointId> {
        CheckpointReader::open(self.file.directory.0.clone(), self.file.id)?.verify()?;
        self.file.finish()
    }

    pub fn abandon(self) -> Result<()> {
        self.file.abandon()
    }
}

struct Unfinished {
    directory: Directory,
    id: CheckpointId,
    file: Handle,
    bytes: u64,
    /// Beyond `bytes` after a write that failed part of the way.
    touched_bytes: u64,
    unsynced_bytes: usize,
    /// A sync that follows a failed one would succeed without the lost pages.
    poisoned: bool,
    remove_on_drop: bool,
}

impl Unfinished {
    fn create(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<Unfinished> {
        let directory = Directory(disk);
        let file = directory.create(Name::Checkpoint(id), Access::Write)?;
        Ok(Unfinished {
            directory,
            id,
            file,
            bytes: 0,
            touched_bytes: 0,
            unsynced_bytes: 0,
            poisoned: false,
            remove_on_drop: true,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let mut offset = self.bytes;
        for piece in bytes.chunks(SYNC_EVERY_BYTES) {
            if self.unsynced_bytes + piece.len() > SYNC_EVERY_BYTES {
                self.sync()?;
            }
            self.touched_bytes = self.touched_bytes.max(offset + piece.len() as u64);
            self.file.write_at(piece, offset)?;
            self.unsynced_bytes += piece.len();
            offset += piece.len() as u64;
        }
        self.bytes = offset;
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if self.poisoned {
            return Err(Error::Poisoned { path: self.file.path.clone() });
        }
        self.unsynced_bytes = 0;
        self.file.sync().inspect_err(|_| self.poisoned = true)
    }

    fn finish(mut self) -> Result<CheckpointId> {
        // The footer is found from the file's end, so no remnant of a failed write may follow it.
        if self.touched_bytes > self.bytes {
            return Err(Error::Full { path: self.file.path.clone() });
        }
        self.sync()?;
        self.directory.sync()?;
        self.remove_on_drop = false;
        Ok(self.id)
    }

    fn abandon(mut self) -> Result<()> {
        self.remove_on_drop = false;
        self.directory.remove(Name::Checkpoint(self.id))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.remove_on_drop {
            // If this fails, the next start clears the file as a leftover.
            let _ = self.directory.remove(Name::Checkpoint(self.id));
        }
    }
}
