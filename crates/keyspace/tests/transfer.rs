//! Slots on their way from one keyspace to another.

use std::collections::BTreeMap;

use holdfast_keyspace::*;

type Contents = BTreeMap<(DbIndex, Vec<u8>), (Vec<Vec<u8>>, Option<UnixMillis>)>;

struct Side {
    keyspace: Keyspace,
    log: Vec<Vec<u8>>,
}

impl Side {
    fn new() -> Side {
        Side { keyspace: Keyspace::new(HashSeed::new([7; 16]).by_slot()), log: Vec::new() }
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut Db) -> T) -> T {
        let access = Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE };
        let mut scratch = Scratch::new(1);
        let mut db = self.keyspace.lock(StripeSet::ALL, access, &mut scratch);
        let result = work(&mut db);
        let _ = db.finish(|_, effects| {
            self.log.push(effects.to_vec());
            Seq(self.log.len() as u64)
        });
        result
    }

    fn contents(&mut self) -> Contents {
        let mut contents = Contents::new();
        for index in [DbIndex::SYSTEM, DbIndex::FIRST] {
            self.run(|db| {
                db.visit_stored(index, |Entry { key, value, deadline }| {
                    let parts = match List::of(value) {
                        Some(list) => list.iter().map(<[u8]>::to_vec).collect(),
                        None => vec![value.as_string().unwrap().to_vec()],
                    };
                    contents.insert((index, key.to_vec()), (parts, deadline));
                })
            });
        }
        contents
    }

    fn take_in(&mut self, mut consignment: Consignment) {
        while !consignment.is_empty() {
            let parcel = consignment.next_parcel().unwrap();
            self.run(|db| db.take_in(&parcel)).unwrap();
        }
    }
}

fn push(db: &mut Db, key: Key, elements: impl Iterator<Item = Vec<u8>>) {
    let mut batch = ItemBuffer::default();
    elements.for_each(|element| batch.push(&element[..]));
    db.edit(key, Edit::Push { end: End::Back, elements: batch.items() });
}

/// Most keys share one slot, so that the copy is often within it. One record works on a few keys.
fn random_record(db: &mut Db, random: &mut fastrand::Rng) {
    let names = [(); 3]
        .map(|()| format!("{}{}", ["", "{a}", "{a}", "{a}"][random.usize(..4)], random.u16(..300)));
    for _ in 0..random.u8(1..6) {
        let [key, other] = [(); 2].map(|()| db.key(names[random.usize(..3)].as_bytes()));
        let (kind, byte) = (db.glance(key).map(|entry| entry.value.kind()), random.u8(..));
        match (random.u8(..20), kind) {
            (0, _) => _ = db.delete(key),
            (1, _) => db.within(DbIndex::SYSTEM, |db| db.put_string(key, &[byte], None)),
            (2, Some(_)) => db.set_deadline(key, Some(UnixMillis(random.u64(1..9999)))),
            (3..6, Some(_)) if key != other => db.rename(key, DbIndex::FIRST, other),
            (6..9, Some(_)) if key != other => db.copy(key, DbIndex::FIRST, other),
            (..14, None | Some(Kind::List)) => {
                push(db, key, (0..random.u8(1..20)).map(|n| vec![byte ^ n; 200]))
            }
            (..17, Some(Kind::String)) => db.edit(key, Edit::Splice { offset: 3, bytes: &[byte] }),
            _ if random.u16(..300) == 0 => db.put_string(key, &vec![byte; 700_000], None),
            _ => db.put_string(key, &[byte; 900], None),
        }
    }
}

#[test]
fn slots_arrive_as_they_are_whatever_is_written_meanwhile_and_leave_nothing_behind() {
    let slots = SlotSet::from_iter(Slot::all().filter(|it| it.number() % 3 != 1));
    assert!(slots.contains(Slot::of(b"a")));
    for seed in 0..3 {
        let (mut source, mut target) = (Side::new(), Side::new());
        let mut random = fastrand::Rng::with_seed(seed);
        source.run(|db| {
            (0..1000).for_each(|_| random_record(db, &mut random));
            (300..2000).for_each(|n| {
                db.put_string(db.key(format!("{{a}}{n}").as_bytes()), &[0; 900], None)
            });
            db.open_tap(&slots);
        });
        let mut has_more = true;
        while has_more {
            has_more = source.run(|db| db.copy_step());
            (0..100).for_each(|_| source.run(|db| random_record(db, &mut random)));
            target.take_in(source.run(|db| db.drain_tap()).unwrap());
        }
        let (moved, kept): (Contents, Contents) =
            (source.contents().into_iter()).partition(|((db, key), _)| {
                goes_with_its_slot(*db, key) && slots.contains(Slot::of(key))
            });
        assert!(target.contents() == moved, "seed {seed}");

        let (mut walk, by_clients) = (SlotWalk::default(), source.log.len());
        walk.add(&SlotSet::all());
        source.run(|db| db.set_standing(&slots, SlotStanding::Foreign));
        while !walk.is_done() {
            source.run(|db| db.discard_step(&mut walk));
        }
        assert!(source.contents() == kept);
        let (clients, own) = source.log.split_at(by_clients);
        assert!(!clients.iter().any(|record| is_move_record(record)));
        assert!(own.iter().chain(&target.log).all(|record| is_move_record(record)));

        for (side, wanted) in [(source, kept), (target, moved)] {
            let mut replica = Side::new();
            replica.run(|db| db.replay(side.log.iter().map(Vec::as_slice), 1)).unwrap();
            assert!(replica.contents() == wanted);
        }
    }
}

#[test]
fn a_collection_of_any_size_comes_in_small_parcels() {
    let mut source = Side::new();
    let mut consignment = source.run(|db| {
        (0..300).for_each(|_| push(db, db.key(b"list"), (0..100).map(|n| vec![n; 100])));
        db.open_tap(&SlotSet::from_iter([Slot::of(b"list")]));
        assert!(!db.copy_step());
        db.drain_tap().unwrap()
    });
    let next = || (!consignment.is_empty()).then(|| consignment.next_parcel().unwrap().len());
    let sizes = Vec::from_iter(std::iter::from_fn(next));
    assert!(sizes.iter().sum::<usize>() > 3_000_000 && sizes.iter().all(|&size| size < 70_000));
}

#[test]
fn a_flush_breaks_a_tap_and_is_counted() {
    Side::new().run(|db| {
        db.open_tap(&SlotSet::all());
        db.flush(DbIndex::FIRST);
        assert!(db.drain_tap().is_none());
        assert_eq!(db.sweeps(), 1);
    });
}
