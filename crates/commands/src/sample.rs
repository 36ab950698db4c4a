//! Elements at random, for `SRANDMEMBER`, `SPOP` and their like.

use std::collections::BTreeMap;

use fastrand::Rng;
use wire::Reply;

use crate::reply_limit::ReplyLimit;
use crate::{Args, Error, Result};

const MAX_REPEATING_COUNT: usize = 1 << 20;
pub(crate) const DIFFERENCE: &str = "A negative count may ask for at most 1048576 elements and \
    1 GiB, so that a short request cannot fill the server's memory.";

const OUT_OF_RANGE: Error = Error::new("ERR value is out of range");

/// `count` different ranks below `len` in random order, or all of them in order if there are no
/// more.
pub(crate) fn distinct_ranks(count: usize, len: usize, random: &mut Rng) -> Vec<usize> {
    if count >= len {
        return (0..len).collect();
    }
    // The start of a shuffle, which remembers only the places that it has disturbed.
    let mut moved = BTreeMap::new();
    let draw = |at| {
        let (other, displaced) = (random.usize(at..len), moved.get(&at).copied().unwrap_or(at));
        moved.insert(other, displaced).unwrap_or(other)
    };
    (0..count).map(draw).collect()
}

/// What the arguments after the key ask for.
pub(crate) struct Sample {
    /// None for one element on its own. If negative, elements may repeat.
    count: Option<i64>,
    /// Whether each element comes with its value or score.
    pub paired: bool,
    random: Rng,
}

impl Sample {
    /// Reads `[count [pairing]]`.
    pub fn parse(args: &mut Args<'_>, pairing: Option<&str>, random: Rng) -> Result<Sample> {
        let count = args.has_more().then(|| args.negatable_integer()).transpose()?;
        let paired = pairing.is_some_and(|keyword| args.keyword(keyword));
        args.end()?;
        if paired && count.is_some_and(|count| count.abs() > i64::MAX / 2) {
            return Err(OUT_OF_RANGE);
        }
        Ok(Sample { count, paired, random })
    }

    /// Draws ranks below `len`, and has `element` write what is at each.
    pub fn reply(
        mut self,
        len: usize,
        out: &mut Reply<'_>,
        mut element: impl FnMut(usize, &mut Reply<'_>),
    ) -> Result {
        let Some(count) = self.count else {
            if len == 0 {
                out.null()
            } else {
                element(self.random.usize(..len), out)
            }
            return Ok(());
        };
        let ranks = match count.unsigned_abs() as usize {
            wanted if count >= 0 || len == 0 => distinct_ranks(wanted, len, &mut self.random),
            wanted if wanted > MAX_REPEATING_COUNT => return Err(OUT_OF_RANGE),
            wanted => (0..wanted).map(|_| self.random.usize(..len)).collect(),
        };
        let (nested, limit) = (self.paired && out.is_resp3(), ReplyLimit::new(out));
        out.array(ranks.len() * if self.paired && !nested { 2 } else { 1 });
        for rank in ranks {
            if nested {
                out.array(2);
            }
            element(rank, out);
            if count < 0 {
                limit.check(out)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_choice_of_distinct_ranks_is_about_as_likely() {
        let (mut random, mut times) = (Rng::with_seed(1), BTreeMap::new());
        for _ in 0..24_000 {
            *times.entry(distinct_ranks(3, 4, &mut random)).or_insert(0) += 1;
        }
        assert_eq!(times.len(), 4 * 3 * 2);
        assert!(times.values().all(|times| (850..1150).contains(times)), "{times:?}");
    }
}
