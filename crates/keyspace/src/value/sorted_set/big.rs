//! The two orders of a big sorted set.
//!
//! The second, which leads from a member to its score, is in [hash order](hash_order):
//!
//! ```text
//! hash | score                  short, allowed only for the first member with that score
//! hash | score | 0 | member     long
//! ```
//!
//! A short record's member is found in the first order. Where scores mostly differ, that costs a
//! lookup a second search and saves a third of the memory.

use std::ops::Range;

use super::Scored;
use super::score::{ScoreBytes, split_score};
use crate::HashSeed;
use crate::value::hash_order::{self, HASH_BYTES, hash_of};
use crate::value::records::{Records, Rubble, Tree};

#[derive(Clone, Debug)]
pub struct BigSortedSet {
    seed: HashSeed,
    pub(in crate::value) by_score: Tree,
    pub(in crate::value) by_hash: Tree,
}

/// The first record with `hash` that `accept`s what follows the hash, and its rank. If there is
/// none, the rank at which to add one.
#[inline]
fn find<'a>(
    by_hash: &'a Tree,
    hash: &[u8; HASH_BYTES],
    accept: impl Fn(&'a [u8]) -> bool,
) -> (usize, Option<&'a [u8]>) {
    let (mut rank, mut record) = by_hash.seek(hash);
    loop {
        match record.and_then(|record| record.strip_prefix(hash)) {
            Some(rest) if !accept(rest) => rank += 1,
            found => return (rank, found),
        }
        record = Records::Tree(by_hash).get(rank);
    }
}

impl BigSortedSet {
    pub(in crate::value) fn new(seed: &HashSeed) -> BigSortedSet {
        BigSortedSet { seed: *seed, by_score: Tree::default(), by_hash: Tree::default() }
    }

    pub(in crate::value) fn bytes(&self) -> usize {
        self.by_score.bytes() + self.by_hash.bytes()
    }

    pub(in crate::value) fn demolish(self, rubble: &mut Rubble) {
        rubble.add(self.by_score);
        rubble.add(self.by_hash);
    }

    #[inline]
    pub(super) fn by_score(&self) -> Records<'_> {
        Records::Tree(&self.by_score)
    }

    #[inline]
    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.locate(&hash_of(member, &self.seed), member).1
    }

    pub(super) fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Scored<'a>),
    ) -> u64 {
        hash_order::scan(&self.by_hash, cursor, count, |rest| visit(self.resolve(rest)))
    }

    pub(super) fn put(&mut self, new @ Scored { member, score }: Scored<'_>) {
        let (hash, score_bytes) = (hash_of(member, &self.seed), ScoreBytes::new(score));
        let (place, old) = self.locate(&hash, member);
        match old {
            Some(old) if old == score => return,
            Some(score) => self.by_score.remove_sorted(&Scored { member, score }.record()),
            None => {}
        }
        let replaced = place..place + usize::from(old.is_some());
        let (rank, next) = self.by_score.seek(&score_bytes);
        match next.and_then(|record| record.strip_prefix(&*score_bytes)) {
            Some(first) if first < member => {
                self.by_hash.splice(replaced, Some(&[&hash, &score_bytes, &[0], member]));
                return self.by_score.insert_sorted(&new.record());
            }
            // It is about to stop being the first with its score.
            Some(first) => {
                let hash = hash_of(first, &self.seed);
                if let (at, Some(_)) = find(&self.by_hash, &hash, |rest| *rest == *score_bytes) {
                    self.by_hash.splice(at..at + 1, Some(&[&hash, &score_bytes, &[0], first]));
                }
            }
            None => {}
        }
        self.by_hash.splice(replaced, Some(&[&hash, &score_bytes]));
        self.by_score.splice(rank..rank, Some(&[&score_bytes, member]));
    }

    pub(super) fn remove(&mut self, member: &[u8]) {
        if let (place, Some(score)) = self.locate(&hash_of(member, &self.seed), member) {
            self.by_hash.splice(place..place + 1, None);
            self.by_score.remove_sorted(&Scored { member, score }.record());
        }
    }

    pub(super) fn remove_ranks(&mut self, ranks: Range<usize>) {
        for record in Records::Tree(&self.by_score).range(ranks.clone()) {
            let member = Scored::read(record).member;
            let (place, found) = self.locate(&hash_of(member, &self.seed), member);
            assert!(found.is_some(), "both orders hold every member");
            self.by_hash.splice(place..place + 1, None);
        }
        self.by_score.splice(ranks, None);
    }

    /// Where `member` is or would go in the second order, and its score.
    #[inline]
    fn locate(&self, hash: &[u8; HASH_BYTES], member: &[u8]) -> (usize, Option<f64>) {
        let (place, found) = find(&self.by_hash, hash, |rest| self.resolve(rest).member == member);
        (place, found.map(|rest| split_score(rest).0))
    }

    /// Reads a record of the second order, from after its hash.
    #[inline]
    fn resolve<'a>(&'a self, rest: &'a [u8]) -> Scored<'a> {
        match split_score(rest) {
            (score, [_, member @ ..]) => Scored { member, score },
            (_, []) => Scored::read(self.by_score.seek(rest).1.expect("both orders hold it")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn members_keep_their_scores_when_both_hashes_and_scores_collide() {
        let (mut set, mut model) = (BigSortedSet::new(&HashSeed::new([1; 16])), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (member, score) = (vec![b'm'; random.usize(..120)], f64::from(random.u8(..20)));
            assert_eq!(set.score(&member), model.get(&member).copied());
            match random.u8(..10) {
                0 => {
                    let start = random.usize(..=model.len());
                    let ranks = start..model.len().min(start + 2);
                    for record in set.by_score().range(ranks.clone()) {
                        model.remove(Scored::read(record).member);
                    }
                    set.remove_ranks(ranks);
                }
                1 => {
                    set.remove(&member);
                    model.remove(&member);
                }
                _ => {
                    set.put(Scored { member: &member, score });
                    model.insert(member, score);
                }
            }
        }
        let (mut scanned, mut cursor) = (BTreeMap::new(), None);
        while cursor != Some(0) {
            let visit =
                |at: Scored| assert!(scanned.insert(at.member.to_vec(), at.score).is_none());
            cursor = Some(set.scan(cursor.unwrap_or(0), 1, visit));
        }
        assert_eq!(scanned, model);
    }
}
