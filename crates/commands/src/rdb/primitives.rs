//! Lengths and strings.
//!
//! The top two bits of a length's first byte tell its form: 6 bits, 14 bits, or 32 or 64 in the
//! bytes after it. The fourth form stands for a string that is an integer or compressed.

use std::borrow::Cow;

use keyspace::codec::Reader;

use super::{Dialect, Invalid, Result, lzf};

const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INTEGER_8: u8 = 0xc0;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// Appends to a buffer. Strings are written as they are.
pub trait Output {
    fn put_length(&mut self, length: u64);
    fn put_string(&mut self, string: &[u8]);
}

impl Output for Vec<u8> {
    fn put_length(&mut self, length: u64) {
        let bytes = length.to_be_bytes();
        let (first, rest) = match length {
            0..0x40 => (bytes[7], &bytes[8..]),
            0x40..0x4000 => (0x40 | bytes[6], &bytes[7..]),
            0x4000..=0xffff_ffff => (LENGTH_32, &bytes[4..]),
            _ => (LENGTH_64, &bytes[..]),
        };
        self.push(first);
        self.extend_from_slice(rest);
    }

    fn put_string(&mut self, string: &[u8]) {
        self.put_length(string.len() as u64);
        self.extend_from_slice(string);
    }
}

/// Bytes from anyone. No length in them is believed before its content has been seen.
pub struct Input<'a> {
    reader: Reader<'a>,
    room_bytes: usize,
    pub(super) dialect: Dialect,
}

impl<'a> Input<'a> {
    /// Compression and shared field names let a few bytes stand for many. Together they may give
    /// `limit_bytes`; beyond that, what is read is at most a few times the size of `bytes`.
    pub fn new(bytes: &'a [u8], limit_bytes: usize) -> Input<'a> {
        Input { reader: Reader(bytes), room_bytes: limit_bytes, dialect: Dialect::default() }
    }

    pub fn written_in(self, dialect: Dialect) -> Input<'a> {
        Input { dialect, ..self }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.reader.0
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.reader.byte().or(Err(Invalid::Truncated))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.reader.array().or(Err(Invalid::Truncated))
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.reader.take(length.try_into().unwrap_or(usize::MAX)).or(Err(Invalid::Truncated))
    }

    #[inline]
    pub fn length(&mut self) -> Result<u64> {
        Ok(match self.byte()? {
            first @ 0..0x40 => first.into(),
            first @ 0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Invalid::Malformed),
        })
    }

    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        match self.rest().first() {
            Some(INTEGER_8..=INTEGER_32) => {
                let width_bytes = 1 << (self.byte()? - INTEGER_8);
                Ok(signed(self.take(width_bytes)?).to_string().into_bytes().into())
            }
            Some(&COMPRESSED) => {
                let (_, compressed_bytes, plain_bytes) =
                    (self.byte()?, self.length()?, self.length()?);
                let (compressed, plain_bytes) =
                    (self.take(compressed_bytes)?, plain_bytes as usize);
                self.spend(plain_bytes)?;
                lzf::decompress(compressed, plain_bytes).map(Cow::Owned)
            }
            _ => self.length().and_then(|length| self.take(length)).map(Cow::Borrowed),
        }
    }

    /// Counts bytes that are about to be made out of fewer.
    pub(super) fn spend(&mut self, bytes: usize) -> Result {
        self.room_bytes = self.room_bytes.checked_sub(bytes).ok_or(Invalid::TooBig)?;
        Ok(())
    }
}

/// A little-endian integer of one to eight bytes.
pub(super) fn signed(bytes: &[u8]) -> i64 {
    let mut wide = [0; 8];
    wide[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(wide) >> (64 - 8 * bytes.len())
}
