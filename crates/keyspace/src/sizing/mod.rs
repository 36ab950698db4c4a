//! What share of reads would miss, or go to flash, with another amount of memory.
//!
//! The keys whose hashes fall under a threshold are followed through a miniature cache for each
//! amount, which is smaller by the same factor and evicts by the same code as the real one.

mod miniature;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::miniature::Miniature;
use crate::{DbIndex, HashSeed, KeyHash, Policy, Scratch, UnixMillis};

/// A threshold that every key is under.
const EVERY_KEY: u64 = 1 << 32;
/// At first, the sample is of about this many bytes of the limit, and an eighth of the keys at most.
const SAMPLED_BYTES: u64 = 8 << 20;
const LEAST_THINNING: u64 = 8;
/// With more keys than this in all miniatures, the sample is halved. They take about 40 bytes each.
const MOST_KEYS: usize = 48 << 10;
/// After this many sampled reads, the counts are halved, so that the curve follows the workload.
const WINDOW_READS: f64 = 65536.0;
/// A thread hands over what it has seen once it has this many sightings, or reads.
const BATCH_SIGHTINGS: usize = 32;
const BATCH_READS: u64 = 1024;

/// What is to be predicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// With another limit or policy, everything is learned anew.
    pub limit_bytes: u64,
    pub policy: Policy,
    /// What the data could use under each amount of memory. There are always as many.
    pub budgets_bytes: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// One for each budget.
    pub miss_ratios: Vec<f64>,
    /// How many reads they are about, and the share of those that really missed.
    pub reads: u64,
    pub actual_miss_ratio: f64,
    /// One key in this many is followed.
    pub thinning: u64,
}

/// A sampled key as it was found or left.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub bytes: u32,
    pub deadline: Option<UnixMillis>,
}

#[derive(Clone, Copy)]
pub(crate) enum Sighting {
    Read(DbIndex, KeyHash, Option<Held>),
    /// A lookup that is no use of the key.
    Glanced(DbIndex, KeyHash),
    Written(DbIndex, KeyHash, Option<Held>),
    Emptied(DbIndex),
}

/// What one thread has yet to hand over.
#[derive(Default)]
pub(crate) struct Sightings {
    list: Vec<Sighting>,
    reads: u64,
    misses: u64,
}

impl Sightings {
    /// A script can make any number, and those beyond a few thousand are not worth the wait.
    pub fn add(&mut self, sighting: Sighting) {
        if self.list.len() < 4096 {
            self.list.push(sighting);
        }
    }
}

pub struct Sizing {
    seed: HashSeed,
    /// Zero while nothing is asked.
    threshold: AtomicU64,
    model: Mutex<Option<Model>>,
}

struct Model {
    question: Question,
    thinning: u64,
    miniatures: Vec<Miniature>,
    /// For each miniature, its misses, scaled up to all keys.
    misses: Vec<f64>,
    /// Of all keys. Dividing by these, and not by the sample's reads, takes out the luck of whether
    /// the hottest keys are in the sample.
    reads: f64,
    actual_misses: f64,
}

impl Sizing {
    pub(crate) fn new(seed: HashSeed) -> Sizing {
        Sizing { seed, threshold: AtomicU64::new(0), model: Mutex::new(None) }
    }

    #[inline(always)]
    pub(crate) fn follows(&self, hash: KeyHash) -> bool {
        ticket(hash) < self.threshold.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.threshold.load(Relaxed) != 0
    }

    /// None stops the sampling, and frees its memory.
    pub fn ask(&self, question: Option<Question>) {
        let mut model = self.model.lock();
        let subject = |question: &Question| (question.limit_bytes, question.policy);
        match (&mut *model, question) {
            (Some(model), Some(question)) if subject(&model.question) == subject(&question) => {
                model.question = question
            }
            (_, question) => *model = question.map(|question| Model::new(question, self.seed)),
        }
        self.threshold.store(model.as_ref().map_or(0, Model::threshold), Relaxed);
    }

    /// Call it before the counters of `scratch` are reset.
    #[inline]
    pub fn learn(&self, scratch: &mut Scratch, now: UnixMillis) {
        if !self.is_on() {
            return;
        }
        let (counters, seen) = (scratch.counters, &mut scratch.sightings);
        seen.reads += counters.hits + counters.misses;
        seen.misses += counters.misses;
        if (seen.list.len() >= BATCH_SIGHTINGS || seen.reads >= BATCH_READS)
            && let Some(model) = &mut *self.model.lock()
        {
            model.learn(seen, self.seed, now);
            self.threshold.store(model.threshold(), Relaxed);
        }
    }

    /// None while nothing is asked.
    pub fn curve(&self) -> Option<Curve> {
        let model = self.model.lock();
        let Model { misses, reads, actual_misses, thinning, .. } = model.as_ref()?;
        let ratio = |misses: &f64| (misses / reads.max(1.0)).min(1.0);
        Some(Curve {
            miss_ratios: misses.iter().map(ratio).collect(),
            reads: *reads as u64,
            actual_miss_ratio: ratio(actual_misses),
            thinning: *thinning,
        })
    }

    /// Starts the counts anew. The miniatures stay warm.
    pub fn reset_counts(&self) {
        self.model.lock().iter_mut().for_each(|model| model.scale_counts(0.0));
    }
}

impl Model {
    fn new(question: Question, seed: HashSeed) -> Model {
        Model {
            thinning: (question.limit_bytes / SAMPLED_BYTES).clamp(LEAST_THINNING, EVERY_KEY),
            miniatures: question.budgets_bytes.iter().map(|_| Miniature::new(seed)).collect(),
            misses: vec![0.0; question.budgets_bytes.len()],
            question,
            reads: 0.0,
            actual_misses: 0.0,
        }
    }

    fn threshold(&self) -> u64 {
        (EVERY_KEY / self.thinning).max(1)
    }

    fn learn(&mut self, seen: &mut Sightings, seed: HashSeed, now: UnixMillis) {
        self.reads += std::mem::take(&mut seen.reads) as f64;
        self.actual_misses += std::mem::take(&mut seen.misses) as f64;
        self.miniatures.iter_mut().for_each(|miniature| miniature.expire_some(now));
        seen.list.drain(..).for_each(|sighting| self.follow(sighting, seed, now));
        if self.miniatures.iter().map(Miniature::len).sum::<usize>() > MOST_KEYS {
            self.thinning *= 2;
            let threshold = self.threshold();
            self.retain(|_, hash| ticket(hash) < threshold);
        }
        if self.reads > WINDOW_READS * self.thinning as f64 {
            self.scale_counts(0.5);
        }
    }

    fn follow(&mut self, sighting: Sighting, seed: HashSeed, now: UnixMillis) {
        let (db, hash) = match sighting {
            Sighting::Read(db, hash, _)
            | Sighting::Glanced(db, hash)
            | Sighting::Written(db, hash, _) => (db, hash),
            Sighting::Emptied(emptied) => return self.retain(|db, _| db != emptied.slot()),
        };
        if ticket(hash) >= self.threshold() {
            return;
        }
        let name = miniature::name(db, hash);
        let (key, Question { policy, budgets_bytes, .. }) = (seed.key(&name), &self.question);
        for ((miniature, misses), budget_bytes) in
            self.miniatures.iter_mut().zip(&mut self.misses).zip(budgets_bytes)
        {
            let (is_miss, stored) = match sighting {
                // After a miss that was really a hit, the key would have been stored or loaded.
                Sighting::Read(.., held) if !miniature.read(key, now) => (true, Some(held)),
                Sighting::Glanced(..) => (!miniature.contains(key), None),
                Sighting::Written(.., held) => (false, Some(held)),
                Sighting::Read(..) | Sighting::Emptied(_) => (false, None),
            };
            *misses += if is_miss { self.thinning as f64 } else { 0.0 };
            if let Some(held) = stored {
                miniature.store(key, held);
                miniature.shrink_to(budget_bytes / self.thinning, *policy);
            }
        }
    }

    fn retain(&mut self, is_kept: impl Fn(usize, KeyHash) -> bool) {
        self.miniatures.iter_mut().for_each(|miniature| miniature.retain(&is_kept));
    }

    fn scale_counts(&mut self, factor: f64) {
        let totals = [&mut self.reads, &mut self.actual_misses];
        self.misses.iter_mut().chain(totals).for_each(|count| *count *= factor);
    }
}

/// Bits of a hash that neither pick its stripe nor make its tag.
#[inline(always)]
fn ticket(hash: KeyHash) -> u64 {
    u64::from((hash.0 >> 8) as u32)
}
