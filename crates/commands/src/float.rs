//! The arithmetic of `INCRBYFLOAT` and `HINCRBYFLOAT`.
//!
//! Valkey adds in x86's 80-bit `long double`, and programs see the difference: 0.1 and 0.2 make
//! 0.3. [`Extended`] does the same on any machine.

use std::fmt::{self, Write};

use rustc_apfloat::ieee::X87DoubleExtended as X87;
use rustc_apfloat::{Float, Round, Status};

use crate::{Error, Result};

/// Longer texts are refused, which also bounds the work of reading one.
const MAX_TEXT_BYTES: usize = 5 * 1024 - 1;
const DECIMALS: u32 = 17;

/// Reads what `strtold` reads in full, but no NaN, nor what is too big or too small to hold.
fn parse_extended(text: &[u8]) -> Option<X87> {
    let text = Some(text).filter(|text| text.len() <= MAX_TEXT_BYTES)?;
    let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let magnitude = match unsigned {
        "inf" | "infinity" => X87::INFINITY,
        _ => parse_finite(unsigned)?,
    };
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn parse_finite(text: &str) -> Option<X87> {
    /// Out of range whatever the digits before it, and small enough for the library.
    const MAX_EXPONENT: i32 = 32_000;
    let (prefix, radix, marker) =
        if text.starts_with("0x") { ("0x", 16, 'p') } else { ("", 10, 'e') };
    let text = &text[prefix.len()..];
    let (digits, exponent) = text.split_once(marker).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent_digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    let are_digits =
        |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    if !are_digits(&[whole, fraction].concat(), radix) || !are_digits(exponent_digits, 10) {
        return None;
    }
    let size = exponent_digits.parse().unwrap_or(i32::MAX).min(MAX_EXPONENT);
    let exponent = if exponent.starts_with('-') { -size } else { size };
    let text = format!("{prefix}0{whole}.{fraction}0{marker}{exponent}");
    let read = X87::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let vanished = read.value.is_zero() && read.status != Status::OK;
    (read.value.is_finite() && !vanished).then_some(read.value)
}

/// A number with a 64-bit significand.
#[derive(Clone, Copy)]
pub(crate) struct Extended(X87);

impl Extended {
    pub fn parse(text: &[u8]) -> Option<Extended> {
        parse_extended(text).map(Extended)
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    pub fn checked_add(self, other: Extended) -> Result<Extended> {
        let sum = Some((self.0 + other.0).value).filter(|sum| sum.is_finite());
        sum.map(Extended).ok_or(Error::new("ERR increment would produce NaN or Infinity"))
    }
}

/// A finite number, rounded to 17 decimals, with neither an exponent nor trailing zeros.
impl fmt::Display for Extended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BIAS: i32 = 16383 + 63;
        const SCALE: u128 = 10u128.pow(DECIMALS);
        let bits = self.0.to_bits();
        let (significand, exponent) = (bits as u64, ((bits >> 64) as i32 & 0x7fff) - BIAS);
        let sign = if self.0.is_negative() { "-" } else { "" };
        if exponent >= 0 {
            f.write_str(sign)?;
            return write_shifted(f, significand, exponent.unsigned_abs());
        }
        // The product is under 2^121, so any longer shift rounds to zero too.
        let (exact, shift) = (u128::from(significand) * SCALE, exponent.unsigned_abs().min(127));
        let scaled = (exact + (1 << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;
        if scaled == 0 {
            return f.write_char('0');
        }
        let text = format!("{sign}{}.{:017}", scaled / SCALE, scaled % SCALE);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Writes every digit of `number << shift`.
fn write_shifted(f: &mut fmt::Formatter<'_>, number: u64, mut shift: u32) -> fmt::Result {
    const BASE: u128 = 10u128.pow(19);
    let mut limbs = vec![u128::from(number) % BASE, u128::from(number) / BASE];
    while shift > 0 {
        let (step, mut carry) = (shift.min(60), 0);
        for limb in &mut limbs {
            let shifted = (*limb << step) + carry;
            (*limb, carry) = (shifted % BASE, shifted / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    let mut limbs = limbs.iter().rev().skip_while(|&&limb| limb == 0);
    write!(f, "{}", limbs.next().unwrap_or(&0))?;
    limbs.try_for_each(|limb| write!(f, "{limb:019}"))
}
