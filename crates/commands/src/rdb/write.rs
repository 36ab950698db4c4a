//! Writes values, each type in its plainest form.

use keyspace::{Collection, Hash, Kind, List, Set, SortedSet, Stream, Value};

use super::{Output, form, stream};

pub fn type_of(value: Value<'_>) -> u8 {
    match value.kind() {
        Kind::String => form::STRING,
        Kind::List => form::LIST,
        Kind::Set => form::SET,
        Kind::Hash if Hash::of(value).is_some_and(has_deadlines) => form::HASH_WITH_DEADLINES,
        Kind::Hash => form::HASH,
        Kind::SortedSet => form::SORTED_SET,
        Kind::Stream => form::STREAM_3,
    }
}

fn has_deadlines(hash: Hash<'_>) -> bool {
    hash.iter().any(|field| field.deadline.is_some())
}

pub fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    if let Some(string) = value.as_string() {
        out.put_string(string);
    } else if let Some(list) = List::of(value) {
        out.put_length(list.len() as u64);
        list.iter().for_each(|element| out.put_string(element));
    } else if let Some(set) = Set::of(value) {
        out.put_length(set.len() as u64);
        set.iter().for_each(|member| out.put_string(member));
    } else if let Some(hash) = Hash::of(value) {
        write_hash(hash, out);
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

fn write_hash(hash: Hash<'_>, out: &mut Vec<u8>) {
    let with_deadlines = has_deadlines(hash);
    out.put_length(hash.len() as u64);
    for field in hash.iter() {
        out.put_string(field.name);
        out.put_string(field.value);
        if with_deadlines {
            out.extend(field.deadline.map_or(-1, |at| at.0.cast_signed()).to_le_bytes());
        }
    }
}
