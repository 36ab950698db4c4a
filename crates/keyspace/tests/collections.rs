//! Collections against the standard library's, under seeded random edits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use fastrand::Rng;
use holdfast_keyspace::*;

const KEY: &[u8] = b"a key of 16 byte";

struct Fixture {
    keyspace: Keyspace,
    scratch: Scratch,
    log: Vec<Vec<u8>>,
}

impl Fixture {
    fn new() -> Fixture {
        let keyspace = Keyspace::new(HashSeed::new([7; 16]));
        Fixture { keyspace, scratch: Scratch::new(1), log: Vec::new() }
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut Db, Key) -> T) -> T {
        let access = Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE };
        let mut db = self.keyspace.lock(StripeSet::ALL, access, &mut self.scratch);
        let result = work(&mut db, self.keyspace.seed().key(KEY));
        let _ = db.finish(|_, effects| {
            self.log.push(effects.to_vec());
            Seq(self.log.len() as u64)
        });
        result
    }

    fn edit(&mut self, edit: Edit) {
        self.run(|db, key| db.edit(key, edit));
    }

    fn contents<M: Model>(&mut self) -> M {
        self.run(|db, key| db.get(key).map(|entry| M::read(entry.value))).unwrap_or_default()
    }
}

trait Model: Clone + Debug + Default + PartialEq {
    fn read(value: Value) -> Self;
    /// Makes the same random change here and in `db`, after checking some lookups.
    fn step(&mut self, db: &mut Db, key: Key, growing: bool, chance: &mut Chance);
}

struct Chance {
    random: Rng,
    distinct_words: u32,
}

impl Chance {
    fn word(&mut self) -> Vec<u8> {
        let number = self.random.u32(..self.distinct_words);
        match number % 200 {
            0 => vec![b'w'; number as usize],
            1..50 => number.to_string().into_bytes(),
            _ => format!("a word with the number {number}").into_bytes(),
        }
    }

    fn words(&mut self) -> Vec<Vec<u8>> {
        (0..self.random.usize(1..8)).map(|_| self.word()).collect()
    }

    fn end(&mut self) -> End {
        if self.random.bool() { End::Front } else { End::Back }
    }

    fn adds(&mut self, growing: bool) -> bool {
        self.random.u8(..10) < if growing { 8 } else { 2 }
    }
}

fn buffer(words: &[Vec<u8>]) -> ItemBuffer {
    words.iter().map(Vec::as_slice).collect()
}

impl Model for Vec<Vec<u8>> {
    fn read(value: Value) -> Self {
        List::of(value).unwrap().iter().map(<[u8]>::to_vec).collect()
    }

    fn step(&mut self, db: &mut Db, key: Key, growing: bool, chance: &mut Chance) {
        let (words, end, index) =
            (chance.words(), chance.end(), chance.random.usize(..=self.len()));
        let (element, count, elements) = (&words[0][..], words.len(), buffer(&words));
        assert_eq!(db.list(key).unwrap().get(index), self.get(index).map(Vec::as_slice));
        let edit = match (chance.adds(growing), chance.random.u8(..3)) {
            (true, 0) => {
                self.insert(index, element.to_vec());
                Edit::InsertElement { index, element }
            }
            (true, 1) if index < self.len() => {
                self[index] = element.to_vec();
                Edit::SetElement { index, element }
            }
            (true, _) => {
                words
                    .iter()
                    .for_each(|word| self.insert(end.ranks(0, self.len()).start, word.clone()));
                Edit::Push { end, elements: elements.items() }
            }
            (false, 0) => {
                let equal = end.walk(0..self.len()).filter(|&at| self[at] == element).take(count);
                BTreeSet::from_iter(equal).into_iter().rev().for_each(|at| _ = self.remove(at));
                Edit::RemoveEqual { from: end, count, element }
            }
            (false, 1) if count < self.len() => {
                self.drain(..count);
                self.pop();
                Edit::Trim { front: count, back: 1 }
            }
            (false, _) => {
                self.drain(end.ranks(count, self.len()));
                Edit::Pop { end, count }
            }
        };
        db.edit(key, edit);
    }
}

impl Model for BTreeSet<Vec<u8>> {
    fn read(value: Value) -> Self {
        let set = Set::of(value).unwrap();
        let members: Self = set.iter().map(<[u8]>::to_vec).collect();
        assert!(members.len() == set.len() && members.iter().all(|member| set.contains(member)));
        members
    }

    fn step(&mut self, db: &mut Db, key: Key, growing: bool, chance: &mut Chance) {
        let words = chance.words();
        assert_eq!(db.set(key).unwrap().contains(&words[0]), self.contains(&words[0]));
        if chance.adds(growing) {
            db.edit(key, Edit::AddMembers(buffer(&words).items()));
            self.extend(words);
        } else {
            db.edit(key, Edit::RemoveMembers(buffer(&words).items()));
            words.iter().for_each(|word| _ = self.remove(word));
        }
    }
}

type Fields = BTreeMap<Vec<u8>, (Vec<u8>, Option<UnixMillis>)>;

impl Model for Fields {
    fn read(value: Value) -> Self {
        let hash = Hash::of(value).unwrap();
        assert!(hash.iter().all(|field| hash.field(field.name) == Some(field)));
        hash.iter()
            .map(|field| (field.name.to_vec(), (field.value.to_vec(), field.deadline)))
            .collect()
    }

    fn step(&mut self, db: &mut Db, key: Key, growing: bool, chance: &mut Chance) {
        self.retain(|_, (_, deadline)| !deadline.is_some_and(|at| at.has_passed(db.now())));
        assert_eq!(db.hash(key).unwrap().len(), self.len());
        let (words, value) = (chance.words(), chance.word());
        let deadline = UnixMillis(db.now().0 + chance.random.u64(..300));
        let (names, deadline) = (buffer(&words), (chance.random.u8(..20) == 0).then_some(deadline));
        if chance.adds(growing) {
            let fields = words.iter().map(|name| Field { name, value: &value, deadline });
            db.edit(key, Edit::PutFields(ItemBuffer::from_iter(fields).items()));
            self.extend(words.into_iter().map(|name| (name, (value.clone(), deadline))));
        } else if chance.random.u8(..3) == 0 {
            db.edit(key, Edit::SetFieldDeadlines { names: names.items(), deadline });
            words.into_iter().for_each(|name| _ = self.entry(name).and_modify(|f| f.1 = deadline));
        } else {
            db.edit(key, Edit::RemoveFields { names: names.items(), cause: Cause::Command });
            words.iter().for_each(|name| _ = self.remove(name));
        }
    }
}

impl Model for Vec<(f64, Vec<u8>)> {
    fn read(value: Value) -> Self {
        let set = SortedSet::of(value).unwrap();
        let mut scanned = 0;
        set.scan(0, usize::MAX, |_| scanned += 1);
        assert_eq!(scanned, set.len());
        assert!(
            set.iter().enumerate().all(|(rank, at)| set.rank(at.member) == Some((rank, at.score)))
        );
        set.iter().map(|at| (at.score, at.member.to_vec())).collect()
    }

    fn step(&mut self, db: &mut Db, key: Key, growing: bool, chance: &mut Chance) {
        let (words, end, first) =
            (chance.words(), chance.end(), chance.random.usize(..=self.len()));
        let scores = [0.0, f64::INFINITY, chance.random.i8(..).into(), chance.random.f64() - 0.5];
        let (score, count) =
            (chance.random.choice(scores).unwrap(), words.len().min(self.len() - first));
        let set = db.sorted_set(key).unwrap();
        assert_eq!(set.count_below(score, false), self.partition_point(|at| at.0 < score));
        assert_eq!(set.count_below(score, true), self.partition_point(|at| at.0 <= score));
        match (chance.adds(growing), chance.random.u8(..3)) {
            (true, _) => {
                let scored = words.iter().map(|member| Scored { member, score });
                db.edit(key, Edit::PutScores(ItemBuffer::from_iter(scored).items()));
                self.retain(|at| !words.contains(&at.1));
                for new in BTreeSet::from_iter(words).into_iter().map(|member| (score, member)) {
                    self.insert(self.partition_point(|at| *at < new), new);
                }
            }
            (false, 0) => {
                db.edit(key, Edit::RemoveScored(buffer(&words).items()));
                self.retain(|at| !words.contains(&at.1));
            }
            (false, 1) => {
                db.edit(key, Edit::PopScored { end, count });
                self.drain(end.ranks(count, self.len()));
            }
            (false, _) => {
                db.edit(key, Edit::RemoveRanks { first, count });
                self.drain(first..first + count);
            }
        }
    }
}

/// Grows and shrinks a collection that stays packed, one that hovers at the limit, and a big one.
/// Frozen views, a replay and a snapshot must all agree with the model.
fn follows<M: Model>() {
    for (seed, distinct_words, period) in [(1, 10, 10), (2, 100, 60), (3, 6000, 3000)] {
        let (mut fixture, mut model, mut views) = (Fixture::new(), M::default(), Vec::new());
        let mut chance = Chance { random: Rng::with_seed(seed), distinct_words };
        for step in 0..4500 {
            fixture.keyspace.advance_clock(UnixMillis(step));
            fixture.run(|db, key| {
                model.step(db, key, step % period < period / 2, &mut chance);
                let value = db.peek(key).map(|entry| entry.value);
                assert_eq!(value.is_none(), model == M::default(), "an empty one has no key");
                match value {
                    Some(Value::Big(big)) if step % 200 == 0 => {
                        views.push((big.clone(), model.clone()))
                    }
                    Some(packed @ Value::Packed(..)) => assert_eq!(M::read(packed), model),
                    _ => {}
                }
            });
        }
        assert!(distinct_words < 1000 || views.len() > 10);
        assert!(views.iter().all(|(big, model)| M::read(Value::Big(big)) == *model));
        assert!(fixture.contents::<M>() == model);

        let mut replayed = Fixture::new();
        replayed.run(|db, _| db.replay(fixture.log.iter().map(Vec::as_slice), 1)).unwrap();
        assert!(replayed.contents::<M>() == model);

        let (mut loaded, mut slice) = (Fixture::new(), SnapshotSlice::default());
        fixture.run(|db, _| db.begin_snapshot());
        fixture.run(|db, key| model.clone().step(db, key, true, &mut chance));
        for stripe in 0..STRIPES {
            while !fixture.keyspace.snapshot_step(stripe, &mut slice) {}
            let load = |block: &[u8]| {
                assert!(block.len() < 128 << 10);
                loaded.keyspace.load(stripe, block)
            };
            slice.drain_whole(load).unwrap();
        }
        assert!(loaded.contents::<M>() == model);
    }
}

#[test]
fn a_list_follows_a_vector() {
    follows::<Vec<Vec<u8>>>();
}

#[test]
fn a_set_follows_a_set() {
    follows::<BTreeSet<Vec<u8>>>();
}

#[test]
fn a_hash_follows_a_map_while_its_fields_expire() {
    follows::<Fields>();
}

#[test]
fn a_sorted_set_follows_a_sorted_vector() {
    follows::<Vec<(f64, Vec<u8>)>>();
}

fn numbers(range: std::ops::Range<u32>) -> Vec<Vec<u8>> {
    range.map(|number| number.to_string().into_bytes()).collect()
}

#[test]
fn a_scan_visits_each_lasting_member_once_while_the_set_grows_and_shrinks() {
    let (mut fixture, passing) = (Fixture::new(), buffer(&numbers(20_000..60_000)));
    fixture.edit(Edit::AddMembers(buffer(&numbers(0..20_000)).items()));
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    for page in 0.. {
        match page % 20_000 {
            5_000 => fixture.edit(Edit::AddMembers(passing.items())),
            15_000 => fixture.edit(Edit::RemoveMembers(passing.items())),
            _ => {}
        }
        let mut visit = |member: &[u8]| assert!(seen.insert(member.to_vec()));
        cursor = fixture.run(|db, key| db.set(key).unwrap().scan(cursor, 1, &mut visit));
        if cursor == 0 {
            assert!(page > 15_000);
            break;
        }
    }
    assert!(numbers(0..20_000).iter().all(|member| seen.contains(member)));
}

#[test]
fn unread_fields_expire_in_small_steps_and_the_last_takes_the_key() {
    let (mut fixture, names) = (Fixture::new(), numbers(0..1000));
    let fields = (0..).zip(&names).map(|(number, name)| Field {
        name,
        value: b"",
        deadline: Some(UnixMillis(if number < 990 { 1_000 } else { 9_000 })),
    });
    fixture.edit(Edit::PutFields(ItemBuffer::from_iter(fields).items()));
    for (now, fields_left) in [(1_000, 1000), (1_300, 10), (9_300, 0)] {
        fixture.keyspace.advance_clock(UnixMillis(now));
        while fixture.run(|db, _| db.expire_step()) {}
        assert_eq!(fixture.run(|db, key| db.peek_as::<Hash>(key).unwrap().len()), fields_left);
    }
    assert_eq!(fixture.scratch.counters.expired_fields, 1000);
    assert!(fixture.log[1..].iter().all(|record| record.len() < 400));
    let last = Effects::new(fixture.log.last().unwrap()).last();
    assert!(matches!(last, Some(Ok(Effect::Key(_, Change::Delete(Cause::Expiry))))));
}

#[test]
fn a_hash_of_ten_small_fields_takes_at_most_220_bytes() {
    const HASHES: usize = 200_000;
    let (mut fixture, names) = (Fixture::new(), numbers(100_000..100_010));
    let fields = names.iter().map(|name| Field { name, value: b"12345678", deadline: None });
    let fields = ItemBuffer::from_iter(fields);
    for key in (0..HASHES).map(|number| format!("{number:016}")) {
        fixture.run(|db, _| db.edit(db.key(key.as_bytes()), Edit::PutFields(fields.items())));
    }
    assert!(fixture.keyspace.bytes() <= 220 * HASHES, "{}", fixture.keyspace.bytes() / HASHES);
}

#[test]
fn a_member_of_a_big_sorted_set_takes_at_most_58_bytes() {
    const MEMBERS: usize = 200_000;
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(1));
    let mut members = ItemBuffer::default();
    for member in (0..MEMBERS).map(|number| format!("{number:016}")) {
        members
            .push(Scored { member: member.as_bytes(), score: random.u32(..1_000_000_000).into() });
    }
    fixture.edit(Edit::PutScores(members.items()));
    assert!(fixture.keyspace.bytes() <= 58 * MEMBERS, "{}", fixture.keyspace.bytes() / MEMBERS);
}
