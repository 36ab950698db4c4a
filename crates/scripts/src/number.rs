//! Lua's numbers as text and as integers.

/// The significant digits with which Lua prints a number.
pub(crate) const DIGITS: usize = 14;

/// As C's `%.*g` prints it.
pub(crate) fn general(value: f64, digits: usize) -> String {
    if !value.is_finite() {
        let sign = if value.is_sign_negative() { "-" } else { "" };
        return [sign, if value.is_nan() { "nan" } else { "inf" }].concat();
    }
    if let Some(whole) = exact_integer(value).filter(|&whole| whole != 0)
        && (whole.unsigned_abs().ilog10() as usize) < digits
    {
        return itoa::Buffer::new().format(whole).to_owned();
    }
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    let exponent: i32 = exponent.parse().expect("an exponent is a number");
    if (-4..digits as i32).contains(&exponent) {
        trimmed(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(mantissa))
    }
}

pub(crate) fn exact_integer(value: f64) -> Option<i64> {
    Some(truncate(value)).filter(|&whole| whole as f64 == value)
}

/// As Valkey converts on x86-64, where whatever does not fit becomes the least integer.
pub(crate) fn truncate(value: f64) -> i64 {
    if value < i64::MAX as f64 { value as i64 } else { i64::MIN }
}
