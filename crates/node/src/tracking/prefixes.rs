//! The prefixes of clients in broadcast mode.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

#[derive(Default)]
pub(super) struct Prefixes(BTreeMap<Vec<u8>, BTreeSet<u64>>);

impl Prefixes {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, prefix: &[u8], client: u64) {
        self.0.entry(prefix.to_vec()).or_default().insert(client);
    }

    pub fn remove(&mut self, prefix: &[u8], client: u64) {
        if self.0.get_mut(prefix).is_some_and(|all| all.remove(&client) && all.is_empty()) {
            self.0.remove(prefix);
        }
    }

    /// The clients with a prefix of `key`, each with that prefix.
    ///
    /// The longest one is the last entry not above the key, or
    /// else lies within what the two share, so no search passes over unrelated prefixes.
    pub fn clients_for(&self, mut key: &[u8]) -> Vec<(u64, &[u8])> {
        let mut clients = Vec::new();
        while let Some((prefix, theirs)) =
            self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()
        {
            let shared = prefix.iter().zip(key).take_while(|(a, b)| a == b).count();
            let is_match = shared == prefix.len();
            clients.extend(theirs.iter().filter(|_| is_match).map(|&id| (id, &prefix[..])));
            let Some(length) = shared.checked_sub(is_match.into()) else { break };
            key = &key[..length];
        }
        clients
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_finds_exactly_the_prefixes_that_it_starts_with() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || Vec::from_iter((0..random.usize(..5)).map(|_| random.u8(..3)));
        for _ in 0..500 {
            let (all, key, mut prefixes) = ([(); 12].map(|()| word()), word(), Prefixes::default());
            (0..).zip(&all).for_each(|(id, prefix)| prefixes.insert(prefix, id));
            let matching = (0..).zip(&all).filter(|(_, prefix)| key.starts_with(prefix));
            let mut found = prefixes.clients_for(&key);
            found.sort();
            assert_eq!(found, Vec::from_iter(matching.map(|(id, prefix)| (id, &prefix[..]))));
        }
    }
}
