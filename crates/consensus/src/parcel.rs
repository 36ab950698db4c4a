//! A checkpoint and its flash segments as one run of bytes, for sending to a peer.
//!
//! Without segments that is the file alone. With them it is a label that gives the file's size, the
//! file, and each segment in the order in which the file lists them.

use std::collections::VecDeque;
use std::sync::Arc;

use flash::{Flash, IncomingSegment, Pins};
use storage::{Attachment, CheckpointId, Disk, IncomingCheckpoint};

use crate::{Checkpoint, Result};

/// No checkpoint begins like this. A wrong size after it fails the file's own checks.
const MARK: &[u8; 8] = b"HOLDFSTP";

/// Why a parcel cannot be read.
pub(crate) enum Unsent {
    /// The node cannot go on with its checkpoint's file in this state.
    File(storage::Error),
    /// The store of segments knows of it, and another checkpoint may do without that one.
    Segment,
}

impl Checkpoint {
    pub(crate) fn parcel_bytes(&self) -> u64 {
        let segments: u64 = self.file.attachments().iter().map(|it| it.bytes).sum();
        self.label().len() as u64 + self.file.bytes() + segments
    }

    /// Gives up to `bytes` from `offset`.
    ///
    /// They go out raw. If they were damaged the receiver would refuse them and ask again without
    /// end, so each file is verified here as its first byte is read.
    pub(crate) fn read_parcel(
        &self,
        flash: &Flash,
        offset: u64,
        bytes: usize,
    ) -> std::result::Result<Vec<u8>, Unsent> {
        let mut data =
            vec![0; self.parcel_bytes().saturating_sub(offset).min(bytes as u64) as usize];
        let mut span = Span { skipped: offset, rest: &mut data };
        let label = self.label();
        if let Some((at, piece)) = span.take(label.len() as u64) {
            piece.copy_from_slice(&label[at as usize..][..piece.len()]);
        }
        if let Some((at, piece)) = span.take(self.file.bytes()) {
            if at == 0 {
                self.file.verify().map_err(Unsent::File)?;
            }
            self.file.read_raw(at, piece).map_err(Unsent::File)?;
        }
        for &segment in self.file.attachments() {
            if let Some((at, piece)) = span.take(segment.bytes) {
                if at == 0 {
                    flash.verify(segment).or(Err(Unsent::Segment))?;
                }
                flash.read_raw(segment.id, at, piece).or(Err(Unsent::Segment))?;
            }
        }
        Ok(data)
    }

    fn label(&self) -> Vec<u8> {
        match self.file.attachments() {
            [] => Vec::new(),
            _ => [*MARK, self.file.bytes().to_le_bytes()].concat(),
        }
    }
}

/// A buffer that is filled from files that lie end to end, after so many of their bytes.
struct Span<'a> {
    skipped: u64,
    rest: &'a mut [u8],
}

impl<'a> Span<'a> {
    /// Passes the next file. Gives the offset within it and the memory to fill, if any is its.
    fn take(&mut self, file_bytes: u64) -> Option<(u64, &'a mut [u8])> {
        let offset = self.skipped.min(file_bytes);
        self.skipped -= offset;
        let bytes = (file_bytes - offset).min(self.rest.len() as u64) as usize;
        self.rest.split_off_mut(..bytes).filter(|_| bytes > 0).map(|piece| (offset, piece))
    }
}

/// A copy of a peer's parcel, as it arrives. Dropping it unfinished gives up all of its files.
pub(crate) struct IncomingParcel {
    disk: Arc<dyn Disk>,
    flash: Arc<Flash>,
    file: IncomingCheckpoint,
    file_bytes: u64,
    /// Known once the file is whole.
    segments_left: VecDeque<Attachment>,
    segment: Option<IncomingSegment>,
    pins: Pins,
    /// How much has arrived: the offset from which the sender should go on.
    pub bytes: u64,
}

impl IncomingParcel {
    pub fn create(
        disk: Arc<dyn Disk>,
        flash: Arc<Flash>,
        id: CheckpointId,
        total_bytes: u64,
    ) -> storage::Result<IncomingParcel> {
        Ok(IncomingParcel {
            file: IncomingCheckpoint::create(disk.clone(), id)?,
            disk,
            flash,
            file_bytes: total_bytes,
            segments_left: VecDeque::new(),
            segment: None,
            pins: Pins::default(),
            bytes: 0,
        })
    }

    /// After an error the copy is of no use.
    pub fn append(&mut self, mut data: &[u8]) -> storage::Result<()> {
        let label = data.strip_prefix(MARK).and_then(<[u8]>::split_first_chunk);
        let is_first = self.bytes == 0;
        self.bytes += data.len() as u64;
        if let Some((file_bytes, rest)) = label.filter(|_| is_first) {
            (self.file_bytes, data) = (u64::from_le_bytes(*file_bytes), rest);
        }
        let mut take = |most: u64| data.split_off(..most.min(data.len() as u64) as usize);
        if self.file.bytes() < self.file_bytes {
            self.file.append(take(self.file_bytes - self.file.bytes()).unwrap_or_default())?;
            if self.file.bytes() == self.file_bytes {
                self.segments_left = self.file.attachments()?.into();
            }
        }
        loop {
            let begin = |next| IncomingSegment::create(self.flash.clone(), next);
            let next = self.segment.take().map(Ok);
            let Some(segment) = next.or_else(|| self.segments_left.pop_front().map(begin)) else {
                return Ok(());
            };
            let mut segment = segment?;
            segment.append(take(segment.missing_bytes()).unwrap_or_default())?;
            if segment.missing_bytes() > 0 {
                self.segment = Some(segment);
                return Ok(());
            }
            segment.finish(&mut self.pins)?;
        }
    }

    /// Verifies the file, and makes it and the segments' names durable.
    pub fn finish(mut self) -> Result<Checkpoint> {
        // One that is cut short says so.
        self.segment.take().map(|segment| segment.finish(&mut self.pins)).transpose()?;
        Checkpoint::open(self.disk, &self.flash, self.file.finish()?)
    }
}
