//! Times at or above `latency-monitor-threshold`, by the kind of event.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const MAX_SAMPLES: usize = 160;

#[derive(Default)]
pub(crate) struct Series {
    /// The Unix time in seconds, and that second's worst in milliseconds. The oldest is first.
    pub samples: VecDeque<(u64, u64)>,
    pub worst_millis: u64,
    pub total_millis: u64,
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Spikes(pub BTreeMap<&'static str, Series>);

impl Spikes {
    pub(super) fn add(&mut self, event: &'static str, unix_seconds: u64, time: Duration) {
        let (series, millis) = (self.0.entry(event).or_default(), time.as_millis() as u64);
        series.worst_millis = series.worst_millis.max(millis);
        series.total_millis += millis;
        series.count += 1;
        match series.samples.back_mut() {
            Some((second, worst)) if *second == unix_seconds => *worst = millis.max(*worst),
            _ => series.samples.push_back((unix_seconds, millis)),
        }
        if series.samples.len() > MAX_SAMPLES {
            series.samples.pop_front();
        }
    }
}
