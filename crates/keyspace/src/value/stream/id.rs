//! The identity of a stream's entry.

use std::fmt;
use std::ops::RangeInclusive;

use crate::codec::{Malformed, Put, Reader};

/// IDs order by time, and then by sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    pub millis: u64,
    pub sequence: u64,
}

impl StreamId {
    pub const MIN: StreamId = StreamId { millis: 0, sequence: 0 };
    pub const MAX: StreamId = StreamId { millis: u64::MAX, sequence: u64::MAX };
    pub const ALL: RangeInclusive<StreamId> = StreamId::MIN..=StreamId::MAX;

    #[inline]
    pub fn next(self) -> Option<StreamId> {
        self.number().checked_add(1).map(StreamId::of_number)
    }

    pub fn previous(self) -> Option<StreamId> {
        self.number().checked_sub(1).map(StreamId::of_number)
    }

    /// Bytes that sort as IDs do.
    #[inline]
    pub fn to_bytes(self) -> [u8; 16] {
        self.number().to_be_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; 16]) -> StreamId {
        StreamId::of_number(u128::from_be_bytes(bytes))
    }

    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_number(self.millis);
        out.put_number(self.sequence);
    }

    pub(in crate::value) fn decode(reader: &mut Reader<'_>) -> Result<StreamId, Malformed> {
        Ok(StreamId { millis: reader.number()?, sequence: reader.number()? })
    }

    #[inline]
    fn number(self) -> u128 {
        u128::from(self.millis) << 64 | u128::from(self.sequence)
    }

    #[inline]
    fn of_number(number: u128) -> StreamId {
        StreamId { millis: (number >> 64) as u64, sequence: number as u64 }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}
