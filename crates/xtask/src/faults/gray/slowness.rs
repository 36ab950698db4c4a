//! One node of three is slow, and the writes are compared with those just before.

use std::any::Any;
use std::time::Duration;

use anyhow::Result;

use super::delay_line::DelayLine;
use super::slow_syncs::SlowSyncs;
use super::trio::{Contender, SIZE, Trio};
use super::writers::{Pace, watch_for, write_during};
use super::{count, on_own_thread};
use crate::cgroup::ControlGroup;
use crate::faults::rows::Cell;

const EXTRA: Duration = Duration::from_millis(50);
const CONNECTIONS: usize = 12;
const WARM_UP: Duration = Duration::from_millis(500);
/// The length of each measurement.
const WINDOW: Duration = Duration::from_secs(5);
/// What a slow leader has to hand over in.
const GRACE: Duration = Duration::from_secs(2);
const MOST_SLOWDOWN: f64 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handicap {
    Disk,
    Cpu,
    Links,
}

impl Handicap {
    /// On the node at `place`, where 0 is the leader's.
    pub fn measure(self, contender: Contender<'_>, place: usize) -> Result<Cell> {
        on_own_thread(|| {
            let syncs = (self == Handicap::Disk).then(|| SlowSyncs::install(EXTRA)).transpose()?;
            self.inflict(contender, &Trio::start(contender)?, place, syncs)
        })
    }

    fn inflict(
        self,
        contender: Contender<'_>,
        trio: &Trio,
        place: usize,
        syncs: Option<SlowSyncs>,
    ) -> Result<Cell> {
        // Nothing can help the clients of a node that does not run, or is far from every other.
        // A slow disk is no excuse, and gets no time either.
        let (slow, is_disk) = (trio.places[place], self == Handicap::Disk);
        let nodes = (0..SIZE).filter(|&node| is_disk || node != slow).cycle().take(CONNECTIONS);
        let nodes = Vec::from_iter(nodes);
        let (writes, (windows, elections, blamed)) = write_during(contender, trio, &nodes, || {
            watch_for(WARM_UP);
            let (term, healthy, id) = (trio.term()?, watch_for(WINDOW), trio.process(slow).id());
            let _fault: Box<dyn Any> = match syncs {
                Some(syncs) => Box::new(syncs.slow_down(id)),
                None if self == Handicap::Cpu => Box::new(ControlGroup::with_cpu(10)?.holding(id)?),
                None => Box::new(DelayLine::around(slow, &trio.network, EXTRA)?),
            };
            watch_for(if is_disk { Duration::ZERO } else { GRACE });
            let windows = [healthy, watch_for(WINDOW)];
            Ok((windows, trio.term()? - term, trio.blamed(trio.places[2])?))
        })?;
        let [before, after] = windows.map(|window| writes.pace(&window));
        let millis = |pace: &Pace| pace.p99.as_secs_f64() * 1000.0;
        let mut text = format!(
            "p99 {:.1} → {:.1} ms; {:.0} → {:.0} writes/s; {}; {}",
            millis(&before),
            millis(&after),
            before.per_second,
            after.per_second,
            count(elections, "election"),
            count(writes.failures(), "error"),
        );
        // A tenth of a core may be enough for a follower, which is then no longer slow.
        let is_excused = |blamed: &Vec<_>| self == Handicap::Cpu && blamed.is_empty();
        let is_named = blamed.as_ref().is_none_or(|it| *it == [[slow]] || is_excused(it));
        if !is_named {
            text += &format!("; status names {blamed:?} and not {slow}");
        }
        // The rate shows stalls that hit too few writes to move the p99.
        let keeps_promise = millis(&after) <= millis(&before) * MOST_SLOWDOWN
            && after.per_second * MOST_SLOWDOWN >= before.per_second
            && (elections, writes.failures()) == (u64::from(place == 0), 0);
        Ok(trio.judge(text, keeps_promise && is_named))
    }
}
