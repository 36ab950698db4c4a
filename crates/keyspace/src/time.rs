//! Wall-clock time.

/// Milliseconds since the Unix epoch: a deadline, or the time of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnixMillis(pub u64);

impl UnixMillis {
    /// Whether this deadline is over at `now`. A key lives through its last millisecond.
    #[inline]
    pub fn has_passed(self, now: UnixMillis) -> bool {
        self < now
    }
}
