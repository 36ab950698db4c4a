//! memcached's requests: how they arrive changes nothing, and a value is never read as a command.

use holdfast_wire::memcached::{Answer, Ask, FIRST_KEY, Item, MAX_LINE_BYTES};
use holdfast_wire::{Batch, Protocol, ProtocolError, Reply, RequestParser};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{damaged, seeded, tricky_bytes};

type Words = Vec<Vec<u8>>;

/// Every request is also answered, which must not panic.
fn serve(bytes: &[u8], piece_bytes: usize) -> (Vec<Words>, Option<ProtocolError>) {
    let (mut parser, mut batch) = (RequestParser::new(Protocol::Memcached), Batch::default());
    let (mut input, mut requests) = (Vec::new(), Vec::new());
    for piece in bytes.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        loop {
            if let Err(error) = parser.parse(&input, 3, &mut batch) {
                return (requests, Some(error));
            }
            for request in (0..batch.len()).map(|index| batch.request(index, &input)) {
                let (ask, mut bytes) = (Ask::of(request).unwrap(), Vec::new());
                let mut out = Reply::new(&mut bytes, Protocol::Memcached);
                let key = request.get(FIRST_KEY).unwrap_or_default();
                ask.answer(key, &Answer::Found(Item::default()), &mut out);
                out.refuse(request, b"ERR no");
                requests.push(request.iter().map(<[u8]>::to_vec).collect());
            }
            input.drain(..batch.consumed_by(batch.len()));
            if batch.is_empty() {
                break;
            }
        }
    }
    (requests, None)
}

fn lines() -> impl Strategy<Value = Vec<u8>> {
    const LINES: &[&str] = &[
        "get a bb",
        "gats 10 a",
        "set a 1 -1 3 noreply\r\nx\ny",
        "cas a 0 0 0 77\r\n",
        "incr a 1",
        "delete a 0",
        "touch a 9",
        "mg YQ== b k v t N30 Oxy",
        "ms a 2 MA C5 I\r\nhi",
        "md a q",
        "ma a MD D3 J4",
        "me a",
        "mn",
        "flush_all 0",
        "stats",
        "verbosity 1",
    ];
    vec(select(LINES), 1..6).prop_map(|lines| (lines.join("\r\n") + "\r\n").into_bytes())
}

fn packets() -> impl Strategy<Value = Vec<u8>> {
    let parts = (0..0x26u8, select(&[0u8, 4, 8, 20][..]), tricky_bytes(), tricky_bytes());
    let packet = parts.prop_map(|(opcode, extras, key, value)| {
        let body = [vec![1; extras.into()], key.clone(), value].concat();
        let start = [0x80, opcode, 0, key.len() as u8, extras, 0, 0, 0, 0, 0, 0, body.len() as u8];
        [&start[..], &[0; 12], &body].concat()
    });
    vec(packet, 1..6).prop_map(|packets| packets.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_input_parses_the_same_in_pieces_as_whole(
        bytes in damaged(prop_oneof![lines(), packets()]),
        piece_bytes in 1..20usize,
    ) {
        prop_assert_eq!(serve(&bytes, piece_bytes), serve(&bytes, usize::MAX));
    }

    #[test]
    fn a_value_is_one_word_even_after_a_bad_line(
        value in prop_oneof![tricky_bytes(), lines()],
        flags in select(&["7", "-1", "x", "4294967296"][..]),
    ) {
        let line = format!("set k {flags} 0 {}\r\n", value.len());
        let (requests, error) = serve(&[line.as_bytes(), &value, b"\r\n"].concat(), 5);
        prop_assert_eq!((requests.len(), error), (1, None));
        let expected = if flags == "7" { &value[..] } else { b"CLIENT_ERROR bad command line format\r\n" };
        prop_assert_eq!(requests[0].last().unwrap(), expected);
    }
}

#[test]
fn what_is_beyond_a_limit_or_is_http_ends_the_connection() {
    let huge_body = [&[0x80, 1, 0, 0, 0, 0, 0, 0, 0xff][..], &[0; 15]].concat();
    for (input, error) in [
        (&vec![b'g'; MAX_LINE_BYTES + 1][..], ProtocolError::InlineTooBig),
        (b"set k 0 0 536870913\r\n", ProtocolError::ValueTooBig),
        (&huge_body, ProtocolError::ValueTooBig),
        (b"POST / HTTP/1.1\r\n\r\nflush_all\r\n", ProtocolError::Http),
    ] {
        assert_eq!(serve(input, 4096), (Vec::new(), Some(error)));
    }
}
