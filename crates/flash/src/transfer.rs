//! Whole segments: verifying them, and copying them between nodes in bounded memory.

use std::sync::Arc;

use storage::{Attachment, BLOCK_BYTES, Disk, Handle, Result};

use crate::buffer::Buffer;
use crate::reading::Window;
use crate::record::{BAD_CHECKSUM, Scanner};
use crate::segment::Health;
use crate::{Address, Damage, Flash, Options, Pins};

const PIECE_BYTES: usize = 1 << 20;

impl Flash {
    /// Verifies the segments that a checkpoint lists, in a directory that is not in use.
    pub fn check(disk: Arc<dyn Disk>, segments: &[Attachment]) -> Result<()> {
        let flash = Flash::open(disk, Options::new(0, 0))?;
        let _pins = flash.attach(segments)?;
        Ok(segments.iter().try_for_each(|&segment| flash.verify(segment))?)
    }

    /// Verifies every byte of a pinned segment, garbage included.
    pub fn verify(&self, segment: Attachment) -> Result<(), Damage> {
        let mut scanner = Scanner::new(segment.id);
        let mut piece = Vec::new();
        for offset in (0..segment.bytes).step_by(PIECE_BYTES) {
            piece.resize((segment.bytes - offset).min(PIECE_BYTES as u64) as usize, 0);
            self.read_raw(segment.id, offset, &mut piece)?;
            if !scanner.feed(&piece) {
                break;
            }
        }
        if scanner.offset() == segment.bytes {
            return Ok(());
        }
        Err(self.note_damage(segment.id, scanner.offset(), BAD_CHECKSUM))
    }

    /// Copies bytes of a pinned, finished segment, unverified, for an [`IncomingSegment`].
    pub fn read_raw(&self, segment: u64, offset: u64, into: &mut [u8]) -> Result<(), Damage> {
        let ledger = self.ledger.lock();
        let file =
            ledger.segments.find(segment).and_then(|slot| ledger.segments[slot].file.clone());
        drop(ledger);
        let address = Address { segment, offset: offset as u32, bytes: into.len() as u32 };
        let mut window = Window::new(file.expect("a pinned segment stays"), address);
        window.fill();
        into.copy_from_slice(window.bytes().map_err(|it| self.note_damage(segment, offset, it))?);
        Ok(())
    }
}

/// A copy of a peer's segment, as it arrives. Dropping it unfinished removes the file.
pub struct IncomingSegment {
    flash: Arc<Flash>,
    segment: Attachment,
    file: Handle,
    scanner: Scanner,
    unwritten: Buffer,
}

impl IncomingSegment {
    pub fn create(flash: Arc<Flash>, segment: Attachment) -> Result<IncomingSegment> {
        let file = flash.files.create_incoming(segment.id)?;
        let (scanner, unwritten) = (Scanner::new(segment.id), Buffer::new(0, 0));
        Ok(IncomingSegment { flash, segment, file, scanner, unwritten })
    }

    /// How much has yet to arrive.
    pub fn missing_bytes(&self) -> u64 {
        self.segment.bytes - u64::from(self.unwritten.end())
    }

    /// Verifies and stores the next bytes. After an error the copy is of no use.
    pub fn append(&mut self, raw: &[u8]) -> Result<()> {
        let end = u64::from(self.unwritten.end()) + raw.len() as u64;
        if end > self.segment.bytes.min(u32::MAX.into()) || !self.scanner.feed(raw) {
            return Err(self.file.damaged(self.scanner.offset(), BAD_CHECKSUM));
        }
        let mut buffer = Buffer::new(raw.len() + BLOCK_BYTES, self.unwritten.offset);
        buffer.extend(self.unwritten.bytes());
        buffer.extend(raw);
        let (blocks, rest) =
            buffer.bytes().split_at(buffer.bytes().len() / BLOCK_BYTES * BLOCK_BYTES);
        if !blocks.is_empty() {
            self.file.write_at(blocks, buffer.offset.into())?;
        }
        self.unwritten = Buffer::new(BLOCK_BYTES, buffer.offset + blocks.len() as u32);
        self.unwritten.extend(rest);
        Ok(())
    }

    /// Syncs the copy and pins it. It replaces a file of the same segment, which may be damaged.
    /// Its name is durable once the directory is synced.
    pub fn finish(self, pins: &mut Pins) -> Result<()> {
        let (flash, Attachment { id, bytes }) = (&self.flash, self.segment);
        if self.scanner.offset() != bytes || u64::from(self.unwritten.offset) != bytes {
            return Err(self.file.damaged(self.scanner.offset(), "the file is cut short"));
        }
        self.file.sync()?;
        let _files = flash.writer.lock();
        flash.files.accept_incoming(id)?;
        let file = flash.files.open(id)?;
        // Closing the replaced file frees its blocks, which is too slow for under the lock.
        let _replaced = flash.change(|ledger| {
            let (slot, replaced) = match ledger.segments.find(id) {
                Some(slot) => (slot, ledger.segments[slot].file.replace(Arc::new(file))),
                None => (ledger.enrol(id, bytes, file, true), None),
            };
            ledger.segments[slot].health = Health::Sound;
            pins.add(flash, ledger, slot);
            replaced
        });
        Ok(())
    }
}

impl Drop for IncomingSegment {
    fn drop(&mut self) {
        // If this fails, the next start clears the file as a leftover.
        let _ = self.flash.files.remove_incoming(self.segment.id);
    }
}
