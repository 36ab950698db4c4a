//! Reads a directory back, without changing it.

use std::sync::Arc;

use super::extents::Extents;
use super::scan::Scan;
use super::{EntryMeta, HardState, Log, LogReader, Options};
use crate::directory::{Directory, Handle};
use crate::manifest::{Manifest, Segment};
use crate::name::{FileNumber, Name};
use crate::{Access, CheckpointId, CheckpointReader, Disk, Error, Result, Warning};

/// What a directory holds. It may not be durable yet, so tell no one of it before
/// [`Recovered::resume`]. The public fields are the caller's to take.
pub struct Recovered {
    pub identity: Vec<u8>,
    /// As last stored. Its `commit` may be below the checkpoint's index.
    pub hard_state: HardState,
    /// Its frame is verified; its blocks are verified as they are read.
    pub checkpoint: Option<CheckpointId>,
    /// Contiguous. With a checkpoint, they start at or before its index + 1 and reach its index.
    pub entries: Vec<EntryMeta>,
    pub warnings: Vec<Warning>,
    directory: Directory,
    /// Brought up to date with the batches that follow what the stored one records.
    manifest: Manifest,
    extents: Extents,
    reader: LogReader,
}

/// Verifies every batch of the log. Gives `None` for a directory with no Holdfast data.
pub fn recover(disk: Arc<dyn Disk>) -> Result<Option<Recovered>> {
    let directory = Directory(disk);
    let Some(manifest) = Manifest::load(&directory)? else { return Ok(None) };
    let mut found = Recovered {
        identity: manifest.identity.clone(),
        hard_state: manifest.hard_state,
        checkpoint: manifest.checkpoint,
        entries: Vec::new(),
        warnings: Vec::new(),
        directory,
        manifest,
        extents: Extents::default(),
        reader: LogReader::default(),
    };
    found.read_segments()?;
    if let Some(id) = found.checkpoint {
        CheckpointReader::open(found.directory.0.clone(), id)?;
        if !continues(&found.entries, id) {
            let path = found.directory.path_of(Name::Checkpoint(id));
            let problem = "the log does not continue from this checkpoint";
            return Err(Error::Damaged { path, offset: 0, problem });
        }
    }
    Ok(Some(found))
}

impl Recovered {
    /// A reader that works at once, and goes on working after `resume`.
    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    /// The bytes that the log's batches take.
    pub fn log_bytes(&self) -> u64 {
        self.manifest.log_bytes()
    }

    /// Makes what was read durable, deletes leftovers, and opens the log for writing. Start no
    /// checkpoint before this: it would be taken for a leftover.
    pub fn resume(self, options: Options) -> Result<Log> {
        Log::resume(self.directory, self.manifest, self.extents, self.reader, options)
    }

    fn read_segments(&mut self) -> Result<()> {
        let mut segments = std::mem::take(&mut self.manifest.segments);
        let last = segments.last().copied();
        let mut open: Option<(FileNumber, Arc<Handle>)> = None;
        for segment in &mut segments {
            let file = match open {
                Some((number, file)) if number == segment.file => file,
                _ => Arc::new(self.directory.open(Name::Log(segment.file), Access::Read)?),
            };
            let sealed = last.is_some_and(|last| last.stamp != segment.stamp);
            segment.end = self.read_segment(&file, *segment, sealed)?;
            self.reader.insert(segment.stamp, file.clone());
            open = Some((segment.file, file));
        }
        self.manifest.segments = segments;
        self.manifest.hard_state = self.hard_state;
        Ok(())
    }

    /// Gives the offset at which the segment's batches end.
    fn read_segment(&mut self, file: &Handle, segment: Segment, sealed: bool) -> Result<u64> {
        let size_bytes = file.size_bytes()?;
        if size_bytes < segment.file_bytes {
            return Err(file.damaged(size_bytes, "the file is cut short"));
        }
        if !sealed {
            // A batch whose sync failed must not be believed and built upon.
            file.drop_cache()?;
        }
        let mut scan = Scan::new(file, segment, sealed);
        let mut offset = segment.start;
        while let Some(batch) = scan.batch_at(offset)? {
            for entry in batch.entries {
                if !replay(&mut self.entries, entry) {
                    return Err(file.damaged(offset, "the log skips an index"));
                }
                self.extents.record(segment.stamp.generation, entry.index..entry.index + 1);
            }
            if offset >= segment.end {
                self.hard_state = batch.hard_state;
            }
            offset = batch.end;
        }
        self.warnings.extend(scan.judge_end(offset)?);
        Ok(offset)
    }
}

/// Puts `entry` in place of any entries from its index on, unless that would leave a gap.
fn replay(entries: &mut Vec<EntryMeta>, entry: EntryMeta) -> bool {
    let kept = entries.first().map_or(0, |first| entry.index.saturating_sub(first.index));
    if kept > entries.len() as u64 || entry.index == u64::MAX {
        return false;
    }
    entries.truncate(kept as usize);
    entries.push(entry);
    true
}

fn continues(entries: &[EntryMeta], checkpoint: CheckpointId) -> bool {
    let Some(first) = entries.first() else { return true };
    match checkpoint.index.checked_sub(first.index) {
        Some(position) => {
            entries.get(position as usize).is_some_and(|it| it.term == checkpoint.term)
        }
        None => first.index - 1 == checkpoint.index,
    }
}
