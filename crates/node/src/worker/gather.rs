//! Requests about all of a primary's keys, on a node that leads several groups or none.
//!
//! The request goes to each group as an order, and their replies make one.

use bytes::Bytes;
use keyspace::HashSeed;
use wire::{Protocol, Reply, parse_i64};

use crate::Seat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Merge {
    Sum,
    List,
    Scan,
    /// The first that is not null.
    Any,
    Ok,
    /// Likewise, and the directory takes part too.
    ScriptsFlushed,
    /// Lists of flags, from the directory too.
    ScriptsFound,
}

impl Merge {
    pub fn of(command: &str) -> Option<Merge> {
        Some(match command {
            "dbsize" | "cluster|countkeysinslot" => Merge::Sum,
            "keys" | "cluster|getkeysinslot" => Merge::List,
            "scan" => Merge::Scan,
            "randomkey" => Merge::Any,
            "flushall" | "flushdb" => Merge::Ok,
            "script|flush" => Merge::ScriptsFlushed,
            "script|exists" => Merge::ScriptsFound,
            _ => return None,
        })
    }

    pub fn includes_directory(self) -> bool {
        matches!(self, Merge::ScriptsFlushed | Merge::ScriptsFound)
    }
}

pub(super) struct Gather {
    pub merge: Merge,
    /// Those that have yet to be asked.
    pub seats: Vec<Seat>,
    pub replies: Vec<Bytes>,
}

impl Gather {
    /// The reply, once no seat is left.
    pub fn finish(self, seed: &HashSeed, protocol: Protocol) -> Bytes {
        if let Some(error) = self.replies.iter().find(|reply| reply.starts_with(b"-")) {
            return error.clone();
        }
        let mut bytes = Vec::new();
        let mut out = Reply::new(&mut bytes, protocol);
        let mut replies = Vec::from_iter(self.replies.iter().map(|reply| Cursor(reply)));
        match self.merge {
            Merge::Sum => out.integer(replies.iter_mut().map(Cursor::number).sum()),
            Merge::List => {
                out.array(replies.iter_mut().map(|reply| reply.number() as usize).sum());
                replies.iter().for_each(|rest| out.raw(rest.0));
            }
            Merge::Scan => scan(replies, seed, &mut out),
            Merge::Any => out.bulk_or_null(replies.iter_mut().find_map(Cursor::bulk)),
            Merge::Ok | Merge::ScriptsFlushed => out.ok(),
            Merge::ScriptsFound => {
                let count = replies.iter_mut().map(Cursor::number).max().unwrap_or(0);
                out.array(count as usize);
                (0..count).for_each(|_| {
                    out.integer(replies.iter_mut().map(Cursor::number).max().unwrap_or(0))
                });
            }
        }
        bytes.into()
    }
}

/// All groups have their keys in one order. The scan goes on where the slowest has stopped, so the
/// others' keys beyond that are left for the next call.
fn scan(mut replies: Vec<Cursor<'_>>, seed: &HashSeed, out: &mut Reply<'_>) {
    let cursor_of = |reply: &mut Cursor<'_>| {
        reply.number();
        reply.bulk().and_then(parse_i64).filter(|&cursor| cursor != 0)
    };
    let next = replies.iter_mut().filter_map(cursor_of).min().map(|cursor| cursor as u64);
    let mut keys = Vec::new();
    for reply in &mut replies {
        keys.extend((0..reply.number()).filter_map(|_| reply.bulk()));
    }
    keys.retain(|key| next.is_none_or(|next| seed.hash(key).cursor() < next));
    out.array(2);
    out.bulk_integer(next.unwrap_or(0));
    out.bulks(&keys);
}

/// The rest of a reply that a leader has made.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// An integer, or the length of what follows. A null gives -1.
    fn number(&mut self) -> i64 {
        let end = self.0.iter().position(|&byte| byte == b'\n').map_or(self.0.len(), |at| at + 1);
        let line = self.0.split_off(..end).unwrap_or_default();
        line.get(1..end.saturating_sub(2)).and_then(parse_i64).unwrap_or(-1)
    }

    fn bulk(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()).ok()?;
        self.0.split_off(..length + 2).map(|bytes| &bytes[..length])
    }
}
