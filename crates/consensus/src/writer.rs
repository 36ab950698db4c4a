//! Writes the log. Everything that arrives during one sync shares the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use raft::GetEntriesContext;
use storage::{CheckpointId, Entry, Garbage, HardState, Location, Log};

use crate::courier::Errand;
use crate::probe::{self, Path};
use crate::{Bell, Checkpoint, Identity, Mailbox, Position, Result};

/// Bounds one write's buffer and the wait for its sync.
const MAX_BATCH_BYTES: usize = 8 << 20;

pub(crate) enum Job {
    /// `ticket` comes back in [`Event::Synced`].
    Append {
        ticket: u64,
        entries: Vec<Entry>,
        hard_state: HardState,
    },
    Reset {
        checkpoint: Arc<Checkpoint>,
        hard_state: HardState,
    },
    Adopt {
        checkpoint: Arc<Checkpoint>,
        keep_from: u64,
    },
    Discard(CheckpointId),
    ReleaseSpares,
    SetIdentity(Identity),
}

/// Finished disk work, for [`crate::Replica::handle_disk`].
pub struct DiskEvent(pub(crate) Event);

pub(crate) enum Event {
    Synced {
        ticket: u64,
        written: Vec<(Position, Location)>,
    },
    Adopted {
        checkpoint: Arc<Checkpoint>,
        first_index: u64,
    },
    Fetched {
        first: u64,
        entries: Vec<(u64, Bytes)>,
        context: GetEntriesContext,
    },
    ChunkRead {
        to: crate::NodeId,
        checkpoint: CheckpointId,
        offset: u64,
        /// None if a segment is damaged.
        data: Option<Bytes>,
    },
    /// The copy of the offered checkpoint now has this many bytes.
    ChunkStored {
        offered: CheckpointId,
        bytes: u64,
    },
    Downloaded {
        offered: CheckpointId,
        copy: Arc<Checkpoint>,
    },
}

pub(crate) type Report = Arc<dyn Fn(DiskEvent) + Send + Sync>;

/// Figures that the writer keeps current.
#[derive(Default)]
pub struct DiskUse {
    /// The log's present size.
    pub log_bytes: AtomicU64,
    /// What was in the log at the start, and all that has been appended since.
    pub written_bytes: AtomicU64,
    pub syncs: AtomicU64,
    /// Whether a write is waiting for space.
    pub is_full: AtomicBool,
}

pub struct LogWriter {
    log: Log,
    /// The one that the manifest names. Its segments must stay until the manifest names another.
    current: Option<Arc<Checkpoint>>,
    jobs: Arc<Mailbox<Job>>,
    queue: VecDeque<Job>,
    errands: Arc<Mailbox<Errand>>,
    report: Report,
    usage: Arc<DiskUse>,
}

impl LogWriter {
    pub(crate) fn new(
        log: Log,
        current: Option<Arc<Checkpoint>>,
        jobs: Arc<Mailbox<Job>>,
        errands: Arc<Mailbox<Errand>>,
        report: Report,
        usage: Arc<DiskUse>,
    ) -> LogWriter {
        usage.log_bytes.store(log.bytes(), Ordering::Relaxed);
        usage.written_bytes.store(log.bytes(), Ordering::Relaxed);
        LogWriter { log, current, jobs, queue: VecDeque::new(), errands, report, usage }
    }

    pub fn bell(&self) -> &Bell {
        &self.jobs.bell
    }

    /// Whether a job is waiting for disk space, so that [`LogWriter::step`] is due again shortly.
    pub fn is_stalled(&self) -> bool {
        self.usage.is_full.load(Ordering::Relaxed)
    }

    /// Does one job, and says whether it did. After an error the node must stop.
    pub fn step(&mut self) -> Result<bool> {
        self.queue.extend(self.jobs.take());
        let Some(job) = self.next_job() else { return Ok(false) };
        let result = self.run(&job);
        let is_full = result.as_ref().is_err_and(storage::Error::is_full);
        self.usage.is_full.store(is_full, Ordering::Relaxed);
        self.usage.log_bytes.store(self.log.bytes(), Ordering::Relaxed);
        if is_full {
            probe::reach(Path::LogWriteRefused);
            self.queue.push_front(job);
            self.make_room()?;
            return Ok(false);
        }
        result?;
        Ok(true)
    }

    /// The next job, with the appends that follow an append merged into it.
    fn next_job(&mut self) -> Option<Job> {
        let mut job = self.queue.pop_front()?;
        if let Job::Append { ticket, entries, hard_state } = &mut job {
            let size = |entries: &[Entry]| entries.iter().map(|e| e.data.len()).sum::<usize>();
            let mut bytes = size(entries);
            let is_append = |job: &mut Job| matches!(job, Job::Append { .. });
            while bytes < MAX_BATCH_BYTES
                && let Some(Job::Append { ticket: later, entries: more, hard_state: newer }) =
                    self.queue.pop_front_if(is_append)
            {
                if let Some(first) = more.first() {
                    entries.truncate(entries.partition_point(|entry| entry.index < first.index));
                }
                bytes += size(&more);
                entries.extend(more);
                (*ticket, *hard_state) = (later, newer);
            }
        }
        Some(job)
    }

    fn run(&mut self, job: &Job) -> storage::Result<()> {
        match *job {
            Job::Append { ticket, ref entries, hard_state } => {
                let before = self.log.bytes();
                let locations = self.log.append(entries, hard_state)?;
                self.usage.written_bytes.fetch_add(self.log.bytes() - before, Ordering::Relaxed);
                self.usage.syncs.fetch_add(1, Ordering::Relaxed);
                let positions = entries.iter().map(|e| Position { index: e.index, term: e.term });
                let written = positions.zip(locations).collect();
                (self.report)(DiskEvent(Event::Synced { ticket, written }));
            }
            Job::Reset { ref checkpoint, hard_state } => {
                let garbage = self.log.reset_to(checkpoint.file.id(), hard_state)?;
                self.replace_checkpoint(checkpoint, garbage);
            }
            Job::Adopt { ref checkpoint, keep_from } => {
                let adopted = self.log.adopt(checkpoint.file.id(), keep_from)?;
                self.replace_checkpoint(checkpoint, adopted.garbage);
                let (checkpoint, first_index) = (checkpoint.clone(), adopted.first_index);
                (self.report)(DiskEvent(Event::Adopted { checkpoint, first_index }));
            }
            Job::Discard(checkpoint) => {
                self.errands.send(Errand::Remove(self.log.discard(checkpoint)))
            }
            Job::ReleaseSpares => self.errands.send(Errand::Remove(self.log.release_spares())),
            Job::SetIdentity(ref identity) => self.log.set_identity(identity.encode())?,
        }
        Ok(())
    }

    fn replace_checkpoint(&mut self, checkpoint: &Arc<Checkpoint>, garbage: Garbage) {
        self.errands.send(Errand::Remove(garbage));
        let replaced = self.current.replace(checkpoint.clone());
        replaced.into_iter().for_each(|old| self.errands.send(Errand::Release(old)));
    }

    /// Lets a checkpoint that would trim the log pass the appends that wait for its space.
    fn make_room(&mut self) -> Result {
        let Some(at) = self.queue.iter().position(|job| matches!(job, Job::Adopt { .. })) else {
            return Ok(());
        };
        let Job::Adopt { checkpoint, .. } = &self.queue[at] else { return Ok(()) };
        let is_later = |job: &Job| match job {
            Job::Append { entries, .. } => {
                entries.iter().all(|e| e.index > checkpoint.position().index)
            }
            _ => false,
        };
        if at > 0 && self.queue.iter().take(at).all(is_later) {
            let job = Job::Adopt { checkpoint: checkpoint.clone(), keep_from: u64::MAX };
            match self.run(&job) {
                Ok(()) => drop(self.queue.remove(at)),
                Err(error) if error.is_full() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
