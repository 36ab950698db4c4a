//! Requests parse the same however they arrive.

use holdfast_wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::words::quoted_line;
use crate::{damaged, seeded, tricky_bytes};

type Words = Vec<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Outcome {
    requests: Vec<Words>,
    /// The bytes left waiting for more, or what ended the connection.
    end: Result<usize, ProtocolError>,
}

/// Acts as a connection that parses `most` requests at a time and runs `run` of them.
fn serve<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, most: usize, run: usize) -> Outcome {
    let (mut parser, mut batch) = (RequestParser::default(), Batch::default());
    let (mut input, mut requests) = (Vec::new(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        loop {
            if let Err(error) = parser.parse(&input, most, &mut batch) {
                return Outcome { requests, end: Err(error) };
            }
            assert!(batch.len() <= most);
            let count = batch.len().min(run);
            let words = |index| batch.request(index, &input).iter().map(<[u8]>::to_vec).collect();
            requests.extend((0..count).map(words));
            input.drain(..batch.consumed_by(count));
            if count == 0 {
                break;
            }
        }
    }
    Outcome { requests, end: Ok(input.len()) }
}

fn serve_whole(input: &[u8]) -> Outcome {
    serve([input], usize::MAX, usize::MAX)
}

fn split<'a>(mut input: &'a [u8], lengths: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    lengths.iter().cycle().map_while(move |&length| {
        let length = length.min(input.len());
        input.split_off(..length).filter(|piece| !piece.is_empty())
    })
}

/// Requests in both spellings, some of them empty, with their bytes.
fn pipeline() -> impl Strategy<Value = (Vec<Words>, Vec<u8>)> {
    let word = prop_oneof![9 => tricky_bytes(), 1 => vec(any::<u8>(), 95..105)];
    vec((vec(word, 0..12), any::<bool>()), 0..5).prop_map(|requests| {
        let mut bytes = Vec::new();
        for (words, inline) in &requests {
            if *inline {
                bytes.extend(quoted_line(words).into_iter().chain(*b"\r\n"));
            } else {
                encode_request(&mut bytes, words);
            }
        }
        (requests.into_iter().map(|it| it.0).filter(|words| !words.is_empty()).collect(), bytes)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests_round_trip((requests, bytes) in pipeline()) {
        prop_assert_eq!(serve_whole(&bytes), Outcome { requests, end: Ok(0) });
    }

    #[test]
    fn any_split_of_any_input_parses_like_the_whole(
        bytes in damaged(pipeline().prop_map(|it| it.1)),
        lengths in vec(1..40usize, 1..5),
        most in 1..5usize,
        run in 1..5usize,
    ) {
        let whole = serve_whole(&bytes);
        prop_assert_eq!(&serve(split(&bytes, &lengths), most, run), &whole);
        prop_assert_eq!(&serve(bytes.chunks(1), most, run), &whole);
    }
}

#[test]
fn each_protocol_error_comes_after_the_requests_before_it() {
    let long = "1".repeat(MAX_LINE_BYTES + 1);
    for (input, message) in [
        (long.as_str(), "too big inline request"),
        ("ECHO \"a\r\n", "unbalanced quotes in request"),
        (&format!("*{long}"), "too big mbulk count string"),
        ("*x\r\n", "invalid multibulk length"),
        ("*01\r\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        (&format!("*1\r\n${long}"), "too big bulk count string"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*1\rx", "invalid CRLF in request"),
        ("*1\r\n$4\rx", "invalid CRLF in request"),
        ("*1\r\n$4\r\nPINGxx", "invalid CRLF in request"),
    ] {
        let input = format!("PING\r\n{input}").into_bytes();
        for outcome in [serve_whole(&input), serve(input.chunks(3), 8, 8)] {
            assert_eq!(outcome.requests, [[b"PING"]]);
            assert_eq!(outcome.end.unwrap_err().to_string(), message);
        }
    }
}

#[test]
fn input_at_each_limit_is_accepted() {
    let declared = format!("*{MAX_ARGUMENTS}\r\n${MAX_BULK_BYTES}\r\n");
    assert_eq!(serve_whole(declared.as_bytes()).end, Ok(declared.len()));
    let word = "a".repeat(MAX_LINE_BYTES);
    assert_eq!(serve_whole(format!("{word}\n").as_bytes()).requests, [[word.as_bytes()]]);
}

#[test]
fn empty_requests_are_skipped() {
    let outcome = serve_whole(b"\r\n*0\r\n*-5\r\n  \nPING\n\r\n");
    assert_eq!(outcome, Outcome { requests: vec![vec![b"PING".to_vec()]], end: Ok(0) });
}
