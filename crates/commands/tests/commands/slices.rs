//! Sliced commands, with writes between their slices.

use fastrand::Rng;
use keyspace::{DbIndex, STRIPES, StripeSet};
use wire::Frame;

use crate::fixture::Fixture;

const READS: &[&str] = &[
    "SMEMBERS s1",
    "HGETALL h",
    "HKEYS h",
    "HVALS h",
    "LRANGE l 3 -3",
    "ZRANGE z1 0 -1 WITHSCORES",
    "ZRANGE z1 +inf -inf BYSCORE REV LIMIT 5 150",
    "XRANGE x - +",
    "XREVRANGE x + - COUNT 150",
    "XREAD STREAMS x x none 0 1 0",
    "BITCOUNT text 3 -3 BIT",
    "SUNION s1 s2",
    "SINTER s1 s2",
    "SDIFF s1 s2",
    "SDIFF s1 s2 none none none none none none",
    "SINTERCARD 2 s1 s2",
    "ZUNION 3 z1 z2 s1 WEIGHTS 1 -2 3 WITHSCORES",
    "ZINTER 2 z1 z2 AGGREGATE MAX WITHSCORES",
    "ZDIFF 2 z1 s2 WITHSCORES",
    "SORT_RO l DESC LIMIT 7 100",
    "SORT s1 ALPHA",
    "KEYS k*1*",
    "DUMP z1",
    "DUMP x",
    "DUMP text",
    "GET text",
    "GETRANGE text 10 -10",
    "MGET k1 text none s1 text",
];

const STORES: &[&str] = &[
    "SUNIONSTORE out s1 s2",
    "SINTERSTORE s1 s1 s2",
    "SDIFFSTORE out s1 s2",
    "ZUNIONSTORE out 2 z1 s2",
    "ZINTERSTORE z2 2 z1 z2",
    "ZRANGESTORE out z1 2 -2",
    "SORT l DESC STORE out",
];

fn words(request: &str) -> Vec<&str> {
    request.split(' ').collect()
}

fn addition(which: u8, random: &mut Rng) -> String {
    let (n, score) = (random.u16(..600), random.i8(..));
    match which {
        0 | 1 => format!("SADD s{} {n}", which + 1),
        2 | 3 => format!("ZADD z{} {score} {n}", which - 1),
        4 => format!("HSET h {n} {score}"),
        5 => format!("LPUSH l {n}"),
        6 => format!("XADD x * n {n}"),
        7 => format!("APPEND text {n:016}"),
        _ => format!("SET k{n} {}", "v".repeat(random.usize(..40))),
    }
}

fn write(random: &mut Rng) -> String {
    let n = random.u16(..600);
    match random.u16(..400) {
        0 => "FLUSHALL".to_owned(),
        1 => "SWAPDB 0 1".to_owned(),
        2 => "DEL s1 z1 h l x text".to_owned(),
        3..40 => format!("DEL k{n}"),
        40..60 => format!("RENAME k{n} k{}", n + 1),
        60..80 => format!("PEXPIRE k{n} 1"),
        80..90 => format!("SREM s1 {n}"),
        90..100 => "ZPOPMIN z1".to_owned(),
        _ => addition(random.u8(..9), random),
    }
}

/// Its collections are too big to be packed.
fn filled(seed: u64) -> Fixture {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(seed));
    for which in (0..9).flat_map(|which| [which; 220]) {
        fixture.call(&words(&addition(which, &mut random)));
    }
    fixture
}

#[test]
fn a_sliced_read_is_of_the_instant_at_which_it_began() {
    for (seed, read) in (0..).zip(READS) {
        let (mut fixture, mut random, mut slices) = (filled(seed), Rng::with_seed(seed), 0);
        let mut expected = fixture.call(&words(read));
        fixture.slice_work = Some(random.usize(..200));
        let mut reply = fixture.call_beside(&words(read), |fixture| {
            slices += 1;
            for _ in 0..if slices < 100 { 3 } else { 0 } {
                fixture.call(&words(&write(&mut random)));
            }
            fixture.wait(1);
            fixture.keyspace.reclaim_step(random.usize(..STRIPES));
        });
        if let (Frame::Array(got), Frame::Array(wanted), true) =
            (&mut reply, &mut expected, read.starts_with("KEYS"))
        {
            got.sort();
            wanted.sort();
        }
        assert!(slices > 0, "{read} was not sliced");
        assert_eq!(reply, expected, "{read}");
    }
}

#[test]
fn a_sliced_store_is_of_the_instant_at_which_it_ends() {
    for (seed, store) in (0..).zip(STORES) {
        let (mut sliced, mut plain, mut random) =
            (filled(seed), filled(seed), Rng::with_seed(seed));
        let mut writes = 0..40;
        sliced.slice_work = Some(2000);
        let reply = sliced.call_beside(&words(store), |sliced| {
            if writes.next().is_some() {
                let write = addition(random.u8(..6), &mut random);
                assert_eq!(sliced.call(&words(&write)), plain.call(&words(&write)));
            }
        });
        assert!(writes.start > 0, "{store} was not sliced");
        assert_eq!(reply, plain.call(&words(store)), "{store}");
        assert_eq!(sliced.contents(), plain.contents(), "{store}");
        sliced.assert_recoverable();
    }
}

#[test]
fn a_merge_of_big_sets_gives_a_set_like_any_other() {
    let mut fixture = Fixture::new();
    let member =
        |n: usize| format!("{n:0width$}", width = if n.is_multiple_of(500) { 3000 } else { 0 });
    for (key, numbers) in [("a", 0..6000), ("b", 4000..9000), ("c", 8990..9200), ("all", 0..9200)] {
        let add = ["SADD".to_owned(), key.to_owned()].into_iter().chain(numbers.map(member));
        fixture.call(&Vec::from_iter(add));
    }
    assert_eq!(fixture.call(&words("SUNIONSTORE u a b c a")), Frame::Integer(9200));
    assert_eq!(fixture.call(&words("SMEMBERS u")), fixture.call(&words("SMEMBERS all")));
    for n in 0..9200 {
        assert_eq!(fixture.call(&["SREM", "u", &member(n)]), Frame::Integer(1));
    }
    assert_eq!(fixture.call(&words("EXISTS u")), Frame::Integer(0));
}

#[test]
fn a_bit_is_found_many_slices_in() {
    let mut fixture = Fixture::new();
    fixture.slice_work = Some(0);
    fixture.call(&words("SETBIT bits 100003 1"));
    assert_eq!(fixture.call(&words("BITPOS bits 1 5 -1 BIT")), Frame::Integer(100_003));
    assert_eq!(fixture.call(&words("BITPOS bits 1 5 100002 BIT")), Frame::Integer(-1));
}

#[test]
fn a_sort_of_many_runs_is_in_order() {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(1));
    let mut numbers = Vec::from_iter((0..5000).map(|_| random.i16(..)));
    let push = ["RPUSH".to_owned(), "l".to_owned()].into_iter();
    fixture.call(&Vec::from_iter(push.chain(numbers.iter().map(i16::to_string))));
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    let expected = numbers[10..4000].iter().map(|it| Frame::Bulk(it.to_string().into_bytes()));
    assert_eq!(fixture.call(&words("SORT l DESC LIMIT 10 3990")), Frame::Array(expected.collect()));
}

#[test]
fn a_listing_that_may_leave_out_expired_keys_asks_for_a_record_of_its_time() {
    let mut fixture = Fixture::new();
    for (request, shows_time) in [("SET a 1", false), ("PEXPIRE a 5", true)] {
        fixture.call(&words(request));
        fixture.with(StripeSet::ALL, |db| {
            drop(db.begin_listing());
            assert_eq!((db.selected(), db.shows_time()), (DbIndex::FIRST, shows_time));
        });
    }
}

#[test]
fn a_big_value_is_freed_in_slices_however_it_goes() {
    let members = (0..60_000).map(|number| number.to_string());
    let mut fixture = Fixture::new();
    let push = Vec::from_iter(["RPUSH".to_owned(), "big".to_owned()].into_iter().chain(members));
    for ending in ["DEL big", "SET big 1", "RENAME other big", "PEXPIRE big 0", "FLUSHALL"] {
        fixture.call(&words("DEL big"));
        fixture.call(&words("SET other 1"));
        fixture.call(&push);
        fixture.call(&words(ending));
        (0..STRIPES).for_each(|stripe| while fixture.keyspace.reclaim_step(stripe) {});
        let litter = &fixture.keyspace.litter;
        assert_eq!(fixture.keyspace.unfreed_values(), 1, "{ending}");
        assert!(std::iter::from_fn(|| litter.sweep().then_some(())).count() > 1, "{ending}");
        assert_eq!((litter.values(), litter.bytes()), (0, 0), "{ending}");
    }
}
