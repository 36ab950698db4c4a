//! Monotonic time.

use std::ops::Add;
use std::time::Duration;

use keyspace::codec::{Malformed, Put, Reader};

/// Nanoseconds on one node's monotonic clock, which also counts time spent suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub const PAST: Moment = Moment(0);
    pub const NEVER: Moment = Moment(u64::MAX);

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Appends a measurement, if there is one, to the microsecond and up to about an hour.
pub(crate) fn put_span(out: &mut Vec<u8>, span: Option<Duration>) {
    out.put_number(span.map_or(0, |span| (span.as_micros() + 1).min(u32::MAX.into()) as u64));
}

pub(crate) fn read_span(r: &mut Reader<'_>) -> Result<Option<Duration>, Malformed> {
    Ok(r.narrow::<u32>()?.checked_sub(1).map(|micros| Duration::from_micros(micros.into())))
}
