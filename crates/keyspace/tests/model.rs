//! The keyspace against a plain map, under seeded random work.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_keyspace::*;

type Contents = BTreeMap<(DbIndex, Vec<u8>), (Vec<u8>, Option<UnixMillis>)>;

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

    fn run<T>(&mut self, work: impl FnOnce(&mut Db) -> T) -> (T, Outcome) {
        let access = Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE };
        let mut db = self.keyspace.lock(StripeSet::ALL, access, &mut self.scratch);
        let result = work(&mut db);
        let outcome = db.finish(|_, effects| {
            self.log.push(effects.to_vec());
            Seq(self.log.len() as u64)
        });
        (result, outcome)
    }

    fn contents(&mut self) -> Contents {
        let mut contents = Contents::new();
        let _ = self.run(|db| {
            for index in DbIndex::selectable() {
                db.select(index);
                db.for_each(|entry| {
                    let value = (entry.value.as_string().unwrap().to_vec(), entry.deadline);
                    assert!(contents.insert((index, entry.key.to_vec()), value).is_none());
                });
            }
        });
        contents
    }

    fn fill(&mut self, keys: std::ops::Range<u32>, deadline: impl Fn(u32) -> Option<UnixMillis>) {
        let _ = self.run(|db| {
            keys.for_each(|n| db.put_string(db.key(&n.to_be_bytes()), &[0; 40], deadline(n)));
        });
    }

    fn tidy(&mut self) {
        while self.run(|db| db.expire_step()).0 {}
        (0..STRIPES).for_each(|stripe| while self.keyspace.reclaim_step(stripe) {});
    }
}

fn random_change(db: &mut Db, model: &mut Contents, random: &mut fastrand::Rng) {
    let mut place = || {
        let mut key = random.u16(..3000).to_string().into_bytes();
        key.resize(if key.ends_with(b"77") { 3000 } else { key.len() }, b'k');
        (DbIndex::numbered(random.i64(0..2)).unwrap(), key)
    };
    let (at, other) = (place(), place());
    let length = [random.usize(..60), random.usize(..1500)][usize::from(random.u8(..8) == 0)];
    let bytes = vec![random.u8(..); if random.u16(..2000) == 0 { 600_000 } else { length }];
    let deadline = random.bool().then(|| UnixMillis(random.u64(1..100_000)));
    db.select(at.0);
    let (key, old) = (db.key(&at.1), model.get(&at).cloned());
    assert_eq!(db.string(key).unwrap(), old.as_ref().map(|old| &old.0[..]));
    match (random.u16(..2000), old) {
        (0, _) => {
            db.flush(at.0);
            model.retain(|place, _| place.0 != at.0);
        }
        (1, _) if at.0 != other.0 => {
            db.swap(at.0, other.0);
            let swap = |db| if db == at.0 { other.0 } else { at.0 };
            *model = model.iter().map(|(k, v)| ((swap(k.0), k.1.clone()), v.clone())).collect();
        }
        (..300, _) => assert_eq!(db.delete(key), model.remove(&at).is_some()),
        (..500, Some(old)) => {
            db.set_deadline(key, deadline);
            model.insert(at.clone(), (old.0, deadline));
        }
        (..600, Some(old)) => {
            db.rename(key, other.0, db.key(&other.1));
            model.remove(&at);
            model.insert(other, old);
        }
        (..700, Some(old)) => {
            db.copy(key, other.0, db.key(&other.1));
            model.insert(other, old);
        }
        (..1000, _) => {
            let offset = random.usize(..100);
            db.edit(key, Edit::Splice { offset: offset as u32, bytes: &bytes });
            let string = &mut model.entry(at.clone()).or_default().0;
            string.resize(string.len().max(offset + bytes.len()), 0);
            string[offset..offset + bytes.len()].copy_from_slice(&bytes);
        }
        _ => {
            db.put_string(key, &bytes, deadline);
            model.insert(at.clone(), (bytes, deadline));
        }
    }
}

#[test]
fn changes_match_a_map_and_replay_to_the_same_state() {
    for seed in 0..4 {
        let (mut fixture, mut model) = (Fixture::new(), Contents::new());
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..20_000 {
            let _ = fixture.run(|db| random_change(db, &mut model, &mut random));
        }
        fixture.fill(0..10_000, |_| None);
        let contents = fixture.contents();
        assert!(model.iter().all(|(place, value)| contents[place] == *value));
        assert_eq!(contents.len(), model.len() + 10_000);

        let mut replica = Fixture::new();
        let records = fixture.log.iter().map(Vec::as_slice);
        replica.run(|db| db.replay(records, 1 + seed as usize)).0.unwrap();
        assert!(replica.contents() == contents);
    }
}

#[test]
fn a_snapshot_is_of_one_instant_whatever_is_written_meanwhile() {
    for seed in 0..6 {
        let (mut fixture, mut model) = (Fixture::new(), Contents::new());
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..8_000 {
            let _ = fixture.run(|db| random_change(db, &mut model, &mut random));
        }
        let _ = fixture.run(|db| db.begin_snapshot());
        let (expected, mut loaded) = (model.clone(), Fixture::new());
        let (mut slice, mut left) = (SnapshotSlice::default(), Vec::from_iter(0..STRIPES));
        while !left.is_empty() {
            left.retain(|&stripe| {
                for _ in 0..60 {
                    let _ = fixture.run(|db| random_change(db, &mut model, &mut random));
                }
                fixture.keyspace.reclaim_step(random.usize(..STRIPES));
                let done = fixture.keyspace.snapshot_step(stripe, &mut slice);
                slice.drain_whole(|block| loaded.keyspace.load(stripe, block)).unwrap();
                !done
            });
        }
        assert!(loaded.contents() == expected);
        assert!(fixture.contents() == model);
    }
}

#[test]
fn a_scan_visits_each_lasting_key_once_while_the_table_grows_and_shrinks() {
    let mut fixture = Fixture::new();
    fixture.fill(0..5_000, |_| None);
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    for call in 0.. {
        match call % 8 {
            1 => fixture.fill(5_000..150_000, |_| None),
            5 => {
                let gone = 5_000..150_000u32;
                let _ =
                    fixture.run(|db| gone.for_each(|n| _ = db.delete(db.key(&n.to_be_bytes()))));
            }
            _ => {}
        }
        let visit = |entry: Entry| assert!(seen.insert(entry.key.to_vec()));
        cursor = fixture.run(|db| db.scan(cursor, 700, visit)).0;
        if cursor == 0 {
            assert!(call > 8);
            break;
        }
    }
    assert!((0..5_000u32).all(|n| seen.contains(&n.to_be_bytes()[..])));
}

#[test]
fn expired_keys_give_their_memory_back_without_being_read() {
    let mut fixture = Fixture::new();
    fixture.fill(0..400_000, |n| Some(UnixMillis(if n % 20 == 0 { 9_000 } else { 1_000 })));
    let full_bytes = fixture.keyspace.bytes();
    let keys = |fixture: &mut Fixture| fixture.run(|db| db.census(DbIndex::FIRST).keys).0;
    for (now, keys_left, share_left) in [(1_000, 400_000, 1), (1_300, 20_000, 4), (9_300, 0, 50)] {
        fixture.keyspace.advance_clock(UnixMillis(now));
        fixture.tidy();
        assert_eq!(keys(&mut fixture), keys_left);
        assert!(fixture.keyspace.bytes() <= full_bytes / share_left);
    }
}

#[test]
fn a_read_depends_only_on_writes_that_it_could_have_seen() {
    let mut fixture = Fixture::new();
    let dependency =
        |fixture: &mut Fixture, key: &[u8]| fixture.run(|db| db.contains(db.key(key))).1.depends_on;
    let _ = fixture.run(|db| db.put_string(db.key(b"a"), b"1", None));
    let _ = fixture.run(|db| db.put_string(db.key(b"b"), b"1", Some(UnixMillis(5))));
    let _ = fixture.run(|db| db.delete(db.key(b"a")));
    assert_eq!(dependency(&mut fixture, b"a"), Seq(3), "an absent key depends on its deletion");
    assert_eq!(dependency(&mut fixture, b"b"), Seq(2));
    assert_eq!(dependency(&mut fixture, b"c"), Seq::NONE);
    assert_eq!(fixture.run(|db| db.census(DbIndex::FIRST)).1.depends_on, Seq(3));

    fixture.keyspace.advance_clock(UnixMillis(6));
    assert_eq!(dependency(&mut fixture, b"b"), Seq(4), "finding a key expired logs its deletion");
    let _ = fixture.run(|db| db.flush(DbIndex::FIRST));
    assert_eq!(dependency(&mut fixture, b"c"), Seq(5));
}

#[test]
fn mass_expiry_holds_up_only_reads_of_absent_keys() {
    let mut fixture = Fixture::new();
    let name = |number: u32| number.to_be_bytes();
    let _ = fixture.run(|db| {
        for number in 0..60_000 {
            db.put_string(db.key(&name(number)), b"1", (number >= 100).then_some(UnixMillis(5)));
        }
    });
    let written = Seq(fixture.log.len() as u64);
    fixture.keyspace.advance_clock(UnixMillis(10_000));
    let mut deleted_by = BTreeMap::new();
    while let (true, outcome) = fixture.run(|db| db.expire_step()) {
        for effect in Effects::new(fixture.log.last().unwrap()) {
            let Ok(Effect::Key(place, _)) = effect else { panic!("expiry only deletes") };
            deleted_by.entry(place.key.to_vec()).or_insert(outcome.depends_on);
        }
    }
    let mut dependency = |key: &[u8]| fixture.run(|db| db.contains(db.key(key))).1.depends_on;
    assert_eq!(deleted_by.len(), 59_900);
    assert!(deleted_by.iter().step_by(50).all(|(key, &seq)| dependency(key) >= seq));
    // A table's first pages are small, and their few keys are noted as ever.
    assert!((0..100).filter(|&number| dependency(&name(number)) > written).count() < 20);
}

#[test]
fn a_read_only_lookup_leaves_an_expired_key_to_the_leader() {
    let mut fixture = Fixture::new();
    fixture.fill(0..1, |_| Some(UnixMillis(5)));
    fixture.keyspace.advance_clock(UnixMillis(6));
    let (keys, outcome) = fixture.run(|db| {
        db.set_mode(Mode::ReadOnly);
        db.touch(db.key(&[0; 4]));
        db.census(DbIndex::FIRST).keys
    });
    assert_eq!((keys, outcome.needs_leader), (1, true));
}
