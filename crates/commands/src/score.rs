//! The scores of sorted sets as text, read and written as Valkey does.

use wire::{Reply, format_f64};

/// A decimal number or an infinity. One out of range becomes an infinity or zero.
#[inline]
pub(crate) fn parse_bound(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

/// As [`parse_bound`], but a number out of range is refused.
#[inline]
pub(crate) fn parse(text: &[u8]) -> Option<f64> {
    let mut significand = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let is_extreme = |score: f64| score == 0.0 || score.is_infinite();
    parse_bound(text)
        .filter(|&score| !is_extreme(score) || !significand.any(|byte| matches!(byte, b'1'..=b'9')))
}

#[inline]
pub(crate) fn write(score: f64, out: &mut Reply<'_>) {
    format(score, |text| match out.is_resp3() {
        true => [b",", text, b"\r\n"].into_iter().for_each(|part| out.raw(part)),
        false => out.bulk(text),
    });
}

/// Calls `with` on the shortest digits that read back as `score`. Whether a very small or very big
/// one has an exponent depends on how many digits it has, too.
#[inline]
pub(crate) fn format<T>(score: f64, with: impl FnOnce(&[u8]) -> T) -> T {
    const PLAIN: std::ops::RangeInclusive<f64> = 1e-3..=1e4;
    const EXACT_INTEGERS: f64 = (1u64 << 62) as f64;
    let is_integer = score.fract() == 0.0 && score.abs() <= EXACT_INTEGERS;
    if is_integer || !score.is_finite() || PLAIN.contains(&score.abs()) {
        return format_f64(score, with);
    }
    let scientific = format!("{score:e}");
    let (significand, exponent) = scientific.split_once('e').expect("it has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is an integer");
    let digits = significand.bytes().filter(u8::is_ascii_digit).count() as i32;
    // The power of ten that the last digit stands for.
    let text = match exponent + 1 - digits {
        -6..=7 => score.to_string(),
        _ => format!("{significand}e{exponent:+}"),
    };
    with(text.as_bytes())
}
