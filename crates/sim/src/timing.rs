//! How fast a machine's clock, threads and disk are.

use std::time::Duration;

use fastrand::Rng;

use crate::Part;

/// Reads `reading` at the true time `since`, and runs at `percent` of the true rate.
pub(crate) struct Clock {
    reading: Duration,
    since: Duration,
    percent: u32,
    pub wall_offset_millis: i64,
}

impl Clock {
    pub fn new(reading: Duration, now: Duration) -> Clock {
        Clock { reading, since: now, percent: 100, wall_offset_millis: 0 }
    }

    pub fn read(&self, now: Duration) -> Duration {
        self.reading + (now - self.since) * self.percent / 100
    }

    pub fn set_rate(&mut self, percent: u32, now: Duration) {
        (self.reading, self.since, self.percent) = (self.read(now), now, percent);
    }

    /// The true time in which it advances by at least `span`.
    pub fn true_span(&self, span: Duration) -> Duration {
        span * 100 / self.percent + Duration::from_nanos(2)
    }
}

/// What makes a machine slow for a while, though alive.
#[derive(Default)]
pub(crate) struct Handicap {
    /// Until then it runs only for the first tenth of each period, as under a quota.
    pub throttled_until: Duration,
    pub sync_delay: Duration,
    pub slow_syncs_until: Duration,
}

impl Handicap {
    const QUOTA_PERIOD: Duration = Duration::from_millis(100);

    /// When a thread that is due then can run.
    pub fn turn(&self, due: Duration) -> Duration {
        if due >= self.throttled_until {
            return due;
        }
        let spent = Duration::from_nanos((due.as_nanos() % Self::QUOTA_PERIOD.as_nanos()) as u64);
        if spent < Self::QUOTA_PERIOD / 10 { due } else { due - spent + Self::QUOTA_PERIOD }
    }

    /// What is added to the time that a part takes once it has work.
    pub fn delay(&self, part: Part, now: Duration) -> Duration {
        let is_slow = part == Part::Writer && now < self.slow_syncs_until;
        if is_slow { self.sync_delay } else { Duration::ZERO }
    }
}

/// The longest that a machine's parts usually take.
pub(crate) struct Pace {
    disk_micros: u64,
    upkeep_micros: u64,
}

impl Pace {
    pub fn new(is_uneven: bool, rng: &mut Rng) -> Pace {
        let choices: &[u64] =
            if is_uneven { &[300, 1000, 3000, 3000, 10_000, 30_000] } else { &[2000] };
        let mut draw = || choices[rng.usize(..choices.len())];
        Pace { disk_micros: draw(), upkeep_micros: draw() }
    }

    /// How long a thread takes to get to its work. A step takes no time, so this also stands for
    /// the disk's. Now and then it is far longer.
    pub fn delay(&self, part: Part, rng: &mut Rng) -> Duration {
        let usual_micros = match part {
            Part::Writer | Part::Courier | Part::Flash | Part::Device => self.disk_micros,
            Part::Checkpointer | Part::Applier | Part::Steward | Part::Mover => self.upkeep_micros,
            Part::Sequencer | Part::Main | Part::Scripts | Part::Worker(_) => 200,
        };
        let hiccup_micros =
            if rng.u8(..64) == 0 { rng.u64(..10 * usual_micros.min(4000)) } else { 0 };
        Duration::from_micros(rng.u64(1..usual_micros) + hiccup_micros)
    }
}
