//! The internal commands behind memcached's protocols; [`wire::memcached`] makes their requests.
//!
//! An item is a string, and its flags and CAS token are the key's [`Label`]. A Redis command that
//! changes the string leaves it without a token, and the next client that asks for one gets a new one.

mod read;
mod write;

use keyspace::{Db, Key, Label, UnixMillis};
use wire::memcached::{Ask, FIRST_KEY, Item};
use wire::{Protocol, Reply};

use crate::{Args, Categories, Command, Error, Flags as F, KeySpec, KeyUse as U, Result};

/// Its commands are for no Redis client, so `COMMAND` leaves them out.
pub const MEMCACHED_GROUP: &str = "memcached";

/// An expiry above this is a Unix time.
const MAX_RELATIVE_SECONDS: i64 = 30 * 24 * 60 * 60;

type C = Command;

const COMMANDS: &[C] = &[
    C::new("mc.get", -4, read::get, "Gives items.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::every(FIRST_KEY, 1, &[U::RO, U::ACCESS])]),
    C::new("mc.gat", -4, read::get, "Gives items, and sets their deadlines.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::every(FIRST_KEY, 1, &[U::RW, U::ACCESS, U::UPDATE])]),
    C::new("mc.touch", 4, read::touch, "Sets an item's deadline.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(FIRST_KEY, &[U::RW, U::UPDATE])]),
    C::new("mc.set", 5, write::store, "Stores an item, or adds to one.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(FIRST_KEY, &[U::RW, U::UPDATE])]),
    C::new("mc.delete", 4, write::delete, "Deletes an item, or marks it as stale.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(FIRST_KEY, &[U::RM, U::DELETE])]),
    C::new("mc.incr", 4, write::count, "Adds to a counter, or takes from it.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(FIRST_KEY, &[U::RW, U::ACCESS, U::UPDATE])]),
    C::new("mc.flush", 3, write::flush, "Empties the first database.")
        .flags(&[F::WRITE])
        .category(Categories::KEYSPACE.union(Categories::DANGEROUS))
        .whole_keyspace(),
];

pub fn memcached_commands() -> impl Iterator<Item = Command> {
    Command::family(MEMCACHED_GROUP, Categories::STRING, COMMANDS)
}

impl<'a> Args<'a> {
    /// The words that every internal command of memcached's starts with.
    #[inline]
    pub fn ask(&mut self, out: &Reply<'_>) -> Result<Ask<'a>> {
        let ask = Ask::read(self.bytes()?, self.bytes()?);
        ask.filter(|_| out.protocol() == Protocol::Memcached)
            .ok_or(Error::new("ERR this command is for clients of memcached-port"))
    }
}

/// The deadline that one of memcached's expiries stands for. It may have passed.
#[inline]
fn deadline(expiry: i64, now: UnixMillis) -> Option<UnixMillis> {
    let millis = |seconds: i64| seconds.saturating_mul(1000).cast_unsigned();
    match expiry {
        0 => None,
        ..0 => Some(UnixMillis(now.0.saturating_sub(1))),
        1..=MAX_RELATIVE_SECONDS => Some(UnixMillis(now.0 + millis(expiry))),
        _ => Some(UnixMillis(millis(expiry))),
    }
}

/// A string as memcached's clients see it.
#[derive(Clone, Copy)]
struct Stored<'a> {
    value: &'a [u8],
    deadline: Option<UnixMillis>,
    label: Label,
}

impl<'a> Stored<'a> {
    /// What is at a key that has been [touched](Db::touch).
    #[inline]
    fn at(db: &'a Db<'_>, key: Key<'_>) -> Result<Option<Stored<'a>>> {
        let Some((entry, label)) = db.peek_labelled(key) else { return Ok(None) };
        let value = entry.value.as_string().ok_or(Error::WRONG_TYPE)?;
        Ok(Some(Stored { value, deadline: entry.deadline, label }))
    }

    /// Whether the request names a token that this does not have. No token is zero.
    fn defies(&self, ask: &Ask) -> bool {
        ask.cas.is_some_and(|cas| cas == 0 || cas != self.label.cas)
    }

    #[inline]
    fn item(&self, now: UnixMillis) -> Item<'a> {
        let Label { cas, flags, is_stale, is_claimed } = self.label;
        let seconds_left = self.deadline.map(|at| at.0.saturating_sub(now.0).div_ceil(1000));
        Item { value: self.value, flags, cas, seconds_left, is_stale, is_claimed, has_won: false }
    }
}
