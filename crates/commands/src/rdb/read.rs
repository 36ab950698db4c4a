//! Reads values, in any of their forms.

use std::collections::HashSet;

use keyspace::{Db, Edit, End, Field, ItemBuffer, Key, Scored, Stream, UnixMillis};
use wire::MAX_BULK_BYTES;

use super::flat::Elements;
use super::{Input, Invalid, Result, ensure, form, stream};
use crate::score;

/// A value that was checked: a collection is not empty, and has no name twice.
pub struct Decoded(Content);

enum Content {
    String(Vec<u8>),
    List(ItemBuffer),
    Set(ItemBuffer),
    Hash(ItemBuffer),
    SortedSet(ItemBuffer),
    Stream(Stream),
}

impl Decoded {
    /// Puts it under a key that was looked up and is absent.
    pub fn store(&self, db: &mut Db<'_>, key: Key<'_>) {
        match &self.0 {
            Content::String(string) => db.put_string(key, string, None),
            Content::List(list) => {
                db.edit(key, Edit::Push { end: End::Back, elements: list.items() })
            }
            Content::Set(members) => db.edit(key, Edit::AddMembers(members.items())),
            Content::Hash(fields) => db.edit(key, Edit::PutFields(fields.items())),
            Content::SortedSet(scores) => db.edit(key, Edit::PutScores(scores.items())),
            Content::Stream(stream) => stream.rebuild(&mut |edit| db.edit(key, Edit::Stream(edit))),
        }
    }
}

/// Takes the body of a value whose type byte is `form`.
pub fn read_value(form: u8, input: &mut Input<'_>) -> Result<Decoded> {
    use form::*;
    let content = match form {
        STRING => Content::String(input.string()?.into_owned()),
        LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => {
            Content::List(items(form, input)?)
        }
        SET | SET_INTSET | SET_LISTPACK => Content::Set(items(form, input)?),
        HASH | HASH_ZIPLIST | HASH_LISTPACK | HASH_WITH_DEADLINES => {
            Content::Hash(items(form, input)?)
        }
        SORTED_SET | SORTED_SET_OF_TEXT | SORTED_SET_ZIPLIST | SORTED_SET_LISTPACK => {
            Content::SortedSet(items(form, input)?)
        }
        STREAM_1 | STREAM_2 | STREAM_3 => Content::Stream(stream::read(form, input)?),
        _ => return Err(Invalid::UnknownType(form)),
    };
    ensure(match &content {
        Content::String(string) if string.len() > MAX_BULK_BYTES => return Err(Invalid::TooBig),
        Content::Set(members) => are_distinct(members.items().iter()),
        Content::Hash(fields) => are_distinct(fields.items().iter().map(|it: Field| it.name)),
        Content::SortedSet(scores) => {
            are_distinct(scores.items().iter().map(|it: Scored| it.member))
        }
        _ => true,
    })?;
    Ok(Decoded(content))
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| seen.insert(name))
}

fn items(form: u8, input: &mut Input<'_>) -> Result<ItemBuffer> {
    use form::*;
    let mut items = ItemBuffer::default();
    match form {
        LIST_ZIPLIST | SET_INTSET | SET_LISTPACK | HASH_ZIPLIST | HASH_LISTPACK
        | SORTED_SET_ZIPLIST | SORTED_SET_LISTPACK => add_flat(form, &input.string()?, &mut items)?,
        _ => (0..input.length()?).try_for_each(|_| add_next(form, input, &mut items))?,
    }
    ensure(!items.is_empty())?;
    Ok(items)
}

/// Takes one of the parts of a form that starts with their number.
fn add_next(form: u8, input: &mut Input<'_>, items: &mut ItemBuffer) -> Result {
    const LONE_ELEMENT: u64 = 1;
    const LISTPACK: u64 = 2;
    let container = if form == form::LIST_OF_LISTPACKS { input.length()? } else { LONE_ELEMENT };
    let first = &*input.string()?;
    match (form, container) {
        (form::HASH | form::HASH_WITH_DEADLINES, _) => {
            let value = &*input.string()?;
            let millis = if form == form::HASH { -1 } else { i64::from_le_bytes(input.array()?) };
            ensure(millis >= -1)?;
            items.push(Field {
                name: first,
                value,
                deadline: millis.try_into().ok().map(UnixMillis),
            });
        }
        (form::SORTED_SET, _) => {
            items.push(scored(first, Some(f64::from_le_bytes(input.array()?)))?)
        }
        (form::SORTED_SET_OF_TEXT, _) => items.push(scored(first, score_of_text(input)?)?),
        (form::LIST_OF_ZIPLISTS, _) | (_, LISTPACK) => add_flat(form, first, items)?,
        (_, LONE_ELEMENT) => items.push(first),
        _ => return Err(Invalid::Malformed),
    }
    Ok(())
}

fn add_flat(form: u8, bytes: &[u8], items: &mut ItemBuffer) -> Result {
    use form::*;
    let mut elements = match form {
        SET_INTSET => Elements::of_intset(bytes),
        LIST_ZIPLIST | LIST_OF_ZIPLISTS | HASH_ZIPLIST | SORTED_SET_ZIPLIST => {
            Elements::of_ziplist(bytes)
        }
        _ => Elements::of_listpack(bytes),
    }?;
    while elements.has_more() {
        let first = &*elements.text()?;
        match form {
            HASH_ZIPLIST | HASH_LISTPACK => {
                items.push(Field { name: first, value: &elements.text()?, deadline: None });
            }
            SORTED_SET_ZIPLIST | SORTED_SET_LISTPACK => {
                items.push(scored(first, score::parse_bound(&elements.text()?))?);
            }
            _ => items.push(first),
        }
    }
    Ok(())
}

fn scored(member: &[u8], score: Option<f64>) -> Result<Scored<'_>> {
    Ok(Scored { member, score: score.filter(|score| !score.is_nan()).ok_or(Invalid::Malformed)? })
}

fn score_of_text(input: &mut Input<'_>) -> Result<Option<f64>> {
    Ok(match input.byte()? {
        253 => None,
        254 => Some(f64::INFINITY),
        255 => Some(f64::NEG_INFINITY),
        length => score::parse_bound(input.take(length.into())?),
    })
}
