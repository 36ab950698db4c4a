//! LZF, the compression of long strings: runs of literal bytes, and copies of earlier output.

use keyspace::codec::Reader;

use super::{Invalid, Result, ensure};

pub(super) fn decompress(compressed: &[u8], plain_bytes: usize) -> Result<Vec<u8>> {
    let (mut reader, mut plain) = (Reader(compressed), Vec::new());
    while let Ok(control) = reader.byte() {
        let (high, low) = (usize::from(control >> 5), usize::from(control & 31));
        if high == 0 {
            plain.extend_from_slice(reader.take(low + 1)?);
        } else {
            let length = 2 + high + if high == 7 { reader.byte()?.into() } else { 0 };
            let distance = 1 + (low << 8 | usize::from(reader.byte()?));
            let start = plain.len().checked_sub(distance).ok_or(Invalid::Malformed)?;
            // A copy may overlap its own output, and so repeat it.
            let end = plain.len() + length;
            while plain.len() < end {
                plain.extend_from_within(start..plain.len().min(start + end - plain.len()));
            }
        }
        ensure(plain.len() <= plain_bytes)?;
    }
    ensure(plain.len() == plain_bytes)?;
    Ok(plain)
}
