//! Picks requests for the sketches: all of a trickle, and about 500 a second of a torrent.

use std::time::Duration;

use consensus::Moment;
use keyspace::{DbIndex, Scratch};
use wire::{Batch, Request};

use crate::Node;

const PERIOD: Duration = Duration::from_millis(100);
const SAMPLES_PER_PERIOD: u64 = 50;
const MOST_GAP: u64 = 8192;
/// A batch of this size has its biggest request looked at. The bar rises with each in a period.
const BIG_BYTES: usize = 4 << 10;

pub(crate) struct Sampler {
    /// Requests until the next sample, and how many that will stand for.
    left: i64,
    gap: u64,
    big_bytes: usize,
    period_began: Moment,
    samples: u64,
    requests: u64,
    random: fastrand::Rng,
    scratch: Scratch,
}

impl Sampler {
    pub(super) fn new(seed: u64) -> Sampler {
        Sampler {
            left: 1,
            gap: 1,
            big_bytes: BIG_BYTES,
            period_began: Moment::PAST,
            samples: 0,
            requests: 0,
            random: fastrand::Rng::with_seed(seed),
            scratch: Scratch::new(0),
        }
    }

    /// The first `done` requests have run, and no lock is held. If the last has left a job, its key
    /// is likely to be big.
    #[inline]
    pub fn offer(
        &mut self,
        node: &Node,
        (batch, input, done): (&Batch, &[u8], usize),
        db: DbIndex,
        has_job: bool,
    ) {
        self.left -= done as i64;
        if self.left <= 0 || has_job || batch.consumed_by(done) >= self.big_bytes {
            self.take(node, (batch, input, done), db, has_job);
        }
    }

    #[cold]
    fn take(
        &mut self,
        node: &Node,
        (batch, input, done): (&Batch, &[u8], usize),
        db: DbIndex,
        has_job: bool,
    ) {
        let now = node.host.now();
        while self.left <= 0 {
            let request = batch.request(done - 1 - self.left.unsigned_abs() as usize, input);
            self.note(node, request, db, self.gap, now);
            (self.samples, self.requests) = (self.samples + 1, self.requests + self.gap);
            if self.samples.is_multiple_of(2 * SAMPLES_PER_PERIOD) {
                self.gap = MOST_GAP.min(4 * self.gap);
            }
            // An even gap could keep step with a client's loop.
            self.left += self.random.i64(1..2 * self.gap as i64);
        }
        let size = |&index: &usize| batch.consumed_by(index + 1) - batch.consumed_by(index);
        let biggest = match batch.consumed_by(done) >= self.big_bytes {
            _ if has_job => done.checked_sub(1),
            true => (0..done).max_by_key(size),
            false => None,
        };
        if let Some(index) = biggest {
            self.note(node, batch.request(index, input), db, 0, now);
            self.big_bytes = self.big_bytes.saturating_add(self.big_bytes / 16);
        }
        self.adapt(now);
    }

    pub fn adapt(&mut self, now: Moment) {
        let periods = now.since(self.period_began).div_duration_f64(PERIOD);
        if periods >= 1.0 {
            let gap = (self.requests as f64 / periods) as u64 / SAMPLES_PER_PERIOD;
            self.gap = gap.clamp(1, MOST_GAP);
            self.left = self.left.min(2 * self.gap as i64 - 1);
            (self.period_began, self.samples, self.requests) = (now, 0, 0);
            self.big_bytes = BIG_BYTES;
        }
    }

    /// One of its keys stands for all.
    fn note(&mut self, node: &Node, request: Request<'_>, db: DbIndex, weight: u64, now: Moment) {
        let request = crate::once::bare(request);
        let Ok(number) = node.commands.resolve(request) else { return };
        let spec = &node.commands.command(number).spec;
        let positions = || spec.keys.iter().flat_map(|keys| keys.positions(request));
        let count = positions().count();
        let position = (count > 0).then(|| positions().nth(self.random.usize(..count))).flatten();
        let Some(key) = position.and_then(|position| request.get(position)) else { return };
        let size = node.size_of(db, key, &mut self.scratch);
        let uses = (weight * count as u64) as f64;
        node.recorder.sketches.lock().add(now, (db, key), (spec.name, uses), size);
    }
}
