//! How long clients' requests wait for their turns, and how background work gives way to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use consensus::{Bell, Moment};

use crate::Node;

/// About how far back the delay looks.
const MEMORY: Duration = Duration::from_millis(10);
/// Up to this delay background work never rests. Each as much again adds a burst's length of rest.
const CALM_DELAY: Duration = Duration::from_micros(250);
/// So that it always has a fifth of the time, and finishes.
const MOST_REST_PER_WORK: f64 = 4.0;
/// A burst that took longer than a fourth of this was waiting for a disk, which delays no worker.
const LONGEST_REST: Duration = Duration::from_millis(20);

/// A moving average of one thread's queueing delay. That thread alone writes it.
#[derive(Default)]
pub(crate) struct QueueingDelay {
    nanos: AtomicU64,
    as_of: AtomicU64,
}

impl QueueingDelay {
    /// `longest` is the longest wait since the last sample.
    pub fn add_sample(&self, now: Moment, longest: Duration) {
        let elapsed = now.since(Moment(self.as_of.load(Relaxed)));
        let weight = elapsed.min(MEMORY).as_nanos() as f64 / MEMORY.as_nanos() as f64;
        let (old, new) = (self.nanos.load(Relaxed) as f64, longest.as_nanos() as u64 as f64);
        self.nanos.store((old + (new - old) * weight) as u64, Relaxed);
        self.as_of.store(now.0, Relaxed);
    }

    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }
}

impl Node {
    /// Of the worker on which it is longest.
    pub(crate) fn queueing_delay(&self) -> Duration {
        let workers = &self.posts[..self.workers()];
        workers.iter().map(|post| post.delay.get()).max().unwrap_or_default()
    }
}

/// Puts rests between the bursts of one kind of background work, which grow with
/// [`Node::queueing_delay`]. A burst should take a millisecond or less.
#[derive(Default)]
pub(crate) struct Pacer {
    rests_until: Moment,
}

impl Pacer {
    /// How much longer to rest before the next burst, if at all.
    pub fn poll_rest(&self, now: Moment) -> Option<Duration> {
        (now < self.rests_until).then(|| self.rests_until.since(now))
    }

    /// Notes a burst that began at `began` and has just ended. Gives the rest that follows it.
    pub fn handle_burst(&mut self, node: &Node, began: Moment) -> Duration {
        let now = node.host.now();
        let rest = rest_after(now.since(began), node.queueing_delay());
        self.rests_until = now + rest;
        rest
    }
}

fn rest_after(burst: Duration, delay: Duration) -> Duration {
    let excess = delay.saturating_sub(CALM_DELAY).div_duration_f64(CALM_DELAY);
    burst.mul_f64(excess.min(MOST_REST_PER_WORK)).min(LONGEST_REST)
}

/// The [`consensus::Courier`], paced: all that it does is background work.
pub struct Courier {
    node: Arc<Node>,
    errands: consensus::Courier,
    pacer: Pacer,
}

impl Courier {
    pub(crate) fn new(node: Arc<Node>, errands: consensus::Courier) -> Courier {
        Courier { node, errands, pacer: Pacer::default() }
    }

    pub fn bell(&self) -> &Bell {
        self.errands.bell()
    }

    /// Gives the time to wait for the bell before the next step. After an error the node must stop.
    pub fn step(&mut self) -> consensus::Result<Duration> {
        let began = self.node.host.now();
        if let Some(rest) = self.pacer.poll_rest(began) {
            self.bell().reset();
            return Ok(rest);
        }
        self.errands.step()?;
        self.pacer.handle_burst(&self.node, began);
        Ok(Duration::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_grow_with_the_delay_and_leave_a_fifth_of_the_time() {
        let rest = |burst, delay| {
            rest_after(Duration::from_micros(burst), Duration::from_micros(delay)).as_micros()
        };
        let rests = [0, 250, 500, 1000, 5_000_000].map(|delay| rest(1000, delay));
        assert_eq!(rests, [0, 0, 1000, 3000, 4000]);
        assert_eq!(rest(3_000_000, 1000), LONGEST_REST.as_micros());
    }

    #[test]
    fn the_delay_shrugs_off_one_wait_follows_many_and_ends_with_them() {
        let (delay, mut now) = (QueueingDelay::default(), Moment::PAST);
        let mut after = |samples: u32, apart_micros, wait_micros| {
            for _ in 0..samples {
                now = now + Duration::from_micros(apart_micros);
                delay.add_sample(now, Duration::from_micros(wait_micros));
            }
            delay.get().as_micros()
        };
        assert_eq!(after(1, 100, 2000), 20);
        assert!((1900..=2000).contains(&after(400, 100, 2000)));
        assert_eq!(after(1, 100_000, 0), 0);
    }
}
