//! The forms of a hash that no other type shares: zipmaps, and those with deadlines.

use keyspace::codec::Reader;
use keyspace::{Collection, Element, Field, Hash, ItemBuffer, UnixMillis, Value};

use super::flat::Elements;
use super::{Dialect, Input, Invalid, Output, Result, ensure, form};

/// Redis stores a field's deadline in 48 bits.
const LATEST_IN_REDIS: UnixMillis = UnixMillis((1 << 48) - 1);

pub(super) fn read(form: u8, input: &mut Input<'_>) -> Result<ItemBuffer> {
    use form::*;
    let mut fields = ItemBuffer::default();
    let earliest = match form {
        REDIS_HASH_WITH_DEADLINES | REDIS_LISTPACK_WITH_DEADLINES => {
            u64::from_le_bytes(input.array()?)
        }
        _ => 1,
    };
    match form {
        HASH_ZIPMAP => read_zipmap(&input.string()?, &mut fields)?,
        HASH_WITH_DEADLINES if input.dialect == Dialect::Valkey => {
            for _ in 0..input.length()? {
                let (name, value) = (&*input.string()?, &*input.string()?);
                let deadline = match i64::from_le_bytes(input.array()?) {
                    -1 => None,
                    millis => Some(instant(millis.cast_unsigned())?),
                };
                fields.push(Field { name, value, deadline });
            }
        }
        HASH_WITH_DEADLINES | REDIS_HASH_WITH_DEADLINES => {
            for _ in 0..input.length()? {
                let later = input.length()?.checked_sub(1);
                let deadline = later.map(|by| instant(earliest.saturating_add(by))).transpose()?;
                fields.push(Field { name: &input.string()?, value: &input.string()?, deadline });
            }
        }
        _ => {
            let listpack = input.string()?;
            let mut pack = Elements::of_listpack(&listpack)?;
            while pack.has_more() {
                let (name, value, millis) = (&*pack.text()?, &*pack.text()?, pack.integer()?);
                let deadline =
                    (millis != 0).then(|| instant(millis.cast_unsigned())).transpose()?;
                fields.push(Field { name, value, deadline });
            }
        }
    }
    Ok(fields)
}

pub(super) fn instant(millis: u64) -> Result<UnixMillis> {
    ensure(millis.cast_signed() >= 0)?;
    Ok(UnixMillis(millis))
}

/// `count | name | value's length | number of spare bytes | value | spare bytes | ... | 0xff`
fn read_zipmap(bytes: &[u8], fields: &mut ItemBuffer) -> Result {
    let pairs = bytes.get(1..).and_then(|rest| rest.strip_suffix(&[0xff]));
    let mut reader = Reader(pairs.ok_or(Invalid::Malformed)?);
    let length = |reader: &mut Reader<'_>| match reader.byte()? {
        0xff => Err(Invalid::Malformed),
        0xfe => Ok(u32::from_le_bytes(reader.array()?) as usize),
        short => Ok(short.into()),
    };
    while !reader.is_empty() {
        let name_bytes = length(&mut reader)?;
        let (name, value_bytes) = (reader.take(name_bytes)?, length(&mut reader)?);
        let (spare_bytes, value) = (reader.byte()?, reader.take(value_bytes)?);
        reader.take(spare_bytes.into())?;
        fields.push(Field { name, value, deadline: None });
    }
    Ok(())
}

fn in_redis(deadline: Option<UnixMillis>) -> Option<u64> {
    deadline.map(|at| at.min(LATEST_IN_REDIS).0)
}

/// The deadline from which `form` counts the others, if it does.
pub(super) fn earliest(form: u8, value: Value<'_>) -> u64 {
    let hash = Hash::of(value).filter(|_| form == form::REDIS_HASH_WITH_DEADLINES);
    hash.unwrap_or_default().iter().filter_map(|field| in_redis(field.deadline)).min().unwrap_or(0)
}

pub(super) fn write_field(form: u8, earliest: u64, field: Element<'_>, out: &mut Vec<u8>) {
    if form == form::REDIS_HASH_WITH_DEADLINES {
        out.put_length(in_redis(field.deadline).map_or(0, |millis| millis - earliest + 1));
    }
    out.put_string(field.name);
    out.put_string(field.value);
    if form == form::HASH_WITH_DEADLINES {
        out.extend(field.deadline.map_or(-1, |at| at.0.cast_signed()).to_le_bytes());
    }
}
