//! What one thread, or one resource, was lately taken up by.

use std::collections::VecDeque;
use std::time::Duration;

use consensus::Moment;

use super::Cause;

const MOST_SPANS: usize = 512;
/// A look back ends after this many, which stand for the rest.
const MOST_READ: usize = 128;

pub(super) type Window = (Moment, Moment);

/// Of the window, `time` went to the cause.
pub(super) struct Span {
    window: Window,
    time: Duration,
    pub cause: Cause,
}

impl Span {
    /// Whether it is one piece of work, and not a sum of small ones.
    pub fn is_solid(&self) -> bool {
        self.time == self.window.1.since(self.window.0)
    }
}

/// Roughly in the order of their ends.
#[derive(Default)]
pub(super) struct Timeline(VecDeque<Span>);

impl Timeline {
    pub fn add(&mut self, window: Window, time: Duration, cause: Cause) {
        if self.0.len() == MOST_SPANS {
            self.0.pop_front();
        }
        self.0.push_back(Span { window, time, cause });
    }

    /// Adds how much of the window went to each span that `counts`.
    pub fn share_out(&self, (from, to): Window, counts: impl Fn(&Span) -> bool, into: &mut Shares) {
        let recent = self.0.iter().rev().take_while(|span| span.window.1 > from);
        for span in recent.filter(|span| span.window.0 < to && counts(span)).take(MOST_READ) {
            let (began, ended) = span.window;
            let overlap = ended.min(to).since(began.max(from));
            into.add(&span.cause, part(span.time, overlap, ended.since(began)));
        }
    }
}

/// Time by cause.
#[derive(Default)]
pub(super) struct Shares(pub Vec<(Cause, Duration)>);

impl Shares {
    pub fn add(&mut self, cause: &Cause, time: Duration) {
        match self.0.iter_mut().find(|(known, _)| known.is_like(cause)) {
            Some((_, sum)) => *sum += time,
            None if time.is_zero() => {}
            None => self.0.push((cause.clone(), time)),
        }
    }

    pub fn total(&self) -> Duration {
        self.0.iter().map(|(_, time)| *time).sum()
    }

    /// In the same proportions, adding up to `time`.
    pub fn scaled_to(self, time: Duration) -> impl Iterator<Item = (Cause, Duration)> {
        let total = self.total();
        self.0.into_iter().map(move |(cause, share)| (cause, part(time, share, total)))
    }
}

/// `time` times `some` over `all`.
pub(super) fn part(time: Duration, some: Duration, all: Duration) -> Duration {
    let nanos = (time.as_nanos() * some.as_nanos()).checked_div(all.as_nanos());
    Duration::from_nanos(nanos.unwrap_or(0) as u64)
}
