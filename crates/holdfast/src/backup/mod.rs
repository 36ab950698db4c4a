//! `holdfast backup` and `holdfast restore`.
//!
//! An archive is a flat set of objects in a [`store`]: bases, which are snapshots in parts, and runs
//! of the log. Their names say what they hold, so the [`catalog`] is just the listing. A
//! [`cluster`] has those for each of its groups, and sets that tie their bases together.

mod catalog;
mod cluster;
mod envelope;
mod restore;
mod store;
mod take;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat};
use keyspace::{HashSeed, UnixMillis};
use node::dataset::Replay;
use tempfile::TempDir;

use self::catalog::Catalog;
pub use self::cluster::Listing;
pub use self::restore::restore;
pub use self::store::Store;
use crate::dialer::Remote;
use crate::overflow::MemoryFlag;

/// How long a node may be silent during an export or a backup.
pub const TRANSFER_PATIENCE: Duration = Duration::from_secs(60);

/// Takes the state of one moment, or with a `period` goes on to store the log that often.
pub fn run(node: &Remote, store: &Store, period: Option<Duration>) -> Result<()> {
    let connect = || node.connect(TRANSFER_PATIENCE);
    let taken = match (Listing::of(node)?, period) {
        (None, Some(period)) => return take::follow(connect, store, period),
        (Some(listing), Some(period)) => return cluster::follow(node, listing, store, period),
        (None, None) => take::take(connect()?, store)?,
        (Some(listing), None) => {
            cluster::take_set(node, listing, store).map(|(set, bytes)| (set.time, bytes))?
        }
    };
    announce(store, taken);
    Ok(())
}

fn announce(store: &Store, (time, bytes): (UnixMillis, usize)) {
    let (time, location) = (show_time(time), store.location());
    println!("backed up the state of {time} to {location:?}: {bytes} bytes, verified");
}

/// All of a cluster's data, by way of a temporary archive in `parent`. It needs the folder that
/// comes with it.
pub fn gather(
    node: &Remote,
    listing: Listing,
    (parent, memory): (&Path, &MemoryFlag),
    seed: HashSeed,
) -> Result<(TempDir, Replay)> {
    let folder = tempfile::Builder::new().prefix(".holdfast-archive-").tempdir_in(parent);
    let folder = folder.with_context(|| format!("cannot make a folder in {parent:?}"))?;
    let store = Store::in_folder(folder.path());
    let (set, _) = cluster::take_set(node, listing, &store)?;
    let (catalog, until) = (Catalog::of(&store.names()?), set.time);
    let restoration = restore::Restoration { store: &store, catalog, until, seed, parent, memory };
    restoration.of_set(set).map(|state| (state.folder, state.replay))
}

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
