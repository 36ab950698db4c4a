//! Writes values, each type in its plainest form.

use keyspace::{Element, Kind, Stream, Value, Walk};

use super::{Dialect, Output, form, hash, stream};

pub fn type_of(value: Value<'_>, dialect: Dialect) -> u8 {
    match value.kind() {
        Kind::String => form::STRING,
        Kind::List => form::LIST,
        Kind::Set => form::SET,
        Kind::Hash if value.has_field_deadlines() => match dialect {
            Dialect::Redis => form::REDIS_HASH_WITH_DEADLINES,
            Dialect::Valkey => form::HASH_WITH_DEADLINES,
        },
        Kind::Hash => form::HASH,
        Kind::SortedSet => form::SORTED_SET,
        Kind::Stream => form::STREAM_3,
    }
}

/// `form` is what [`type_of`] gave.
pub fn write_value(form: u8, value: Value<'_>, out: &mut Vec<u8>) {
    let (mut writer, start) = (Writer::new(form, value), out.len());
    match value.as_string() {
        Some(string) => return out.put_string(string),
        None => Walk::over(value).advance(value, |element| {
            writer.element(element, out);
            true
        }),
    }
    writer.end(value, out);
    let body_end = out.len();
    writer.head(value, out);
    let head_bytes = out.len() - body_end;
    out[start..].rotate_right(head_bytes);
}

/// Writes a collection an element at a time. What stands before them is known only at the end.
pub(super) struct Writer {
    form: u8,
    /// Of a hash's deadlines, for the form that counts from there.
    earliest: u64,
    nodes: stream::Nodes,
}

impl Writer {
    pub fn new(form: u8, value: Value<'_>) -> Writer {
        Writer { form, earliest: hash::earliest(form, value), nodes: stream::Nodes::default() }
    }

    #[inline]
    pub fn element(&mut self, element: Element<'_>, out: &mut Vec<u8>) {
        match self.form {
            form::LIST | form::SET => out.put_string(element.name),
            form::SORTED_SET => {
                out.put_string(element.name);
                out.extend(element.score.to_le_bytes());
            }
            form::STREAM_3 => self.nodes.add(element.entry(), out),
            form => hash::write_field(form, self.earliest, element, out),
        }
    }

    pub fn end(&mut self, value: Value<'_>, out: &mut Vec<u8>) {
        if let Some(stream) = Stream::of(value) {
            self.nodes.flush(out);
            stream::write_history_and_groups(stream, out);
        }
    }

    pub fn head(&self, value: Value<'_>, out: &mut Vec<u8>) {
        if self.form == form::REDIS_HASH_WITH_DEADLINES {
            out.extend(self.earliest.to_le_bytes());
        }
        out.put_length(match value.kind() {
            Kind::String => value.as_string().map_or(0, <[u8]>::len),
            Kind::Stream => self.nodes.count,
            _ => value.elements(),
        } as u64);
    }
}
