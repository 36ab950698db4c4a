//! Figures that take watching: recent rates, and the most memory so far.

use std::collections::VecDeque;
use std::time::Duration;

use consensus::Moment;

use crate::worker::Stats;

/// How far back a rate looks.
const WINDOW: Duration = Duration::from_millis(1600);

#[derive(Default)]
pub(crate) struct Pace {
    samples: VecDeque<(Moment, Stats)>,
    pub peak_bytes: usize,
}

impl Pace {
    pub fn add_sample(&mut self, now: Moment, totals: Stats, used_bytes: usize) {
        while self.samples.pop_front_if(|(taken, _)| now.since(*taken) > WINDOW).is_some() {}
        self.samples.push_back((now, totals));
        self.peak_bytes = self.peak_bytes.max(used_bytes);
    }

    pub fn per_second(&self, count: impl Fn(&Stats) -> u64) -> f64 {
        match (self.samples.front(), self.samples.back()) {
            (Some((from, first)), Some((to, last))) if from < to => {
                count(last).saturating_sub(count(first)) as f64 / to.since(*from).as_secs_f64()
            }
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_forgets_what_is_older_than_its_window() {
        let mut pace = Pace::default();
        let rates = [0, 900, 1000, 1000].into_iter().zip(1..).map(|(commands, second)| {
            let now = Moment::PAST + Duration::from_secs(second);
            pace.add_sample(now, Stats { commands, ..Stats::default() }, 0);
            pace.per_second(|stats| stats.commands)
        });
        assert_eq!(Vec::from_iter(rates), [0.0, 900.0, 100.0, 0.0]);
    }
}
