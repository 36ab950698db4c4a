//! Runs the files of `tests/transcripts`, whose replies are those of Valkey 9.1. Their lines are:
//!
//! ```text
//! > COMMAND args   a request, with its reply on the next line
//! $ code           short for EVAL "code" 0
//! ! resp 3         the protocol from here on
//! # a comment
//! ```

use wire::{Protocol, split_words};

use crate::fixture::Fixture;

macro_rules! transcripts {
    ($($name:ident),+) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("../transcripts/", stringify!($name), ".txt")));
        }
    )+};
}

transcripts!(eval, conversions, sandbox, json, binary, functions);

fn run(transcript: &str) {
    let (mut fixture, mut mismatches) = (Fixture::new(), Vec::new());
    let mut lines = (1..).zip(transcript.lines());
    while let Some((number, line)) = lines.next() {
        let reply = match line.split_once(' ').unwrap_or((line, "")) {
            ("" | "#", _) => continue,
            ("!", "resp 3") => {
                fixture.protocol = Protocol::Resp3;
                continue;
            }
            (">", request) => fixture.call(&split_words(request.as_bytes()).unwrap()),
            ("$", code) => fixture.call(&["EVAL", code, "0"]),
            _ => panic!("line {number} is of no known kind: {line}"),
        };
        let (_, expected) = lines.next().expect("a reply follows its request");
        if reply.to_string().trim_end() != expected {
            mismatches.push(format!("{number}: {line}\n  want {expected}\n  got  {reply}"));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}
