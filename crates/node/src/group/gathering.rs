//! Keeps a cluster's batches from becoming small.
//!
//! A batch costs messages and syncs on three nodes, however little it holds, and a cluster divides
//! its clients among groups that share those nodes. So after a small batch a leader lets that
//! commit, and gives its clients a moment to write again, before it proposes the next. A lone client
//! never waits: it is the only one that is expected.

use std::time::Duration;

use consensus::Moment;
use keyspace::Seq;

/// A batch of this many records or bytes is worth its cost, and the next may follow at once.
const FULL_RECORDS: u64 = 32;
const FULL_BYTES: usize = 64 << 10;
/// The wait is at most this, and half of what the last batch took to commit.
const MAX_WAIT: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Gathering {
    /// Whatever comes is proposed.
    #[default]
    Open,
    /// A small batch is on its way.
    Behind { through: Seq, records: u64, proposed: Moment },
    /// It has committed. The next goes once the journal has come this far, or at that time.
    Expecting { through: Seq, until: Moment },
}

impl Gathering {
    /// The batch has the records after `after`, up to `through`.
    pub fn after_batch(after: Seq, through: Seq, bytes: usize, now: Moment) -> Gathering {
        let records = through.0.saturating_sub(after.0);
        match records < FULL_RECORDS && bytes < FULL_BYTES {
            true => Gathering::Behind { through, records, proposed: now },
            false => Gathering::Open,
        }
    }

    /// `last` is the journal's last record.
    pub fn advance(&mut self, committed: Seq, last: Seq, now: Moment) {
        if let Gathering::Behind { through, records, proposed } = *self
            && through <= committed
        {
            let until = now + MAX_WAIT.min(now.since(proposed) / 2);
            *self = Gathering::Expecting { through: Seq(last.0 + records), until };
        }
        let is_over = match *self {
            Gathering::Open => false,
            Gathering::Behind { through, .. } => last.0 >= through.0 + FULL_RECORDS,
            Gathering::Expecting { through, until } => {
                last >= through || last.0 >= committed.0 + FULL_RECORDS || now >= until
            }
        };
        if is_over {
            *self = Gathering::Open;
        }
    }

    /// Whether a batch is likely to follow soon, which will tell followers what has committed.
    pub fn expects_more(self) -> bool {
        !matches!(self, Gathering::Open | Gathering::Behind { records: ..2, .. })
    }

    pub fn deadline(self) -> Moment {
        if let Gathering::Expecting { until, .. } = self { until } else { Moment::NEVER }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> Moment {
        Moment(micros * 1000)
    }

    /// Says whether the next batch may go after each look, given as (committed, last, time).
    fn play<const N: usize>(records: u64, bytes: usize, looks: [(u64, u64, u64); N]) -> [bool; N] {
        let mut gathering = Gathering::after_batch(Seq(0), Seq(records), bytes, at(0));
        looks.map(|(committed, last, micros)| {
            gathering.advance(Seq(committed), Seq(last), at(micros));
            gathering == Gathering::Open
        })
    }

    #[test]
    fn a_lone_client_never_waits() {
        assert_eq!(play(1, 50, [(1, 1, 1000), (1, 2, 1001)]), [false, true]);
    }

    #[test]
    fn those_who_came_late_go_with_those_who_come_again() {
        let looks = [(0, 9, 500), (5, 9, 1000), (5, 13, 1100), (5, 14, 1200)];
        assert_eq!(play(5, 50, looks), [false, false, false, true]);
    }

    #[test]
    fn the_wait_for_clients_that_stay_away_is_bounded() {
        assert_eq!(play(5, 50, [(5, 6, 1000), (5, 6, 1499), (5, 6, 1500)]), [false, false, true]);
        assert_eq!(play(5, 50, [(5, 6, 90_000), (5, 6, 92_000)]), [false, true]);
    }

    #[test]
    fn full_batches_follow_each_other_at_once() {
        assert_eq!(play(FULL_RECORDS, 50, [(0, 33, 1)]), [true]);
        assert_eq!(play(1, FULL_BYTES, [(0, 2, 1)]), [true]);
        assert_eq!(play(1, 50, [(0, FULL_RECORDS, 1), (0, FULL_RECORDS + 1, 2)]), [false, true]);
    }
}
