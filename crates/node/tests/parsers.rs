//! Properties of what a node parses, beside requests: effects, peers' messages and settings.

use std::collections::BTreeSet;

use bytes::Bytes;
use fastrand::Rng;
use holdfast_node::settings::{SETTINGS, Setting};
use holdfast_node::{PeerMessage, Settings};
use keyspace::Effect;
use keyspace::codec::Reader;

/// Tries bytes that are mostly small, as tags, flags and lengths are. Whatever decodes must encode
/// to bytes that come back unchanged and of which no part decodes. Gives those encodings.
fn check_codec(recode: fn(&[u8]) -> Option<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(1);
    let mut byte = || match rng.u8(..8) {
        0 => rng.u8(..),
        1..4 => rng.u8(..20),
        _ => rng.u8(..2),
    };
    let inputs = std::iter::repeat_with(|| [(); 48].map(|()| byte())).take(100_000);
    let encodings = Vec::from_iter(inputs.filter_map(|input| recode(&input)));
    for encoding in &encodings {
        assert_eq!(recode(encoding).as_ref(), Some(encoding));
        assert!((0..encoding.len()).all(|cut| recode(&encoding[..cut]).is_none()), "{encoding:?}");
    }
    encodings
}

#[test]
fn effects_of_every_kind_round_trip_and_any_other_bytes_are_refused() {
    let encodings = check_codec(|bytes| {
        let mut again = Vec::new();
        Effect::decode(&mut Reader(bytes)).ok()?.encode(&mut again);
        Some(again)
    });
    assert!(BTreeSet::from_iter(encodings.iter().map(|bytes| bytes[0])).len() >= 9);
}

#[test]
fn messages_of_every_kind_round_trip_and_any_other_bytes_are_refused() {
    let encodings = check_codec(|bytes| {
        let mut again = Vec::new();
        PeerMessage::decode(&Bytes::copy_from_slice(bytes)).ok()?.encode(&mut again);
        Some(again)
    });
    // The first byte of a message for consensus is zero, and the second tells its kind.
    let kinds = encodings.iter().map(|bytes| &bytes[..if bytes[0] == 0 { 2 } else { 1 }]);
    assert!(BTreeSet::from_iter(kinds).len() >= 11);
}

#[test]
fn a_value_is_refused_and_changes_nothing_or_is_shown_as_text_that_means_the_same() {
    const PIECES: [&str; 16] = [
        "0",
        "7",
        "65535",
        "18446744073709551615",
        "-",
        "+",
        " ",
        ":",
        "k",
        "MB",
        "tb",
        "yes",
        "off",
        "é",
        "\n",
        "\0",
    ];
    let (mut rng, mut settings) = (Rng::with_seed(1), Settings::default());
    for _ in 0..5000 {
        let text = String::from_iter((0..rng.u32(..4)).map(|_| PIECES[rng.u32(..16) as usize]));
        for Setting { name, set, show, .. } in SETTINGS {
            let before = show(&settings);
            if let Err(why) = set(&mut settings, &text) {
                assert_eq!((why.lines().count(), show(&settings)), (1, before), "{name} {text:?}");
            }
            let shown = show(&settings);
            assert_eq!(set(&mut settings, &shown), Ok(()), "{name} {text:?}");
            assert_eq!(show(&settings), shown);
        }
    }
}

#[test]
fn sizes_have_valkeys_units_and_never_wrap() {
    let (setting, mut settings) =
        (Setting::named("checkpoint-log-size").unwrap(), Settings::default());
    for (text, bytes) in [("5000", 5000), ("5k", 5000), ("5KB", 5120), ("2gb", 2 << 30)] {
        (setting.set)(&mut settings, text).unwrap();
        assert_eq!(settings.checkpoint_log_size.0, bytes);
    }
    for text in ["", "mb", "-5mb", "1.5gb", "5 mb", "16777217tb"] {
        assert!((setting.set)(&mut settings, text).is_err(), "{text}");
    }
}
