//! The state behind a simulated disk: its directory, its files and its armed faults.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use fastrand::Rng;

use super::SyncKind;
use super::inode::{Change, Inode};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InodeId(pub u64);

/// One atomic change to the directory: a creation, a removal, or with both names, a rename.
#[derive(Clone)]
pub struct Relink {
    pub inode: InodeId,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, InodeId>) {
        if let Some(from) = self.from.as_ref().filter(|&it| names.get(it) == Some(&self.inode)) {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.inode);
        }
    }
}

#[derive(Clone)]
pub struct Device {
    pub rng: Rng,
    pub inodes: BTreeMap<InodeId, Inode>,
    pub inodes_made: u64,
    pub names: BTreeMap<String, InodeId>,
    durable_names: BTreeMap<String, InodeId>,
    unsynced: Vec<Relink>,
    /// Counts crashes. A handle from before one is dead, as its process is.
    pub boot: u64,
    pub steps: u64,
    pub fuse_step: Option<u64>,
    pub capacity_bytes: Option<u64>,
    pub fail_next_sync: bool,
    pub skipped_syncs: Vec<SyncKind>,
}

impl Device {
    pub fn new(seed: u64) -> Device {
        Device {
            rng: Rng::with_seed(seed),
            inodes: BTreeMap::new(),
            inodes_made: 0,
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced: Vec::new(),
            boot: 0,
            steps: 0,
            fuse_step: None,
            capacity_bytes: None,
            fail_next_sync: false,
            skipped_syncs: Vec::new(),
        }
    }

    /// Counts one I/O call, which fails if the fuse has blown.
    pub fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.has_blown() { Err(io::Error::other("simulated I/O failure")) } else { Ok(()) }
    }

    pub fn has_blown(&self) -> bool {
        self.fuse_step.is_some_and(|fuse_step| self.steps > fuse_step)
    }

    pub fn find(&self, name: &str) -> io::Result<InodeId> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub fn inode(&mut self, id: InodeId) -> &mut Inode {
        self.inodes.get_mut(&id).expect("an inode lives while a name or a handle refers to it")
    }

    pub fn relink(&mut self, relink: Relink) {
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }

    pub fn write(&mut self, id: InodeId, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut outcome = self.step();
        let mut count = match self.fuse_step {
            _ if outcome.is_ok() => bytes.len(),
            // The write that the fuse interrupts gets part of the way.
            Some(step) if step + 1 == self.steps => self.rng.u64(..=bytes.len() as u64) as usize,
            _ => 0,
        };
        if self.capacity_bytes.is_some() {
            let reach = self.free_bytes().saturating_add(self.inode(id).visible.data.len() as u64);
            let room = reach.saturating_sub(offset as u64);
            if room < count as u64 {
                count = room as usize;
                outcome = outcome.and(Err(ErrorKind::StorageFull.into()));
            }
        }
        if count > 0 {
            self.inode(id).change(Change::Write { offset, bytes: bytes[..count].to_vec() });
        }
        outcome
    }

    pub fn sync_file(&mut self, id: InodeId) -> io::Result<()> {
        self.step()?;
        if std::mem::take(&mut self.fail_next_sync) {
            let mut rng = self.rng.fork();
            self.inode(id).fail_sync(&mut rng);
            return Err(io::Error::other("simulated sync failure"));
        }
        if self.inode(id).kind.is_none_or(|kind| !self.skipped_syncs.contains(&kind)) {
            self.inode(id).sync();
        }
        Ok(())
    }

    pub fn sync_directory(&mut self) -> io::Result<()> {
        self.step()?;
        if std::mem::take(&mut self.fail_next_sync) {
            return Err(io::Error::other("simulated sync failure"));
        }
        if !self.skipped_syncs.contains(&SyncKind::Directory) {
            self.unsynced.drain(..).for_each(|relink| relink.apply(&mut self.durable_names));
            self.free_orphans();
        }
        Ok(())
    }

    pub fn used_bytes(&self) -> u64 {
        let held = |(id, inode): &(&InodeId, &Inode)| {
            inode.handles > 0 || self.names.values().any(|named| named == *id)
        };
        self.inodes.iter().filter(held).map(|(_, inode)| inode.visible.data.len() as u64).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        const UNLIMITED_BYTES: u64 = 1 << 50;
        self.capacity_bytes.map_or(UNLIMITED_BYTES, |it| it.saturating_sub(self.used_bytes()))
    }

    pub fn kill(&mut self) {
        self.boot += 1;
        self.fuse_step = None;
        self.inodes.values_mut().for_each(|inode| inode.handles = 0);
    }

    pub fn lose_power(&mut self) {
        self.kill();
        for relink in self.unsynced.drain(..) {
            if self.rng.bool() {
                relink.apply(&mut self.durable_names);
            }
        }
        self.names = self.durable_names.clone();
        self.free_orphans();
        self.inodes.values_mut().for_each(|inode| inode.lose_power(&mut self.rng));
    }

    /// Only when no change to the directory is unsynced, so that none can bring a file back.
    fn free_orphans(&mut self) {
        self.inodes.retain(|id, it| it.handles > 0 || self.names.values().any(|named| named == id));
    }
}
