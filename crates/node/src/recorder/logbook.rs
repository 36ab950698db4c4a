//! One thread's part of the recorder. What it does for a prompt turn is a few additions.

use std::cell::Cell;
use std::mem::take;
use std::time::Duration;

use consensus::Moment;

use super::blame::blame;
use super::tally::Tally;
use super::timeline::Window;
use super::{Cause, Kind, Party, Reason, SLOW, Sampler, Source, Stage, Stopwatch, Trace};
use crate::Node;

/// Small pieces of work reach the timeline as sums over about this long.
const SUM_PERIOD: Duration = Duration::from_millis(4);
/// A piece of this length is a span by itself.
const SOLID: Duration = Duration::from_millis(2);
/// A piece that had a processor for this long is not excused by having had to share it.
const OWN_WORK: Duration = Duration::from_millis(10);
/// Input that is read this soon after a long step may have come at any time during it.
const WAKE: Duration = Duration::from_millis(1);
/// Traces wait this long, so that what they waited behind is on its timeline by then.
const SETTLING: Duration = Duration::from_millis(10);
/// Of those in that time, this many stand for all.
const MOST_TRACES: usize = 16;
const UPKEEP: &str = "expiry and eviction";

/// Whose a piece of work was.
#[derive(Clone)]
pub(crate) struct Work {
    pub kind: Kind,
    pub source: Source,
    pub command: Option<&'static str>,
}

impl Work {
    pub(super) fn cause(&self, node: &Node) -> Cause {
        Cause::client(self.kind, Party::of(node, &self.source), self.command)
    }
}

/// The thread's time since its last sums.
#[derive(Default)]
struct Sums {
    window: Window,
    busy: Duration,
    /// The parts of that which went to long turns, to upkeep, and to spans of their own.
    long: Duration,
    upkeep: Duration,
    solid: Duration,
    /// The longest of those turns stands for all.
    longest: Option<(Duration, Work)>,
}

#[derive(Default)]
struct Batch {
    traces: Vec<Trace>,
    /// With those that there was no room for.
    nanos: u64,
}

pub(crate) struct Logbook {
    thread: usize,
    tally: Tally,
    sums: Sums,
    /// The thread's processor time when the sums began, or its last solid span ended.
    cpu_time: Option<Duration>,
    /// The first and the last moment at which it found a lock taken, in one wait.
    contention: Cell<Window>,
    /// When its next step is due at the latest.
    due: Moment,
    /// When it last read no socket for long.
    deaf: Window,
    /// Slow requests, and prompt ones that read flash.
    pending: [Batch; 2],
    pub settles_at: Moment,
    pub sampler: Sampler,
}

impl Logbook {
    /// Work of this length is worth knowing the author of.
    pub const LONG: Duration = Duration::from_micros(50);

    pub fn new(thread: usize) -> Box<Logbook> {
        Box::new(Logbook {
            thread,
            tally: Tally::default(),
            sums: Sums::default(),
            cpu_time: None,
            contention: Cell::default(),
            due: Moment::NEVER,
            deaf: Window::default(),
            pending: Default::default(),
            settles_at: Moment::NEVER,
            sampler: Sampler::new(thread as u64),
        })
    }

    #[inline]
    pub fn begin_step(&mut self, node: &Node, now: Moment) {
        if now.0 >= self.sums.window.0.0 + SUM_PERIOD.as_nanos() as u64 {
            self.close_sums(node, now);
        }
    }

    /// `turns` is the part of the step that went to turns. Upkeep comes after it.
    #[inline]
    pub fn end_step(&mut self, node: &Node, step: Window, turns: Window, wait: Duration) {
        let time = step.1.since(step.0);
        (self.sums.window.1, self.sums.busy) = (step.1, self.sums.busy + time);
        self.due = step.1 + wait;
        if time >= Self::LONG {
            self.end_long_step(node, step, turns);
        }
    }

    fn end_long_step(&mut self, node: &Node, step: Window, turns: Window) {
        if turns.0.since(step.0) >= SOLID {
            self.add_solid(node, (step.0, turns.0), Kind::Overload.into());
        }
        match step.1.since(turns.1) {
            time if time >= SOLID => {
                _ = self.add_solid(node, (turns.1, step.1), Cause::job(UPKEEP))
            }
            time if time >= Self::LONG => self.sums.upkeep += time,
            _ => {}
        }
        if step.1.since(step.0) >= SOLID {
            self.deaf = step;
        }
    }

    /// Call it whenever a lock is found taken, which a wait does again and again.
    #[cold]
    pub fn note_contention(&self, now: Moment) {
        let (first, last) = self.contention.get();
        self.contention.set((if now.since(last) > 2 * SLOW { now } else { first }, now));
    }

    /// Notes a [long](Self::LONG) turn. Gives how much of it was a wait for a lock, and how much
    /// one for a processor.
    pub fn add_work(&mut self, node: &Node, turn: Window, work: Work) -> (Duration, Duration) {
        let time = turn.1.since(turn.0);
        if time >= SOLID {
            return self.add_solid(node, turn, work.cause(node));
        }
        self.sums.long += time;
        if self.sums.longest.as_ref().is_none_or(|(longest, _)| time > *longest) {
            self.sums.longest = Some((time, work));
        }
        Default::default()
    }

    fn add_solid(&mut self, node: &Node, (from, to): Window, cause: Cause) -> (Duration, Duration) {
        let (first, last) = self.contention.take();
        let (locked, used) = (last.min(to).since(first.max(from)), self.take_cpu_time(node));
        // Reading flash in place takes no processor either.
        let is_stall = cause.kind != Kind::FlashMisses
            && used.is_some_and(|used| used < OWN_WORK.min(to.since(from + locked) / 2));
        // The last look at a lock comes a while before the wait ends.
        let locked = if is_stall && last >= from { to.since(from) } else { locked };
        let (unlocked, rest) = (from + locked, to.since(from + locked));
        let mut timeline = node.recorder.threads[self.thread].lock();
        timeline.add((from, unlocked), locked, Kind::Lock.into());
        timeline.add((unlocked, to), rest, if is_stall { Kind::Stall.into() } else { cause });
        self.sums.solid += to.since(from);
        (locked, if is_stall { rest } else { Duration::ZERO })
    }

    /// Since the last call, where the host can tell.
    fn take_cpu_time(&mut self, node: &Node) -> Option<Duration> {
        let before = std::mem::replace(&mut self.cpu_time, node.host.thread_cpu_time());
        Some(self.cpu_time?.saturating_sub(before?))
    }

    #[inline(never)]
    fn close_sums(&mut self, node: &Node, now: Moment) {
        let Sums { window, busy, long, upkeep, solid, longest } =
            std::mem::replace(&mut self.sums, Sums { window: (now, now), ..Sums::default() });
        let (used, late) = (self.take_cpu_time(node), now.since(self.due));
        let owner = longest.map(|(_, work)| (long, work.cause(node)));
        let small = busy.saturating_sub(long + upkeep + solid);
        let mut timeline = node.recorder.threads[self.thread].lock();
        let sums = [(small, Kind::Overload.into()), (upkeep, Cause::job(UPKEEP))];
        for (time, cause) in sums.into_iter().chain(owner).filter(|(time, _)| *time >= Self::LONG) {
            timeline.add(window, time, cause);
        }
        if late >= SUM_PERIOD {
            let was_at_sockets = used.is_some_and(|used| used >= late / 2);
            let kind = if was_at_sockets { Kind::Overload } else { Kind::Stall };
            timeline.add((self.due, now), late, kind.into());
            self.deaf = (self.due, now);
        }
    }

    /// Whether input that was read at this time may have lain in its socket for long.
    #[inline]
    pub fn may_be_late(&self, read: Moment) -> bool {
        read.0 <= self.deaf.1.0 + WAKE.as_nanos() as u64
    }

    /// When such input came, at the earliest.
    pub fn earliest_arrival(&self, read: Moment) -> Moment {
        let is_late = self.may_be_late(read) && read + WAKE >= self.deaf.1;
        if is_late { self.deaf.0.min(read) } else { read }
    }

    /// Counts requests that were answered in their first turn, and promptly.
    #[inline]
    pub fn add_prompt(&mut self, arrived: Moment, (began, ended): Window) {
        self.tally.add_latency(ended.0.saturating_sub(arrived.0));
        self.tally.stage_nanos[Stage::Queue as usize] += began.0.saturating_sub(arrived.0);
        self.tally.stage_nanos[Stage::Run as usize] += ended.0.saturating_sub(began.0);
    }

    /// Counts requests that have been answered.
    #[inline]
    pub fn add_latency(&mut self, watch: &Stopwatch) {
        self.tally.add_latency(watch.age().as_nanos() as u64);
    }

    /// Counts a lap, and keeps its trace if that is of interest.
    #[inline]
    pub fn add_lap(&mut self, watch: &Stopwatch, trace: impl FnOnce() -> Trace) {
        for (reason, nanos) in watch.times.iter() {
            self.tally.stage_nanos[reason.stage() as usize] += nanos;
        }
        let (batch, nanos) = match watch.times[Reason::Flash] {
            _ if watch.age() >= SLOW => (&mut self.pending[0], watch.mark.0 - watch.lap_began.0),
            0 => return,
            nanos => (&mut self.pending[1], nanos),
        };
        batch.nanos += nanos;
        if batch.traces.len() < MOST_TRACES {
            batch.traces.push(trace());
            self.settles_at = self.settles_at.min(watch.mark + SETTLING);
        }
    }

    /// Finds the causes of the traces, and passes everything on to the ledger.
    #[inline(never)]
    pub fn settle(&mut self, node: &Node, now: Moment) {
        self.settles_at = Moment::NEVER;
        node.recorder.ledger.lock().add_tally(now, &take(&mut self.tally));
        for Batch { traces, nanos } in self.pending.iter_mut().map(take) {
            let blamed = Vec::from_iter(traces.iter().map(|it| blame(node, self.thread, it)));
            let weigh = |Trace { watch, .. }: &Trace| match watch.age() >= SLOW {
                true => watch.mark.0 - watch.lap_began.0,
                false => watch.times[Reason::Flash],
            };
            let weight = nanos as f64 / traces.iter().map(weigh).sum::<u64>().max(1) as f64;
            for (trace, blames) in traces.into_iter().zip(blamed) {
                node.recorder.ledger.lock().add_trace(trace, blames, weight.max(1.0));
            }
        }
    }
}
