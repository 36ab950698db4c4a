//! The latest victims of a table, in two bytes each.

use super::Tenure;
use crate::KeyHash;
use crate::key::SLOT_POSITION_BITS;

const WAYS: usize = 4;
const WAS_SETTLED: u16 = 1 << 15;

/// Each bucket is a queue of 15-bit tags, so one other key in 8,000 is mistaken for a victim. With
/// 7 bits, the mistakes of a long scan would add up, and win it the whole cache.
#[derive(Default)]
pub(crate) struct Ghosts(Box<[[u16; WAYS]]>);

impl Ghosts {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// It keeps about `capacity` victims, and starts afresh if that has changed by much.
    pub fn add(&mut self, hash: KeyHash, tenure: Tenure, capacity: usize) {
        let buckets = capacity / WAYS + 1;
        if !(buckets * 2 / 3..=buckets * 3 / 2 + 1).contains(&self.0.len()) || self.0.is_empty() {
            self.0 = vec![[0; WAYS]; buckets].into();
        }
        let (at, tag) = self.place(hash);
        self.0[at].rotate_right(1);
        self.0[at][0] = tag | if tenure == Tenure::Settled { WAS_SETTLED } else { 0 };
    }

    /// Forgets a victim, and says what it was when it went.
    pub fn take(&mut self, hash: KeyHash) -> Option<Tenure> {
        let (at, tag) = self.place(hash);
        let bucket = self.0.get_mut(at)?;
        let way = bucket.iter().position(|ghost| ghost & !WAS_SETTLED == tag)?;
        let ghost = std::mem::take(&mut bucket[way]);
        bucket[way..].rotate_left(1);
        Some(if ghost & WAS_SETTLED == 0 { Tenure::Newcomer } else { Tenure::Settled })
    }

    fn place(&self, hash: KeyHash) -> (usize, u16) {
        let at = (u128::from(hash.position() << SLOT_POSITION_BITS) * self.0.len() as u128) >> 64;
        (at as usize, (hash.0 as u16 & !WAS_SETTLED).max(1))
    }
}
