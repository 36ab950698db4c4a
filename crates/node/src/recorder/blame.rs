//! Lays a trace over the timelines, to find what each of its waits was behind.

use std::time::Duration;

use super::timeline::{Shares, Span, Window};
use super::{Cause, DEEP_REQUESTS, Kind, Reason, Recorder, SLOW, Stage, Trace};
use crate::{Durability, Node};

pub(super) struct Blame {
    pub stage: Stage,
    pub cause: Cause,
    pub time: Duration,
}

struct Inquiry<'a> {
    node: &'a Node,
    recorder: &'a Recorder,
    thread: usize,
    trace: &'a Trace,
    window: Window,
    blames: Vec<Blame>,
}

/// `thread` is the one that the trace was made on.
pub(super) fn blame(node: &Node, thread: usize, trace: &Trace) -> Vec<Blame> {
    let (recorder, window) = (&node.recorder, trace.watch.lap());
    let mut inquiry = Inquiry { node, recorder, thread, trace, window, blames: Vec::new() };
    for (reason, nanos) in trace.watch.times.iter().filter(|&(_, nanos)| nanos > 0) {
        if trace.watch.age() >= SLOW || reason == Reason::Flash {
            inquiry.explain(reason, Duration::from_nanos(nanos));
        }
    }
    inquiry.blames
}

impl Inquiry<'_> {
    fn explain(&mut self, reason: Reason, time: Duration) {
        let stage = reason.stage();
        let time = match reason {
            Reason::Socket | Reason::Queue | Reason::Lock | Reason::Run => time,
            Reason::Reader | Reason::Loss | Reason::Path => time,
            // A thread that does not run cannot see that a wait is over.
            _ => self.deduct(stage, time, self.on_own_thread(|it| it.cause.kind == Kind::Stall)),
        };
        let cause = match reason {
            Reason::Socket | Reason::Queue => return self.queue(stage, time),
            Reason::Lock => return self.lock(stage, time),
            Reason::Commit => return self.commit(time),
            Reason::Order => return self.order(time),
            Reason::Copies => return self.copies(time),
            Reason::Run if self.trace.requests > 1 && self.is_deep() => {
                self.own(Kind::PipelineFlood)
            }
            Reason::Run if time < SLOW / 10 => return,
            Reason::Run => self.own(Kind::LongCommand),
            Reason::Flash => self.own(Kind::FlashMisses),
            Reason::Cap => self.own(Kind::TenantCap),
            Reason::Reader => self.own(Kind::SlowReader),
            Reason::Loss => self.own(Kind::LossyPath),
            Reason::Path => self.own(Kind::NarrowPath),
            Reason::Leader => match self.trace.leader.zip(self.node.seat(self.trace.seat)) {
                Some((leader, node)) => Cause::member(Kind::SlowLeader, node.address_of(leader)),
                None => Kind::NoLeader.into(),
            },
            Reason::NoLeader => Kind::NoLeader.into(),
            Reason::Pause => Kind::ClientPause.into(),
            Reason::Memory => Kind::MemoryPressure.into(),
            Reason::Move => Cause::job(super::MOVE),
        };
        self.add(stage, cause, time);
    }

    fn add(&mut self, stage: Stage, cause: Cause, time: Duration) {
        if !time.is_zero() {
            self.blames.push(Blame { stage, cause, time });
        }
    }

    /// Gives the shares as much of `time` as they cover, and returns the rest.
    fn deduct(&mut self, stage: Stage, time: Duration, shares: Shares) -> Duration {
        let covered = shares.total().min(time);
        shares.scaled_to(covered).for_each(|(cause, time)| self.add(stage, cause, time));
        time - covered
    }

    fn own(&self, kind: Kind) -> Cause {
        Cause::client(kind, self.trace.party.clone(), self.trace.command)
    }

    fn is_deep(&self) -> bool {
        self.trace.requests >= DEEP_REQUESTS
    }

    fn on_own_thread(&self, counts: impl Fn(&Span) -> bool) -> Shares {
        let mut shares = Shares::default();
        self.recorder.threads[self.thread].lock().share_out(self.window, counts, &mut shares);
        shares
    }

    /// Scripts, and whatever else kept locks in one piece.
    fn lock_holders(&self, with_own_thread: bool) -> Shares {
        let mut shares = Shares::default();
        for (thread, timeline) in self.recorder.threads.iter().enumerate() {
            let runs_scripts = thread == self.node.workers();
            let counts = |span: &Span| match span.cause.kind {
                Kind::LongScript => true,
                Kind::LongCommand | Kind::FlashMisses => span.is_solid(),
                Kind::Stall => runs_scripts,
                _ => false,
            };
            if with_own_thread || thread != self.thread {
                timeline.lock().share_out(self.window, counts, &mut shares);
            }
        }
        for node in self.node.seats() {
            if let Some((since, work)) = node.scripts.at_work()
                && self.node.host.now().since(since) >= SLOW / 2
            {
                shares.add(&work.cause(&node), self.window.1.since(since.max(self.window.0)));
            }
        }
        shares
    }

    fn queue(&mut self, stage: Stage, time: Duration) {
        let mut shares = self.on_own_thread(|_| true);
        if shares.0.is_empty() {
            shares.add(&Kind::Stall.into(), time);
        }
        for (cause, time) in shares.scaled_to(time) {
            match cause.kind {
                Kind::Lock => self.lock(stage, time),
                Kind::Overload | Kind::Stall if self.is_deep() => {
                    self.add(stage, self.own(Kind::PipelineFlood), time)
                }
                _ => self.add(stage, cause, time),
            }
        }
    }

    fn lock(&mut self, stage: Stage, time: Duration) {
        let time = self.deduct(stage, time, self.lock_holders(false));
        let mut jobs = Shares::default();
        self.recorder.jobs.lock().share_out(self.window, |_| true, &mut jobs);
        let time = self.deduct(stage, time, jobs);
        self.add(stage, Kind::Lock.into(), time);
    }

    /// It has waited for the work before it, run, and been committed.
    fn order(&mut self, mut time: Duration) {
        let holders = self.lock_holders(true);
        let covered = holders.total().min(time);
        for (cause, time) in holders.scaled_to(covered) {
            let stage = if cause.is_like(&self.own(cause.kind)) { Stage::Run } else { Stage::Lock };
            self.add(stage, cause, time);
        }
        time -= covered;
        match self.node.durability {
            Durability::Sync => self.commit(time),
            Durability::Async | Durability::Off => self.queue(Stage::Queue, time),
        }
    }

    fn commit(&mut self, time: Duration) {
        // Nor can a thread see it while it runs something long.
        let busy = self.on_own_thread(|it| it.is_solid() && it.cause.kind == Kind::LongCommand);
        let time = self.deduct(Stage::Commit, time, busy);
        let (mut awaited, mut jobs) = (Shares::default(), Shares::default());
        self.recorder.commits.lock().share_out(self.window, |_| true, &mut awaited);
        self.recorder.jobs.lock().share_out(self.window, |_| true, &mut jobs);
        if awaited.0.is_empty() {
            awaited.add(&Kind::SlowFsync.into(), time);
        }
        let is_weighty = |(_, share): &&(Cause, Duration)| *share >= time / 4;
        let job = jobs.0.iter().filter(is_weighty).max_by_key(|(_, share)| *share);
        for (cause, time) in awaited.scaled_to(time) {
            let job = job.filter(|_| cause.kind == Kind::SlowFsync).and_then(|(job, _)| job.job);
            self.add(Stage::Commit, Cause { job, ..cause }, time);
        }
    }

    /// With nobody behind, the client asked for more copies than there are members.
    fn copies(&mut self, time: Duration) {
        let mut behind = Shares::default();
        self.recorder.laggards.lock().share_out(self.window, |_| true, &mut behind);
        self.deduct(Stage::Commit, time, behind);
    }
}
