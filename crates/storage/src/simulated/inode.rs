//! One simulated file: what programs see, and what the device holds.

use fastrand::Rng;

use super::SyncKind;

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub struct Content {
    /// Up to the last byte written. Beyond it the file is a hole, which takes no space.
    pub data: Vec<u8>,
    pub size_bytes: usize,
}

#[derive(Clone)]
pub enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    Grow { size_bytes: usize },
}

impl Content {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        if self.data.len() < end {
            self.data.resize(end, 0);
        }
        self.data[offset..end].copy_from_slice(bytes);
        self.size_bytes = self.size_bytes.max(end);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, bytes } => self.write(*offset, bytes),
            Change::Grow { size_bytes } => self.size_bytes = self.size_bytes.max(*size_bytes),
        }
    }

    fn apply_some_sectors(&mut self, change: &Change, rng: &mut Rng) {
        let Change::Write { offset, bytes } = change else {
            if rng.bool() {
                self.apply(change);
            }
            return;
        };
        // The size is metadata, and may reach the device without the data.
        if rng.bool() {
            self.size_bytes = self.size_bytes.max(offset + bytes.len());
        }
        let lost_one_in = rng.u8(2..16);
        let mut done = 0;
        while done < bytes.len() {
            let count = (SECTOR_BYTES - (offset + done) % SECTOR_BYTES).min(bytes.len() - done);
            if rng.u8(..lost_one_in) != 0 {
                self.write(offset + done, &bytes[done..][..count]);
            }
            done += count;
        }
    }

    /// Says whether the file has that many bytes.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> bool {
        let written = self.data.get(offset..).unwrap_or_default();
        let (head, hole) = buffer.split_at_mut(written.len().min(buffer.len()));
        head.copy_from_slice(&written[..head.len()]);
        hole.fill(0);
        offset.saturating_add(buffer.len()) <= self.size_bytes
    }

    fn flip(&mut self, offset: usize, mask: u8) {
        let mut byte = [0];
        if self.read(offset, &mut byte) {
            self.write(offset, &[byte[0] ^ mask]);
        }
    }
}

#[derive(Clone, Default)]
pub struct Inode {
    pub visible: Content,
    durable: Content,
    dirty: Vec<Change>,
    /// Whether `visible` shows changes that a failed sync has dropped.
    cache_lies: bool,
    pub handles: usize,
    /// `None` for a file that is not ours.
    pub kind: Option<SyncKind>,
}

impl Inode {
    pub fn new(kind: Option<SyncKind>) -> Inode {
        Inode { kind, ..Inode::default() }
    }

    pub fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.dirty.push(change);
    }

    pub fn sync(&mut self) {
        self.dirty.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// As on Linux, the data stays readable, but no later sync writes it. A change of size is
    /// in the journal, and still goes out.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        for write in self.dirty.extract_if(.., |change| matches!(change, Change::Write { .. })) {
            self.durable.apply_some_sectors(&write, rng);
            self.cache_lies = true;
        }
    }

    pub fn drop_cache(&mut self) {
        if std::mem::take(&mut self.cache_lies) {
            self.visible.data.clone_from(&self.durable.data);
            self.dirty.iter().for_each(|change| self.visible.apply(change));
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        if self.dirty.is_empty() && !self.cache_lies {
            return;
        }
        rng.shuffle(&mut self.dirty);
        for change in self.dirty.drain(..) {
            match rng.u8(..3) {
                0 => {}
                1 => self.durable.apply(&change),
                _ => self.durable.apply_some_sectors(&change, rng),
            }
        }
        self.visible = self.durable.clone();
        self.cache_lies = false;
    }

    pub fn flip(&mut self, offset: usize, mask: u8) {
        self.visible.flip(offset, mask);
        self.durable.flip(offset, mask);
    }
}
