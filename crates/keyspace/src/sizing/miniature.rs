//! A cache of sampled keys: a real table, in which each value is only a size.

use super::Held;
use crate::eviction::{Balance, Scope};
use crate::table::Table;
use crate::{Change, DbIndex, Entry, HashSeed, Key, KeyHash, Policy, UnixMillis};

/// What stands for a key: its hash, then its database.
type Name = [u8; 9];

pub(super) fn name(db: DbIndex, hash: KeyHash) -> Name {
    let mut name = [db.slot() as u8; 9];
    name[..8].copy_from_slice(&hash.0.to_le_bytes());
    name
}

pub(super) struct Miniature {
    seed: HashSeed,
    table: Table,
    balance: Balance,
    /// What its keys would really take.
    bytes: u64,
}

impl Miniature {
    pub fn new(seed: HashSeed) -> Miniature {
        let mut table = Table::new(seed, None);
        table.set_ranked(true);
        Miniature { seed, table, balance: Balance::new(1, 0), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.table.census().keys
    }

    /// Whether it is a hit.
    pub fn read(&mut self, key: Key<'_>, now: UnixMillis) -> bool {
        self.table.get_for_use(key).is_some_and(|entry| !entry.is_expired(now))
    }

    pub fn contains(&self, key: Key<'_>) -> bool {
        self.table.get(key).is_some()
    }

    /// None removes the key.
    pub fn store(&mut self, key: Key<'_>, held: Option<Held>) {
        self.bytes -= self.table.get(key).map_or(0, bytes_of);
        match held {
            None => _ = self.table.take(key),
            Some(Held { bytes, deadline }) => {
                self.bytes += u64::from(bytes);
                self.table.apply(key, &Change::PutString { value: &bytes.to_le_bytes(), deadline });
            }
        }
    }

    pub fn shrink_to(&mut self, budget_bytes: u64, policy: Policy) {
        /// What is left over waits for the next write.
        const MOST_SEARCHES: usize = 64;
        for _ in 0..MOST_SEARCHES {
            let survey = |_| Some(self.table.field(policy, Scope::Everything));
            let is_over = self.bytes > budget_bytes;
            let search =
                is_over.then(|| self.balance.plan((policy, Scope::Everything), survey)).flatten();
            let Some(mut search) = search else { return };
            self.table.join_search(&mut search);
            while self.bytes > budget_bytes
                && let Some((victim, entry)) = self.table.next_to_evict(&mut search, |_| true)
            {
                let name = name_of(entry.key);
                self.store(Key { bytes: &name, hash: victim.hash }, None);
            }
            self.balance.learn(search);
        }
    }

    /// The real cache may have evicted a key, and then never tells of its expiry.
    pub fn expire_some(&mut self, now: UnixMillis) {
        let mut expired = Vec::new();
        self.table.visit_expired(now, |key| {
            expired.push(name_of(key));
            true
        });
        self.remove_all(expired);
    }

    /// `is_kept` is given the slot of a key's database, and its hash.
    pub fn retain(&mut self, is_kept: impl Fn(usize, KeyHash) -> bool) {
        let names = self.table.entries().map(|entry| name_of(entry.key));
        let others =
            names.filter(|&[hash @ .., db]| !is_kept(db.into(), KeyHash(u64::from_le_bytes(hash))));
        self.remove_all(others.collect());
    }

    fn remove_all(&mut self, names: Vec<Name>) {
        names.iter().for_each(|name| self.store(self.seed.key(name), None));
    }
}

fn name_of(key: &[u8]) -> Name {
    key.try_into().expect("every key here is a name")
}

fn bytes_of(entry: Entry<'_>) -> u64 {
    let size = entry.value.as_string().and_then(|value| value.try_into().ok());
    u32::from_le_bytes(size.expect("every value here is a size")).into()
}
