//! A disk in memory that fails in the ways that real ones may, as its seed decides.

mod device;
mod inode;

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::device::{Device, InodeId, Relink};
use self::inode::{Change, Inode};
use crate::name::Name;
use crate::{Access, BLOCK_BYTES, Disk, File};

/// What a sync is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    Log,
    Checkpoint,
    Attachment,
    Manifest,
    Directory,
}

/// A handle to a simulated disk. Clones share it.
///
/// Drop what a process held before [`SimDisk::kill`] or [`SimDisk::power_loss`]. To keep its
/// destructors from tidying up, first call `fail_from_step(0)`.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Device>>);

impl SimDisk {
    pub fn new(seed: u64) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(Device::new(seed))))
    }

    /// This disk, as the rest of the crate takes it.
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// An independent copy, as a kill would leave it, whose chances follow `seed`.
    pub fn fork(&self, seed: u64) -> SimDisk {
        let mut device = self.0.lock().clone();
        device.rng.seed(seed);
        device.kill();
        SimDisk(Arc::new(Mutex::new(device)))
    }

    /// Ends the process: open files die and the fuse is reset. Unsynced changes stay visible,
    /// and stay unsynced.
    pub fn kill(&self) {
        self.0.lock().kill();
    }

    /// As `kill`; and each unsynced write is kept, dropped or torn by sectors, in any order, and
    /// each unsynced change to the directory is kept or dropped.
    pub fn power_loss(&self) {
        self.0.lock().lose_power();
    }

    /// How many I/O calls have been made, reads and failed ones included.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// Sets the fuse: once `steps()` has reached `step`, every call fails, until a crash.
    pub fn fail_from_step(&self, step: u64) {
        self.0.lock().fuse_step = Some(step);
    }

    /// Whether the fuse has failed a call.
    pub fn has_blown(&self) -> bool {
        self.0.lock().has_blown()
    }

    /// Fails the next sync. A file's unsynced data then stays readable but is never written.
    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Makes syncs of these kinds, and of no others, succeed without doing anything.
    pub fn skip_syncs(&self, kinds: &[SyncKind]) {
        self.0.lock().skipped_syncs = kinds.to_vec();
    }

    /// Limits the bytes of all files together. A write that does not fit is done in part.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.lock().capacity_bytes = bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Each file's name, and its length up to the last byte written. Takes no step.
    pub fn files(&self) -> Vec<(String, u64)> {
        let device = self.0.lock();
        let written = |id| device.inodes[id].visible.data.len() as u64;
        device.names.iter().map(|(name, id)| (name.clone(), written(id))).collect()
    }

    /// Flips one bit, on the device and in the cache.
    ///
    /// # Panics
    /// If there is no such file.
    pub fn flip_bit(&self, name: &str, offset: u64, bit: u8) {
        let mut device = self.0.lock();
        let id = device.find(name).expect("the file to damage exists");
        device.inode(id).flip(offset as usize, 1 << (bit % 8));
    }

    /// Flips any one written bit, and says in which file and byte.
    pub fn flip_random_bit(&self) -> Option<(String, u64)> {
        let mut rng = self.0.lock().rng.fork();
        let mut files = self.files();
        files.retain(|&(_, bytes)| bytes > 0);
        let (name, bytes) = files.get(rng.u64(..files.len().max(1) as u64) as usize)?;
        let offset = rng.u64(..bytes);
        self.flip_bit(name, offset, rng.u8(..8));
        Some((name.clone(), offset))
    }

    fn step(&self) -> io::Result<MutexGuard<'_, Device>> {
        let mut device = self.0.lock();
        device.step()?;
        Ok(device)
    }

    fn handle(&self, device: &mut Device, inode: InodeId, access: Access) -> Box<dyn File> {
        device.inode(inode).handles += 1;
        Box::new(SimFile { disk: self.clone(), inode, access, boot: device.boot })
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut device = self.step()?;
        if device.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let kind = Name::parse(name).map(|name| match name {
            Name::Manifest | Name::NextManifest => SyncKind::Manifest,
            Name::Log(_) => SyncKind::Log,
            Name::Checkpoint(_) => SyncKind::Checkpoint,
            Name::Attachment(_) | Name::IncomingAttachment(_) => SyncKind::Attachment,
        });
        device.inodes_made += 1;
        let inode = InodeId(device.inodes_made);
        device.inodes.insert(inode, Inode::new(kind));
        device.relink(Relink { inode, from: None, to: Some(name.to_owned()) });
        Ok(self.handle(&mut device, inode, access))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut device = self.step()?;
        let inode = device.find(name)?;
        Ok(self.handle(&mut device, inode, access))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.step()?.names.keys().cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut device = self.step()?;
        let inode = device.find(from)?;
        device.relink(Relink { inode, from: Some(from.to_owned()), to: Some(to.to_owned()) });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut device = self.step()?;
        let inode = device.find(name)?;
        device.relink(Relink { inode, from: Some(name.to_owned()), to: None });
        Ok(())
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.0.lock().sync_directory()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.step()?.free_bytes())
    }
}

struct SimFile {
    disk: SimDisk,
    inode: InodeId,
    access: Access,
    boot: u64,
}

impl SimFile {
    fn device(&self) -> io::Result<MutexGuard<'_, Device>> {
        let device = self.disk.0.lock();
        if device.boot != self.boot {
            return Err(io::Error::other("the file was opened before a crash"));
        }
        Ok(device)
    }

    fn step<T>(&self, call: impl FnOnce(&mut Inode) -> T) -> io::Result<T> {
        let mut device = self.device()?;
        device.step()?;
        Ok(call(device.inode(self.inode)))
    }
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let whole = self.step(|inode| inode.visible.read(offset as usize, buffer))?;
        if whole { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let aligned =
            (offset as usize | bytes.len() | bytes.as_ptr().addr()).is_multiple_of(BLOCK_BYTES);
        match self.access {
            Access::Read | Access::ReadDirect => Err(ErrorKind::PermissionDenied.into()),
            Access::WriteBlocks if !aligned => Err(ErrorKind::InvalidInput.into()),
            _ => self.device()?.write(self.inode, offset as usize, bytes),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.device()?.sync_file(self.inode)
    }

    fn size_bytes(&self) -> io::Result<u64> {
        self.step(|inode| inode.visible.size_bytes as u64)
    }

    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        self.step(|inode| inode.change(Change::Grow { size_bytes: size_bytes as usize }))
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.step(Inode::drop_cache)
    }

    fn read_alignment(&self) -> usize {
        512
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if let Ok(mut device) = self.device() {
            device.inode(self.inode).handles -= 1;
        }
    }
}
