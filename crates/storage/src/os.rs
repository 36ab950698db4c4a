//! The real file system.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::disk::AlignedBuffer;
use crate::{Access, Disk, Error, File, Result};

/// A directory, locked against other processes for as long as this value lives.
#[derive(Debug)]
pub struct OsDisk {
    path: PathBuf,
    /// The lock is on the directory itself, so no file is left behind and none can be deleted.
    directory: fs::File,
    writable: bool,
}

impl OsDisk {
    /// Opens the directory for writing, and creates it and its parents if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<OsDisk> {
        use rustix::fs::Access as Permission;
        let path = path.as_ref();
        let unwritable = |cause| Error::Unwritable { path: path.to_owned(), cause };
        create_durably(path).map_err(unwritable)?;
        rustix::fs::access(path, Permission::WRITE_OK | Permission::EXEC_OK)
            .map_err(|errno| unwritable(errno.into()))?;
        OsDisk::lock(path, true)
    }

    /// Opens a directory that exists, and refuses every change to it. Readers share their lock,
    /// but exclude a writer, whose files would change under them.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<OsDisk> {
        OsDisk::lock(path.as_ref(), false)
    }

    fn lock(path: &Path, writable: bool) -> Result<OsDisk> {
        let directory = open_directory(path).map_err(|cause| Error::io("open", path, cause))?;
        match if writable { directory.try_lock() } else { directory.try_lock_shared() } {
            Ok(()) => Ok(OsDisk { path: path.to_owned(), directory, writable }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
        }
    }

    fn allow_change(&self) -> io::Result<()> {
        if self.writable { Ok(()) } else { Err(ErrorKind::ReadOnlyFilesystem.into()) }
    }

    fn file(&self, name: &str, access: Access, create: bool) -> io::Result<Box<dyn File>> {
        let write = matches!(access, Access::Write | Access::WriteBlocks);
        if write || create {
            self.allow_change()?;
        }
        let mut options = OpenOptions::new();
        options.read(true).write(write).create_new(create).mode(0o600);
        let file = options.open(self.path.join(name))?;
        let direct = matches!(access, Access::ReadDirect | Access::WriteBlocks);
        let alignment = direct.then(|| cache::bypass(&file)).flatten().unwrap_or(1);
        Ok(Box::new(OsFile { file, alignment }))
    }
}

fn open_directory(path: &Path) -> io::Result<fs::File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Syncs the parent of each directory that it makes, or a power loss could take them all away.
fn create_durably(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => return Err(ErrorKind::NotADirectory.into()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => {}
        Err(cause) => return Err(cause),
    }
    let parent = match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => {
            create_durably(parent)?;
            parent
        }
        _ => Path::new("."),
    };
    // Recursive, so that losing a race to create it is no error.
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    open_directory(parent)?.sync_all()
}

impl Disk for OsDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.file(name, access, true)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        self.file(name, access, false)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.allow_change()?;
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.allow_change()?;
        fs::remove_file(self.path.join(name))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.directory)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

struct OsFile {
    file: fs::File,
    /// Above 1 if the page cache is bypassed, so that reads must be of whole sectors.
    alignment: usize,
}

impl File for OsFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if (offset as usize | buffer.len() | buffer.as_ptr().addr()).is_multiple_of(self.alignment)
        {
            return self.file.read_exact_at(buffer, offset);
        }
        let skipped = (offset % self.alignment as u64) as usize;
        let mut blocks = AlignedBuffer::default();
        let blocks = blocks.take((skipped + buffer.len()).next_multiple_of(self.alignment));
        self.file.read_exact_at(blocks, offset - skipped as u64)?;
        buffer.copy_from_slice(&blocks[skipped..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    /// `fdatasync` on Linux, and `F_FULLFSYNC` on macOS.
    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        if self.size_bytes()? < size_bytes { self.file.set_len(size_bytes) } else { Ok(()) }
    }

    fn drop_cache(&self) -> io::Result<()> {
        cache::drop_clean_pages(&self.file)
    }

    #[cfg(target_os = "linux")]
    fn drop_cache_gently(&self) {
        cache::drop_pages_gently(&self.file);
    }

    fn read_alignment(&self) -> usize {
        self.alignment
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.file.as_fd())
    }
}

#[cfg(target_os = "linux")]
mod cache {
    use std::num::NonZero;
    use std::time::Duration;
    use std::{fs, io, thread};

    use rustix::fs::{Advice, AtFlags, OFlags, StatxFlags};

    use crate::BLOCK_BYTES;

    /// Turns on direct I/O if the file system has it for our block size, and gives its alignment.
    /// On ext4 it saves about a quarter of the CPU time of a 50 KB append.
    pub fn bypass(file: &fs::File) -> Option<usize> {
        // Kernels before 6.1 report no alignment, and none of them needs more than a page.
        let alignment = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
            .map(|it| it.stx_dio_offset_align.max(it.stx_dio_mem_align) as usize)
            .ok()
            .filter(|&bytes| bytes > 0)
            .unwrap_or(BLOCK_BYTES);
        (alignment <= BLOCK_BYTES && rustix::fs::fcntl_setfl(file, OFlags::DIRECT).is_ok())
            .then_some(alignment)
    }

    pub fn drop_clean_pages(file: &fs::File) -> io::Result<()> {
        Ok(rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?)
    }

    pub fn drop_pages_gently(file: &fs::File) {
        /// About a third of a millisecond's work.
        const STEP_BYTES: u64 = 2 << 20;
        const PAUSE: Duration = Duration::from_micros(200);
        for step in 0..file.metadata().map_or(0, |it| it.len() / STEP_BYTES) {
            let _ = rustix::fs::fadvise(
                file,
                step * STEP_BYTES,
                NonZero::new(STEP_BYTES),
                Advice::DontNeed,
            );
            thread::sleep(PAUSE);
        }
    }
}

/// Other systems have neither call, and always go through their cache.
#[cfg(not(target_os = "linux"))]
mod cache {
    use std::{fs, io};

    pub fn bypass(_: &fs::File) -> Option<usize> {
        None
    }

    pub fn drop_clean_pages(_: &fs::File) -> io::Result<()> {
        Ok(())
    }
}
