//! Scores as bytes that sort as the numbers do, and are fewer for round numbers.
//!
//! A score's bits are taken seven at a time from the top, until only zeros remain. The lowest bit
//! of each byte says whether another follows. Integers up to eight million take at most five bytes.

use std::ops::Deref;

const SIGN: u64 = 1 << 63;

/// A score's place among all scores. Both zeros have the same.
#[inline]
fn ordinal(score: f64) -> u64 {
    let magnitude = score.abs().to_bits();
    // Unlike inverting the bits of a negative number, subtracting keeps its trailing zeros.
    if score < 0.0 { SIGN - magnitude } else { SIGN + magnitude }
}

pub(super) struct ScoreBytes {
    bytes: [u8; 10],
    len: usize,
}

impl ScoreBytes {
    #[inline]
    pub fn new(score: f64) -> ScoreBytes {
        ScoreBytes::of_ordinal(ordinal(score))
    }

    /// Bytes that sort after `score` whatever follows it, and not after any higher score.
    pub fn above(score: f64) -> ScoreBytes {
        ScoreBytes::of_ordinal(ordinal(score) + 1)
    }

    #[inline]
    fn of_ordinal(mut ordinal: u64) -> ScoreBytes {
        let mut out = ScoreBytes { bytes: [0; 10], len: 0 };
        loop {
            let top = (ordinal >> 56) as u8 & !1;
            ordinal <<= 7;
            out.bytes[out.len] = top | u8::from(ordinal != 0);
            out.len += 1;
            if ordinal == 0 {
                return out;
            }
        }
    }
}

impl Deref for ScoreBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The score at the start of `bytes`, and what follows it.
#[inline]
pub(super) fn split_score(bytes: &[u8]) -> (f64, &[u8]) {
    let (mut ordinal, mut len) = (0, 0);
    loop {
        let byte = bytes[len];
        ordinal |= u64::from(byte & !1) << 56 >> (7 * len);
        len += 1;
        if byte & 1 == 0 {
            let magnitude = f64::from_bits(ordinal.abs_diff(SIGN));
            return (if ordinal < SIGN { -magnitude } else { magnitude }, &bytes[len..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_read_back_and_sort_as_numbers_whatever_follows_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut scores = vec![0.0, 5e-324, 1.0, 1f64.next_up(), f64::MAX, f64::INFINITY];
        scores.extend((0..2000).map(|_| f64::from_bits(random.u64(..) << random.u32(..64))));
        scores.extend((0..2000).map(f64::from));
        scores = scores.iter().filter(|s| !s.is_nan()).flat_map(|&s| [s, -s]).collect();
        scores.sort_by(f64::total_cmp);
        scores.dedup();
        for &[low, high] in scores.array_windows() {
            let record = [&ScoreBytes::new(low)[..], &[0xff; 12]].concat();
            assert_eq!(split_score(&record), (low, &[0xff; 12][..]));
            assert!(record[..] < *ScoreBytes::above(low), "{low}");
            assert!(*ScoreBytes::above(low) <= *ScoreBytes::new(high), "{low} {high}");
        }
    }
}
