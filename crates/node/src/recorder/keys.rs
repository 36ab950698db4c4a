//! The hottest and the biggest of the keys that were sampled.

use std::time::Duration;

use consensus::Moment;
use keyspace::{Access, DbIndex, Kind, Scratch, StripeSet};
use serde::{Deserialize, Serialize};

use super::printable;
use crate::access::Account;
use crate::{Node, Server};

/// A key with more than one use in this many is sure to have a counter.
const COUNTERS: usize = 128;
const BIG_KEYS: usize = 64;
const SHOWN: usize = 20;
/// Longer keys are not sampled.
const MOST_KEY_BYTES: usize = 4 << 10;
/// Each second, counts keep this much of their weight.
const RETENTION: f64 = 0.8;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub struct Keys {
    pub requests_per_second: f64,
    pub hot_keys: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub db: usize,
    pub per_second: f64,
    /// Of all uses of keys.
    pub share: f64,
    /// The last that was seen.
    pub command: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BigKey {
    pub key: String,
    pub db: usize,
    pub r#type: String,
    pub bytes: usize,
}

/// What a key is and takes in memory, if it exists. None if its lock is taken.
type Size = Option<Option<(Kind, usize)>>;

#[derive(Clone)]
struct Counter {
    db: DbIndex,
    key: Vec<u8>,
    command: &'static str,
    /// What it took over from the key before it.
    inherited: f64,
}

/// Space-Saving, over counts that fade.
#[derive(Default)]
pub(super) struct Sketches {
    /// Each counter's checksum and count, apart so that a search reads little.
    counts: Vec<(u32, f64)>,
    counters: Vec<Counter>,
    total: f64,
    /// The seconds that the counts stand for, as of `faded`.
    seconds: f64,
    faded: Option<Moment>,
    big: Vec<(DbIndex, Vec<u8>, Kind, usize)>,
}

impl Sketches {
    pub fn add(
        &mut self,
        now: Moment,
        (db, key): (DbIndex, &[u8]),
        (command, uses): (&'static str, f64),
        size: Size,
    ) {
        if key.len() <= MOST_KEY_BYTES {
            self.fade(now);
            self.count(db, key, command, uses);
            size.into_iter().for_each(|size| self.measure(db, key, size));
        }
    }

    fn count(&mut self, db: DbIndex, key: &[u8], command: &'static str, uses: f64) {
        if uses == 0.0 {
            return;
        }
        let (sum, counters) = (crc32fast::hash(key), &mut self.counters);
        let is_its = |at: usize| counters[at].db == db && counters[at].key == key;
        let at = (0..self.counts.len()).find(|&at| self.counts[at].0 == sum && is_its(at));
        let at = at.unwrap_or_else(|| {
            if counters.len() < COUNTERS {
                self.counts.push((sum, 0.0));
                counters.push(Counter { db, key: Vec::new(), command, inherited: 0.0 });
            }
            let by_count = |&a: &usize, &b: &usize| self.counts[a].1.total_cmp(&self.counts[b].1);
            let least = (0..counters.len()).rev().min_by(by_count).expect("there is one by now");
            let counter = &mut counters[least];
            key.clone_into(&mut counter.key);
            (counter.db, counter.inherited, self.counts[least].0) = (db, self.counts[least].1, sum);
            least
        });
        counters[at].command = command;
        self.counts[at].1 += uses;
        self.total += uses;
    }

    fn measure(&mut self, db: DbIndex, key: &[u8], size: Option<(Kind, usize)>) {
        self.big.retain(|known| (known.0, &known.1[..]) != (db, key));
        let Some((kind, bytes)) = size else { return };
        let at = self.big.partition_point(|known| known.3 >= bytes);
        if at < BIG_KEYS {
            self.big.insert(at, (db, key.to_vec(), kind, bytes));
            self.big.truncate(BIG_KEYS);
        }
    }

    fn fade(&mut self, now: Moment) {
        let faded = self.faded.get_or_insert(now);
        let whole = now.since(*faded).as_secs().min(i32::MAX as u64);
        if whole > 0 {
            let kept = RETENTION.powi(whole as i32);
            *faded = *faded + SECOND * whole as u32;
            self.counts.iter_mut().for_each(|(_, count)| *count *= kept);
            self.counters.iter_mut().for_each(|counter| counter.inherited *= kept);
            self.total *= kept;
            self.seconds = self.seconds * kept + RETENTION * (1.0 - kept) / (1.0 - RETENTION);
        }
    }

    /// With the rate that each is sure to have, and its share. Hottest first.
    fn hot(&mut self, now: Moment) -> Vec<(Counter, f64, f64)> {
        /// A count below this is one stray sample, or long past.
        const LEAST_USES: f64 = 0.05;
        self.fade(now);
        let seconds = self.seconds + now.since(self.faded.unwrap_or(now)).as_secs_f64();
        let all = self.counters.iter().zip(&self.counts).filter_map(|(counter, (_, count))| {
            let uses = count - counter.inherited;
            // Among evenly used keys, the last to be sampled is no hotter than the rest.
            let stands_out = uses >= LEAST_USES.max(counter.inherited / 2.0);
            stands_out.then(|| (counter.clone(), uses / seconds.max(1.0), uses / self.total))
        });
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }
}

impl Server {
    /// It waits for no lock, reads no flash, and is no use of the key.
    pub(super) fn size_of(&self, db: DbIndex, key: &[u8], scratch: &mut Scratch) -> Size {
        for node in self.seats().iter().filter(|node| node.group.keyspace.has_slots()) {
            let (keyspace, access) = (&node.group.keyspace, Access { db, ..Access::UPKEEP });
            let key = keyspace.seed().key(key);
            let locked = keyspace.lock_unless(StripeSet::of(key.hash), access, scratch, || true)?;
            if let Some(entry) = locked.peek(key) {
                return Some(Some((entry.value.kind(), entry.bytes())));
            }
        }
        Some(None)
    }
}

impl Node {
    /// Only keys that the viewer may read are shown.
    pub(crate) fn keys_for(&self, viewer: &Account) -> Keys {
        let (sketches, mut scratch) = (&self.recorder.sketches, Scratch::new(0));
        let known = sketches.lock().big.clone();
        for (db, key, ..) in known {
            if let Some(size) = self.size_of(db, &key, &mut scratch) {
                sketches.lock().measure(db, &key, size);
            }
        }
        let (hot, big) = {
            let mut sketches = sketches.lock();
            (sketches.hot(self.host.now()), sketches.big.clone())
        };
        let number = |db: DbIndex| db.number().unwrap_or_default();
        let hot = hot.into_iter().filter(|(it, ..)| viewer.user.may_read_key(it.db, &it.key));
        let hot = hot.take(SHOWN).map(|(counter, per_second, share)| HotKey {
            key: printable(&counter.key),
            db: number(counter.db),
            per_second,
            share,
            command: counter.command.replace('|', " ").to_uppercase(),
        });
        let big = big.into_iter().filter(|(db, key, ..)| viewer.user.may_read_key(*db, key));
        let big = big.take(SHOWN).map(|(db, key, kind, bytes)| BigKey {
            key: printable(&key),
            db: number(db),
            r#type: kind.name().to_owned(),
            bytes,
        });
        Keys {
            requests_per_second: self.diagnosis.pace.lock().per_second(|stats| stats.commands),
            hot_keys: hot.collect(),
            big_keys: big.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_keys_stand_out_of_a_million_in_bounded_memory_and_then_fade() {
        let (mut sketches, mut random) = (Sketches::default(), fastrand::Rng::with_seed(1));
        for millis in 0..20_000 {
            let key = match random.u32(..100) {
                0..20 => 0,
                20..25 => 1,
                _ => random.usize(2..1_000_000),
            };
            let (now, size) = (Moment(millis * 1_000_000), Some(Some((Kind::String, key))));
            sketches.add(now, (DbIndex::FIRST, &key.to_le_bytes()), ("get", 100.0), size);
        }
        let hot = sketches.hot(Moment(20_000_000_000));
        assert_eq!(Vec::from_iter(hot.iter().map(|it| it.0.key[0])), [0, 1]);
        assert!((18_000.0..22_000.0).contains(&hot[0].1), "{}", hot[0].1);
        assert!((0.04..0.06).contains(&hot[1].2), "{}", hot[1].2);
        assert_eq!((sketches.counters.len(), sketches.big.len()), (COUNTERS, BIG_KEYS));
        assert!(sketches.big.is_sorted_by(|a, b| a.3 >= b.3) && sketches.big[0].3 > 999_000);
        assert!(sketches.hot(Moment(200_000_000_000)).is_empty());
    }
}
