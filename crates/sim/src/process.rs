//! One run of the server, with each part stepped as its thread would step it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use consensus::{Entries, Membership, Moment, NodeId};
use keyspace::Effects;
use node::{Crew, Handover, Host, Node, Opened, PeerMessage, ProcessStats, Steward, Worker};
use parking_lot::Mutex;

use crate::EffectKind;
use crate::member::{Member, again_if};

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
    Steward,
    Mover,
}

/// The machine, as the node sees it. The clocks stand still within a step.
#[derive(Default)]
pub(crate) struct SimHost {
    pub monotonic_nanos: AtomicU64,
    pub wall_nanos: AtomicU64,
    pub outbox: Mutex<Vec<(NodeId, PeerMessage)>>,
    pub wants_stop: AtomicBool,
    pub replayed: Mutex<Vec<EffectKind>>,
    pub handovers: Mutex<Vec<Handover>>,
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

    fn observe_handover(&self, handover: &Handover) {
        self.handovers.lock().push(handover.clone());
    }
}

pub(crate) struct Thread {
    /// Its place among the process's members. The root has the threads that they share.
    pub member: usize,
    pub part: Part,
    pub due: Duration,
    /// Whether `due` already allows for a ring.
    pub is_woken: bool,
    pub stalled_until: Duration,
}

impl Thread {
    fn new(member: usize, part: Part, now: Duration) -> Thread {
        Thread { member, part, due: now, is_woken: true, stalled_until: now }
    }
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
    /// Its root.
    pub node: Arc<Node>,
    pub host: Arc<SimHost>,
    /// The root is the first.
    pub members: Vec<Member>,
    pub workers: Vec<Worker>,
    pub threads: Vec<Thread>,
    pub stage: Stage,
    /// The root's. None with durability off.
    pub entries: Option<Arc<Entries>>,
    steward: Option<Steward>,
    /// Each with its worker.
    reads: Vec<(usize, flash::Read)>,
}

impl Process {
    pub fn new(
        node: Arc<Node>,
        host: Arc<SimHost>,
        stored: Option<(Crew, Arc<Entries>)>,
        steward: Option<Steward>,
        now: Duration,
    ) -> Process {
        let (crew, entries) = stored.unzip();
        let root = Member::new(node.clone(), crew);
        let parts = (root.parts().chain(root.flash.iter().map(|_| Part::Device)))
            .chain([Part::Main])
            .chain((0..node.workers()).map(Part::Worker))
            .chain(steward.iter().map(|_| Part::Steward));
        let mut process = Process {
            threads: parts.map(|part| Thread::new(0, part, now)).collect(),
            workers: (0..node.workers()).map(|n| Worker::new(node.clone(), n)).collect(),
            members: vec![root],
            reads: Vec::new(),
            node,
            host,
            stage: Stage::Serving,
            entries,
            steward,
        };
        process.follow_steward(now);
        process
    }

    /// Starts the threads of the members that have been opened, and ends those of the retired.
    pub fn follow_steward(&mut self, now: Duration) {
        let Some(steward) = &mut self.steward else { return };
        while let Some(Opened { node, crew, .. }) = steward.poll_opened() {
            if self.stage == Stage::Sealing {
                node.seal_log();
            }
            let (at, member) = (self.members.len(), Member::new(node, Some(crew)));
            self.threads.extend(member.parts().map(|part| Thread::new(at, part, now)));
            self.members.push(member);
        }
        while let Some(at) = self.members.iter().position(|member| member.node.is_retired()) {
            self.members.remove(at);
            self.threads.retain(|thread| thread.member != at);
            self.threads.iter_mut().filter(|it| it.member > at).for_each(|it| it.member -= 1);
        }
    }

    #[inline]
    pub fn is_rung(&self, member: usize, part: Part) -> bool {
        match part {
            Part::Worker(index) => self.workers[index].bell().is_rung(),
            Part::Device => !self.reads.is_empty(),
            Part::Main => self.stage == Stage::Serving && self.host.wants_stop.load(Relaxed),
            Part::Steward => self.steward.as_ref().is_some_and(|it| it.bell().is_rung()),
            _ => self.members[member].bell(part).is_rung(),
        }
    }

    /// Gives the time, by the node's clock, that the part waits for its bell.
    pub fn step(&mut self, member: usize, part: Part) -> consensus::Result<Duration> {
        Ok(match part {
            Part::Worker(index) => {
                let (wait, queue) = (self.workers[index].step(), self.workers[index].reads());
                self.reads.extend(std::iter::from_fn(|| Some((index, queue.poll_read()?))));
                if queue.has_done() { Duration::ZERO } else { wait }
            }
            Part::Device => {
                let mut random = fastrand::Rng::with_seed(self.host.now().0);
                for (index, mut read) in self.reads.extract_if(.., |_| random.u8(..4) > 0) {
                    read.perform();
                    self.workers[index].reads().handle_read(read);
                    self.workers[index].bell().ring();
                }
                again_if(!self.reads.is_empty())
            }
            Part::Main => self.advance_stop(),
            Part::Steward => self.steward.as_mut().expect("it has a thread").step()?,
            _ => {
                let member = &mut self.members[member];
                let handle =
                    |error, node: &Node| node.handle_failure(error).map(|()| Duration::MAX);
                member.step(part).or_else(|error| handle(error, &member.node))?
            }
        })
    }

    fn advance_stop(&mut self) -> Duration {
        let (members, now) = (&self.members, self.host.now());
        let mut crews = members.iter().filter_map(|member| member.crew.as_ref());
        self.stage = match self.stage {
            Stage::Serving if !self.host.wants_stop.load(Relaxed) => return Duration::MAX,
            Stage::Serving => Stage::Resigning(now + Duration::from_secs(1)),
            Stage::Resigning(end) if now >= end || members.iter().all(Member::is_relieved) => {
                self.node.close_connections();
                Stage::Closing(now + Duration::from_secs(1))
            }
            stage @ Stage::Resigning(_) => {
                members.iter().filter(|it| !it.is_relieved()).for_each(|it| it.node.resign());
                stage
            }
            Stage::Closing(end) if now >= end || self.workers.iter().all(Worker::is_finished) => {
                members.iter().for_each(|member| member.node.seal_log());
                Stage::Sealing
            }
            Stage::Sealing if crews.all(|crew| crew.sequencer.is_finished()) => Stage::Stopped,
            stage => stage,
        };
        STOP_PERIOD
    }
}
