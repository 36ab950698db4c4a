//! Throws awkward arguments at every command in the table.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use holdfast_commands::Spec;
use keyspace::{Cause, Change, DbIndex, Edit, Effect, Effects, Mode, StripeSet};
use wire::{Batch, Frame, Protocol};

use crate::fixture::Fixture;

const ROUNDS: usize = 12;
const CALLS_PER_COMMAND: usize = 100;

/// Each family has a small key, a big one and one that soon expires.
const FAMILIES: [(&str, &[&str]); 8] = [
    ("string", &["APPEND", "1"]),
    ("list", &["RPUSH", "a", "b", "a", "1"]),
    ("set", &["SADD", "a", "b", "1"]),
    ("hash", &["HSET", "a", "1", "b", "x", "1", "2"]),
    ("sorted-set", &["ZADD", "-inf", "a", "2", "b", "inf", "1"]),
    ("hyperloglog", &["PFADD", "a", "b"]),
    ("stream", &["XADD", "1", "a", "1"]),
    ("geo", &["GEOADD", "1", "2", "a", "-180", "85", "b", "1", "1", "1"]),
];
const SMALL_NUMBERS: &str = "0 1 1 1 2 2 3 -1 -2 10 500";
const NUMBERS: &str = "9223372036854775807 -9223372036854775808 -9223372036854775807 \
    9223372036854775808 4611686018427387904 -4611686018427387903 2147483648 -2147483649 \
    4294967296 536870912 1700000000100 1.5 -0 1e308 1e4932 1e-4950 1e99999999999 0x1p-99999 0x. \
    . inf -inf nan";
const WORDS: &str = "a a b c - + ( (1 [a (b * [ \\ \r\n string $ > ~ 1-* \
    18446744073709551615-18446744073709551615";
const OPTIONS: &str = "NX XX GT LT GET IFEQ EX PX EXAT PXAT KEEPTTL PERSIST LEN IDX MINMATCHLEN \
    WITHMATCHLEN DB REPLACE MATCH COUNT TYPE ASYNC FIELDS FNX FXX NOVALUES NOSCORES WITHVALUES \
    WITHSCORE WITHSCORES RANK MAXLEN LIMIT CH INCR BYSCORE BYLEX REV WEIGHTS AGGREGATE MAX \
    BIT BYTE OVERFLOW SAT FAIL i64 u63 #1 ANY DESC WITHDIST WITHCOORD STORE STOREDIST ALPHA BY SAMPLES \
    MINID NOMKSTREAM STREAMS GROUP BLOCK NOACK FULL FORCE JUSTID IDLE MKSTREAM ABSTTL";

fn pick(words: &str, random: &mut Rng) -> String {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
}

fn populate(fixture: &mut Fixture) {
    fixture.call(&["FLUSHALL"]);
    let long = "x".repeat(2000);
    for (family, words) in FAMILIES {
        for size in ["small", "big", "brief"] {
            fixture.call(&[&[words[0], &format!("{family}:{size}")], &words[1..]].concat());
        }
        let tail: &[&str] = match family {
            "string" => &[&long],
            "stream" => &["2", "3", &long],
            "geo" => &["3", "3", &long],
            _ => &["3", &long],
        };
        fixture.call(&[&[words[0], &format!("{family}:big")], tail].concat());
        fixture.call(&["PEXPIRE", &format!("{family}:brief"), "30"]);
    }
    fixture.call(&["PFDEBUG", "TODENSE", "hyperloglog:big"]);
    fixture.call(&["ZADD", "geo:big", "inf", "2", "-1e300", "3"]);
    for key in ["stream:small", "stream:big"] {
        fixture.call(&["XGROUP", "CREATE", key, "a", "0"]);
        fixture.call(&["XADD", key, "3", "a", "1"]);
        fixture.call(&["XREADGROUP", "GROUP", "a", "b", "COUNT", "2", "STREAMS", key, ">"]);
    }
    fixture.call(&["XDEL", "stream:big", "1"]);
    fixture.call(&["HPEXPIRE", "hash:big", "20", "FIELDS", "2", "a", "b"]);
}

/// What a command needs after its first key, if chance alone would seldom get it past its parser.
/// Each `_` is left to chance.
fn outline(name: &str) -> &'static str {
    match name {
        "lmove" => "_ LEFT RIGHT",
        "blmove" => "_ LEFT RIGHT _",
        "blmpop" => "_ 1 _ RIGHT COUNT _",
        "bzmpop" => "_ 1 _ MAX COUNT _",
        "linsert" => "AFTER _ _",
        "zrangebylex" | "zrevrangebylex" | "zlexcount" | "zremrangebylex" => "[a +",
        "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" => "_ FIELDS 2 _ _",
        "hgetex" => "PX _ FIELDS 2 _ _",
        "hsetex" => "PX _ FIELDS 1 _ _",
        "lmpop" => "_ RIGHT COUNT _",
        "zmpop" => "_ MAX COUNT _",
        "zunion" | "zinter" => "_ WEIGHTS _",
        "zrange" => "_ _ BYSCORE REV LIMIT _ _",
        "setbit" => "_ 1",
        "bitop" => "XOR _ _ _",
        "bitfield" => "INCRBY i64 _ _ OVERFLOW SAT SET u63 _ _",
        "bitfield_ro" => "GET i7 _",
        "pfdebug" => "DECODE _",
        "geoadd" => "_ _ _",
        "georadius" | "georadius_ro" => "1 _ _ km",
        "georadiusbymember" => "_ _ km STOREDIST _",
        "georadiusbymember_ro" => "_ _ m WITHHASH WITHCOORD",
        "geosearch" => "FROMMEMBER _ BYBOX _ _ km WITHDIST",
        "geosearchstore" => "_ FROMLONLAT 1 2 BYRADIUS _ mi STOREDIST",
        "sort" => "BY * GET hash:*->a LIMIT _ _ STORE _",
        "sort_ro" => "BY _ GET _ LIMIT _ _ DESC",
        "xadd" => "MAXLEN _ _ _ _",
        "xtrim" => "MINID ~ _ LIMIT _",
        "xsetid" => "_ ENTRIESADDED _ MAXDELETEDID _",
        "xread" => "COUNT _ STREAMS _ _ _ _",
        "xreadgroup" => "GROUP a _ COUNT _ STREAMS _ _ > _",
        "xgroup|create" => "_ _ MKSTREAM ENTRIESREAD _",
        "xgroup|setid" => "a _ ENTRIESREAD _",
        "xgroup|createconsumer" | "xgroup|delconsumer" | "xack" => "a _",
        "xinfo|consumers" => "a",
        "xinfo|stream" => "FULL COUNT _",
        "xpending" => "a IDLE _ - _ _",
        "xclaim" => "a _ _ 1 2 _ IDLE _ RETRYCOUNT _ FORCE",
        "xautoclaim" => "a _ _ - COUNT _",
        _ => "",
    }
}

fn request(spec: &Spec, random: &mut Rng) -> Vec<String> {
    let mut words: Vec<String> = spec.name.split('|').map(str::to_owned).collect();
    let extra = if spec.arity < 0 { random.usize(..3) * random.usize(..4) } else { 0 };
    let outline = Some(outline(spec.name)).filter(|outline| !outline.is_empty() && random.bool());
    let blanks = spec.arity.unsigned_abs() as usize + extra - words.len();
    let keyless = ["bitop", "pfdebug", "xread", "xreadgroup", "blmpop", "bzmpop"];
    let key = (!keyless.contains(&spec.name)).then_some("_");
    let rest =
        outline.map_or(vec!["_"; blanks], |rest| key.into_iter().chain(rest.split(' ')).collect());
    words.extend(rest.into_iter().map(|word| match random.u8(..20) {
        _ if word != "_" => word.to_owned(),
        0 => "y".repeat(random.usize(..2) * 1500),
        1..9 => pick(SMALL_NUMBERS, random),
        9..12 => pick(NUMBERS, random),
        12..16 => pick(WORDS, random),
        _ => pick(OPTIONS, random),
    }));
    // These would be honoured, with strings of many megabytes.
    if matches!(spec.name, "setbit" | "bitfield") {
        words
            .iter_mut()
            .filter(|word| ["536870912", "2147483648"].contains(&word.as_str()))
            .for_each(|word| word.truncate(5));
    }
    let mut batch = Batch::default();
    let request = batch.push(&words);
    for position in spec.keys.iter().flat_map(|keys| keys.positions(request)) {
        let any = random.choice(FAMILIES).unwrap().0;
        let family = match spec.group {
            "generic" | "server" => any,
            _ if random.u8(..5) == 0 => any,
            "bitmap" => "string",
            own => own,
        };
        words[position] = format!("{family}:{}", pick("small big brief absent", random));
    }
    words
}

fn is_expiry(effect: Effect) -> bool {
    let Effect::Key(_, change) = effect else { return false };
    matches!(
        change,
        Change::Delete(Cause::Expiry)
            | Change::Edit(Edit::RemoveFields { cause: Cause::Expiry, .. })
    )
}

#[test]
fn no_arguments_panic_and_neither_errors_nor_reads_change_anything() {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(1));
    let runnable = fixture.table.iter().filter(|command| command.handler.is_some());
    let specs: Vec<Spec> = runnable.map(|command| command.spec).collect();
    let mut never_succeeded: BTreeSet<_> = specs.iter().map(|spec| spec.name).collect();
    for _ in 0..ROUNDS {
        for spec in &specs {
            fixture.access.mode = Mode::Logged;
            populate(&mut fixture);
            for _ in 0..CALLS_PER_COMMAND {
                fixture.wait(1);
                fixture.protocol = if random.bool() { Protocol::Resp2 } else { Protocol::Resp3 };
                // On a follower, a handler runs on although its changes are not made.
                fixture.access.mode =
                    if random.u8(..8) == 0 { Mode::ReadOnly } else { Mode::Logged };
                let (words, logged) = (request(spec, &mut random), fixture.log.len());
                let reply = catch_unwind(AssertUnwindSafe(|| fixture.call(&words)))
                    .unwrap_or_else(|_| panic!("{words:?} panicked"));
                let failed = matches!(reply, Frame::Error(_));
                if failed || !spec.may_write() {
                    let mut effects = fixture.log[logged..].iter().flat_map(|r| Effects::new(r));
                    assert!(effects.all(|effect| is_expiry(effect.unwrap())), "{words:?}: {reply}");
                }
                if !failed {
                    never_succeeded.remove(spec.name);
                }
            }
            fixture.access.mode = Mode::Logged;
            if random.u8(..8) == 0 {
                fixture.assert_recoverable();
            }
            fixture.log.clear();
        }
    }
    // Chance makes no checksum. The tests of `dump` give it payloads.
    never_succeeded.remove("restore");
    // This keyspace is not a cluster's.
    never_succeeded.retain(|name| !name.starts_with("cluster|"));
    assert!(never_succeeded.is_empty(), "only errors were tried of {never_succeeded:?}");
}

#[test]
fn damaged_hyperloglogs_do_not_panic() {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(2));
    let mut refused = 0;
    for round in 0..400 {
        fixture.call(&["DEL", "h"]);
        fixture.call(&["PFADD", "h", "a", "b", "c", "d"]);
        if round % 4 == 0 {
            fixture.call(&["PFDEBUG", "TODENSE", "h"]);
        }
        let damage: Vec<u8> = (0..random.usize(1..20)).map(|_| random.u8(..)).collect();
        fixture.call(&[
            b"SETRANGE",
            &b"h"[..],
            random.usize(14..32).to_string().as_bytes(),
            &damage,
        ]);
        for request in ["PFCOUNT h h", "PFADD h e f g", "PFMERGE h h", "PFDEBUG DECODE h"] {
            let reply = fixture.call(&request.split(' ').collect::<Vec<_>>());
            refused += usize::from(reply.to_string().contains("INVALIDOBJ"));
        }
    }
    assert!(refused > 100, "only {refused} requests met damage");
    fixture.assert_recoverable();
}

#[test]
fn flushall_leaves_the_servers_own_database() {
    let mut fixture = Fixture::new();
    fixture.with(StripeSet::ALL, |db| {
        db.within(DbIndex::SYSTEM, |db| db.put_string(db.key(b"kept"), b"1", None));
    });
    fixture.call(&["SET", "gone", "1"]);
    fixture.call(&["FLUSHALL"]);
    assert!(fixture.contents().into_keys().eq([(DbIndex::SYSTEM, b"kept".to_vec())]));
}
