//! The options that bound a stream's length.

use keyspace::{Db, Key, Stream, StreamEdit, StreamId};

use super::{edit, id};
use crate::{Args, Error, Result};

/// With `~`, entries go in batches of this many, as they do by default in Valkey.
const BATCH_ENTRIES: usize = 100;
const DEFAULT_LIMIT_ENTRIES: usize = 100 * BATCH_ENTRIES;
pub(super) const DIFFERENCE: &str = "With ~, the oldest entries go 100 at a time, whatever their \
    size and however they are stored, so that all nodes agree.";

#[derive(Clone, Copy)]
enum Threshold {
    MaxLength(usize),
    MinId(StreamId),
}

/// `[MAXLEN | MINID [= | ~] threshold] [LIMIT count]`
#[derive(Default)]
pub(super) struct Trim {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
}

impl Trim {
    /// Takes one of its options, if one is next.
    #[inline]
    pub fn take(&mut self, args: &mut Args) -> Result<bool> {
        let not_negative = |args: &mut Args, otherwise| {
            usize::try_from(args.integer()?).or(Err(Error::new(otherwise)))
        };
        if args.len() < 2 {
            return Ok(false);
        } else if args.keyword("LIMIT") {
            self.limit = Some(not_negative(args, "ERR The LIMIT argument must be >= 0.")?);
            return Ok(true);
        }
        let Some(by_length) = args.choice(&[("MAXLEN", true), ("MINID", false)]) else {
            return Ok(false);
        };
        if self.threshold.is_some() {
            return Err(Error::new(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        self.is_approximate =
            args.len() > 1 && args.choice(&[("~", true), ("=", false)]) == Some(true);
        self.threshold = Some(match by_length {
            true => {
                Threshold::MaxLength(not_negative(args, "ERR The MAXLEN argument must be >= 0.")?)
            }
            false => Threshold::MinId(id::parse(args.bytes()?)?),
        });
        Ok(true)
    }

    #[inline]
    pub fn check(&self, is_required: bool) -> Result {
        Err(Error::new(match (self.threshold, self.limit) {
            (None, Some(1..)) => {
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"
            }
            (None, _) if is_required => {
                "ERR syntax error, XTRIM must be called with a trimming strategy"
            }
            (_, Some(_)) if !self.is_approximate => {
                "ERR syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    /// Trims the stream at a key that was looked up, and says by how many entries.
    #[inline]
    pub fn apply(&self, db: &mut Db, key: Key) -> usize {
        let Some(threshold) = self.threshold else { return 0 };
        let stream = db.peek(key).and_then(|entry| Stream::of(entry.value));
        let count = stream.map_or(0, |stream| self.count(threshold, stream));
        if count > 0 {
            edit(db, key, StreamEdit::Trim(count));
        }
        count
    }

    fn count(&self, threshold: Threshold, stream: &Stream) -> usize {
        let excess = match threshold {
            Threshold::MaxLength(length) => stream.len().saturating_sub(length),
            Threshold::MinId(id) => stream.count_before(id),
        };
        let allowed = match self.limit {
            Some(0) => excess,
            limit => excess.min(limit.unwrap_or(DEFAULT_LIMIT_ENTRIES)),
        };
        match self.is_approximate {
            false => excess,
            true if allowed == stream.len() => allowed,
            true => allowed - allowed % BATCH_ENTRIES,
        }
    }
}
