//! What `Reply` writes, `Frame` reads.

use holdfast_wire::{Frame, FrameError, Protocol, Reply};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{damaged, seeded, tricky_bytes};

/// Frames of each kind that `Reply` writes in RESP3.
fn frame() -> impl Strategy<Value = Frame> {
    let line = || vec(b' '..=b'~', 0..9).prop_map(|text| String::from_utf8(text).unwrap());
    let leaf = prop_oneof![
        line().prop_map(Frame::Status),
        line().prop_map(Frame::Error),
        any::<i64>().prop_map(Frame::Integer),
        prop_oneof![tricky_bytes(), vec(any::<u8>(), 98..103)].prop_map(Frame::Bulk),
        tricky_bytes().prop_map(|text| Frame::Verbatim([b"txt:", &text[..]].concat())),
        any::<bool>().prop_map(Frame::Boolean),
        any::<i16>().prop_map(|quarters| Frame::Double((f64::from(quarters) / 4.0).to_string())),
        Just(Frame::Null),
    ];
    leaf.prop_recursive(3, 24, 6, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..12).prop_map(Frame::Array),
            vec(inner.clone(), 0..4).prop_map(Frame::Set),
            vec(inner.clone(), 0..4).prop_map(Frame::Push),
            vec((inner.clone(), inner), 0..6).prop_map(Frame::Map),
        ]
    })
}

fn write(frame: &Frame, reply: &mut Reply) {
    // Every aggregate's header is deferred, which tests both that and the header itself.
    let place = reply.defer();
    frame.items().unwrap_or_default().iter().for_each(|item| write(item, reply));
    match frame {
        Frame::Status(text) => reply.status(text),
        Frame::Error(text) => reply.error(text),
        Frame::Integer(value) => reply.integer(*value),
        Frame::Bulk(bytes) => reply.bulk(bytes),
        Frame::Verbatim(bytes) => reply.text(&bytes[4..]),
        Frame::Boolean(value) => reply.boolean(*value),
        Frame::Double(text) => reply.double(text.parse().unwrap()),
        Frame::Null => reply.null(),
        Frame::Array(items) => reply.resolve(place, |reply| reply.array(items.len())),
        Frame::Set(items) => reply.resolve(place, |reply| reply.set(items.len())),
        Frame::Push(items) => reply.resolve(place, |reply| reply.push(items.len())),
        Frame::Map(pairs) => {
            pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|it| write(it, reply));
            reply.resolve(place, |reply| reply.map(pairs.len()));
        }
        other => unreachable!("{other} is not generated"),
    }
}

fn encoded(frame: &Frame, protocol: Protocol) -> Vec<u8> {
    let mut out = Vec::new();
    write(frame, &mut Reply::new(&mut out, protocol));
    out
}

fn as_resp2(frame: &Frame) -> Frame {
    match frame {
        Frame::Null => Frame::NullBulk,
        Frame::Boolean(value) => Frame::Integer((*value).into()),
        Frame::Double(text) => Frame::Bulk(text.clone().into()),
        Frame::Verbatim(bytes) => Frame::Bulk(bytes[4..].to_vec()),
        Frame::Map(pairs) => {
            Frame::Array(pairs.iter().flat_map(|(k, v)| [k, v]).map(as_resp2).collect())
        }
        _ => match frame.items() {
            Some(items) => Frame::Array(items.iter().map(as_resp2).collect()),
            None => frame.clone(),
        },
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn replies_round_trip_whatever_follows_them(frame in frame(), after in tricky_bytes()) {
        let cases = [(Protocol::Resp3, frame.clone()), (Protocol::Resp2, as_resp2(&frame))];
        for (protocol, read) in cases {
            let bytes = encoded(&frame, protocol);
            prop_assert_eq!(Frame::parse(&[&bytes[..], &after].concat()), Ok((read, bytes.len())));
        }
    }

    #[test]
    fn a_verdict_on_any_input_never_changes_as_more_arrives(
        bytes in damaged(frame().prop_map(|frame| encoded(&frame, Protocol::Resp3))),
    ) {
        let whole = Frame::parse(&bytes);
        for length in 0..bytes.len() {
            let early = Frame::parse(&bytes[..length]);
            prop_assert!(early == Err(FrameError::Incomplete) || early == whole);
        }
    }

    #[test]
    fn text_in_an_error_cannot_start_another_reply(text in tricky_bytes()) {
        let mut out = Vec::new();
        Reply::new(&mut out, Protocol::Resp2).error(&text);
        let (frame, length) = Frame::parse(&out).unwrap();
        prop_assert!(matches!(frame, Frame::Error(_)) && length == out.len());
    }
}

#[test]
fn declared_sizes_and_depth_cost_nothing() {
    for marker in ['$', '=', '*', '%'] {
        let input = format!("{marker}{}\r\n", i64::MAX);
        assert_eq!(Frame::parse(input.as_bytes()), Err(FrameError::Incomplete));
    }
    assert_eq!(Frame::parse(&b"*1\r\n".repeat(100_000)), Err(FrameError::Malformed));
}

#[test]
fn malformed_replies_are_refused() {
    for input in ["?\r\n", "\r\n", "+OK\n", ":1.5\r\n", "$-2\r\n", "$1\r\nabcd", "#x\r\n", "_1\r\n"]
    {
        assert_eq!(Frame::parse(input.as_bytes()), Err(FrameError::Malformed), "{input:?}");
    }
}
