//! Tells a slow reader from a lossy path, by what the kernel knows of a connection.

use std::time::Duration;

use consensus::Moment;

use super::{Reason, SLOW, Stopwatch};

/// Of what was sent on one connection since it opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct TcpStatistics {
    /// How long there has been something to send, or to be acknowledged.
    pub busy: Duration,
    /// How much of that the receiver had no room.
    pub receiver_limited: Duration,
    pub segments: u32,
    /// Those sent again, less those that the receiver said it had.
    pub lost_segments: u32,
    /// The present wait before a segment is sent again.
    pub timeout: Duration,
    /// Whether the receiver has no room now.
    pub is_window_closed: bool,
    pub has_unacknowledged: bool,
}

#[derive(Default)]
pub(crate) struct PathWatch {
    last: TcpStatistics,
    looked: Moment,
    sent_bytes: u64,
    /// Since when it has been held up without a break.
    held_since: Option<Moment>,
}

impl PathWatch {
    pub fn has_news(&self, sent_bytes: u64) -> bool {
        sent_bytes != self.sent_bytes || self.last.has_unacknowledged
    }

    /// Gives what held up replies since the last look. `blocked_since` is when the socket was given
    /// what it has yet to take.
    pub fn look(
        &mut self,
        (statistics, sent_bytes): (Option<TcpStatistics>, u64),
        blocked_since: Option<Moment>,
        now: Moment,
    ) -> Option<Stopwatch> {
        let looked = std::mem::replace(&mut self.looked, now);
        // A send that has only just begun may carry the time of a step long past.
        let was_blocked = self.sent_bytes == sent_bytes && blocked_since.is_some();
        let blocked = if was_blocked { now.since(looked) } else { Duration::ZERO };
        self.sent_bytes = sent_bytes;
        let (reason, time) = match statistics {
            Some(new) => judge(std::mem::replace(&mut self.last, new), new, blocked),
            None => (Reason::Reader, blocked),
        };
        let (time, held_since) = (time.min(now.since(looked)), self.held_since.take());
        if time < SLOW {
            return None;
        }
        let mut watch = Stopwatch::of_wait(reason, (Moment(now.0 - time.as_nanos() as u64), now));
        if let Some(since) = held_since.filter(|_| time >= now.since(looked) / 2) {
            (watch.arrived, watch.is_first_lap) = (since, false);
        }
        self.held_since = Some(watch.arrived);
        Some(watch)
    }
}

fn judge(old: TcpStatistics, new: TcpStatistics, blocked: Duration) -> (Reason, Duration) {
    let busy = new.busy.saturating_sub(old.busy);
    let limited = new.receiver_limited.saturating_sub(old.receiver_limited);
    let lost = new.lost_segments.saturating_sub(old.lost_segments);
    // A wait for a timeout can outlast a look, with nothing sent meanwhile.
    let is_waiting =
        new.lost_segments > 0 && new.segments == old.segments && old.has_unacknowledged;
    match () {
        _ if new.is_window_closed && new.has_unacknowledged => (Reason::Reader, busy),
        _ if limited >= busy / 2 && !limited.is_zero() => (Reason::Reader, limited),
        _ if lost > 0 && lost >= new.segments.wrapping_sub(old.segments) / 100 => {
            (Reason::Loss, (busy - limited).min(new.timeout.saturating_mul(lost)))
        }
        _ if is_waiting => (Reason::Loss, busy),
        _ => (Reason::Path, blocked),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_figures_tell_the_reader_from_the_path() {
        let ms = Duration::from_millis;
        let busy =
            TcpStatistics { busy: ms(900), segments: 1000, timeout: ms(200), ..Default::default() };
        let judged = |new, blocked| judge(TcpStatistics::default(), new, ms(blocked));
        assert_eq!(judged(busy, 0).1, ms(0));
        assert_eq!(judged(busy, 700), (Reason::Path, ms(700)));
        assert_eq!(judged(TcpStatistics { lost_segments: 2, ..busy }, 0).1, ms(0));
        assert_eq!(
            judged(TcpStatistics { lost_segments: 50, ..busy }, 700),
            (Reason::Loss, ms(900))
        );
        let limited = TcpStatistics { receiver_limited: ms(800), lost_segments: 50, ..busy };
        assert_eq!(judged(limited, 700), (Reason::Reader, ms(800)));
    }
}
