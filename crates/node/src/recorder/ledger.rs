//! The last minutes, second by second.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use consensus::Moment;

use super::blame::Blame;
use super::tally::Tally;
use super::timeline::part;
use super::{Cause, Party, SLOW, Stage, Trace};
use crate::Node;
use crate::worker::Stats;

pub const KEPT_SECONDS: u64 = 600;
/// Beyond this many in a second, a new cause takes the place of the least.
const MOST_CAUSES: usize = 12;
const MOST_SLOW_REQUESTS: usize = 1024;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// What one cause has cost.
#[derive(Clone)]
pub(super) struct Cost {
    pub cause: Cause,
    /// Summed over all who waited.
    pub delay: Duration,
    pub waits: f64,
    pub worst: Duration,
    /// Where that was spent.
    pub stage: Stage,
    /// The hundredths of the second in which somebody waited, as bits.
    pub hundredths: u128,
}

impl Cost {
    pub fn add(&mut self, more: &Cost) {
        self.delay += more.delay;
        self.waits += more.waits;
        self.hundredths |= more.hundredths;
        let (command, job) =
            (self.cause.command.or(more.cause.command), self.cause.job.or(more.cause.job));
        if more.worst > self.worst {
            (self.cause, self.worst, self.stage) = (more.cause.clone(), more.worst, more.stage);
        }
        (self.cause.command, self.cause.job) = (self.cause.command.or(command), job);
    }
}

#[derive(Clone, Default)]
pub(super) struct Second {
    pub number: u64,
    pub tally: Tally,
    pub costs: Vec<Cost>,
    pub requests: u64,
    pub network_bytes: u64,
    /// The time that those two were counted over.
    pub counted: Duration,
    pub used_bytes: u64,
    /// None until they have been looked up.
    pub flash_bytes: Option<u64>,
}

pub(super) struct Slow {
    pub ended: Moment,
    pub time: Duration,
    pub party: Arc<Party>,
    pub command: Option<&'static str>,
    pub requests: u64,
    pub stages: [Duration; Stage::ALL.len()],
    /// Of most of it.
    pub cause: Cause,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Ascending. One in which nothing ran is missing.
    seconds: VecDeque<Second>,
    pub slow: VecDeque<Slow>,
    counted: Option<(Moment, Stats)>,
}

pub(super) fn second_of(moment: Moment) -> u64 {
    moment.0 / NANOS_PER_SECOND
}

impl Ledger {
    pub fn within(&self, numbers: RangeInclusive<u64>) -> impl Iterator<Item = &Second> {
        self.seconds.iter().filter(move |second| numbers.contains(&second.number))
    }

    /// What comes late counts for the latest second.
    fn at(&mut self, moment: Moment) -> &mut Second {
        let number = second_of(moment);
        if self.seconds.back().is_none_or(|last| last.number < number) {
            while self.seconds.pop_front_if(|old| old.number + KEPT_SECONDS <= number).is_some() {}
            self.seconds.push_back(Second { number, ..Second::default() });
        }
        self.seconds.back_mut().expect("there is one by now")
    }

    pub fn add_tally(&mut self, now: Moment, tally: &Tally) {
        self.at(now).tally.add(tally);
    }

    pub fn add_cost(&mut self, ended: Moment, cost: Cost) {
        let costs = &mut self.at(ended).costs;
        if let Some(known) = costs.iter_mut().find(|known| known.cause.is_like(&cost.cause)) {
            known.add(&cost);
        } else if costs.len() < MOST_CAUSES {
            costs.push(cost);
        } else if let Some(least) = costs.iter_mut().min_by_key(|known| known.delay)
            && least.delay < cost.delay
        {
            *least = cost;
        }
    }

    /// The trace stands for `weight` of its like.
    pub fn add_trace(&mut self, trace: Trace, blames: Vec<Blame>, weight: f64) {
        let Trace { watch, party, command, requests, .. } = trace;
        let (mut stages, lap) = ([Duration::ZERO; _], watch.mark.since(watch.lap_began));
        let mut causes = Vec::<(Cause, Duration, (Duration, Stage))>::new();
        for Blame { stage, cause, time } in blames {
            stages[stage as usize] += time;
            match causes.iter_mut().find(|(known, ..)| known.is_like(&cause)) {
                Some((_, sum, most)) => (*sum, *most) = (*sum + time, (time, stage).max(*most)),
                None => causes.push((cause, time, (time, stage))),
            }
        }
        let is_last_lap =
            |it: &Slow| it.ended == watch.lap_began && it.party.address == party.address;
        let last_lap = (!watch.is_first_lap).then(|| self.slow.iter().rposition(is_last_lap));
        let earlier = last_lap.flatten().and_then(|at| self.slow.remove(at));
        for (cause, time, (_, stage)) in &causes {
            // A cause of most of this lap has the whole wait, unless that began with another.
            let is_main = *time > lap / 2;
            let goes_on = watch.is_first_lap
                || *stage == Stage::Send
                || earlier.as_ref().is_some_and(|it| it.cause.is_like(cause));
            let has_all = is_main && goes_on && *time >= SLOW;
            let worst = if has_all { part(watch.age(), *time, lap) } else { *time };
            let waits = if watch.is_first_lap || !is_main { weight } else { 0.0 };
            let hundredths = if *time >= SLOW / 2 { hundredths(watch.mark, *time) } else { 0 };
            let (cause, delay, stage) = (cause.clone(), time.mul_f64(weight), *stage);
            self.add_cost(watch.mark, Cost { cause, delay, waits, worst, stage, hundredths });
        }
        let main = causes.into_iter().max_by_key(|(_, time, _)| *time);
        let Some((cause, ..)) = main.filter(|_| watch.age() >= SLOW) else { return };
        let mut slow =
            Slow { ended: watch.mark, time: lap, party, command, requests, stages, cause };
        if let Some(earlier) = earlier {
            slow.stages.iter_mut().zip(earlier.stages).for_each(|(sum, more)| *sum += more);
            slow.cause = if earlier.time > slow.time { earlier.cause } else { slow.cause };
            slow.time += earlier.time;
        }
        if self.slow.len() == MOST_SLOW_REQUESTS {
            self.slow.pop_front();
        }
        self.slow.push_back(slow);
    }
}

/// Those of its second that the `time` before `ended` lies in.
fn hundredths(ended: Moment, time: Duration) -> u128 {
    const NANOS: u64 = NANOS_PER_SECOND / 100;
    let end = ended.0 % NANOS_PER_SECOND;
    let (first, last) = (end.saturating_sub(time.as_nanos() as u64) / NANOS, end / NANOS);
    (1 << last) - (1 << first)
}

impl Node {
    /// Call it several times a second.
    pub(crate) fn record_figures(&self, now: Moment, stats: Stats, used_bytes: usize) {
        let mut ledger = self.recorder.ledger.lock();
        let (since, before) = ledger.counted.replace((now, stats)).unwrap_or((now, stats));
        let (second, bytes) = (ledger.at(now), |it: Stats| it.received_bytes + it.sent_bytes);
        second.requests += stats.commands.saturating_sub(before.commands);
        second.network_bytes += bytes(stats).saturating_sub(bytes(before));
        second.counted += now.since(since);
        second.used_bytes = used_bytes as u64;
        second.flash_bytes.get_or_insert_with(|| self.flash_figure("live_bytes"));
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Kind, Reason, Stopwatch};
    use super::*;

    /// The worst wait for each cause, of one request whose laps have these.
    fn worst_millis(laps: &[(Kind, u64)]) -> Vec<(Kind, u128)> {
        let (mut ledger, mut watch) = (Ledger::default(), Stopwatch::default());
        watch.start(Moment(0), Reason::Queue);
        for &(kind, millis) in laps {
            let time = Duration::from_millis(millis);
            watch.switch(Reason::Queue, watch.mark + time);
            let (party, seat) = (Arc::default(), crate::Seat::ROOT);
            let trace = Trace { watch, party, command: None, requests: 1, leader: None, seat };
            ledger.add_trace(
                trace,
                vec![Blame { stage: Stage::Queue, cause: kind.into(), time }],
                1.0,
            );
            watch.begin_lap();
        }
        ledger.seconds[0].costs.iter().map(|it| (it.cause.kind, it.worst.as_millis())).collect()
    }

    #[test]
    fn a_short_commit_after_a_long_script_is_not_blamed_for_all_of_the_wait() {
        let laps = [(Kind::LongScript, 100), (Kind::LongScript, 200), (Kind::SlowFsync, 12)];
        assert_eq!(worst_millis(&laps), [(Kind::LongScript, 300), (Kind::SlowFsync, 12)]);
    }
}
