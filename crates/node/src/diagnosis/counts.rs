//! How often each command ran, failed and was refused, and how long it took.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use commands::Flags;
use parking_lot::Mutex;

use crate::control::CommandTable;

/// Two readings of the clock cost nearly as much as a GET, so of brief commands in a pipeline only
/// one in this many is timed.
const SAMPLING: u64 = 64;
/// A command with more words is not brief.
const BRIEF_WORDS: usize = 8;
/// Scripts can make up error codes.
const MAX_ERROR_CODES: usize = 128;
const MAX_CODE_BYTES: usize = 32;

// Places in a tally. The rest are for times up to 1, 2, 4, ... microseconds.
const CALLS: usize = 0;
const FAILED: usize = 1;
const REJECTED: usize = 2;
const NANOS: usize = 3;
const FIRST_BUCKET: usize = 4;
const PLACES: usize = 31;

/// One command's numbers on one thread, which alone writes them, or on all threads of scripts.
#[repr(C)]
pub(crate) struct Tally {
    is_brief: bool,
    is_shared: bool,
    numbers: [AtomicU64; PLACES],
}

impl Tally {
    /// Whether the next call, in a pipeline, is to be timed.
    #[inline(always)]
    pub fn wants_time(&self, words: usize) -> bool {
        !self.is_brief
            || words > BRIEF_WORDS
            || self.numbers[CALLS].load(Relaxed).is_multiple_of(SAMPLING)
    }

    #[inline(always)]
    pub fn add_call(&self) {
        self.add(CALLS, 1);
    }

    pub fn add_rejection(&self) {
        self.add(REJECTED, 1);
    }

    pub fn add_failure(&self) {
        self.add(FAILED, 1);
    }

    pub fn add_all(&self, scripts::Calls { ran, failed, rejected }: scripts::Calls) {
        self.add(CALLS, ran);
        self.add(FAILED, failed);
        self.add(REJECTED, rejected);
    }

    pub(super) fn add_time(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        self.add(NANOS, nanos);
        let bucket = nanos.div_ceil(1000).next_power_of_two().ilog2() as usize;
        self.add((FIRST_BUCKET + bucket).min(PLACES - 1), 1);
    }

    #[inline(always)]
    fn add(&self, place: usize, amount: u64) {
        let number = &self.numbers[place];
        match self.is_shared {
            true => _ = number.fetch_add(amount, Relaxed),
            false => number.store(number.load(Relaxed) + amount, Relaxed),
        }
    }
}

/// One command's numbers on all threads.
pub(crate) struct Totals {
    pub calls: u64,
    pub failed: u64,
    pub rejected: u64,
    /// How many calls were timed, and their time together.
    pub timed: u64,
    pub time: Duration,
    /// How many of those took up to so many microseconds, wherever that count rises.
    pub histogram: Vec<(u64, u64)>,
}

#[derive(Clone, Default)]
pub(crate) struct Errors {
    pub total: u64,
    pub by_code: BTreeMap<String, u64>,
}

pub(crate) struct Counts {
    /// By thread, then by command.
    tallies: Box<[Box<[Tally]>]>,
    /// The sums at the last reset, which cannot write to other threads' tallies.
    baseline: Mutex<Vec<[u64; PLACES]>>,
    pub errors: Mutex<Errors>,
}

impl Counts {
    pub(super) fn new(table: &CommandTable, runners: usize) -> Counts {
        let tallies = |runner| {
            Box::from_iter(table.iter().map(|command| Tally {
                // SET is not flagged, only because Valkey may take long to free the old value.
                is_brief: command.spec.flags.contains(Flags::FAST) || command.spec.name == "set",
                is_shared: runner == runners - 1,
                numbers: Default::default(),
            }))
        };
        Counts {
            tallies: (0..runners).map(tallies).collect(),
            baseline: Mutex::new(vec![[0; PLACES]; table.iter().len()]),
            errors: Mutex::default(),
        }
    }

    #[inline]
    pub fn of(&self, runner: usize) -> &[Tally] {
        &self.tallies[runner]
    }

    pub fn add_error(&self, text: &[u8]) {
        let is_code = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        let code = text.iter().take_while(is_code).take(MAX_CODE_BYTES);
        let code = String::from_iter(code.map(|&byte| char::from(byte)));
        let mut errors = self.errors.lock();
        errors.total += 1;
        if errors.by_code.len() < MAX_ERROR_CODES || errors.by_code.contains_key(&code) {
            *errors.by_code.entry(code).or_default() += 1;
        }
    }

    pub fn totals(&self, command: usize) -> Totals {
        let (baseline, sums) = (self.baseline.lock()[command], self.sums(command));
        let since = |place: usize| sums[place].saturating_sub(baseline[place]);
        let (mut timed, mut histogram) = (0, Vec::new());
        for place in (FIRST_BUCKET..PLACES).filter(|&place| since(place) > 0) {
            timed += since(place);
            histogram.push((1 << (place - FIRST_BUCKET), timed));
        }
        let [calls, failed, rejected] = [CALLS, FAILED, REJECTED].map(since);
        let time = Duration::from_nanos(since(NANOS));
        Totals { calls, failed, rejected, timed, time, histogram }
    }

    pub fn reset(&self) {
        let mut baseline = self.baseline.lock();
        baseline.iter_mut().enumerate().for_each(|(command, sums)| *sums = self.sums(command));
        *self.errors.lock() = Errors::default();
    }

    fn sums(&self, command: usize) -> [u64; PLACES] {
        std::array::from_fn(|place| {
            self.tallies.iter().map(|all| all[command].numbers[place].load(Relaxed)).sum()
        })
    }
}
