//! Numbers as the protocol spells them.

/// Parses an integer in its one canonical spelling: no `+`, spaces, leading zeros or `-0`.
#[inline]
pub fn parse_i64(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a u64.
    if digits.len() > 19 || !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Calls `with` on the shortest text that reads back as `value`. Whole numbers have no fraction.
/// As in Valkey, whether a very small or very big one has an exponent depends on its digits, too.
#[inline]
pub fn format_f64<T>(value: f64, with: impl FnOnce(&[u8]) -> T) -> T {
    const PLAIN: std::ops::RangeInclusive<f64> = 1e-3..=1e4;
    const EXACT_INTEGERS: f64 = (1u64 << 62) as f64;
    if value.is_nan() {
        with(b"nan")
    } else if value.is_infinite() {
        with(if value > 0.0 { b"inf" } else { b"-inf" })
    } else if value == 0.0 {
        with(if value.is_sign_negative() { b"-0" } else { b"0" })
    } else if value.fract() == 0.0 && value.abs() <= EXACT_INTEGERS {
        with(itoa::Buffer::new().format(value as i64).as_bytes())
    } else if PLAIN.contains(&value.abs()) {
        with(zmij::Buffer::new().format_finite(value).as_bytes())
    } else {
        with(format_extreme(value).as_bytes())
    }
}

fn format_extreme(value: f64) -> String {
    let scientific = format!("{value:e}");
    let (significand, exponent) = scientific.split_once('e').expect("it has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let digits = significand.bytes().filter(u8::is_ascii_digit).count() as i32;
    // The power of ten that the last digit stands for.
    match exponent + 1 - digits {
        -6..=7 => value.to_string(),
        _ => format!("{significand}e{exponent:+}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_integers_parse() {
        for number in [0, 7, -7, 1000, i64::MAX, i64::MIN] {
            assert_eq!(parse_i64(number.to_string().as_bytes()), Some(number));
        }
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808"] {
            assert_eq!(parse_i64(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn only_extreme_floats_have_an_exponent() {
        for (value, text) in [(1e-6, "0.000001"), (1e-7, "1e-7"), (1.5e300, "1.5e+300")] {
            assert_eq!(format_f64(value, <[u8]>::to_vec), text.as_bytes());
        }
    }

    #[test]
    fn floats_are_short() {
        for (value, text) in [(3.0, "3"), (0.1, "0.1"), (-0.0, "-0"), (f64::INFINITY, "inf")] {
            assert_eq!(format_f64(value, <[u8]>::to_vec), text.as_bytes());
        }
    }
}
