//! The times of all requests, slow or not.

use std::time::Duration;

use super::Stage;

/// Two for each doubling, from about a microsecond to about a minute.
const BUCKETS: usize = 52;
const LEAST_NANOS: u64 = 1 << 10;

/// Requests that arrived together count once.
#[derive(Clone)]
pub(super) struct Tally {
    buckets: [u32; BUCKETS],
    pub stage_nanos: [u64; Stage::ALL.len()],
}

impl Default for Tally {
    fn default() -> Tally {
        Tally { buckets: [0; BUCKETS], stage_nanos: Default::default() }
    }
}

impl Tally {
    #[inline]
    pub fn add_latency(&mut self, nanos: u64) {
        let nanos = nanos.max(LEAST_NANOS);
        let (doublings, upper_half) = (nanos.ilog2(), (nanos >> (nanos.ilog2() - 1)) & 1);
        let bucket = 2 * (doublings - LEAST_NANOS.ilog2()) as usize + upper_half as usize;
        let count = &mut self.buckets[bucket.min(BUCKETS - 1)];
        *count = count.wrapping_add(1);
    }

    pub fn add(&mut self, more: &Tally) {
        let buckets = self.buckets.iter_mut().zip(more.buckets);
        buckets.for_each(|(sum, more)| *sum = sum.saturating_add(more));
        self.stage_nanos.iter_mut().zip(more.stage_nanos).for_each(|(sum, more)| *sum += more);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|&count| u64::from(count)).sum()
    }

    /// The latency that this share stayed within. None without requests.
    pub fn percentile(&self, share: f64) -> Option<Duration> {
        let start =
            |bucket: usize| ((LEAST_NANOS / 2 * (2 + bucket as u64 % 2)) << (bucket / 2)) as f64;
        let mut left = self.count() as f64 * share;
        for (bucket, count) in self.buckets.map(f64::from).into_iter().enumerate() {
            if count > 0.0 && left <= count {
                let nanos = start(bucket) + (start(bucket + 1) - start(bucket)) * left / count;
                return Some(Duration::from_nanos(nanos as u64));
            }
            left -= count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_an_even_spread_are_within_a_twentieth() {
        let mut tally = Tally::default();
        assert_eq!(tally.percentile(0.5), None);
        (1..=8000).for_each(|micros| tally.add_latency(micros * 1000));
        for (share, micros) in [(0.1, 800.0), (0.5, 4000.0), (0.99, 7920.0)] {
            let found = tally.percentile(share).unwrap().as_micros() as f64;
            assert!((found / micros - 1.0).abs() < 0.05, "{share}: {found}");
        }
        [0, u64::MAX].into_iter().for_each(|nanos| tally.add_latency(nanos));
        assert_eq!(tally.count(), 8002);
    }
}
