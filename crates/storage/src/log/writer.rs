//! Appends to the log, and makes every change to the set of live files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{io, mem};

use super::extents::Extents;
use super::{Entry, HardState, Location, LogReader, MAX_ENTRY_BYTES, Options, batch};
use crate::directory::{Directory, Garbage, Handle};
use crate::disk::AlignedBuffer;
use crate::manifest::{Manifest, Segment, Stamp};
use crate::name::{FileNumber, Name};
use crate::{Access, BLOCK_BYTES, CheckpointId, Disk, Error, Result};

/// The writing end of the log. Whatever a method did is durable once it returns.
///
/// After [`Error::Full`] the log is as before and may be used again, though a crash before the
/// next change may bring back the refused batch, whole. After any other error it is poisoned.
pub struct Log {
    directory: Directory,
    options: Options,
    /// As stored, but with the hard state and the last segment's end kept up to date.
    manifest: Manifest,
    extents: Extents,
    reader: LogReader,
    /// The last segment's file. Absent only until the first segment is made.
    active: Option<Arc<Handle>>,
    spares: Vec<FileNumber>,
    /// Never goes back, so that no new file takes the name of garbage that awaits removal.
    last_file: FileNumber,
    buffer: AlignedBuffer,
    /// If the last segment's file is new: the offset from which it has no blocks yet.
    hole_offset: Option<u64>,
    /// Whether a write that failed for lack of space may have left a whole batch past the end.
    refused_batch: bool,
    poisoned: bool,
}

/// The outcome of [`Log::adopt`].
#[must_use = "the garbage takes space until it is removed"]
pub struct Adopted {
    /// The first index that can still be read; with no entries, the checkpoint's index + 1.
    pub first_index: u64,
    pub garbage: Garbage,
}

impl Log {
    /// Starts a log in a directory for which [`recover`](super::recover) gave `None`.
    pub fn create(disk: Arc<dyn Disk>, identity: Vec<u8>, options: Options) -> Result<Log> {
        let directory = Directory(disk);
        if Manifest::load(&directory)?.is_some() {
            let path = directory.path_of(Name::Manifest);
            return Err(Error::io("create", &path, io::ErrorKind::AlreadyExists.into()));
        }
        let manifest = Manifest { identity, ..Manifest::default() };
        manifest.store(&directory)?;
        Log::resume(directory, manifest, Extents::default(), LogReader::default(), options)
    }

    pub(super) fn resume(
        directory: Directory,
        manifest: Manifest,
        extents: Extents,
        reader: LogReader,
        options: Options,
    ) -> Result<Log> {
        let segment_bytes = options.segment_bytes.max(1).next_multiple_of(BLOCK_BYTES as u64);
        let mut log = Log {
            directory,
            options: Options { segment_bytes, ..options },
            manifest,
            extents,
            reader,
            active: None,
            spares: Vec::new(),
            last_file: FileNumber(0),
            buffer: AlignedBuffer::default(),
            hole_offset: None,
            refused_batch: false,
            poisoned: false,
        };
        // After a kill, the manifest that was read may not be the one that a power loss would
        // leave. Nothing can be called a leftover until it is.
        log.directory.sync()?;
        log.clear_leftovers()?;
        log.guarded(Log::reopen)?;
        Ok(log)
    }

    /// Stores `entries` and `hard_state` as one atomic batch, with one write and one sync.
    ///
    /// Entries replace any that are stored from their first index on. A batch with no entries
    /// still vouches for the one before it, whose damage is then no longer taken for a torn write.
    ///
    /// # Panics
    /// If the entries leave a gap, reach into the checkpoint, or exceed [`MAX_ENTRY_BYTES`].
    pub fn append(&mut self, entries: &[Entry], hard_state: HardState) -> Result<Vec<Location>> {
        if let Some(first) = entries.first() {
            assert!(self.last_index().is_none_or(|last| first.index <= last + 1), "gap in the log");
            let checkpoint = self.manifest.checkpoint;
            assert!(checkpoint.is_none_or(|it| first.index > it.index), "rewrites the checkpoint");
            assert!(entries.is_sorted_by(|a, b| a.index + 1 == b.index), "gap in the batch");
            assert!(entries.iter().all(|it| it.data.len() <= MAX_ENTRY_BYTES), "oversized entry");
        }
        self.guarded(|log| log.write_batch(entries, hard_state))
    }

    pub fn set_identity(&mut self, identity: Vec<u8>) -> Result<()> {
        self.guarded(|log| {
            log.shut_out_refused_batch()?;
            log.commit(Manifest { identity: identity.clone(), ..log.manifest.clone() })
        })
    }

    /// Makes a finished checkpoint current, and trims the segments that are wholly below both
    /// `keep_from_index` and the checkpoint's index + 1.
    ///
    /// # Panics
    /// If the checkpoint is ahead of this log (append its entry first), or behind the current one.
    pub fn adopt(&mut self, checkpoint: CheckpointId, keep_from_index: u64) -> Result<Adopted> {
        assert!(checkpoint.index <= self.last_index().unwrap_or(0), "checkpoint ahead of the log");
        assert!(self.checkpoint().is_none_or(|it| it.index <= checkpoint.index), "old checkpoint");
        let needed = self.extents.generation_from(keep_from_index.min(checkpoint.index + 1));
        let oldest = needed.unwrap_or(self.last_segment().stamp.generation);
        let garbage = self.guarded(|log| {
            log.shut_out_refused_batch()?;
            let mut next = Manifest { checkpoint: Some(checkpoint), ..log.manifest.clone() };
            next.segments.retain(|segment| segment.stamp.generation >= oldest);
            log.commit_and_trim(next)
        })?;
        let first_index = self.extents.first_index().unwrap_or(checkpoint.index + 1);
        Ok(Adopted { first_index, garbage })
    }

    /// Atomically replaces the checkpoint and every entry by a finished checkpoint.
    pub fn reset_to(&mut self, checkpoint: CheckpointId, hard_state: HardState) -> Result<Garbage> {
        self.guarded(|log| {
            let segment = log.segment_after_last();
            let garbage = log.commit_and_trim(Manifest {
                identity: log.manifest.identity.clone(),
                hard_state,
                checkpoint: Some(checkpoint),
                segments: vec![segment],
            })?;
            log.reader.insert(segment.stamp, log.active_file());
            Ok(garbage)
        })
    }

    /// Gives up a finished checkpoint that will not be adopted. The current one is never given up.
    pub fn discard(&self, checkpoint: CheckpointId) -> Garbage {
        // A poisoned log does not know which manifest is on disk.
        let unused = !self.poisoned && self.checkpoint() != Some(checkpoint);
        self.garbage(unused.then_some(Name::Checkpoint(checkpoint)))
    }

    /// Gives up the files that were kept for reuse, to make room for something else.
    pub fn release_spares(&mut self) -> Garbage {
        let spares = mem::take(&mut self.spares);
        self.garbage(spares.into_iter().map(Name::Log))
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    pub fn checkpoint(&self) -> Option<CheckpointId> {
        self.manifest.checkpoint
    }

    pub fn hard_state(&self) -> HardState {
        self.manifest.hard_state
    }

    /// The index of the last entry, or with no entries, of the checkpoint.
    pub fn last_index(&self) -> Option<u64> {
        self.extents.last_index().or(self.manifest.checkpoint.map(|it| it.index))
    }

    /// The bytes that the batches of live segments take.
    pub fn bytes(&self) -> u64 {
        self.manifest.log_bytes()
    }

    /// Runs a change that is safe to repeat after `Full`, with the spares' space if need be.
    fn guarded<T>(&mut self, mut change: impl FnMut(&mut Log) -> Result<T>) -> Result<T> {
        if self.poisoned {
            return Err(Error::Poisoned { path: self.directory.0.path().to_owned() });
        }
        let mut result = change(self);
        if result.as_ref().is_err_and(Error::is_full) && !self.spares.is_empty() {
            result = self.release_spares().remove().and_then(|()| change(self));
        }
        self.poisoned = result.as_ref().is_err_and(|error| !error.is_full());
        result
    }

    fn write_batch(&mut self, entries: &[Entry], hard_state: HardState) -> Result<Vec<Location>> {
        let batch_bytes = batch::size_bytes(entries);
        if self.last_segment().end + batch_bytes as u64 > self.last_segment().file_bytes {
            self.roll(batch_bytes as u64)?;
        }
        let (Segment { stamp, end, .. }, file) = (self.last_segment(), self.active_file());
        let zero_bytes = self.zeros_ahead(end + batch_bytes as u64, batch_bytes as u64);
        let bytes = self.buffer.take(batch_bytes + zero_bytes);
        let locations = batch::encode(entries, hard_state, stamp, end, &mut bytes[..batch_bytes]);
        bytes[batch_bytes..].fill(0);
        self.refused_batch = true;
        // If the zeros find no space, the next attempt goes without them.
        let hole_offset = self.hole_offset.take();
        file.write_at(bytes, end)?;
        self.hole_offset = hole_offset.map(|offset| offset.max(end + bytes.len() as u64));
        file.sync()?;
        self.refused_batch = false;
        self.manifest.hard_state = hard_state;
        self.manifest.segments.last_mut().expect("an open log has a segment").end +=
            batch_bytes as u64;
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            self.extents.record(stamp.generation, first.index..last.index + 1);
        }
        Ok(locations)
    }

    /// Seals the last segment and starts one in another file, with room for `batch_bytes`.
    fn roll(&mut self, batch_bytes: u64) -> Result<()> {
        let is_new = self.spares.is_empty();
        let file = match self.spares.last() {
            Some(&spare) => self.directory.open(Name::Log(spare), Access::WriteBlocks)?,
            None => {
                self.last_file.0 += 1;
                let file = self.directory.create(Name::Log(self.last_file), Access::WriteBlocks)?;
                // A spare until the manifest names it, so that `Full` does not leak it.
                self.spares.push(self.last_file);
                self.directory.sync()?;
                file
            }
        };
        let file_bytes = self.options.segment_bytes.max(batch_bytes);
        file.grow_to(file_bytes)?;
        file.sync()?;
        let number = self.spares.pop().expect("the file is the last spare");
        let segment =
            Segment { file: number, file_bytes, stamp: self.next_stamp(), start: 0, end: 0 };
        let begun = self.begin(segment, Arc::new(file));
        // After any other failure the manifest on disk may name the file.
        if begun.as_ref().is_err_and(Error::is_full) {
            self.spares.push(number);
        }
        self.hole_offset = (is_new && begun.is_ok()).then_some(0);
        begun
    }

    /// How many zeros to write after a batch that ends at `end`.
    ///
    /// A write that needs new blocks makes its sync wait for the file system's journal, which about
    /// doubles its cost. Giving a new file its blocks in stretches leaves most batches overwrites.
    fn zeros_ahead(&self, end: u64, batch_bytes: u64) -> usize {
        let stretch = (self.options.segment_bytes / 64).min(end);
        let is_worthwhile =
            self.hole_offset.is_some_and(|hole| end > hole) && stretch >= 4 * batch_bytes;
        let bytes =
            if is_worthwhile { stretch.min(self.last_segment().file_bytes - end) } else { 0 };
        bytes as usize / BLOCK_BYTES * BLOCK_BYTES
    }

    /// Seals what recovery found, and goes on in the same file under a new stamp, so that no
    /// remnant of a torn batch can ever be taken for part of the log.
    fn reopen(&mut self) -> Result<()> {
        let Some(last) = self.manifest.segments.last() else { return self.roll(0) };
        let file = self.directory.open(Name::Log(last.file), Access::WriteBlocks)?;
        file.sync()?;
        self.begin(self.segment_after_last(), Arc::new(file))
    }

    /// A refused batch must not come back on top of a later change, which it might contradict.
    fn shut_out_refused_batch(&mut self) -> Result<()> {
        if !self.refused_batch {
            return Ok(());
        }
        self.begin(self.segment_after_last(), self.active_file())
    }

    fn begin(&mut self, segment: Segment, file: Arc<Handle>) -> Result<()> {
        let mut next = self.manifest.clone();
        // Restarts with no write between them add nothing to the manifest.
        let unused =
            next.segments.pop_if(|last| last.file == segment.file && last.start == last.end);
        next.segments.push(segment);
        self.commit(next)?;
        if let Some(unused) = unused {
            self.reader.forget(unused.stamp);
        }
        self.active = Some(file);
        self.refused_batch = false;
        self.reader.insert(segment.stamp, self.active_file());
        Ok(())
    }

    fn commit(&mut self, next: Manifest) -> Result<()> {
        next.store(&self.directory)?;
        self.manifest = next;
        Ok(())
    }

    /// Commits a manifest that drops the oldest segments, and sorts out the files that it frees.
    fn commit_and_trim(&mut self, next: Manifest) -> Result<Garbage> {
        let spare_limit = self.spare_limit()?;
        let previous = self.manifest.clone();
        self.commit(next)?;
        let oldest = self.manifest.segments[0];
        self.extents.forget_before(oldest.stamp.generation);
        let mut freed = BTreeSet::new();
        for segment in previous.segments {
            if segment.stamp.generation < oldest.stamp.generation {
                self.reader.forget(segment.stamp);
                freed.extend(
                    (segment.file != oldest.file).then_some((segment.file, segment.file_bytes)),
                );
            }
        }
        let replaced = previous.checkpoint.filter(|&id| self.checkpoint() != Some(id));
        let mut names = Vec::from_iter(replaced.map(Name::Checkpoint));
        for (file, file_bytes) in freed {
            if file_bytes > self.options.segment_bytes {
                names.push(Name::Log(file));
            } else {
                self.spares.push(file);
            }
        }
        names.extend(self.spares.drain(spare_limit.min(self.spares.len())..).map(Name::Log));
        Ok(self.garbage(names))
    }

    fn clear_leftovers(&mut self) -> Result<()> {
        let spare_limit = self.spare_limit()?;
        for name in self.directory.our_names()? {
            if let Name::Log(file) = name {
                self.last_file = self.last_file.max(file);
            }
            match name {
                _ if self.manifest.refers_to(name) => {}
                Name::Log(file) if self.spares.len() < spare_limit => self.spares.push(file),
                _ => self.directory.remove(name)?,
            }
        }
        Ok(())
    }

    /// Spares may take no more space than is left free.
    fn spare_limit(&self) -> Result<usize> {
        let affordable = self.directory.free_bytes()? / self.options.segment_bytes;
        Ok(affordable.min(self.options.spare_files as u64) as usize)
    }

    fn segment_after_last(&self) -> Segment {
        let last = self.last_segment();
        Segment { stamp: self.next_stamp(), start: last.end, ..last }
    }

    fn next_stamp(&self) -> Stamp {
        let generation = self.manifest.segments.last().map_or(1, |it| it.stamp.generation + 1);
        let salt = fastrand::Rng::with_seed(self.options.seed.wrapping_add(generation)).u64(1..);
        Stamp { generation, salt }
    }

    fn last_segment(&self) -> Segment {
        *self.manifest.segments.last().expect("an open log has a segment")
    }

    fn active_file(&self) -> Arc<Handle> {
        self.active.clone().expect("an open log has a segment")
    }

    fn garbage(&self, names: impl IntoIterator<Item = Name>) -> Garbage {
        Garbage { directory: self.directory.clone(), names: names.into_iter().collect() }
    }
}
