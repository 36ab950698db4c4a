//! From elements to registers, and from registers to a count.

pub(super) const REGISTERS: usize = 1 << INDEX_BITS;
const INDEX_BITS: usize = 14;
const RANK_BITS: usize = 64 - INDEX_BITS;

/// Each is below 64.
pub(super) type Registers = [u8; REGISTERS];

/// An element's register, and the least value that it gives it.
pub(super) fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur_64a(element);
    let rank = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() + 1;
    (hash as usize % REGISTERS, rank as u8)
}

/// The hash and its seed are part of the format.
fn murmur_64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xadc8_3b19;
    let scramble = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |word: u64| word ^ word >> 47;
    let (words, rest) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ scramble(bytes.len() as u64), |hash, &word| {
        scramble(hash ^ scramble(fold(scramble(u64::from_le_bytes(word)))))
    });
    if !rest.is_empty() {
        hash = scramble(hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(scramble(fold(hash)))
}

/// The improved estimator of "New cardinality estimation algorithms for HyperLogLog sketches".
pub(super) fn cardinality(registers: &Registers) -> i64 {
    const M: f64 = REGISTERS as f64;
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let mut histogram = [0u32; 64];
    registers.iter().for_each(|&value| histogram[usize::from(value)] += 1);
    let saturated = M * tau(1.0 - f64::from(histogram[RANK_BITS + 1]) / M);
    let middle = histogram[1..=RANK_BITS].iter();
    let sum = middle.rfold(saturated, |sum, &count| (sum + f64::from(count)) / 2.0);
    (ALPHA * M * M / (sum + M * sigma(f64::from(histogram[0]) / M))).round() as i64
}

/// The correction for registers that are still zero.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let powers = std::iter::successors(Some(share * share), |power| Some(power * power));
    converge(share, powers.zip(0..).map(|(power, k)| power * 2f64.powi(k)))
}

/// The correction for registers that can grow no more.
fn tau(share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let roots = std::iter::successors(Some(share.sqrt()), |root| Some(root.sqrt()));
    let terms = roots.zip(1..).map(|(root, k)| -(1.0 - root).powi(2) / 2f64.powi(k));
    converge(1.0 - share, terms) / 3.0
}

/// Adds terms until one is too small to matter.
fn converge(mut sum: f64, terms: impl Iterator<Item = f64>) -> f64 {
    for term in terms {
        if sum + term == sum {
            break;
        }
        sum += term;
    }
    sum
}
