//! What the process needs besides its data: code, buffers, the log's cache, views, fragmentation.
//!
//! It is measured and not added up, so nothing can be forgotten. But memory that data has just
//! given up is resident too, and charging for it would evict more, without end. So the reserve
//! rises only by as much as the process grows.

use std::time::Duration;

/// A reserve that is no longer needed fades over about this long, so it outlasts the gap between
/// two bursts.
const FADING: Duration = Duration::from_secs(10);
/// Data is offered this share of the limit on trial, over about this long.
const TRIAL_SHARE: u64 = 64;
const TRIAL_TIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Reserve {
    bytes: u64,
    /// The resident size up to which growth has been charged for.
    charged_bytes: u64,
}

impl Reserve {
    /// Takes a sample, in bytes, and gives the reserve.
    pub fn revise(&mut self, limit: u64, resident: u64, data: u64, elapsed: Duration) -> u64 {
        let besides = resident.saturating_sub(data);
        let growth = resident.saturating_sub(self.charged_bytes);
        self.bytes = self.bytes.max(besides.min(self.bytes + growth));
        // Some of it may be holes that data could fill. Only trying tells, so under the limit it
        // goes a little below what is measured.
        let trial = if resident < limit { limit / TRIAL_SHARE } else { 0 };
        let excess = self.bytes.saturating_sub(besides.saturating_sub(trial));
        let fading = if self.bytes > besides + trial { FADING } else { TRIAL_TIME };
        self.bytes -= (excess as f64 * elapsed.div_duration_f64(fading).min(1.0)) as u64;
        // Above the limit, ups and downs must not add up.
        self.charged_bytes = resident.max(if resident > limit { self.charged_bytes } else { 0 });
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOMENT: Duration = Duration::from_millis(10);

    #[test]
    fn growth_beside_the_data_is_charged_and_freed_data_is_not() {
        let mut reserve = Reserve::default();
        assert_eq!(reserve.revise(1000, 100, 0, MOMENT), 100);
        assert_eq!(reserve.revise(1000, 1000, 900, MOMENT), 100);
        assert_eq!(reserve.revise(1000, 1050, 900, MOMENT), 150);
        for resident in [1050, 1040, 1050, 1040, 1050] {
            assert_eq!(reserve.revise(1000, resident, 850, MOMENT), 150);
        }
        assert_eq!(reserve.revise(1000, 1000, 900, FADING / 2), 125);
        assert_eq!(reserve.revise(1000, 1000, 900, FADING), 100);
    }

    #[test]
    fn data_takes_the_holes_that_it_can_fill_without_growth() {
        let (mut reserve, mut data) = (Reserve::default(), 600);
        for _ in 0..100 {
            data = 1000 - reserve.revise(1000, 990.max(data + 200), data, TRIAL_TIME);
        }
        assert!((790..=830).contains(&data), "{data}");
    }
}
