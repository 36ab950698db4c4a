//! Reads values, in any of their forms.

use std::borrow::Cow;
use std::collections::HashSet;

use keyspace::{Change, Db, Edit, End, Field, ItemBuffer, Key, Scored, Stream, UnixMillis};
use wire::MAX_BULK_BYTES;

use super::flat::Elements;
use super::{Dialect, Input, Invalid, Result, ensure, form, hash, stream};
use crate::score;

/// A value that was checked: a collection is not empty, and has no name twice.
pub struct Decoded<'a>(Content<'a>);

enum Content<'a> {
    String(Cow<'a, [u8]>),
    List(ItemBuffer),
    Set(ItemBuffer),
    Hash(ItemBuffer),
    SortedSet(ItemBuffer),
    Stream(Stream),
}

impl Decoded<'_> {
    /// Puts it under a key that was looked up and is absent.
    pub fn store(&self, db: &mut Db<'_>, key: Key<'_>) {
        self.build(None, |change| match change {
            Change::Edit(edit) => db.edit(key, edit),
            other => db.change(key, other),
        });
    }

    pub fn is_string(&self) -> bool {
        matches!(self.0, Content::String(_))
    }

    /// Gives the changes that make it under an absent key.
    #[inline]
    pub fn build(&self, deadline: Option<UnixMillis>, mut emit: impl FnMut(Change<'_>)) {
        let mut edit = |edit: Edit<'_>| emit(Change::Edit(edit));
        match &self.0 {
            Content::String(value) => return emit(Change::PutString { value, deadline }),
            Content::List(list) => edit(Edit::Push { end: End::Back, elements: list.items() }),
            Content::Set(members) => edit(Edit::AddMembers(members.items())),
            Content::Hash(fields) => edit(Edit::PutFields(fields.items())),
            Content::SortedSet(scores) => edit(Edit::PutScores(scores.items())),
            Content::Stream(stream) => stream.rebuild(&mut |part| edit(Edit::Stream(part))),
        }
        if deadline.is_some() {
            emit(Change::SetDeadline(deadline));
        }
    }
}

/// Takes the body of a value whose type byte is `form`.
#[inline]
pub fn read_value<'a>(form: u8, input: &mut Input<'a>) -> Result<Decoded<'a>> {
    if form != form::STRING {
        return read_collection(form, input).map(Decoded);
    }
    match input.string()? {
        string if string.len() > MAX_BULK_BYTES => Err(Invalid::TooBig),
        string => Ok(Decoded(Content::String(string))),
    }
}

fn read_collection(form: u8, input: &mut Input<'_>) -> Result<Content<'static>> {
    use form::*;
    let content = match form {
        LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => {
            Content::List(items(form, input)?)
        }
        SET | SET_INTSET | SET_LISTPACK => Content::Set(items(form, input)?),
        HASH | HASH_ZIPLIST | HASH_LISTPACK => Content::Hash(items(form, input)?),
        HASH_ZIPMAP | HASH_WITH_DEADLINES => Content::Hash(hash::read(form, input)?),
        SORTED_SET | SORTED_SET_OF_TEXT | SORTED_SET_ZIPLIST | SORTED_SET_LISTPACK => {
            Content::SortedSet(items(form, input)?)
        }
        STREAM_1 | STREAM_2 | STREAM_3 => Content::Stream(stream::read(form, input)?),
        // Valkey may come to use these numbers for something else.
        _ if input.dialect != Dialect::Redis => return Err(Invalid::UnknownType(form)),
        EARLY_REDIS_LISTPACK_WITH_DEADLINES..=REDIS_LISTPACK_WITH_DEADLINES => {
            Content::Hash(hash::read(form, input)?)
        }
        STREAM_4 | STREAM_5 => Content::Stream(stream::read(form, input)?),
        _ => return Err(Invalid::UnknownType(form)),
    };
    ensure(match &content {
        Content::List(all) | Content::Set(all) | Content::Hash(all) | Content::SortedSet(all)
            if all.is_empty() =>
        {
            return Err(Invalid::Empty);
        }
        Content::Set(members) => are_distinct(members.items().iter()),
        Content::Hash(fields) => are_distinct(fields.items().iter().map(|it: Field| it.name)),
        Content::SortedSet(scores) => {
            are_distinct(scores.items().iter().map(|it: Scored| it.member))
        }
        _ => true,
    })?;
    Ok(content)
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
    Ok(items)
}

/// Takes one of the parts of a form that starts with their number.
fn add_next(form: u8, input: &mut Input<'_>, items: &mut ItemBuffer) -> Result {
    const LONE_ELEMENT: u64 = 1;
    const LISTPACK: u64 = 2;
    let container = if form == form::LIST_OF_LISTPACKS { input.length()? } else { LONE_ELEMENT };
    let first = &*input.string()?;
    match (form, container) {
        (form::HASH, _) => {
            items.push(Field { name: first, value: &input.string()?, deadline: None });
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
