//! The scores of sorted sets, read from text as Valkey does.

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
