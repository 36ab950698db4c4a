//! One run of a node, with each part stepped as its thread would step it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use consensus::{Bell, Entries, Membership, Moment, NodeId};
use keyspace::Effects;
use node::{Crew, FlashWriter, Host, Node, PeerMessage, ProcessStats, ScriptRunner, Worker};
use parking_lot::Mutex;

use crate::EffectKind;

const FULL_DISK_PERIOD: Duration = Duration::from_millis(100);
const STOP_PERIOD: Duration = Duration::from_millis(5);

/// A thread of the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Sequencer,
    Writer,
    Applier,
    Checkpointer,
    Courier,
    Flash,
    /// Not a thread: it finishes the workers' reads from flash, in any order.
    Device,
    /// It carries out a clean stop.
    Main,
    Scripts,
    Worker(usize),
}

/// The machine, as the node sees it. The clocks stand still within a step.
#[derive(Default)]
pub(crate) struct SimHost {
    pub monotonic_nanos: AtomicU64,
    pub wall_nanos: AtomicU64,
    pub outbox: Mutex<Vec<(NodeId, PeerMessage)>>,
    pub wants_stop: AtomicBool,
    pub replayed: Mutex<Vec<EffectKind>>,
}

impl Host for SimHost {
    fn wall_clock(&self) -> Duration {
        Duration::from_nanos(self.wall_nanos.load(Relaxed))
    }

    fn now(&self) -> Moment {
        Moment(self.monotonic_nanos.load(Relaxed))
    }

    fn send(&self, to: NodeId, message: PeerMessage) {
        self.outbox.lock().push((to, message));
    }

    /// The simulated network finds nodes by their ids.
    fn membership_changed(&self, _: &Membership) {}

    fn request_stop(&self) {
        self.wants_stop.store(true, Relaxed);
    }

    fn process_stats(&self) -> ProcessStats {
        ProcessStats::default()
    }

    fn fill_unguessably(&self, bytes: &mut [u8]) {
        fastrand::Rng::with_seed(self.now().0).fill(bytes);
    }

    fn observe_replay(&self, records: &[&[u8]]) {
        let effects = records.iter().flat_map(|record| Effects::new(record)).flatten();
        self.replayed.lock().extend(effects.map(EffectKind::of));
    }
}

pub(crate) struct Thread {
    pub part: Part,
    pub due: Duration,
    /// Whether `due` already allows for a ring.
    pub is_woken: bool,
    pub stalled_until: Duration,
}

/// The steps of a clean stop. Those that may not succeed end at a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Serving,
    Resigning(Moment),
    Closing(Moment),
    Sealing,
    Stopped,
}

pub(crate) struct Process {
    pub node: Arc<Node>,
    pub host: Arc<SimHost>,
    pub workers: Vec<Worker>,
    pub threads: Vec<Thread>,
    pub stage: Stage,
    /// None with durability off.
    pub entries: Option<Arc<Entries>>,
    crew: Option<Crew>,
    scripts: ScriptRunner,
    flash: Option<FlashWriter>,
    /// Each with its worker.
    reads: Vec<(usize, flash::Read)>,
    /// The index at which its data was last compared.
    pub checked_index: u64,
}

impl Process {
    pub fn new(
        node: Arc<Node>,
        host: Arc<SimHost>,
        stored: Option<(Crew, Arc<Entries>)>,
        now: Duration,
    ) -> Process {
        use Part::*;
        let (crew, entries) = stored.unzip();
        let behind = crew.iter().flat_map(|_| [Sequencer, Writer, Applier, Checkpointer, Courier]);
        let flash = FlashWriter::new(node.clone());
        let tier = flash.iter().flat_map(|_| [Flash, Device]);
        let parts =
            behind.chain(tier).chain([Main, Scripts]).chain((0..node.workers()).map(Worker));
        let thread = |part| Thread { part, due: now, is_woken: true, stalled_until: now };
        Process {
            threads: parts.map(thread).collect(),
            workers: (0..node.workers()).map(|n| node::Worker::new(node.clone(), n)).collect(),
            scripts: ScriptRunner::new(node.clone()),
            flash,
            reads: Vec::new(),
            node,
            host,
            stage: Stage::Serving,
            entries,
            crew,
            checked_index: u64::MAX,
        }
    }

    pub fn is_rung(&self, part: Part) -> bool {
        let bell: &Bell = match (part, &self.crew) {
            (Part::Worker(index), _) => self.workers[index].bell(),
            (Part::Scripts, _) => self.scripts.bell(),
            (Part::Flash, _) => self.flash.as_ref().expect("it has a thread").bell(),
            (Part::Device, _) => return !self.reads.is_empty(),
            (Part::Main, _) | (_, None) => {
                return self.stage == Stage::Serving && self.host.wants_stop.load(Relaxed);
            }
            (Part::Sequencer, Some(crew)) => crew.sequencer.bell(),
            (Part::Writer, Some(crew)) => crew.writer.bell(),
            (Part::Applier, Some(crew)) => crew.applier.bell(),
            (Part::Checkpointer, Some(crew)) => crew.checkpointer.bell(),
            (Part::Courier, Some(crew)) => crew.courier.bell(),
        };
        bell.is_rung()
    }

    /// Gives the time, by the node's clock, that the part waits for its bell.
    pub fn step(&mut self, part: Part) -> consensus::Result<Duration> {
        let again_if = |has_more| if has_more { Duration::ZERO } else { Duration::MAX };
        Ok(match (part, &mut self.crew) {
            (Part::Worker(index), _) => {
                let (wait, queue) = (self.workers[index].step(), self.workers[index].reads());
                self.reads.extend(std::iter::from_fn(|| Some((index, queue.poll_read()?))));
                if queue.has_done() { Duration::ZERO } else { wait }
            }
            (Part::Flash, _) => self.flash.as_mut().expect("it has a thread").step()?,
            (Part::Device, _) => {
                let mut random = fastrand::Rng::with_seed(self.host.now().0);
                for (index, mut read) in self.reads.extract_if(.., |_| random.u8(..4) > 0) {
                    read.perform();
                    self.workers[index].reads().handle_read(read);
                    self.workers[index].bell().ring();
                }
                again_if(!self.reads.is_empty())
            }
            (Part::Scripts, _) => self.scripts.step(),
            (Part::Main, _) | (_, None) => self.advance_stop(),
            (Part::Sequencer, Some(crew)) => crew.sequencer.step()?,
            (Part::Writer, Some(crew)) => match crew.writer.step()? {
                false if crew.writer.is_stalled() => FULL_DISK_PERIOD,
                has_more => again_if(has_more),
            },
            (Part::Applier, Some(crew)) => again_if(crew.applier.step()?),
            (Part::Checkpointer, Some(crew)) => crew.checkpointer.step()?,
            (Part::Courier, Some(crew)) => crew.courier.step()?,
        })
    }

    fn advance_stop(&mut self) -> Duration {
        let (node, now) = (&self.node, self.host.now());
        let view = node.view();
        let is_relieved = view.leader.is_some_and(|leader| leader != node.id())
            || view.membership.voters().count() < 2;
        self.stage = match self.stage {
            Stage::Serving if !self.host.wants_stop.load(Relaxed) => return Duration::MAX,
            Stage::Serving => Stage::Resigning(now + Duration::from_secs(1)),
            Stage::Resigning(end) if is_relieved || now >= end => {
                node.close_connections();
                Stage::Closing(now + Duration::from_secs(1))
            }
            stage @ Stage::Resigning(_) => {
                node.resign();
                stage
            }
            Stage::Closing(end) if now >= end || self.workers.iter().all(Worker::is_finished) => {
                node.seal_log();
                Stage::Sealing
            }
            Stage::Sealing if self.crew.iter().all(|crew| crew.sequencer.is_finished()) => {
                Stage::Stopped
            }
            stage => stage,
        };
        STOP_PERIOD
    }
}
