//! Finds the patterns that match a channel without trying each one.
//!
//! A channel can match a pattern only if it contains the pattern's longest literal. One pass of an
//! automaton over the channel finds all such literals, and only their patterns are tried.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::AhoCorasick;
use commands::glob;

/// New patterns are tried one by one until that has cost as much as building the automaton again,
/// which for each literal is about this many tries.
const TRIES_PER_LITERAL: usize = 32;
/// A longer literal filters no better.
const MAX_LITERAL_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Patterns {
    by_literal: BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>,
    /// With the literal that each of its matches stands for. Some may have no patterns left.
    automaton: Option<(AhoCorasick, Vec<Vec<u8>>)>,
    unindexed: BTreeSet<Vec<u8>>,
    /// Of those, since the last build.
    tries: usize,
}

/// The longest run of plain bytes before any class or escape.
fn literal(pattern: &[u8]) -> &[u8] {
    let plain = pattern.split(|byte| matches!(byte, b'[' | b'\\')).next().unwrap_or_default();
    let longest = plain
        .split(|byte| matches!(byte, b'*' | b'?'))
        .max_by_key(|run| run.len())
        .unwrap_or_default();
    &longest[longest.len().saturating_sub(MAX_LITERAL_BYTES)..]
}

impl Patterns {
    pub fn insert(&mut self, pattern: &[u8]) {
        self.by_literal.entry(literal(pattern).to_vec()).or_default().insert(pattern.to_vec());
        self.unindexed.insert(literal(pattern).to_vec());
    }

    pub fn remove(&mut self, pattern: &[u8]) {
        let literal = literal(pattern);
        if self
            .by_literal
            .get_mut(literal)
            .is_some_and(|same| same.remove(pattern) && same.is_empty())
        {
            self.by_literal.remove(literal);
            self.unindexed.remove(literal);
        }
    }

    pub fn matching(&mut self, channel: &[u8]) -> Vec<&[u8]> {
        self.tries += self.unindexed.len();
        if self.tries > TRIES_PER_LITERAL * self.by_literal.len() {
            self.tries = 0;
            let literals = Vec::from_iter(self.by_literal.keys().cloned());
            // If it would be too big, the patterns go on being tried one by one.
            if let Ok(automaton) = AhoCorasick::new(&literals) {
                self.automaton = Some((automaton, literals));
                self.unindexed.clear();
            }
        }
        let found = self.automaton.iter().flat_map(|(automaton, literals)| {
            automaton.find_overlapping_iter(channel).map(|found| &literals[found.pattern()])
        });
        let literals = BTreeSet::from_iter(found.chain(&self.unindexed));
        let candidates =
            literals.into_iter().filter_map(|literal| self.by_literal.get(literal)).flatten();
        candidates.map(Vec::as_slice).filter(|pattern| glob::matches(pattern, channel)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_finds_exactly_what_trying_every_pattern_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |alphabet: &[u8]| {
            Vec::from_iter((0..random.usize(..9)).map(|_| alphabet[random.usize(..alphabet.len())]))
        };
        let (mut patterns, mut all, mut matches) = (Patterns::default(), BTreeSet::new(), 0);
        for _ in 0..3000 {
            let pattern = text(b"aabbcc**?[]\\^");
            if all.insert(pattern.clone()) {
                patterns.insert(&pattern);
            } else {
                all.remove(&pattern);
                patterns.remove(&pattern);
            }
            let channel = text(b"abc]");
            let expected = BTreeSet::from_iter(
                all.iter().map(Vec::as_slice).filter(|p| glob::matches(p, &channel)),
            );
            let found = patterns.matching(&channel);
            matches += found.len();
            assert_eq!(found.len(), expected.len());
            assert_eq!(BTreeSet::from_iter(found), expected);
        }
        assert!(matches > 3000 && patterns.automaton.is_some());
    }
}
