//! When a connection's waiting requests arrived.

use std::collections::VecDeque;

use consensus::Moment;

/// Beyond this many, the last piece takes in what follows, and counts as that young.
const MOST_PIECES: usize = 1024;

/// A request arrived with the piece that holds its last byte.
#[derive(Default)]
pub(super) struct Arrivals {
    /// Each with the position in the stream at which it ends.
    pieces: VecDeque<(Moment, u64)>,
    received_bytes: u64,
}

impl Arrivals {
    #[inline]
    pub fn add(&mut self, time: Moment, bytes: usize) {
        self.received_bytes += bytes as u64;
        let time = self.pieces.back().map_or(time, |&(last, _)| last.max(time));
        let is_full = self.pieces.len() == MOST_PIECES;
        self.pieces.pop_back_if(|(last, _)| *last == time || is_full);
        self.pieces.push_back((time, self.received_bytes));
    }

    /// Forgets all but the last `unread_bytes`.
    #[inline]
    pub fn keep_last(&mut self, unread_bytes: usize) {
        let start = self.received_bytes - unread_bytes as u64;
        while self.pieces.pop_front_if(|(_, end)| *end <= start).is_some() {}
    }

    /// Has all that waits count as arriving at `time`.
    pub fn renew(&mut self, time: Moment) {
        if !self.pieces.is_empty() {
            self.pieces.clear();
            self.add(time, 0);
        }
    }

    #[inline]
    pub fn oldest(&self) -> Option<Moment> {
        self.pieces.front().map(|&(time, _)| time)
    }

    /// How many of the last `unread_bytes` arrived before `time`.
    pub fn bytes_before(&self, time: Moment, unread_bytes: usize) -> usize {
        let old = self.pieces.partition_point(|&(arrived, _)| arrived < time);
        let Some(last) = old.checked_sub(1) else { return 0 };
        unread_bytes.saturating_sub((self.received_bytes - self.pieces[last].1) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_keeps_its_time_while_those_before_it_are_consumed() {
        let mut arrivals = Arrivals::default();
        for (time, bytes) in [(1, 10), (2, 5), (2, 5), (3, 10)] {
            arrivals.add(Moment(time), bytes);
        }
        assert_eq!(
            [1, 2, 3, 4].map(|time| arrivals.bytes_before(Moment(time), 30)),
            [0, 10, 20, 30]
        );
        arrivals.keep_last(17);
        assert_eq!([2, 3, 4].map(|time| arrivals.bytes_before(Moment(time), 17)), [0, 7, 17]);
        assert_eq!(arrivals.oldest(), Some(Moment(2)));
    }

    #[test]
    fn a_trickle_takes_bounded_memory_and_is_never_taken_for_older_than_it_is() {
        let mut arrivals = Arrivals::default();
        (0..5000).for_each(|time| arrivals.add(Moment(time), 1));
        assert_eq!(arrivals.pieces.len(), MOST_PIECES);
        assert_eq!(arrivals.bytes_before(Moment(4000), 5000), MOST_PIECES - 1);
    }
}
