//! What became of a request, and how each dialect says it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::binary::{self, Packet, Status};
use super::text::Words;
use super::{Ask, Dialect, MAX_KEY_BYTES, Switches, Verb};
use crate::Reply;

/// The version of memcached whose clients work here, which some of them ask for.
const VERSION: &str = "1.6.18";

#[derive(Clone, Copy, Debug, Default)]
pub struct Item<'a> {
    pub value: &'a [u8],
    pub flags: u32,
    pub cas: u64,
    pub seconds_left: Option<u64>,
    pub is_stale: bool,
    /// Another client has been told to renew it.
    pub is_claimed: bool,
    /// This client is to renew it.
    pub has_won: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Answer<'a> {
    Found(Item<'a>),
    Stored {
        cas: u64,
    },
    Counted {
        number: u64,
        item: Item<'a>,
        is_new: bool,
    },
    /// Any other success.
    Done,
    Missing,
    /// It would have added what is there, or changed what is not.
    NotStored,
    /// The item has another CAS token.
    Exists,
    NotNumeric,
}

impl Ask<'_> {
    /// Writes the reply for one key.
    #[inline]
    pub fn answer(&self, key: &[u8], answer: &Answer, out: &mut Reply<'_>) {
        match self.dialect {
            _ if out.has_overflowed() => {}
            Dialect::Text => self.answer_in_text(key, answer, out),
            Dialect::Meta => self.answer_in_meta(key, answer, out),
            Dialect::Binary => binary::answer(self, key, answer, out),
        }
    }

    /// Follows the last key of a read.
    #[inline]
    pub fn end_items(&self, out: &mut Reply<'_>) {
        if self.dialect == Dialect::Text {
            out.raw(b"END\r\n");
        }
    }

    pub fn answer_stats(&self, stats: &[(&str, String)], out: &mut Reply<'_>) {
        let is_binary = self.dialect == Dialect::Binary;
        for (name, value) in stats {
            let (key, value) = (name.as_bytes(), value.as_bytes());
            match is_binary {
                true => Packet { key, value, ..Packet::default() }.write(self, out),
                false => parts(out, &[b"STAT ", key, b" ", value, b"\r\n"]),
            }
        }
        if is_binary { Packet::default().write(self, out) } else { self.end_items(out) }
    }

    /// For [`Verb::Version`] and [`Verb::Mechanisms`].
    pub fn answer_version(&self, out: &mut Reply<'_>) {
        let value = if self.verb == Verb::Mechanisms { "PLAIN" } else { VERSION }.as_bytes();
        match self.dialect {
            Dialect::Binary => Packet { value, ..Packet::default() }.write(self, out),
            _ => parts(out, &[b"VERSION ", value, b"\r\n"]),
        }
    }

    pub fn version() -> &'static str {
        VERSION
    }

    /// Passes on one of the server's own errors, whose `text` starts with its code.
    #[cold]
    pub fn refuse(&self, text: &[u8], out: &mut Reply<'_>) {
        let code = Words(text).next().unwrap_or_default();
        let (status, line): (_, Option<&str>) = match code {
            b"NOAUTH" => (Status::Unauthorized, Some("CLIENT_ERROR unauthenticated\r\n")),
            b"WRONGPASS" => (Status::Unauthorized, Some("CLIENT_ERROR authentication failure\r\n")),
            b"NOPERM" => (Status::Unauthorized, None),
            b"OOM" => (Status::OutOfMemory, Some("SERVER_ERROR out of memory storing object\r\n")),
            b"ERR" | b"WRONGTYPE" => (Status::Invalid, None),
            _ => (Status::TemporaryFailure, None),
        };
        match (self.dialect, line) {
            (Dialect::Binary, _) => {
                Packet { status, value: text, ..Packet::default() }.write(self, out)
            }
            // Its client would take the line for the reply to its next request.
            (Dialect::Text, _) if self.has(Switches::QUIET) => {}
            (_, Some(line)) => out.raw(line.as_bytes()),
            (_, None) => out.error(text),
        }
    }

    #[inline]
    fn answer_in_text(&self, key: &[u8], answer: &Answer, out: &mut Reply<'_>) {
        let line: &[u8] = match (answer, self.verb) {
            _ if self.has(Switches::QUIET) => return,
            (Answer::Found(_), Verb::Touch) => b"TOUCHED\r\n",
            (Answer::Found(item), _) => {
                parts(out, &[b"VALUE ", key]);
                number(out, b" ", item.flags);
                number(out, b" ", item.value.len());
                if self.has(Switches::WANTS_CAS) {
                    number(out, b" ", item.cas);
                }
                return parts(out, &[b"\r\n", item.value, b"\r\n"]);
            }
            (Answer::Stored { .. }, _) | (Answer::Done, Verb::Login) => {
                return out.raw(b"STORED\r\n");
            }
            (Answer::Counted { item, .. }, _) => return parts(out, &[item.value, b"\r\n"]),
            (Answer::Missing, Verb::Get | Verb::GetAndTouch) | (Answer::Done, Verb::Quit) => return,
            (Answer::Missing, _) => b"NOT_FOUND\r\n",
            (Answer::Done, Verb::Delete) => b"DELETED\r\n",
            (Answer::Done, Verb::Stats) => b"RESET\r\n",
            (Answer::Done, _) => b"OK\r\n",
            (Answer::NotStored, _) => b"NOT_STORED\r\n",
            (Answer::Exists, _) => b"EXISTS\r\n",
            (Answer::NotNumeric, _) => NOT_NUMERIC,
        };
        out.raw(line);
    }

    #[inline]
    fn answer_in_meta(&self, key: &[u8], answer: &Answer, out: &mut Reply<'_>) {
        let is_read = matches!(self.verb, Verb::Get | Verb::GetAndTouch | Verb::Inspect);
        let (code, item, is_routine) = match answer {
            Answer::Found(item) if self.verb == Verb::Inspect => {
                return self.inspect(key, item, out);
            }
            Answer::Found(item) => (b"HD", Some(item), false),
            Answer::Counted { item, is_new, .. } => (b"HD", Some(item), !is_new),
            Answer::Stored { .. } | Answer::Done => (b"HD", None, true),
            Answer::Missing if is_read => (b"EN", None, true),
            Answer::Missing => (b"NF", None, false),
            Answer::NotStored => (b"NS", None, false),
            Answer::Exists => (b"EX", None, false),
            Answer::NotNumeric => return out.raw(NOT_NUMERIC),
        };
        if is_routine && self.has(Switches::QUIET) {
            return;
        }
        let value = item.map(|item| item.value).filter(|_| self.has(Switches::WANTS_VALUE));
        match value {
            Some(value) => number(out, b"VA ", value.len()),
            None => out.raw(code),
        }
        for flag in Words(self.echo) {
            match (flag[0], item, answer) {
                (b'O', ..) => parts(out, &[b" ", flag]),
                (b'k', ..) => {
                    out.raw(b" k");
                    self.write_key(key, out);
                    out.raw(if self.has(Switches::BASE64) { b" b" } else { b"" });
                }
                (b'c', Some(&Item { cas, .. }), _) | (b'c', _, &Answer::Stored { cas }) => {
                    number(out, b" c", cas)
                }
                (b'c', None, _) if self.verb.stores() => out.raw(b" c0"),
                (b't', Some(item), _) => number(out, b" t", item.time_to_live()),
                (b'f', Some(item), _) if is_read => number(out, b" f", item.flags),
                (b's', Some(item), _) if is_read => number(out, b" s", item.value.len()),
                _ => {}
            }
        }
        if let Some(item) = item {
            for (is_set, mark) in
                [(item.is_claimed, b" Z"), (item.is_stale, b" X"), (item.has_won, b" W")]
            {
                if is_set {
                    out.raw(mark);
                }
            }
        }
        out.raw(b"\r\n");
        if let Some(value) = value {
            parts(out, &[value, b"\r\n"]);
        }
    }

    fn inspect(&self, key: &[u8], item: &Item, out: &mut Reply<'_>) {
        out.raw(b"ME ");
        self.write_key(key, out);
        number(out, b" exp=", item.time_to_live());
        number(out, b" cas=", item.cas);
        number(out, b" size=", item.value.len());
        out.raw(b"\r\n");
    }

    fn write_key(&self, key: &[u8], out: &mut Reply<'_>) {
        if !self.has(Switches::BASE64) {
            return out.raw(key);
        }
        // It is no longer than the word that it was decoded from.
        let mut encoded = [0; MAX_KEY_BYTES];
        let length = BASE64_STANDARD.encode_slice(key, &mut encoded).unwrap_or_default();
        out.raw(&encoded[..length]);
    }
}

const NOT_NUMERIC: &[u8] = b"CLIENT_ERROR cannot increment or decrement non-numeric value\r\n";

impl Verb {
    fn stores(self) -> bool {
        matches!(self, Verb::Set | Verb::Add | Verb::Replace | Verb::Append | Verb::Prepend)
    }
}

impl Item<'_> {
    fn time_to_live(&self) -> i64 {
        self.seconds_left.map_or(-1, u64::cast_signed)
    }
}

#[inline(always)]
fn parts(out: &mut Reply<'_>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.raw(part));
}

#[inline(always)]
fn number(out: &mut Reply<'_>, before: &[u8], number: impl itoa::Integer) {
    parts(out, &[before, itoa::Buffer::new().format(number).as_bytes()]);
}
