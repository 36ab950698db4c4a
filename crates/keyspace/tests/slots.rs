//! Keys that lie by slot.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_keyspace::*;

const SEED: HashSeed = HashSeed::new([7; 16]);

fn run<T>(keyspace: &Keyspace, work: impl FnOnce(&mut Db) -> T) -> T {
    let (access, mut scratch) =
        (Access { mode: Mode::Unlogged, ..Access::UPKEEP }, Scratch::new(1));
    work(&mut keyspace.lock(StripeSet::ALL, access, &mut scratch))
}

fn fill(keyspace: &Keyspace, keys: &BTreeSet<Vec<u8>>, deadline: Option<UnixMillis>) {
    run(keyspace, |db| keys.iter().for_each(|key| db.put_string(db.key(key), b"v", deadline)));
}

fn named(prefix: &str, count: usize) -> BTreeSet<Vec<u8>> {
    (0..count).map(|n| format!("{prefix}{n}").into_bytes()).collect()
}

fn scanned(keyspace: &Keyspace) -> BTreeSet<Vec<u8>> {
    let (mut keys, mut next) = (BTreeSet::new(), Some(0));
    while let Some(cursor) = next {
        let visit = |entry: Entry<'_>| assert!(keys.insert(entry.key.to_vec()));
        next = Some(run(keyspace, |db| db.scan(cursor, 50, visit))).filter(|&cursor| cursor != 0);
    }
    keys
}

#[test]
fn each_slot_is_counted_and_listed_alone_as_tags_fill_and_empty() {
    let keyspace = Keyspace::new(SEED.by_slot());
    let (crowd, rest) = (named("{a}", 6000), &named("k", 1000) | &named("{b}", 700));
    let check = |keys: &BTreeSet<Vec<u8>>| {
        let mut by_slot = BTreeMap::<Slot, BTreeSet<_>>::new();
        keys.iter()
            .for_each(|key| _ = by_slot.entry(Slot::of(key)).or_default().insert(key.clone()));
        for (slot, wanted) in by_slot {
            let mut listed = BTreeSet::new();
            run(&keyspace, |db| {
                assert!(
                    wanted
                        .iter()
                        .all(|key| db.key(key).hash.slot() == slot && db.contains(db.key(key)))
                );
                assert_eq!(db.count_in_slot(slot), wanted.len());
                db.keys_in_slot(slot, usize::MAX, |key| assert!(listed.insert(key.to_vec())));
            });
            assert_eq!(listed, wanted);
        }
        assert_eq!(&scanned(&keyspace), keys);
    };
    for _ in 0..2 {
        fill(&keyspace, &(&crowd | &rest), None);
        check(&(&crowd | &rest));
        run(&keyspace, |db| crowd.iter().for_each(|key| assert!(db.delete(db.key(key)))));
        check(&rest);
    }
}

#[test]
fn a_crowded_tag_takes_no_more_memory_than_its_keys_would_elsewhere() {
    let growth = |seed: HashSeed| {
        let keyspace = Keyspace::new(seed);
        fill(&keyspace, &named("{a}x", 40_000), None);
        let before = keyspace.used_bytes();
        fill(&keyspace, &named("{a}y", 40_000), None);
        keyspace.used_bytes() - before
    };
    assert!(growth(SEED.by_slot()) < growth(SEED) * 103 / 100);
}

#[test]
fn foreign_keys_are_hidden_and_do_not_expire_until_they_are_owned() {
    let (keyspace, own) = (Keyspace::new(SEED.by_slot()), named("{a}", 30));
    let foreign = SlotSet::from_iter([Slot::of(b"b")]);
    fill(&keyspace, &own, None);
    fill(&keyspace, &named("{b}", 30), Some(UnixMillis(1000)));
    let mut listing = run(&keyspace, |db| {
        db.set_standing(&foreign, SlotStanding::Foreign);
        db.for_each(|entry| assert!(own.contains(entry.key)));
        assert_eq!(
            (db.census(DbIndex::FIRST).keys, db.census(DbIndex::FIRST).with_deadline),
            (30, 0)
        );
        db.begin_listing()
    });
    let mut listed = BTreeSet::new();
    while !listing.is_done() {
        listing.step(|key| _ = listed.insert(key.to_vec()));
    }
    assert_eq!((&listed, &scanned(&keyspace)), (&own, &own));
    for (now, standing, expired) in
        [(2000, SlotStanding::Foreign, 0), (4000, SlotStanding::Owned, 30)]
    {
        keyspace.advance_clock(UnixMillis(now));
        run(&keyspace, |db| {
            db.set_standing(&foreign, standing);
            while db.expire_step() {}
            assert_eq!(db.counters().expired_keys, expired);
        });
    }
}

#[test]
fn a_snapshot_loads_under_the_other_layout_with_members_in_the_same_order() {
    let (keys, members) =
        (named("k", 500), ItemBuffer::from_iter(named("m", 2000).iter().map(|m| &m[..])));
    let order = |keyspace: &Keyspace| {
        run(keyspace, |db| {
            Vec::from_iter(db.set(db.key(b"set")).unwrap().iter().map(<[u8]>::to_vec))
        })
    };
    for (from, to) in [(SEED, SEED.by_slot()), (SEED.by_slot(), SEED)] {
        let (from, to) = (Keyspace::new(from), Keyspace::new(to));
        fill(&from, &keys, None);
        run(&from, |db| {
            db.edit(db.key(b"set"), Edit::AddMembers(members.items()));
            db.begin_snapshot();
        });
        for stripe in 0..STRIPES {
            let mut slice = SnapshotSlice::default();
            while !from.snapshot_step(stripe, &mut slice) {}
            slice.drain_whole(|block| to.load(stripe, block)).unwrap();
        }
        assert_eq!((scanned(&to), order(&to)), (scanned(&from), order(&from)));
    }
}
