//! Commands on values that are all on flash.

use std::sync::Arc;

use fastrand::Rng;
use flash::{Flash, Options};
use storage::simulated::SimDisk;

use crate::fixture::Fixture;

pub fn fixture() -> Fixture {
    let disk = Arc::new(SimDisk::new(1));
    Fixture::with_flash(Some(Flash::open(disk, Options::new(1 << 30, 1)).unwrap()))
}

fn call(fixture: &mut Fixture, request: &str) -> String {
    fixture.call(&Vec::from_iter(request.split(' '))).to_string()
}

/// How many reads of the device a request takes.
fn reads(fixture: &mut Fixture, request: &str) -> u64 {
    let flash = fixture.keyspace.flash().unwrap().clone();
    let before = flash.stats().reads;
    let reply = call(fixture, request);
    assert!(!reply.starts_with("(error)"), "{request}: {reply}");
    flash.stats().reads - before
}

/// A list, a hash, a set, a sorted set and a stream of `count` elements each, and a string.
fn fill(fixture: &mut Fixture, count: usize) {
    let words = |word: fn(usize) -> String| Vec::from_iter((0..count).map(word)).join(" ");
    call(fixture, &format!("RPUSH list {}", words(|n| format!("element-{n}"))));
    call(fixture, &format!("HSET hash {}", words(|n| format!("f{n} value-{n}"))));
    call(fixture, &format!("SADD set {}", words(|n| format!("m{n}"))));
    call(fixture, &format!("ZADD zset {}", words(|n| format!("{} m{n}", n / 3))));
    for n in 1..count / 20 {
        call(fixture, &format!("XADD stream {n}-0 field {}", "v".repeat(200)));
    }
    call(fixture, "XGROUP CREATE stream group 0");
    call(fixture, &format!("SET string {}", "s".repeat(5000)));
}

#[test]
fn what_concerns_only_keys_reads_nothing() {
    let mut fixture = fixture();
    fill(&mut fixture, 2000);
    call(&mut fixture, "HSET small a b");
    for key in ["string", "small", "list", "hash", "zset", "stream"] {
        for request in [
            "EXISTS #",
            "TYPE #",
            "TOUCH #",
            "EXPIRE # 100",
            "TTL #",
            "PERSIST #",
            "SCAN 0 TYPE hash",
            "KEYS *",
            "RANDOMKEY",
            "SET # other NX",
            "COPY # copy REPLACE",
            "RENAME copy moved",
            "PEXPIRE moved 1",
            "COPY # doomed",
            "SET doomed other",
            "DEL doomed #",
        ] {
            assert_eq!(reads(&mut fixture, &request.replace('#', key)), 0, "{request} on {key}");
        }
        fixture.wait(2);
        assert_eq!(reads(&mut fixture, "GET moved"), 0);
    }
}

#[test]
fn a_small_request_on_a_big_collection_reads_one_chunk() {
    let mut fixture = fixture();
    fill(&mut fixture, 5000);
    for (request, chunks) in [
        ("GET string", 1),
        ("HGET hash f2500", 1),
        ("HSET hash f17 other", 1),
        ("LPOP list", 1),
        ("RPUSH list more", 1),
        ("LINDEX list 2500", 1),
        ("SISMEMBER set m2500", 1),
        ("SRANDMEMBER set", 1),
        ("ZSCORE zset m2501", 1),
        ("ZRANGE zset 100 101", 1),
        ("LLEN list", 0),
        ("LTRIM list 2000 -2000", 2),
    ] {
        assert_eq!(reads(&mut fixture, request), chunks, "{request}");
    }
}

#[test]
fn a_long_walk_asks_for_ever_more_chunks_at_once() {
    let mut fixture = fixture();
    fill(&mut fixture, 5000);
    let chunks = reads(&mut fixture, "LPOS list absent");
    assert!(chunks > 32 && fixture.rounds <= 2 + chunks.ilog2() as usize, "{}", fixture.rounds);
}

#[test]
fn a_sliced_walk_holds_only_the_chunks_in_hand_and_leaves_none_loaded() {
    let mut fixture = fixture();
    fill(&mut fixture, 30_000);
    fixture.slice_work = Some(1000);
    let (idle_bytes, mut most_bytes) = (fixture.keyspace.used_bytes(), 0);
    let reply = fixture.call_beside(&["HGETALL", "hash"], |fixture| {
        most_bytes = most_bytes.max(fixture.keyspace.used_bytes() - idle_bytes);
    });
    assert!(reply.to_string().len() > 600_000);
    assert!((50_000..150_000).contains(&most_bytes), "{most_bytes}");
}

#[test]
fn editing_a_spilled_collection_leaves_no_litter() {
    let mut fixture = fixture();
    fill(&mut fixture, 30_000);
    (0..20).for_each(|n| _ = call(&mut fixture, &format!("HSET hash f{n} other")));
    assert_eq!(fixture.keyspace.litter.values(), 0);
}

#[test]
fn flash_is_empty_once_the_keys_are_gone() {
    let mut fixture = fixture();
    let flash = fixture.keyspace.flash().unwrap().clone();
    for end in ["FLUSHALL", "DEL list hash set zset stream string copy"] {
        fill(&mut fixture, 2000);
        call(&mut fixture, "COPY string copy");
        assert!(flash.stats().live_bytes > 50_000);
        call(&mut fixture, end);
        (0..keyspace::STRIPES).for_each(|stripe| while fixture.keyspace.reclaim_step(stripe) {});
        while fixture.keyspace.litter.sweep() {}
        assert_eq!((flash.stats().extents, flash.stats().live_bytes), (0, 0), "{end}");
    }
}

fn random_request(random: &mut Rng) -> String {
    const REQUESTS: &[&str] = &[
        "LPUSH list #",
        "RPUSH list # #",
        "LPOP list 40",
        "RPOP list",
        "LSET list # x",
        "LINDEX list #",
        "LINSERT list BEFORE element-# y",
        "LREM list 0 element-#",
        "LRANGE list # #",
        "LTRIM list 3 -9",
        "LMOVE list other LEFT RIGHT",
        "HSET hash f# v#",
        "HDEL hash f# f#",
        "HMGET hash f# f# f#",
        "HINCRBY hash n# 1",
        "HPEXPIRE hash # FIELDS 2 f# f#",
        "HSCAN hash 0 COUNT 90",
        "HLEN hash",
        "SADD set m# m#",
        "SREM set m#",
        "SMOVE set small m#",
        "SINTERCARD 2 set small",
        "ZADD zset # m#",
        "ZINCRBY zset 1 m#",
        "ZREM zset m#",
        "ZRANK zset m#",
        "ZPOPMIN zset 3",
        "ZRANGE zset # # BYSCORE REV",
        "ZREMRANGEBYRANK zset # 20",
        "ZRANGESTORE top zset 0 #",
        "XADD stream * a #",
        "XDEL stream 7# 3-0",
        "XRANGE stream # + COUNT 3",
        "XTRIM stream MAXLEN 90",
        "XREADGROUP GROUP group c COUNT 2 STREAMS stream >",
        "XAUTOCLAIM stream group d 0 0 COUNT 2",
        "APPEND string #",
        "SETRANGE string # zz",
        "GETRANGE string # #",
        "COPY hash copy REPLACE",
        "HSET copy f# w",
        "RENAME other renamed",
        "PEXPIRE renamed #",
        "SWAPDB 0 0",
        "DUMP small",
    ];
    let request = REQUESTS[random.usize(..REQUESTS.len())];
    let fill_in = |c: char| if c == '#' { random.usize(..1200).to_string() } else { c.to_string() };
    request.chars().map(fill_in).collect()
}

#[test]
fn big_cold_values_behave_as_they_do_in_memory() {
    let (mut random, mut twins) = (Rng::with_seed(1), [fixture(), Fixture::new()]);
    twins.iter_mut().for_each(|twin| fill(twin, 1000));
    twins[0].slice_work = Some(2000);
    for _ in 0..2000 {
        let request = random_request(&mut random);
        let [cold, warm] = twins.each_mut().map(|twin| {
            twin.wait(3);
            call(twin, &request)
        });
        assert_eq!(cold, warm, "{request}");
    }
    assert_eq!(twins[0].contents(), twins[1].contents());
    twins[0].assert_recoverable();
}
