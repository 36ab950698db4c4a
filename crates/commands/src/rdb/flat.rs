//! The three flat arrays that RDB keeps inside strings: listpacks, ziplists and intsets.

use std::borrow::Cow;

use keyspace::codec::Reader;

use super::primitives::signed;
use super::{Invalid, Result, ensure};

const END: u8 = 0xff;
const LISTPACK_HEADER_BYTES: usize = 6;
const ZIPLIST_HEADER_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Element<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

impl<'a> Element<'a> {
    pub fn text(self) -> Cow<'a, [u8]> {
        match self {
            Element::Integer(number) => number.to_string().into_bytes().into(),
            Element::Text(text) => text.into(),
        }
    }
}

/// A cursor over the elements of an array.
pub(super) struct Elements<'a> {
    reader: Reader<'a>,
    layout: Layout,
}

#[derive(Clone, Copy)]
enum Layout {
    Listpack,
    Ziplist,
    Intset { width_bytes: usize },
}

impl<'a> Elements<'a> {
    pub fn of_listpack(bytes: &'a [u8]) -> Result<Elements<'a>> {
        Ok(Elements { reader: framed(bytes, LISTPACK_HEADER_BYTES)?, layout: Layout::Listpack })
    }

    pub fn of_ziplist(bytes: &'a [u8]) -> Result<Elements<'a>> {
        Ok(Elements { reader: framed(bytes, ZIPLIST_HEADER_BYTES)?, layout: Layout::Ziplist })
    }

    pub fn of_intset(bytes: &'a [u8]) -> Result<Elements<'a>> {
        let mut reader = Reader(bytes);
        let (width_bytes, count) = (word(&mut reader)?, word(&mut reader)?);
        ensure(matches!(width_bytes, 2 | 4 | 8) && reader.0.len() == width_bytes * count)?;
        Ok(Elements { reader, layout: Layout::Intset { width_bytes } })
    }

    pub fn has_more(&self) -> bool {
        !self.reader.is_empty()
    }

    pub fn element(&mut self) -> Result<Element<'a>> {
        match self.layout {
            Layout::Listpack => listpack_element(&mut self.reader),
            Layout::Ziplist => ziplist_element(&mut self.reader),
            Layout::Intset { width_bytes } => integer(&mut self.reader, width_bytes),
        }
    }

    pub fn text(&mut self) -> Result<Cow<'a, [u8]>> {
        self.element().map(Element::text)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.element()? {
            Element::Integer(number) => Ok(number),
            Element::Text(_) => Err(Invalid::Malformed),
        }
    }
}

/// What lies between a header that starts with the total size, and the end mark.
fn framed(bytes: &[u8], header_bytes: usize) -> Result<Reader<'_>> {
    ensure(word(&mut Reader(bytes))? == bytes.len())?;
    let elements = bytes.get(header_bytes..).and_then(|rest| rest.strip_suffix(&[END]));
    elements.map(Reader).ok_or(Invalid::Malformed)
}

fn word(reader: &mut Reader<'_>) -> Result<usize> {
    Ok(u32::from_le_bytes(reader.array()?) as usize)
}

fn integer<'a>(reader: &mut Reader<'a>, width_bytes: usize) -> Result<Element<'a>> {
    Ok(Element::Integer(signed(reader.take(width_bytes)?)))
}

fn text<'a>(length: usize, reader: &mut Reader<'a>) -> Result<Element<'a>> {
    Ok(Element::Text(reader.take(length)?))
}

fn listpack_element<'a>(r: &mut Reader<'a>) -> Result<Element<'a>> {
    let before = r.0.len();
    let element = match r.byte()? {
        first @ 0..0x80 => Element::Integer(first.into()),
        first @ 0x80..0xc0 => text((first & 0x3f).into(), r)?,
        first @ 0xc0..0xe0 => {
            Element::Integer((i16::from_be_bytes([first, r.byte()?]) << 3 >> 3).into())
        }
        first @ 0xe0..0xf0 => text(u16::from_be_bytes([first & 0x0f, r.byte()?]).into(), r)?,
        0xf0 => text(word(r)?, r)?,
        first @ 0xf1..0xf4 => integer(r, usize::from(first - 0xf1) + 2)?,
        0xf4 => integer(r, 8)?,
        _ => return Err(Invalid::Malformed),
    };
    // Its size follows, seven bits to a byte. For some sizes, some writers put a zero first.
    let size_bytes = (before - r.0.len()).ilog2() as usize / 7 + 1;
    r.take(size_bytes + usize::from(r.0.first() == Some(&0)))?;
    Ok(element)
}

fn ziplist_element<'a>(r: &mut Reader<'a>) -> Result<Element<'a>> {
    // The size of the element before it.
    if r.byte()? == 0xfe {
        r.take(4)?;
    }
    match r.byte()? {
        first @ 0..0x40 => text(first.into(), r),
        first @ 0x40..0x80 => text(u16::from_be_bytes([first & 0x3f, r.byte()?]).into(), r),
        0x80 => text(u32::from_be_bytes(r.array()?) as usize, r),
        0xfe => integer(r, 1),
        0xc0 => integer(r, 2),
        0xf0 => integer(r, 3),
        0xd0 => integer(r, 4),
        0xe0 => integer(r, 8),
        first @ 0xf1..0xfe => Ok(Element::Integer((first - 0xf1).into())),
        _ => Err(Invalid::Malformed),
    }
}

/// A listpack that is being written.
pub(super) struct Listpack {
    bytes: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub fn new() -> Listpack {
        Listpack { bytes: vec![0; LISTPACK_HEADER_BYTES], count: 0 }
    }

    pub fn integer(&mut self, number: i64) {
        match number {
            0..0x80 => self.push(&[number as u8], &[]),
            -0x8000..0x8000 => self.push(&[0xf1], &number.to_le_bytes()[..2]),
            _ => self.push(&[0xf4], &number.to_le_bytes()),
        }
    }

    pub fn text(&mut self, text: &[u8]) {
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match text.len() {
            0..0x40 => self.push(&[0x80 | a], text),
            0x40..0x1000 => self.push(&[0xe0 | b, a], text),
            _ => self.push(&[0xf0, a, b, c, d], text),
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        // The greatest count stands for one that is unknown.
        let (size, count) = (self.bytes.len() as u32, self.count.try_into().unwrap_or(u16::MAX));
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..LISTPACK_HEADER_BYTES].copy_from_slice(&count.to_le_bytes());
        self.bytes
    }

    fn push(&mut self, head: &[u8], content: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(content);
        self.count += 1;
        let size = head.len() + content.len();
        let last = size.ilog2() / 7;
        let group = |at: u32| (size >> (7 * at)) as u8 & 0x7f | u8::from(at < last) << 7;
        self.bytes.extend((0..=last).rev().map(group));
    }
}
