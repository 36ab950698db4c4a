//! Writes checkpoints while the node serves, and watches the disk's free space.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use consensus::{Bell, Checkpoint, Entries, Error, Moment, Position, Result};
use flash::{Flash, Pins};
use keyspace::{Access, STRIPES, Scratch, Seq, SnapshotSlice, StripeSet, UnixMillis};
use parking_lot::Mutex;
use storage::{CheckpointId, CheckpointWriter, Disk};
use tracing::{debug, warn};

use super::Input;
use super::allowance::Allowance;
use crate::Node;
use crate::feed::Cut;
use crate::pacing::Pacer;

const IDLE_PERIOD: Duration = Duration::from_millis(100);
const WAITING_PERIOD: Duration = Duration::from_millis(2);
/// A checkpoint is written in short bursts, so that a worker on the same core never waits long.
const BURST_STRIPES: usize = 4;
const BURST_PAUSE: Duration = Duration::from_micros(200);
const RETRY_PERIOD: Duration = Duration::from_secs(5);
/// Left free beyond a checkpoint's size, for the log of deletions and of the writes under way.
const SPARE_BYTES: u64 = 8 << 20;
/// What a checkpoint takes to say where a value on flash is.
const ADDRESS_BYTES: u64 = 20;

/// What became of the last checkpoint.
#[derive(Clone, Default)]
pub(crate) struct Report {
    /// It was begun after the request with this ticket.
    pub ticket: u64,
    pub failure: Option<String>,
    pub last_success: UnixMillis,
    pub successes: u64,
    /// Of the last one that was written here.
    pub cut: Option<(CheckpointId, Arc<Cut>)>,
}

/// The checkpointer, as other parts see it.
#[derive(Default)]
pub(crate) struct Checkpoints {
    bell: Bell,
    last_ticket: AtomicU64,
    report: Mutex<Report>,
    cut: Mutex<Option<(Seq, Position)>>,
    is_space_short: AtomicBool,
    pub(super) allowance: Allowance,
    /// How many had succeeded when a new one was last suggested, plus one.
    suggested: AtomicU64,
}

impl Checkpoints {
    /// Asks for a checkpoint of the data as it is now or later. [`Report::ticket`] reaches the
    /// ticket once there is one.
    pub fn request(&self) -> u64 {
        let ticket = self.last_ticket.fetch_add(1, SeqCst) + 1;
        self.bell.ring();
        ticket
    }

    pub fn request_unless_under_way(&self) {
        if !self.is_under_way() {
            self.request();
        }
    }

    /// Asks for a successor to the current checkpoint, unless one is under way or has just failed.
    pub fn suggest(&self) {
        let next = self.report.lock().successes + 1;
        if self.suggested.swap(next, SeqCst) != next {
            self.bell.ring();
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.report.lock().ticket < self.last_ticket.load(SeqCst)
    }

    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }

    pub(super) fn is_space_short(&self) -> bool {
        self.is_space_short.load(SeqCst)
    }

    pub(super) fn cut_committed(&self, seq: Seq, position: Position) {
        *self.cut.lock() = Some((seq, position));
        self.bell.ring();
    }
}

enum Stage {
    Idle,
    /// A leader's snapshot includes records that have no position until they commit.
    Positioning(Seq),
    Writing {
        position: Position,
        file: CheckpointWriter,
        pins: Pins,
        stripes_left: VecDeque<usize>,
    },
    /// Waiting for the log to make it current, or a peer's that is no older.
    Adopting {
        index: u64,
        replaced: Option<CheckpointId>,
    },
}

pub struct Checkpointer {
    node: Arc<Node>,
    disk: Arc<dyn Disk>,
    flash: Arc<Flash>,
    entries: Arc<Entries>,
    random: fastrand::Rng,
    scratch: Scratch,
    stage: Stage,
    pacer: Pacer,
    /// Of the checkpoint under way, as they were when it began.
    ticket: u64,
    time: UnixMillis,
    cut: Option<Arc<Cut>>,
    written_bytes_at_start: u64,
    offered_bytes_at_start: u64,
    /// How much log had been written when the current checkpoint began.
    written_bytes_at_checkpoint: u64,
    /// Whether the current one has left the log that the change feed would keep.
    has_heeded_feed: bool,
    /// Of the log and of flash.
    written_bytes_at_look: u64,
    next_look: Moment,
    retry_at: Moment,
}

impl Checkpointer {
    pub(crate) fn new(node: Arc<Node>, disk: Arc<dyn Disk>, entries: Arc<Entries>) -> Checkpointer {
        node.group.checkpoints.report.lock().last_success = node.wall_clock();
        Checkpointer {
            random: fastrand::Rng::with_seed(!node.placement.run_seed),
            flash: node.group.flash.clone().expect("a node with a disk has flash"),
            node,
            disk,
            entries,
            scratch: Scratch::new(0),
            stage: Stage::Idle,
            pacer: Pacer::default(),
            ticket: 0,
            time: UnixMillis(0),
            cut: None,
            written_bytes_at_start: 0,
            offered_bytes_at_start: 0,
            written_bytes_at_checkpoint: 0,
            has_heeded_feed: false,
            written_bytes_at_look: u64::MAX,
            next_look: Moment::PAST,
            retry_at: Moment::PAST,
        }
    }

    pub fn bell(&self) -> &Bell {
        &self.node.group.checkpoints.bell
    }

    /// Gives the time to wait for the bell before the next step. After an error the node must stop.
    pub fn step(&mut self) -> Result<Duration> {
        self.bell().reset();
        let now = self.node.host.now();
        if now >= self.next_look {
            self.next_look = now + IDLE_PERIOD;
            self.look_at_disk(now);
        }
        let checkpoints = &self.node.group.checkpoints;
        let is_suggested = checkpoints.suggested.load(SeqCst) > checkpoints.report.lock().successes;
        if is_suggested && now >= self.retry_at {
            checkpoints.request_unless_under_way();
        }
        if let Some(rest) = self.pacer.poll_rest(now) {
            return Ok(rest);
        }
        let stage = std::mem::replace(&mut self.stage, Stage::Idle);
        match self.advance(stage) {
            Ok(stage) => self.stage = stage,
            // The log still has everything, so only a failed sync, which may have lost other
            // files' data too, is worth stopping for.
            Err(Error::Storage(error)) if !matches!(error, storage::Error::Sync { .. }) => {
                warn!("a checkpoint failed: {error}");
                self.node.group.keyspace.cancel_snapshot();
                self.retry_at = now + RETRY_PERIOD;
                self.conclude(Some(error.to_string()));
            }
            Err(error) => return Err(error),
        }
        if matches!(self.stage, Stage::Writing { .. }) {
            self.node.record_job("a checkpoint", now);
        }
        let is_behind = self.allow_writes();
        Ok(match self.stage {
            Stage::Writing { .. } if is_behind && !self.flash.is_busy() => Duration::ZERO,
            // Then writes are refused until it is done.
            Stage::Writing { .. } if self.node.group.is_disk_full() => BURST_PAUSE,
            Stage::Writing { .. } => self.pacer.handle_burst(&self.node, now).max(BURST_PAUSE),
            Stage::Adopting { .. } => WAITING_PERIOD,
            Stage::Idle | Stage::Positioning(_) => self.next_look.since(now),
        })
    }

    /// Lets writes go as far as the checkpoint has earned, and says whether they are nearly there.
    fn allow_writes(&self) -> bool {
        let (group, was_held) = (&self.node.group, self.node.group.outruns_checkpoint());
        let (allowance, lead_bytes) =
            (&group.checkpoints.allowance, self.node.settings().checkpoint_log_size.0 / 4);
        match &self.stage {
            Stage::Writing { file, .. } if self.writes_back() => {
                let put_bytes = self.flash.stats().offered_bytes - self.offered_bytes_at_start;
                allowance.grant(self.written_bytes_at_start + lead_bytes, put_bytes + file.bytes());
            }
            _ => allowance.lift(),
        }
        if was_held && !group.outruns_checkpoint() {
            self.node.notify();
        }
        allowance.left_bytes(&group.disk_use) < lead_bytes / 2
    }

    fn advance(&mut self, stage: Stage) -> Result<Stage> {
        let node = self.node.clone();
        let group = &node.group;
        match stage {
            Stage::Idle if group.repair.is_under_way() => Ok(stage),
            Stage::Writing { .. } if group.repair.is_under_way() => {
                group.keyspace.cancel_snapshot();
                Ok(Stage::Idle)
            }
            Stage::Idle if group.checkpoints.is_under_way() && node.is_loaded() => self.begin(),
            Stage::Positioning(seq) => {
                let cut = group.checkpoints.cut.lock().take_if(|(committed, _)| *committed == seq);
                match cut {
                    Some((_, position)) => self.create_file(position),
                    None if group.gate.passage().is_lost(seq) => {
                        group.keyspace.cancel_snapshot();
                        Ok(Stage::Idle)
                    }
                    None => Ok(stage),
                }
            }
            Stage::Writing { position, file, pins, stripes_left } if stripes_left.is_empty() => {
                let summary =
                    Checkpoint::summary(&self.entries.membership_at(position.index)?, self.time);
                if !pins.is_empty() {
                    self.flash.sync()?;
                }
                let id = file.finish_with(&pins.segments(), &summary)?;
                let checkpoint = Checkpoint::open(self.disk.clone(), &self.flash, id)?;
                let replaced = self.entries.checkpoint().map(|current| current.file.id());
                debug!(
                    "wrote a checkpoint of {} bytes at index {}",
                    checkpoint.file.bytes(),
                    id.index
                );
                group.checkpoints.report.lock().cut = self.cut.take().map(|cut| (id, cut));
                // Writes come before readers of old changes.
                self.has_heeded_feed = !group.is_disk_full();
                let claims = if self.has_heeded_feed { node.feed_claims() } else { Vec::new() };
                group.inputs.send(Input::Checkpoint(Arc::new(checkpoint), claims));
                Ok(Stage::Adopting { index: id.index, replaced })
            }
            Stage::Writing { position, mut file, mut pins, mut stripes_left } => {
                let (mut slice, mut blocks) = (SnapshotSlice::default(), 0usize);
                slice.writes_back = self.writes_back();
                for _ in 0..BURST_STRIPES {
                    let Some(stripe) = stripes_left.pop_front() else { break };
                    if !group.keyspace.snapshot_step(stripe, &mut slice) {
                        stripes_left.push_back(stripe);
                    }
                    slice.drain(&mut pins, |block| {
                        // A big value comes whole, and makes many bursts.
                        blocks += 1;
                        if blocks.is_multiple_of(BURST_STRIPES + 1) {
                            node.host.give_way(BURST_PAUSE);
                        }
                        file.block(stripe as u16, block)
                    })?;
                }
                Ok(Stage::Writing { position, file, pins, stripes_left })
            }
            Stage::Adopting { index, replaced } => {
                let current = self.entries.checkpoint().map(|current| current.file.id());
                let least = index + u64::from(current == replaced);
                if current.is_none_or(|current| current.index < least) {
                    return Ok(stage);
                }
                self.written_bytes_at_checkpoint = self.written_bytes_at_start;
                self.conclude(None);
                Ok(Stage::Idle)
            }
            Stage::Idle => Ok(stage),
        }
    }

    /// Whether values go to flash, for the checkpoint to refer to. A cache admits only some there, and
    /// flash may itself be waiting for this checkpoint to let go of segments.
    fn writes_back(&self) -> bool {
        self.node.group.keyspace.is_tiered()
            && self.node.settings().maxmemory_policy.eviction().is_none()
            && !self.flash.is_full()
            && !self.flash.needs().is_short
    }

    /// Stays idle if the keyspace is at no position just now.
    fn begin(&mut self) -> Result<Stage> {
        let group = &self.node.group;
        self.ticket = group.checkpoints.last_ticket.load(SeqCst);
        self.written_bytes_at_start = group.disk_use.written_bytes.load(SeqCst);
        self.offered_bytes_at_start = self.flash.stats().offered_bytes;
        let mut db = group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut self.scratch);
        (self.time, self.cut) = (db.now(), Some(Arc::new(Cut::of(&self.node, &mut db))));
        if group.is_serving() {
            db.begin_snapshot();
            let seq = group.journal.cut(self.time);
            group.inputs.bell.ring();
            return Ok(Stage::Positioning(seq));
        }
        let exact = *group.exact_position.lock();
        let Some(position) = exact.filter(|_| !group.is_reloading.load(SeqCst)) else {
            return Ok(Stage::Idle);
        };
        db.begin_snapshot();
        drop(db);
        self.create_file(position)
    }

    fn create_file(&mut self, position: Position) -> Result<Stage> {
        let id =
            CheckpointId { index: position.index, term: position.term, nonce: self.random.u64(..) };
        let file = CheckpointWriter::create(self.disk.clone(), id)?;
        Ok(Stage::Writing {
            position,
            file,
            pins: Pins::default(),
            stripes_left: (0..STRIPES).collect(),
        })
    }

    fn conclude(&self, failure: Option<String>) {
        let mut report = self.node.group.checkpoints.report.lock();
        if failure.is_none() {
            report.last_success = self.node.wall_clock();
            report.successes += 1;
        }
        (report.ticket, report.failure) = (self.ticket, failure);
        drop(report);
        self.node.notify();
    }

    /// Keeps room for one checkpoint free, and asks for one when the log has grown enough.
    fn look_at_disk(&mut self, now: Moment) {
        let group = &self.node.group;
        let written = group.disk_use.written_bytes.load(SeqCst);
        let flash = self.flash.stats();
        let all_written = written + flash.written_bytes;
        let recent_bytes = all_written
            .saturating_sub(std::mem::replace(&mut self.written_bytes_at_look, all_written));
        let in_hand = if let Stage::Writing { file, .. } = &self.stage { file.bytes() } else { 0 };
        let data_bytes = group.keyspace.used_bytes() as u64 + ADDRESS_BYTES * flash.extents;
        let needed = data_bytes.saturating_sub(in_hand)
            + flash.unwritten_bytes
            + SPARE_BYTES
            + 2 * recent_bytes;
        // If the space cannot be read, a write that finds none is still refused.
        let free = self.disk.free_bytes().unwrap_or(u64::MAX);
        let is_short = free < needed;
        match (group.checkpoints.is_space_short.swap(is_short, SeqCst), is_short) {
            (false, true) => {
                warn!("refusing writes: {free} bytes of disk are free, and {needed} are needed")
            }
            (true, false) => warn!("taking writes again: {free} bytes of disk are free"),
            _ => {}
        }
        self.flash.set_disk_short(is_short);
        if is_short {
            group.inputs.send(Input::SpaceIsShort);
        }
        let last_bytes = self.entries.checkpoint().map_or(0, |last| last.file.bytes());
        let usual = self.node.settings().checkpoint_log_size.0.max(2 * last_bytes);
        let grown = written - self.written_bytes_at_checkpoint;
        let kept_bytes = group.disk_use.log_bytes.load(SeqCst).saturating_sub(grown);
        let would_free = grown + last_bytes > data_bytes.min(last_bytes) + SPARE_BYTES / 8
            || (self.has_heeded_feed && kept_bytes > SPARE_BYTES);
        if now >= self.retry_at && (grown >= usual || (group.is_disk_full() && would_free)) {
            group.checkpoints.request_unless_under_way();
        }
    }
}
