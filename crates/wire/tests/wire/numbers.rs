//! Numbers read back as they were written.

use holdfast_wire::{format_f64, parse_i64};
use proptest::prelude::*;

use crate::{damaged, seeded};

/// Of any length, up to a little beyond the range of an `i64`.
fn integer_text() -> impl Strategy<Value = Vec<u8>> {
    (any::<i128>(), 60..127u32).prop_map(|(n, shift): (i128, u32)| (n >> shift).to_string().into())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_integer_parses_exactly_when_it_is_canonical(
        text in damaged(integer_text()),
    ) {
        let parsed = str::from_utf8(&text).ok().and_then(|text| text.parse::<i64>().ok());
        prop_assert_eq!(parse_i64(&text), parsed.filter(|it| it.to_string().as_bytes() == text));
    }

    #[test]
    fn floats_round_trip(value in prop_oneof![any::<f64>(), any::<i64>().prop_map(|n| n as f64)]) {
        let read = format_f64(value, |text| str::from_utf8(text).unwrap().parse::<f64>());
        prop_assert_eq!(read.map(f64::to_bits), Ok(value.to_bits()));
    }
}
