//! The two parts that do the feed's work.
//!
//! The front one has every job that waits, and does only what is quick and in memory. A job that
//! needs the disk, a lock or more time goes to the rear one, and comes back when it has to wait
//! again. So a reader that has caught up never queues behind one that has not.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use commands::Error;
use consensus::{Bell, Moment};
use wire::{Protocol, Reply};

use super::serving::Serving;
use super::{Errand, Reading};
use crate::Node;
use crate::pacing::Pacer;

/// About how much a job reads and writes in one turn.
const TURN_BYTES: usize = 128 << 10;
/// How often jobs that wait look at the clock.
const WAITING_PERIOD: Duration = Duration::from_millis(20);
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// With no job for this long, the feed gives back its memory.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// Why a job has no result yet, or will have none.
pub(super) enum Halt {
    Waiting,
    /// It has more to do than this turn allows.
    Heavy,
    Failed(Error),
}

pub(super) type Poll<T> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Failed(error)
    }
}

/// One job's turn.
pub(super) struct Turn<'a> {
    pub root: &'a Arc<Node>,
    pub now: Moment,
    is_at_rear: bool,
    spent_bytes: usize,
}

impl Turn<'_> {
    pub fn spend(&mut self, bytes: usize) {
        self.spent_bytes += bytes;
    }

    pub fn go_on(&self) -> Poll<()> {
        if self.spent_bytes < TURN_BYTES { Ok(()) } else { Err(Halt::Heavy) }
    }

    /// Comes before anything that may take long.
    pub fn take_time(&self) -> Poll<()> {
        if self.is_at_rear { Ok(()) } else { Err(Halt::Heavy) }
    }

    /// Comes before work on so many bytes, which cannot be cut short.
    pub fn take_on(&self, bytes: usize) -> Poll<()> {
        if bytes > TURN_BYTES { self.take_time() } else { Ok(()) }
    }
}

/// A client's command.
pub(crate) enum Order {
    Reading(Box<Reading>),
    Errand(Box<Errand>),
}

pub(super) enum Job {
    Order(Order, Weak<OnceLock<Vec<u8>>>),
    Serving(Box<Serving>),
}

impl Job {
    /// Says why it is not over.
    fn step(&mut self, turn: &mut Turn<'_>) -> Option<Halt> {
        let (order, cell) = match self {
            Job::Order(order, cell) => (order, cell.upgrade()?),
            Job::Serving(serving) => return serving.step(turn),
        };
        let outcome = match order {
            Order::Reading(reading) => reading.poll(turn),
            Order::Errand(errand) => errand.poll(turn),
        };
        let reply = match outcome {
            Ok(reply) => reply,
            Err(Halt::Failed(error)) => {
                let mut reply = Vec::new();
                Reply::new(&mut reply, Protocol::Resp2).error(error.text());
                reply
            }
            Err(halt) => return Some(halt),
        };
        cell.get_or_init(|| reply);
        turn.root.notify();
        None
    }
}

pub struct Feeder {
    root: Arc<Node>,
    is_rear: bool,
    jobs: Vec<Job>,
    pacer: Pacer,
    last_busy: Moment,
    next_upkeep: Moment,
}

impl Feeder {
    /// A process has one such pair, and each of the two needs a thread of its own.
    pub fn pair(root: &Arc<Node>) -> [Feeder; 2] {
        [false, true].map(|is_rear| Feeder {
            root: root.clone(),
            is_rear,
            jobs: Vec::new(),
            pacer: Pacer::default(),
            last_busy: Moment::PAST,
            next_upkeep: Moment::PAST,
        })
    }

    pub fn bell(&self) -> &Bell {
        if self.is_rear { &self.root.feed.rear.bell } else { &self.root.feed.front.bell }
    }

    /// Gives the time to wait for the bell before the next step.
    pub fn step(&mut self) -> Duration {
        if self.is_rear { self.step_at_rear() } else { self.step_in_front() }
    }

    fn step_in_front(&mut self) -> Duration {
        let (root, feed) = (&self.root, &self.root.feed);
        self.jobs.extend(feed.front.take());
        let now = root.host.now();
        if !self.jobs.is_empty() {
            // Set before looking: a commit that this step misses is one that rings.
            feed.is_awaited.store(true, SeqCst);
            feed.is_in_use.store(true, SeqCst);
            feed.read_until.store((now + cluster::READERS_GRACE).0, SeqCst);
            self.last_busy = now;
        }
        for mut job in std::mem::take(&mut self.jobs) {
            match job.step(&mut Turn { root, now, is_at_rear: false, spent_bytes: 0 }) {
                Some(Halt::Waiting) => self.jobs.push(job),
                Some(_) => feed.rear.send(job),
                None => {}
            }
        }
        feed.is_awaited.store(!self.jobs.is_empty(), SeqCst);
        let is_idle = now.since(self.last_busy) > IDLE_AFTER;
        if is_idle || now >= self.next_upkeep {
            self.next_upkeep = now + UPKEEP_PERIOD;
            feed.shelf.tidy(now, is_idle);
            feed.calls.tidy();
            feed.is_in_use.fetch_and(!is_idle, SeqCst);
        }
        match self.jobs.is_empty() {
            false => WAITING_PERIOD,
            true if feed.is_in_use() => UPKEEP_PERIOD,
            true => Duration::MAX,
        }
    }

    fn step_at_rear(&mut self) -> Duration {
        let (root, feed) = (&self.root, &self.root.feed);
        self.jobs.extend(feed.rear.take());
        let now = root.host.now();
        if let Some(rest) = self.pacer.poll_rest(now) {
            return rest;
        }
        for mut job in std::mem::take(&mut self.jobs) {
            match job.step(&mut Turn { root, now, is_at_rear: true, spent_bytes: 0 }) {
                Some(Halt::Waiting) => feed.front.send(job),
                Some(_) => self.jobs.push(job),
                None => {}
            }
        }
        let rest = self.pacer.handle_burst(root, now);
        let holds_snapshots = feed.snapshots.tidy(root, now);
        match self.jobs.is_empty() {
            false => rest,
            true if holds_snapshots => UPKEEP_PERIOD,
            true => Duration::MAX,
        }
    }
}
