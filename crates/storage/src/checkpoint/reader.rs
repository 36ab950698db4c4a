//! Loads a checkpoint, or hands its bytes to a peer.

use std::slice;
use std::sync::Arc;

use super::CheckpointId;
use super::format::{self, Block, Trailer};
use crate::directory::{Directory, Handle};
use crate::name::Name;
use crate::{Access, Attachment, Disk, Error, Result};

/// An open checkpoint, which threads may share. It outlives the removal of its file, whose space
/// is then freed, slowly, by whichever thread drops the reader.
pub struct CheckpointReader {
    id: CheckpointId,
    file: Handle,
    file_bytes: u64,
    /// By lane, then by offset.
    blocks: Vec<Block>,
    attachments: Vec<Attachment>,
    summary: Vec<u8>,
}

impl CheckpointReader {
    /// Verifies everything but the blocks, which are verified as they are read.
    pub fn open(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<CheckpointReader> {
        let file = Directory(disk).open(Name::Checkpoint(id), Access::Read)?;
        let file_bytes = file.size_bytes()?;
        let version = format::verify_header(&file, id)?;
        let Trailer { mut blocks, attachments, summary } =
            format::read_trailer(&file, file_bytes, version)?;
        blocks.sort_by_key(|block| block.lane);
        Ok(CheckpointReader { id, file, file_bytes, blocks, attachments, summary })
    }

    /// For one that will not be read again. It takes a while.
    pub fn retire(self) {
        self.file.drop_cache_gently();
    }

    pub fn id(&self) -> CheckpointId {
        self.id
    }

    pub fn summary(&self) -> &[u8] {
        &self.summary
    }

    /// The files that it refers to. Whether they are there is their owner's to verify.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        self.file_bytes
    }

    /// The lanes that have blocks, ascending.
    pub fn lanes(&self) -> Vec<u16> {
        self.blocks.chunk_by(|a, b| a.lane == b.lane).map(|blocks| blocks[0].lane).collect()
    }

    pub fn lane(&self, lane: u16) -> Lane<'_> {
        let start = self.blocks.partition_point(|block| block.lane < lane);
        let end = self.blocks.partition_point(|block| block.lane <= lane);
        Lane { file: &self.file, blocks: self.blocks[start..end].iter() }
    }

    /// As [`Lane::read_next`], for the block that has this number when the lanes are put end to end.
    pub fn read_block(&self, number: usize, buffer: &mut Vec<u8>) -> Result<bool> {
        let blocks = self.blocks.get(number..).unwrap_or_default().iter();
        Lane { file: &self.file, blocks }.read_next(buffer)
    }

    /// Copies the file's bytes from `offset`, unverified, for an
    /// [`IncomingCheckpoint`](super::IncomingCheckpoint). Gives their count: 0 at the end.
    pub fn read_raw(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let count = self.file_bytes.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if count > 0 {
            self.file.read_at(&mut buffer[..count], offset)?;
        }
        Ok(count)
    }

    /// Verifies the whole file as it is now, in its order and in bounded memory.
    pub fn verify(&self) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let version = format::verify_header(&self.file, self.id)?;
        format::read_trailer(&self.file, self.file_bytes, version)?;
        let mut blocks = self.blocks.clone();
        blocks.sort_by_key(|block| block.offset);
        let mut piece = Vec::new();
        for block in blocks {
            let mut hasher = crc32fast::Hasher::new();
            for done in (0..block.bytes).step_by(PIECE_BYTES as usize) {
                piece.resize((block.bytes - done).min(PIECE_BYTES) as usize, 0);
                self.file.read_at(&mut piece, block.offset + done)?;
                hasher.update(&piece);
            }
            if hasher.finalize() != block.checksum {
                return Err(damaged(&self.file, &block));
            }
        }
        Ok(())
    }
}

/// The blocks of one lane, in the order in which they were written.
pub struct Lane<'a> {
    file: &'a Handle,
    blocks: slice::Iter<'a, Block>,
}

impl Lane<'_> {
    /// Replaces the content of `buffer` by the next block, verified. Gives `false` at the end.
    pub fn read_next(&mut self, buffer: &mut Vec<u8>) -> Result<bool> {
        let Some(block) = self.blocks.next() else { return Ok(false) };
        buffer.resize(block.bytes as usize, 0);
        self.file.read_at(buffer, block.offset)?;
        if crc32fast::hash(buffer) != block.checksum {
            return Err(damaged(self.file, block));
        }
        Ok(true)
    }
}

fn damaged(file: &Handle, block: &Block) -> Error {
    file.damaged(block.offset, "a block fails its checksum")
}
