//! The flight recorder: what slow requests waited for, and behind whom.
//!
//! - A connection's [`Stopwatch`] splits the time of its requests by [`Reason`].
//! - Each thread's [`Logbook`] sums those up, keeps the slow ones as [`Trace`]s, and writes on a
//!   [`Timeline`] what the thread spent its own time on.
//! - A moment later `blame` lays each trace over the timelines, and the [`Ledger`] adds the result
//!   to that second.
//! - [`Findings`] are read from the ledger, and [`compare`] sets two of them side by side.
//! - A [`Sampler`] feeds the sketches of hot and big keys.
//!
//! All of it has a fixed size, and is of one process.

mod blame;
mod cause;
mod comparison;
mod findings;
mod keys;
mod ledger;
mod logbook;
mod overview;
mod path;
mod sampler;
mod stopwatch;
mod tally;
mod timeline;
mod vigil;
mod words;

use std::time::Duration;

use consensus::Moment;
use parking_lot::Mutex;

pub(crate) use self::cause::{Cause, Party, Source};
pub use self::cause::{Kind, printable};
pub use self::comparison::{Change, Comparison, compare};
pub use self::findings::{Culprit, Finding, Findings, SlowRequest};
use self::keys::Sketches;
pub use self::keys::{BigKey, HotKey, Keys};
pub use self::ledger::KEPT_SECONDS;
use self::ledger::Ledger;
pub(crate) use self::logbook::{Logbook, Work};
pub use self::overview::{GroupRow, LinkRow, MemberRow, MoveRow, Overview, Point, TenantRow};
pub(crate) use self::path::PathWatch;
pub use self::path::TcpStatistics;
pub(crate) use self::sampler::Sampler;
pub use self::stopwatch::Stage;
pub(crate) use self::stopwatch::{DEEP_REQUESTS, Reason, SLOW, Stopwatch, Trace};
use self::timeline::Timeline;
pub(crate) use self::vigil::Vigil;
pub use self::words::spell_millis;
use crate::Server;

pub(crate) const MOVE: &str = "a move of slots";

pub(crate) struct Recorder {
    /// One for each worker, and a last one for the threads of scripts.
    threads: Box<[Mutex<Timeline>]>,
    /// The bursts of background work.
    jobs: Mutex<Timeline>,
    /// What the oldest uncommitted entry was waiting for.
    commits: Mutex<Timeline>,
    /// Followers that were behind.
    laggards: Mutex<Timeline>,
    ledger: Mutex<Ledger>,
    sketches: Mutex<Sketches>,
}

impl Recorder {
    pub fn new(threads: usize) -> Recorder {
        Recorder {
            threads: (0..threads).map(|_| Mutex::default()).collect(),
            jobs: Mutex::default(),
            commits: Mutex::default(),
            laggards: Mutex::default(),
            ledger: Mutex::default(),
            sketches: Mutex::default(),
        }
    }
}

impl Server {
    /// Notes a burst of background work that has just ended. `job` completes "behind ...".
    pub(crate) fn record_job(&self, job: &'static str, began: Moment) {
        const LEAST: Duration = Duration::from_micros(200);
        let now = self.host.now();
        if now.since(began) >= LEAST {
            self.recorder.jobs.lock().add((began, now), now.since(began), Cause::job(job));
        }
    }
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
