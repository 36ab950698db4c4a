//! DUMP and RESTORE, on generated values and on damaged payloads.

use crc::{CRC_64_REDIS, Crc};
use fastrand::Rng;
use holdfast_commands::rdb::{Input, Invalid, read_value};
use wire::{Frame, split_words};

use crate::fixture::Fixture;

fn word(random: &mut Rng) -> String {
    match random.u8(..40) {
        0 => "x".repeat(random.choice([0, 63, 64, 4095, 4096, 16378, 16384]).unwrap()),
        1..10 => random.i64(..).to_string(),
        _ => random.u8(..).to_string(),
    }
}

/// Makes a value of any type under `key`, with about `steps` commands, and gives its payload.
pub fn generate(fixture: &mut Fixture, steps: usize, random: &mut Rng) -> Vec<u8> {
    const RECIPES: [&[&str]; 6] = [
        &["APPEND key _"],
        &["RPUSH key _"],
        &["SADD key _"],
        &["ZADD key 0.1 _", "ZADD key -inf _"],
        &["HSET key 7 _ _ _", "HPEXPIREAT key 4000000000000 FIELDS 1 _", "HSET key _ _"],
        &[
            "XADD key * a _",
            "XADD key * _ _ _ _",
            "XGROUP CREATE key g 0",
            "XREADGROUP GROUP g _ COUNT 2 STREAMS key >",
            "XADD key MAXLEN 150 * a _",
        ],
    ];
    let recipe = random.choice(RECIPES).unwrap();
    fixture.call(&["FLUSHALL"]);
    for step in 0..steps {
        let request = if step == 0 { recipe[0] } else { random.choice(recipe).unwrap() };
        let fill = |given: &str| if given == "_" { word(random) } else { given.to_owned() };
        fixture.call(&request.split(' ').map(fill).collect::<Vec<_>>());
        fixture.wait(random.u64(..2));
    }
    let Frame::Bulk(payload) = fixture.call(&["DUMP", "key"]) else { panic!("the key is absent") };
    payload
}

fn restore(fixture: &mut Fixture, payload: &[u8]) -> String {
    fixture.call(&[&b"RESTORE"[..], b"key", b"0", payload, b"REPLACE"]).to_string()
}

#[test]
fn a_restored_value_equals_the_dumped_one() {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(1));
    for _ in 0..100 {
        let payload = generate(&mut fixture, 1 << random.usize(..10), &mut random);
        let before = fixture.contents();
        assert_eq!(restore(&mut fixture, &payload), "OK");
        assert_eq!(fixture.contents(), before);
    }
    fixture.assert_recoverable();
}

#[test]
fn a_damaged_payload_is_refused_with_no_change_or_gives_a_sound_value() {
    let (mut fixture, mut random) = (Fixture::new(), Rng::with_seed(2));
    let requests = include_str!("../transcripts/dump.txt").lines().filter_map(|line| {
        split_words(line.strip_prefix("> RESTORE ")?.as_bytes()).ok()?.into_iter().nth(2)
    });
    let mut payloads: Vec<Vec<u8>> = requests.filter(|payload| payload.len() > 12).collect();
    payloads.extend((0..40).map(|_| generate(&mut fixture, 12, &mut random)));
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..10_000 {
        let mut payload = random.choice(&payloads).unwrap().clone();
        payload.truncate(payload.len() - 8);
        let at = random.usize(..payload.len() - 2);
        match random.u8(..6) {
            0 => _ = payload.remove(at),
            1 => payload.insert(at, random.u8(..)),
            2 => payload[at] = random.choice([0, 0x7f, 0x80, 0x81, 0xc3, 0xf0, 0xff]).unwrap(),
            _ => payload[at] ^= 1 << random.u8(..8),
        }
        payload.extend(const { Crc::<u64>::new(&CRC_64_REDIS) }.checksum(&payload).to_le_bytes());
        let logged = fixture.log.len();
        if restore(&mut fixture, &payload) != "OK" {
            assert_eq!(fixture.log.len(), logged, "{payload:?}");
            refused += 1;
        } else if let Frame::Bulk(again) = fixture.call(&["DUMP", "key"]) {
            fixture.call(&["XINFO", "STREAM", "key", "FULL"]);
            fixture.call(&["XREADGROUP", "GROUP", "g", "c", "STREAMS", "key", ">"]);
            assert_eq!(restore(&mut fixture, &again), "OK", "{payload:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
    fixture.assert_recoverable();
}

#[test]
fn compression_cannot_exceed_the_limit() {
    // One literal byte, then 99 copies of it.
    let body = [0xc3, 5, 0x40, 100, 0, b'a', 0xe0, 90, 0];
    assert!(read_value(0, &mut Input::new(&body, 100)).is_ok());
    assert_eq!(read_value(0, &mut Input::new(&body, 99)).err(), Some(Invalid::TooBig));
}
