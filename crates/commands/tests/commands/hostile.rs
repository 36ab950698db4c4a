//! Throws awkward arguments at every command in the table.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use holdfast_commands::{Flags, Spec};
use keyspace::{Cause, Change, DbIndex, Effect, Effects, Mode, StripeSet};
use wire::{Batch, Frame, Protocol};

use crate::fixture::Fixture;

const ROUNDS: usize = 40;
const CALLS_PER_COMMAND: usize = 60;

const KEYS: &str = "string number big brief absent";
const SMALL_NUMBERS: &str = "0 1 1 1 2 2 3 -1 -2 10 500";
const NUMBERS: &str = "9223372036854775807 -9223372036854775808 -9223372036854775807 \
    9223372036854775808 4611686018427387904 -4611686018427387903 2147483648 -2147483649 \
    4294967296 536870912 1700000000100 1.5 -0 1e308 1e4932 1e-4950 1e99999999999 0x1p-99999 0x. \
    . inf -inf nan";
const WORDS: &str = "a b c * [ \\ \r\n string";
const OPTIONS: &str = "NX XX GT LT GET IFEQ EX PX EXAT PXAT KEEPTTL PERSIST LEN IDX MINMATCHLEN \
    WITHMATCHLEN DB REPLACE MATCH COUNT TYPE ASYNC";

fn pick(words: &str, random: &mut Rng) -> String {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
}

fn populate(fixture: &mut Fixture) {
    fixture.call(&["FLUSHALL"]);
    fixture.call(&["MSET", "string", "a", "number", "10", "big", &"x".repeat(2000)]);
    fixture.call(&["SET", "brief", "1", "PX", "20"]);
}

fn request(spec: &Spec, random: &mut Rng) -> Vec<String> {
    let mut words: Vec<String> = spec.name.split('|').map(str::to_owned).collect();
    let extra = if spec.arity < 0 { random.usize(..3) * random.usize(..4) } else { 0 };
    while words.len() < spec.arity.unsigned_abs() as usize + extra {
        words.push(match random.u8(..20) {
            0 => "y".repeat(random.usize(..2) * 1500),
            1..9 => pick(SMALL_NUMBERS, random),
            9..12 => pick(NUMBERS, random),
            12..15 => pick(WORDS, random),
            _ => pick(OPTIONS, random),
        });
    }
    let mut batch = Batch::default();
    let request = batch.push(&words);
    for position in spec.keys.iter().flat_map(|keys| keys.positions(request)) {
        words[position] = pick(KEYS, random);
    }
    words
}

fn is_expiry(effect: Effect) -> bool {
    matches!(effect, Effect::Key(_, Change::Delete(Cause::Expiry)))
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
                if failed || !spec.flags.contains(Flags::WRITE) {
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
    assert!(never_succeeded.is_empty(), "only errors were tried of {never_succeeded:?}");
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
