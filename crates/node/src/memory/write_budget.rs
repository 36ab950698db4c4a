//! The setting `flash-write-budget`: a bucket of tokens, from which the cleaner's writes are taken too.

use std::time::Duration;

use consensus::Moment;

/// What was not spent is kept for this long.
const SAVED: Duration = Duration::from_secs(1);
const SAMPLE_PERIOD: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct WriteBudget {
    /// It is in debt after a big value, or the cleaning of a segment.
    credit_bytes: f64,
    /// When it last looked, and how much had been written by then.
    sample: Option<(Moment, u64)>,
}

impl WriteBudget {
    /// `rate` is in bytes a second, and `written_bytes` counts from the start.
    pub fn allows(&mut self, rate: u64, now: Moment, written_bytes: impl FnOnce() -> u64) -> bool {
        if self.sample.is_none_or(|(then, _)| now.since(then) >= SAMPLE_PERIOD) {
            let written = written_bytes();
            let (then, before) = self.sample.replace((now, written)).unwrap_or((now, written));
            let earned = rate as f64 * now.since(then).as_secs_f64();
            self.credit_bytes = (self.credit_bytes - (written - before) as f64 + earned)
                .min(rate as f64 * SAVED.as_secs_f64());
        }
        self.credit_bytes > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_paid_off_at_the_rate_and_idle_time_is_saved_only_briefly() {
        let mut budget = WriteBudget::default();
        let mut allows = |seconds, written| {
            budget.allows(100, Moment::PAST + Duration::from_secs(seconds), || written)
        };
        assert!(!allows(0, 5000));
        assert!(allows(1000, 5000));
        assert!(!allows(1001, 5450));
        assert!(!allows(1003, 5450));
        assert!(allows(1004, 5450));
    }
}
