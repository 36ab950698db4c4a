//! Runs the files of `tests/transcripts`: in place and in the smallest slices, in memory and with
//! every value on flash. Their lines are:
//!
//! ```text
//! > COMMAND args   a request, with its reply on the next line
//! ~ COMMAND args   the same, for a reply in no order: it is written sorted
//! ! resp 3         the protocol from here on
//! ! select 1       the database from here on
//! ! wait 1500      moves the clock on by that many milliseconds
//! # a comment
//! ```

use keyspace::DbIndex;
use wire::{Frame, Protocol, split_words};

use crate::fixture::Fixture;

macro_rules! transcripts {
    ($($family:ident),+) => {$(
        #[test]
        fn $family() {
            let transcript = include_str!(concat!("../transcripts/", stringify!($family), ".txt"));
            for slice_work in [None, Some(0)] {
                run(transcript, Fixture::new(), slice_work);
                run(transcript, crate::cold::fixture(), slice_work);
            }
        }
    )+};
}

transcripts!(strings, keys, expiry, hashes, field_expiry, lists, sets, sorted_sets);
transcripts!(bitmaps, hyperloglogs, geo, sort, streams, stream_groups, dump);

fn run(transcript: &str, mut fixture: Fixture, slice_work: Option<usize>) {
    let mut mismatches = Vec::new();
    fixture.slice_work = slice_work;
    let mut lines = (1..).zip(transcript.lines());
    while let Some((number, line)) = lines.next() {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("" | "#", _) => {}
            ("!", directive) => obey(directive, &mut fixture),
            (marker @ (">" | "~"), request) => {
                let mut reply = fixture.call(&split_words(request.as_bytes()).unwrap());
                if marker == "~" {
                    put_in_order(&mut reply);
                }
                let (_, expected) = lines.next().expect("a reply follows its request");
                if reply.to_string() != expected {
                    mismatches.push(format!("{number}: {line}\n  want {expected}\n  got  {reply}"));
                }
            }
            _ => panic!("line {number} is of no known kind: {line}"),
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    fixture.assert_recoverable();
}

fn obey(directive: &str, fixture: &mut Fixture) {
    match directive.split_once(' ').map(|(verb, number)| (verb, number.parse::<u32>())) {
        Some(("resp", Ok(2))) => fixture.protocol = Protocol::Resp2,
        Some(("resp", Ok(3))) => fixture.protocol = Protocol::Resp3,
        Some(("select", Ok(db))) => fixture.access.db = DbIndex::numbered(db.into()).unwrap(),
        Some(("wait", Ok(millis))) => fixture.wait(millis.into()),
        _ => panic!("unknown directive: {directive}"),
    }
}

fn put_in_order(frame: &mut Frame) {
    match frame {
        Frame::Array(items) | Frame::Set(items) => {
            items.iter_mut().for_each(put_in_order);
            items.sort();
        }
        Frame::Map(pairs) => pairs.sort(),
        _ => {}
    }
}
