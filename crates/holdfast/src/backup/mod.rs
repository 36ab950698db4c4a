//! `holdfast backup` and `holdfast restore`.
//!
//! An archive is a flat set of objects in a [`store`]: bases, which are snapshots in parts, and runs
//! of the log. Their names say what they hold, so the [`catalog`] is just the listing.

mod catalog;
mod envelope;
mod restore;
mod store;
mod take;

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat};
use keyspace::UnixMillis;

pub use self::restore::restore;
pub use self::store::Store;
pub use self::take::{follow, take};

/// RFC 3339, or seconds since the Unix epoch with any fraction.
pub fn parse_time(text: &str) -> Result<UnixMillis> {
    let from_seconds = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let is_plain = !whole.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit());
        format!("{whole}{fraction:0<3.3}").parse().ok().filter(|_| is_plain)
    };
    let dated = DateTime::parse_from_rfc3339(text).ok();
    let millis = dated.and_then(|time| time.timestamp_millis().try_into().ok());
    millis
        .or_else(from_seconds)
        .map(UnixMillis)
        .context("expected a time with its zone, such as 2026-03-01T14:30:00.250Z, or Unix seconds")
}

fn show_time(time: UnixMillis) -> String {
    let time = DateTime::from_timestamp_millis(time.0.cast_signed()).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_counts_seconds() {
        let time = UnixMillis(1_772_375_400_250);
        for text in [&show_time(time), "2026-03-01 15:30:00.25+01:00", "1772375400.250999"] {
            assert_eq!(parse_time(text).unwrap(), time, "{text}");
        }
        assert_eq!(parse_time("7").unwrap(), UnixMillis(7000));
        for text in ["", ".5", "-1", "1.2345x", "2026-03-01T14:30:00", "yesterday"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
