//! One export or backup, from its order to its last byte.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use consensus::{Checkpoint, Moment};
use keyspace::{Access, Mirroring, Scratch, StripeSet, UnixMillis};
use tracing::warn;
use wire::{Protocol, Reply, encode_request};

use super::blocks::Blocks;
use super::{Cargo, PIPE_BYTES, Pipe};
use crate::dataset::RdbEncoder;
use crate::group::records::Assembler;
use crate::pacing::Pacer;
use crate::{Durability, Node};

const WAITING_PERIOD: Duration = Duration::from_millis(10);
/// A client hears something this often, which also shows when it has gone.
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(200);
/// A client that reads nothing for this long is given up on.
const READER_PATIENCE: Duration = Duration::from_secs(300);
/// About how much one step produces.
const STEP_BYTES: usize = 256 << 10;

type Failure = Box<dyn std::error::Error>;

enum Stage {
    Ordered,
    /// A follower first applies all that was acknowledged before the order.
    CatchingUp {
        ticket: u64,
    },
    Checkpointing {
        ticket: u64,
    },
    /// A file's first bytes depend on whether any hash field has a deadline.
    Surveying {
        checkpoint: Arc<Checkpoint>,
        next_block: usize,
    },
    File {
        blocks: Blocks,
        encoder: Box<RdbEncoder>,
    },
    Base {
        blocks: Blocks,
    },
    Log {
        assembler: Assembler,
    },
    Done,
}

pub(super) struct Shipment {
    cargo: Cargo,
    pipe: Weak<Pipe>,
    stage: Stage,
    pacer: Pacer,
    ordered: Moment,
    last_sent: Moment,
    /// The index of the last entry that was sent, or that a base stands for.
    index: u64,
    /// Ends an RDB file. No client can foresee it, and so put it in a value.
    mark: String,
    is_within_file: bool,
    is_walking: bool,
}

impl Shipment {
    pub fn new(node: &Node, cargo: Cargo, pipe: Weak<Pipe>) -> Shipment {
        let now = node.host.now();
        let mut random = fastrand::Rng::with_seed(node.placement.run_seed.rotate_left(32) ^ now.0);
        Shipment {
            cargo,
            pipe,
            stage: Stage::Ordered,
            pacer: Pacer::default(),
            ordered: now,
            last_sent: now,
            index: node.group.applied.load(SeqCst),
            mark: (0..40).map(|_| random.digit(16)).collect(),
            is_within_file: false,
            is_walking: false,
        }
    }

    /// Whether it is using the keyspace's snapshot.
    pub fn is_walking(&self) -> bool {
        self.is_walking
    }

    pub fn unarchived(&self) -> Option<u64> {
        matches!(self.cargo, Cargo::Backup { follows: true, .. }).then_some(self.index + 1)
    }

    /// Gives the time until its next step, or none once it is over.
    pub fn step(&mut self, node: &Node, is_snapshot_taken: bool) -> Option<Duration> {
        let wait = self.pipe.upgrade().and_then(|pipe| {
            let wait = self.fill(node, &pipe, is_snapshot_taken);
            if wait.is_none() {
                pipe.is_ended.store(true, SeqCst);
                node.notify();
            }
            wait
        });
        if wait.is_none() && self.is_walking {
            node.group.keyspace.cancel_snapshot();
        }
        wait
    }

    fn fill(&mut self, node: &Node, pipe: &Pipe, is_snapshot_taken: bool) -> Option<Duration> {
        let began = node.host.now();
        if let Some(rest) = self.pacer.poll_rest(began) {
            return Some(rest);
        }
        let (quiet, mut out) = (began.since(self.last_sent), Vec::new());
        if pipe.bytes.lock().len() >= PIPE_BYTES {
            return (quiet < READER_PATIENCE).then_some(HEARTBEAT_PERIOD);
        }
        let wait = self.advance(node, is_snapshot_taken, &mut out).unwrap_or_else(|failure| {
            warn!("an export or a backup failed: {failure}");
            if !self.is_within_file {
                Reply::new(&mut out, Protocol::Resp2).error(format!("ERR {failure}"));
            }
            Duration::ZERO
        });
        if out.is_empty() && quiet >= HEARTBEAT_PERIOD && !self.is_within_file {
            match self.cargo {
                Cargo::Rdb { .. } => out.push(b'\n'),
                Cargo::Backup { .. } => encode_request(&mut out, ["idle"]),
            }
        }
        if !out.is_empty() {
            pipe.bytes.lock().append(&mut out);
            self.last_sent = node.host.now();
            node.notify();
        }
        node.record_job("an export or a backup", began);
        match self.stage {
            Stage::Done => None,
            // It has to keep up with the clients' writes.
            Stage::Log { .. } => Some(wait),
            _ => Some(self.pacer.handle_burst(node, began).max(wait)),
        }
    }

    /// Gives the time to wait. After a failure the stage is [`Stage::Done`].
    fn advance(
        &mut self,
        node: &Node,
        is_snapshot_taken: bool,
        out: &mut Vec<u8>,
    ) -> Result<Duration, Failure> {
        let (group, mut wait) = (&node.group, Duration::ZERO);
        let mut stay = |stage| {
            wait = WAITING_PERIOD;
            stage
        };
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Ordered | Stage::Checkpointing { .. }
                if group.keyspace.mirroring() == Mirroring::Filling =>
            {
                return Err("a full copy from another server is replacing the data".into());
            }
            Stage::Ordered if node.durability != Durability::Off => {
                self.resume_or_begin(node, out)?
            }
            Stage::Ordered if is_snapshot_taken => stay(Stage::Ordered),
            Stage::Ordered => self.begin_walk(node, out),
            stage @ Stage::CatchingUp { ticket } => {
                let patience = Duration::from_millis(node.settings().leader_wait_millis.into());
                if group.is_serving() || group.readable_ticket.load(SeqCst) >= ticket {
                    Stage::Checkpointing { ticket: group.checkpoints.request() }
                } else if node.host.now().since(self.ordered) > patience {
                    return Err("this node has no leader, or is too far behind it".into());
                } else {
                    stay(stage)
                }
            }
            stage @ Stage::Checkpointing { ticket } => match group.checkpoints.report() {
                report if report.ticket < ticket => stay(stage),
                report => {
                    report.failure.map_or(Ok(()), Err)?;
                    self.begin_checkpoint(node, out)?
                }
            },
            Stage::Surveying { checkpoint, next_block } => {
                let mut block = Vec::new();
                let is_there = checkpoint.file.read_block(next_block, &mut block)?;
                if is_there && !keyspace::has_field_deadlines(&block, group.keyspace.flash())? {
                    Stage::Surveying { checkpoint, next_block: next_block + 1 }
                } else {
                    let time = checkpoint.time;
                    self.begin_file(node, Blocks::stored(checkpoint), is_there, time, out)
                }
            }
            Stage::File { mut blocks, mut encoder } => match blocks.next(&group.keyspace)? {
                Some(block) => {
                    *out = encoder.add(&block)?;
                    Stage::File { blocks, encoder }
                }
                None => {
                    *out = [&encoder.finish(), self.mark.as_bytes()].concat();
                    Stage::Done
                }
            },
            Stage::Base { mut blocks } => match blocks.next(&group.keyspace)? {
                Some(block) => {
                    encode_request(out, [b"block", &block[..]]);
                    Stage::Base { blocks }
                }
                None => {
                    encode_request(out, ["end"]);
                    let log = self.unarchived().map(|_| Assembler::default());
                    log.map_or(Stage::Done, |assembler| Stage::Log { assembler })
                }
            },
            stage @ Stage::Log { .. } if self.index >= group.applied.load(SeqCst) => stay(stage),
            Stage::Log { mut assembler } => {
                self.send_entries(node, &mut assembler, out)?;
                Stage::Log { assembler }
            }
            Stage::Done => Stage::Done,
        };
        Ok(wait)
    }

    fn resume_or_begin(&mut self, node: &Node, out: &mut Vec<u8>) -> Result<Stage, Failure> {
        let entries = node.shipping.entries.get().ok_or("the log is not open")?;
        if let Cargo::Backup { after: Some(after), follows: true } = self.cargo
            && (after >= self.index || entries.records(after + 1)?.is_some())
        {
            self.index = after;
            encode_request(out, ["resume"]);
            return Ok(Stage::Log { assembler: Assembler::default() });
        }
        let ticket = node.group.read_ticket.fetch_add(1, SeqCst) + 1;
        node.group.inputs.bell.ring();
        Ok(Stage::CatchingUp { ticket })
    }

    fn begin_walk(&mut self, node: &Node, out: &mut Vec<u8>) -> Stage {
        let mut scratch = Scratch::new(0);
        let mut db = node.group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut scratch);
        db.begin_snapshot();
        self.is_walking = true;
        match self.cargo {
            Cargo::Rdb { .. } => {
                self.begin_file(node, Blocks::walked(), db.has_field_deadlines(), db.now(), out)
            }
            Cargo::Backup { .. } => self.begin_base(node, Blocks::walked(), db.now(), out),
        }
    }

    fn begin_checkpoint(&mut self, node: &Node, out: &mut Vec<u8>) -> Result<Stage, Failure> {
        let checkpoint = node.shipping.entries.get().and_then(|entries| entries.checkpoint());
        let checkpoint = checkpoint.ok_or("there is no checkpoint")?;
        let (blocks, time) = (Blocks::stored(checkpoint.clone()), checkpoint.time);
        self.index = checkpoint.position().index;
        Ok(match self.cargo {
            Cargo::Rdb { is_functions_only: true, .. } => {
                self.begin_file(node, blocks, false, time, out)
            }
            Cargo::Rdb { .. } => Stage::Surveying { checkpoint, next_block: 0 },
            Cargo::Backup { .. } => self.begin_base(node, blocks, time, out),
        })
    }

    fn begin_file(
        &mut self,
        node: &Node,
        blocks: Blocks,
        has_field_deadlines: bool,
        time: UnixMillis,
        out: &mut Vec<u8>,
    ) -> Stage {
        let Cargo::Rdb { dialect, is_functions_only, answers_psync } = self.cargo else {
            unreachable!("only an RDB shipment is a file")
        };
        if answers_psync {
            out.extend(
                format!("+FULLRESYNC {:040x} 0\r\n", node.placement.identity.cluster.0).bytes(),
            );
        }
        out.extend(format!("$EOF:{}\r\n", self.mark).bytes());
        self.is_within_file = true;
        let dialect = (has_field_deadlines && !is_functions_only).then_some(dialect);
        let encoder = RdbEncoder::new(dialect, *node.group.keyspace.seed(), time);
        let encoder = if is_functions_only { encoder.functions_only() } else { encoder };
        Stage::File { blocks, encoder: Box::new(encoder) }
    }

    fn begin_base(
        &self,
        node: &Node,
        blocks: Blocks,
        time: UnixMillis,
        out: &mut Vec<u8>,
    ) -> Stage {
        encode_request(out, ["base", &node.log_id(), &self.index.to_string(), &time.0.to_string()]);
        Stage::Base { blocks }
    }

    fn send_entries(
        &mut self,
        node: &Node,
        assembler: &mut Assembler,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let entries = node.shipping.entries.get().ok_or("the log is not open")?;
        while self.index < node.group.applied.load(SeqCst) && out.len() < STEP_BYTES {
            let found = entries.records(self.index + 1)?;
            let (term, entry) = found.ok_or("the backup fell behind, and the log was trimmed")?;
            self.index += 1;
            if let Some(whole) = assembler.add(term, entry)? {
                encode_request(out, [b"log", self.index.to_string().as_bytes(), &whole]);
            }
        }
        Ok(())
    }
}
