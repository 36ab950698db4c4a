//! The three ways to name a stretch of a sorted set. Each comes down to ranks.

use std::ops::Range;

use keyspace::{Collection, End, SortedSet};

use crate::ranks::RankRange;
use crate::{Args, Error, Result, score};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Lex,
}

/// A place between two members.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut<'a> {
    Start,
    End,
    /// Before the members with that score, or `after` them.
    Score {
        score: f64,
        after: bool,
    },
    Member {
        member: &'a [u8],
        after: bool,
    },
}

impl<'a> Cut<'a> {
    /// A bound that includes its value cuts after it if it is the `upper` one.
    fn parse(by: By, word: &'a [u8], upper: bool) -> Result<Cut<'a>> {
        let after = upper != word.starts_with(b"(");
        if by == By::Score {
            let text = word.strip_prefix(b"(").unwrap_or(word);
            let score = if text.is_empty() { Some(0.0) } else { score::parse_bound(text) };
            let score = score.ok_or(Error::new("ERR min or max is not a float"))?;
            return Ok(Cut::Score { score, after });
        }
        match word {
            b"-" => Ok(Cut::Start),
            b"+" => Ok(Cut::End),
            [b'(' | b'[', member @ ..] => Ok(Cut::Member { member, after }),
            _ => Err(Error::new("ERR min or max not valid string range item")),
        }
    }

    fn rank(self, set: SortedSet) -> usize {
        match self {
            Cut::Start => 0,
            Cut::End => set.len(),
            Cut::Score { score, after } => set.count_below(score, after),
            Cut::Member { member, after } => set.count_before(member, after),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Bounds<'a> {
    Ranks(RankRange, End),
    Between(Cut<'a>, Cut<'a>),
}

impl<'a> Bounds<'a> {
    /// Takes two bounds. The first is the one nearer to the end that they are read `from`.
    pub fn parse(by: By, from: End, args: &mut Args<'a>) -> Result<Bounds<'a>> {
        if by == By::Rank {
            return Ok(Bounds::Ranks(RankRange::parse(args)?, from));
        }
        let (first, second) = (args.bytes()?, args.bytes()?);
        let (lower, upper) = if from == End::Front { (first, second) } else { (second, first) };
        Ok(Bounds::Between(Cut::parse(by, lower, false)?, Cut::parse(by, upper, true)?))
    }

    /// Counted from the lowest score.
    pub fn ranks(self, set: SortedSet) -> Range<usize> {
        match self {
            Bounds::Ranks(range, from) => part(0..set.len(), from, range.within(set.len())),
            Bounds::Between(lower, upper) => {
                let start = lower.rank(set);
                start..upper.rank(set).max(start)
            }
        }
    }
}

/// Those of `ranks` that are at `offsets` from one of its ends.
pub(super) fn part(ranks: Range<usize>, from: End, offsets: Range<usize>) -> Range<usize> {
    let (near, far) = (offsets.start.min(ranks.len()), offsets.end.min(ranks.len()));
    match from {
        End::Front => ranks.start + near..ranks.start + far,
        End::Back => ranks.end - far..ranks.end - near,
    }
}
