//! Slow disk work that must not hold up the log: reading old entries for a member that lags,
//! sending and receiving checkpoints, and deleting files.

use std::sync::Arc;

use bytes::Bytes;
use flash::Flash;
use raft::GetEntriesContext;
use storage::{CheckpointId, Disk, Garbage};
use tracing::warn;

use crate::parcel::{IncomingParcel, Unsent};
use crate::probe::{self, Path};
use crate::writer::{DiskEvent, Event, Report};
use crate::{Bell, Checkpoint, Entries, Error, Mailbox, NodeId, Result};

pub(crate) enum Errand {
    Fetch {
        first: u64,
        most_bytes: usize,
        context: GetEntriesContext,
    },
    ReadChunk {
        to: NodeId,
        checkpoint: Arc<Checkpoint>,
        offset: u64,
        bytes: usize,
    },
    StoreChunk {
        offered: CheckpointId,
        total_bytes: u64,
        offset: u64,
        data: Bytes,
    },
    AbandonDownload,
    Remove(Garbage),
    /// Closing the last handle of a deleted file frees its blocks, which takes time.
    Release(Arc<Checkpoint>),
}

pub struct Courier {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) flash: Arc<Flash>,
    pub(crate) entries: Arc<Entries>,
    pub(crate) errands: Arc<Mailbox<Errand>>,
    pub(crate) report: Report,
    pub(crate) random: fastrand::Rng,
    /// The checkpoint as its sender calls it, and the copy so far.
    pub(crate) download: Option<(CheckpointId, IncomingParcel)>,
}

impl Courier {
    pub fn bell(&self) -> &Bell {
        &self.errands.bell
    }

    /// Runs the errands that are waiting. After an error the node must stop.
    pub fn step(&mut self) -> Result {
        for errand in self.errands.take() {
            if let Some(event) = self.run(errand)? {
                (self.report)(DiskEvent(event));
            }
        }
        Ok(())
    }

    fn run(&mut self, errand: Errand) -> Result<Option<Event>> {
        match errand {
            Errand::Fetch { first, most_bytes, context } => {
                probe::reach(Path::EntriesReadFromDisk);
                let (mut entries, mut bytes) = (Vec::new(), 0);
                while bytes < most_bytes
                    && let Some((term, data)) =
                        self.entries.records(first + entries.len() as u64)?
                {
                    bytes += data.len().max(most_bytes.div_ceil(1024));
                    entries.push((term, data));
                }
                return Ok(Some(Event::Fetched { first, entries, context }));
            }
            Errand::ReadChunk { to, checkpoint, offset, bytes } => {
                probe::reach(Path::ChunkRead);
                let data = match checkpoint.read_parcel(&self.flash, offset, bytes) {
                    Ok(data) => Some(data.into()),
                    Err(Unsent::Segment) => None,
                    Err(Unsent::File(error)) => return Err(error.into()),
                };
                let checkpoint = checkpoint.file.id();
                return Ok(Some(Event::ChunkRead { to, checkpoint, offset, data }));
            }
            Errand::StoreChunk { offered, total_bytes, offset, data } => {
                return match self.store(offered, total_bytes, offset, &data) {
                    Err(Error::Storage(error)) if error.is_full() || error.is_damage() => {
                        warn!("fetching a checkpoint starts again: {error}");
                        self.download = None;
                        Ok(Some(Event::ChunkStored { offered, bytes: 0 }))
                    }
                    other => other.map(Some),
                };
            }
            Errand::AbandonDownload => self.download = None,
            Errand::Remove(garbage) => garbage.remove()?,
            Errand::Release(held) => {
                Arc::into_inner(held).into_iter().for_each(|last| last.file.retire())
            }
        }
        Ok(None)
    }

    fn store(
        &mut self,
        offered: CheckpointId,
        total: u64,
        offset: u64,
        data: &[u8],
    ) -> Result<Event> {
        let mut copy = match self.download.take() {
            Some((source, copy)) if source == offered => copy,
            _ => {
                let id = CheckpointId { nonce: self.random.u64(..), ..offered };
                IncomingParcel::create(self.disk.clone(), self.flash.clone(), id, total)?
            }
        };
        if copy.bytes == offset {
            copy.append(data)?;
        }
        let bytes = copy.bytes;
        if bytes < total {
            self.download = Some((offered, copy));
            return Ok(Event::ChunkStored { offered, bytes });
        }
        let copy = Arc::new(copy.finish()?);
        if !copy.pins.is_empty() {
            probe::reach(Path::SegmentsReceived);
        }
        Ok(Event::Downloaded { offered, copy })
    }
}
