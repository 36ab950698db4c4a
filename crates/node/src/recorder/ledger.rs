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
        for (cause, time, (_, stage)) in &causes {
            // A cause of most of this lap is taken to have been that of the earlier ones.
            let is_main = *time > lap / 2;
            let worst =
                if is_main && *time >= SLOW { part(watch.age(), *time, lap) } else { *time };
            let waits = if watch.is_first_lap || !is_main { weight } else { 0.0 };
            let hundredths = if *time >= SLOW / 2 { hundredths(watch.mark, *time) } else { 0 };
            let (cause, delay, stage) = (cause.clone(), time.mul_f64(weight), *stage);
            self.add_cost(watch.mark, Cost { cause, delay, waits, worst, stage, hundredths });
        }
        let main = causes.into_iter().max_by_key(|(_, time, _)| *time);
        let Some((cause, ..)) = main.filter(|_| watch.age() >= SLOW) else { return };
        let mut slow =
            Slow { ended: watch.mark, time: lap, party, command, requests, stages, cause };
        let is_last_lap =
            |it: &Slow| it.ended == watch.lap_began && it.party.address == slow.party.address;
        if !watch.is_first_lap
            && let Some(at) = self.slow.iter().rposition(is_last_lap)
            && let Some(earlier) = self.slow.remove(at)
        {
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
