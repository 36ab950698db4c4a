//! Ranges of ranks in lists and sorted sets.

use std::ops::Range;

use crate::{Args, Result};

/// A first and a last rank, both included. A negative one counts from the end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RankRange {
    first: i64,
    last: i64,
}

impl RankRange {
    pub fn parse(args: &mut Args<'_>) -> Result<RankRange> {
        Ok(RankRange { first: args.integer()?, last: args.integer()? })
    }

    /// Those of its ranks that are below `len`.
    pub fn within(self, len: usize) -> Range<usize> {
        let len = len as i64;
        let absolute = |rank: i64| if rank < 0 { len + rank } else { rank.min(len) };
        let start = absolute(self.first).max(0);
        start as usize..(absolute(self.last) + 1).clamp(start, len) as usize
    }
}

/// The rank that `index` names among `len`, counting from the end if it is negative.
pub(crate) fn rank_at(index: i64, len: usize) -> Option<usize> {
    let rank = if index < 0 { index + len as i64 } else { index };
    usize::try_from(rank).ok().filter(|&rank| rank < len)
}
