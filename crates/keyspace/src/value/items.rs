//! The elements that an edit carries, in their stored form.
//!
//! Many go in one edit, so that a command's key is found and logged once.

use std::marker::PhantomData;

use super::short_buffer::ShortBuffer;
use super::{Delivery, Field, Scored, StreamId};
use crate::UnixMillis;
use crate::codec::{Malformed, Put, Reader};
use crate::effect::{deadline_number, decode_deadline};

/// What an edit can carry many of.
pub trait Item<'a>: Sized {
    fn encode(self, out: &mut ItemBuffer);
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

impl<'a> Item<'a> for &'a [u8] {
    #[inline]
    fn encode(self, out: &mut ItemBuffer) {
        out.0.put_number(self.len() as u64);
        out.0.put(self);
    }

    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.bytes()
    }
}

impl<'a> Item<'a> for Field<'a> {
    #[inline]
    fn encode(self, out: &mut ItemBuffer) {
        self.name.encode(out);
        self.value.encode(out);
        out.0.put_number(deadline_number(self.deadline));
    }

    #[inline]
    fn decode(r: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Field { name: r.bytes()?, value: r.bytes()?, deadline: decode_deadline(r)? })
    }
}

impl<'a> Item<'a> for Scored<'a> {
    #[inline]
    fn encode(self, out: &mut ItemBuffer) {
        self.member.encode(out);
        out.0.put(&self.score.to_le_bytes());
    }

    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (member, score) = (reader.bytes()?, f64::from_le_bytes(reader.array()?));
        if score.is_nan() { Err(Malformed) } else { Ok(Scored { member, score }) }
    }
}

impl Item<'_> for StreamId {
    fn encode(self, out: &mut ItemBuffer) {
        out.put_numbers([self.millis, self.sequence]);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        StreamId::decode(reader)
    }
}

impl Item<'_> for Delivery {
    fn encode(self, out: &mut ItemBuffer) {
        out.put_numbers([self.id.millis, self.id.sequence, self.time.0, self.count]);
    }

    fn decode(r: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Delivery { id: StreamId::decode(r)?, time: UnixMillis(r.number()?), count: r.number()? })
    }
}

/// Gathers items of one type. It copies them, so they may come from the value that is to be edited,
/// and it allocates only beyond what a usual command has.
#[derive(Default)]
pub struct ItemBuffer(ShortBuffer<192>);

impl ItemBuffer {
    #[inline]
    pub fn push<'a>(&mut self, item: impl Item<'a>) {
        item.encode(self);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `T` is the type that was pushed.
    #[inline]
    pub fn items<'a, T: Item<'a>>(&'a self) -> Items<'a, T> {
        Items { encoded: Reader(&self.0), item: PhantomData }
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    fn put_numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        numbers.into_iter().for_each(|number| self.0.put_number(number));
    }
}

impl<'a, T: Item<'a>> FromIterator<T> for ItemBuffer {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> ItemBuffer {
        let mut buffer = ItemBuffer::default();
        items.into_iter().for_each(|item| buffer.push(item));
        buffer
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Items<'a, T = &'a [u8]> {
    encoded: Reader<'a>,
    item: PhantomData<T>,
}

impl<'a, T: Item<'a>> Items<'a, T> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = T> {
        let mut reader = self.encoded;
        std::iter::from_fn(move || {
            (!reader.is_empty()).then(|| T::decode(&mut reader).expect("items are well formed"))
        })
    }

    /// Takes back what [`Items::stored_bytes`] gave.
    #[inline]
    pub(crate) fn stored(encoded: &'a [u8]) -> Self {
        Items { encoded: Reader(encoded), item: PhantomData }
    }

    #[inline]
    pub(crate) fn stored_bytes(self) -> &'a [u8] {
        self.encoded.0
    }

    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_bytes(self.encoded.0);
    }

    pub(super) fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let encoded = Reader(reader.bytes()?);
        let mut unchecked = encoded;
        while !unchecked.is_empty() {
            T::decode(&mut unchecked)?;
        }
        Ok(Items { encoded, item: PhantomData })
    }
}
