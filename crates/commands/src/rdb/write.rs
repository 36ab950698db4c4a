//! Writes values, each type in its plainest form.

use keyspace::{Collection, Hash, Kind, List, Set, SortedSet, Stream, Value};

use super::{Dialect, Output, form, hash, stream};

pub fn type_of(value: Value<'_>, dialect: Dialect) -> u8 {
    match value.kind() {
        Kind::String => form::STRING,
        Kind::List => form::LIST,
        Kind::Set => form::SET,
        Kind::Hash if Hash::of(value).is_some_and(has_deadlines) => match dialect {
            Dialect::Redis => form::REDIS_HASH_WITH_DEADLINES,
            Dialect::Valkey => form::HASH_WITH_DEADLINES,
        },
        Kind::Hash => form::HASH,
        Kind::SortedSet => form::SORTED_SET,
        Kind::Stream => form::STREAM_3,
    }
}

fn has_deadlines(hash: Hash<'_>) -> bool {
    hash.iter().any(|field| field.deadline.is_some())
}

/// `form` is what [`type_of`] gave.
pub fn write_value(form: u8, value: Value<'_>, out: &mut Vec<u8>) {
    if let Some(string) = value.as_string() {
        out.put_string(string);
    } else if let Some(list) = List::of(value) {
        out.put_length(list.len() as u64);
        list.iter().for_each(|element| out.put_string(element));
    } else if let Some(set) = Set::of(value) {
        out.put_length(set.len() as u64);
        set.iter().for_each(|member| out.put_string(member));
    } else if let Some(hash) = Hash::of(value) {
        hash::write(form, hash, out);
    } else if let Some(set) = SortedSet::of(value) {
        out.put_length(set.len() as u64);
        for scored in set.iter() {
            out.put_string(scored.member);
            out.extend(scored.score.to_le_bytes());
        }
    } else {
        stream::write(Stream::of(value).expect("no other type is left"), out);
    }
}
