//! What storage needs from a file system.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

/// The unit of log writes. No device's sector is larger, so two writes never share one.
pub const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// As `Read`, past the page cache where the system allows it.
    ReadDirect,
    /// Reading and writing.
    Write,
    /// As `Write`, with a promise that lets the page cache be bypassed: each write's offset,
    /// length and address in memory is a multiple of [`BLOCK_BYTES`].
    WriteBlocks,
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SyncCounts {
    /// The syncs that logs asked for.
    pub asked: u64,
    /// Those that were made for them, of their own files and of the journal.
    pub made: u64,
}

/// One flat directory. Until [`Disk::sync_dir`], a power loss may undo any of its changes.
pub trait Disk: Send + Sync {
    /// Where the directory is, for messages.
    fn path(&self) -> &Path;
    /// Likewise for a file.
    fn path_of(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }
    /// Fails if the name is taken.
    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    /// The names in the directory, sorted.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Atomically replaces `to`, if it exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// The file stays readable through handles that are open.
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_dir(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
    /// None unless its logs [share their syncs](crate::SharedSyncs).
    fn shared_syncs(&self) -> Option<SyncCounts> {
        None
    }
}

/// An open file. Until [`File::sync`], a power loss may undo any sector of any write.
pub trait File: Send + Sync {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`. After a failure, any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes the content and the size durable.
    fn sync(&self) -> io::Result<()>;
    fn size_bytes(&self) -> io::Result<u64>;
    /// Lengthens the file with zeros, which need take no space until they are written.
    fn grow_to(&self, size_bytes: u64) -> io::Result<()>;
    /// Forgets cached pages that are not waiting to be written. After a failed sync Linux keeps
    /// such pages readable although they will never reach the device.
    fn drop_cache(&self) -> io::Result<()>;
    /// Likewise, as a mere hint and with pauses. Otherwise the last close of a deleted file frees
    /// all its pages in one go, and keeps a worker from the core for milliseconds.
    fn drop_cache_gently(&self) {}
    /// A read whose offset, length and address in memory are multiples of this needs no copy.
    /// It divides [`BLOCK_BYTES`].
    fn read_alignment(&self) -> usize;
    /// For aligned reads that the caller hands to the system itself.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// Reusable memory that starts at a block boundary, as [`Access::WriteBlocks`] asks.
#[derive(Default)]
pub(crate) struct AlignedBuffer(Vec<u8>);

impl AlignedBuffer {
    /// Gives `bytes` bytes, holding anything.
    pub fn take(&mut self, bytes: usize) -> &mut [u8] {
        /// Beyond this, the memory of one unusual batch is given back.
        const KEPT_BYTES: usize = 4 << 20;
        let needed = bytes + BLOCK_BYTES;
        if self.0.len() < needed || self.0.len() > KEPT_BYTES.max(4 * needed) {
            self.0 = vec![0; needed + needed / 4];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        &mut self.0[start..][..bytes]
    }
}
