//! The deadlines of fields, and the other commands that end in `FIELDS count field ...`.

use std::collections::BTreeSet;

use keyspace::{
    Cause, Collection, Db, Edit, Event, EventClasses, Field, ItemBuffer, Key, Naming, UnixMillis,
};
use wire::Reply;

use super::{fields, put, remove};
use crate::deadline::{Conditions, DeadlineOption, Timescale};
use crate::reply_limit::{self, ReplyLimit};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new(
        "hexpire",
        -6,
        with!(hexpire, Timescale::SECONDS),
        "Makes fields expire in some seconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "hexpireat",
        -6,
        with!(hexpire, Timescale::UNIX_SECONDS),
        "Makes fields expire at a Unix time in seconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "hexpiretime",
        -5,
        with!(httl, Timescale::UNIX_SECONDS),
        "Gives fields' deadlines as Unix times in seconds.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hgetdel", -5, hgetdel, "Gives the values of fields and removes them.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("hgetex", -5, hgetex, "Gives the values of fields and changes their deadlines.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS])])
        .difference(reply_limit::DIFFERENCE),
    <Command>::new("hpersist", -5, hpersist, "Removes the deadlines of fields.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "hpexpire",
        -6,
        with!(hexpire, Timescale::MILLIS),
        "Makes fields expire in some milliseconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "hpexpireat",
        -6,
        with!(hexpire, Timescale::UNIX_MILLIS),
        "Makes fields expire at a Unix time in milliseconds.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new(
        "hpexpiretime",
        -5,
        with!(httl, Timescale::UNIX_MILLIS),
        "Gives fields' deadlines as Unix times in milliseconds.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "hpttl",
        -5,
        with!(httl, Timescale::MILLIS),
        "Gives the milliseconds that fields have left.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("hsetex", -6, hsetex, "Stores fields with a deadline.")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new(
        "httl",
        -5,
        with!(httl, Timescale::SECONDS),
        "Gives the seconds that fields have left.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

const MISCOUNTED: Error =
    Error::new("ERR numfields should be greater than 0 and match the provided number of fields");

// What is said of each field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const REMOVED: i64 = 2;

/// How many words of options come before `FIELDS count`.
fn options_len(args: &Args) -> Result<usize> {
    let mut words = args.clone().take(args.len().saturating_sub(1));
    words.position(|word| word.eq_ignore_ascii_case(b"FIELDS")).ok_or(MISCOUNTED)
}

/// Has `option` take options until `FIELDS count` is next. It says whether it accepts the word.
fn take_options<'a>(
    args: &mut Args<'a>,
    mut option: impl FnMut(&mut Args<'a>) -> Result<bool>,
) -> Result {
    let after_options = args.len() - options_len(args)?;
    while args.len() > after_options {
        if !option(args)? {
            return Err(Error::SYNTAX);
        }
    }
    if args.len() == after_options { Ok(()) } else { Err(Error::SYNTAX) }
}

/// Takes `FIELDS count`, and says whether that many fields of `words_each` follow. Like Valkey,
/// it does not look at the first word.
fn counts_rest(args: &mut Args, words_each: i64) -> Result<bool> {
    let (_, count) = (args.bytes()?, args.integer()?);
    Ok(count > 0 && count.checked_mul(words_each) == Some(args.len() as i64))
}

fn take_count(args: &mut Args, words_each: i64) -> Result {
    if counts_rest(args, words_each)? { Ok(()) } else { Err(MISCOUNTED) }
}

/// The one thing that a command does to some of the fields that it names.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Deadline(Option<UnixMillis>),
    Removal(Cause),
}

impl Fate {
    fn expiry(deadline: UnixMillis, now: UnixMillis) -> Fate {
        if deadline > now { Fate::Deadline(Some(deadline)) } else { Fate::Removal(Cause::Expiry) }
    }

    /// Has `decide` reply for each remaining argument and say whether its field meets this fate.
    /// It sees a field that is named again as that has left it.
    fn deal(
        self,
        db: &mut Db,
        key: Key,
        args: &mut Args,
        out: &mut Reply,
        decide: impl Fn(Option<Field>, &mut Reply) -> bool,
    ) -> Result {
        let (hash, limit, mut chosen) = (db.hash(key)?, ReplyLimit::new(out), BTreeSet::new());
        out.array(args.len());
        for name in args {
            let field = hash.field(name).and_then(|field| match self {
                _ if !chosen.contains(name) => Some(field),
                Fate::Deadline(deadline) => Some(Field { deadline, ..field }),
                Fate::Removal(_) => None,
            });
            if decide(field, out) {
                chosen.insert(name);
            }
            // A field that is removed cannot be repeated.
            if !matches!(self, Fate::Removal(_)) {
                limit.check(out)?;
            }
        }
        match self {
            _ if chosen.is_empty() => {}
            Fate::Removal(Cause::Command | Cause::Eviction) => {
                _ = remove(db, key, chosen.into_iter())?
            }
            Fate::Removal(Cause::Expiry) => remove_expired(db, key, chosen.into_iter())?,
            Fate::Deadline(deadline) => {
                let names = ItemBuffer::from_iter(chosen);
                db.edit(key, Edit::SetFieldDeadlines { names: names.items(), deadline });
            }
        }
        Ok(())
    }
}

/// Removes fields for which a command gave a deadline that has passed.
fn remove_expired<'a>(db: &mut Db, key: Key, names: impl Iterator<Item = &'a [u8]>) -> Result {
    db.name_events(Naming::Typed("hexpired"));
    remove(db, key, names).map(drop)
}

/// HEXPIRE key time [NX | XX | GT | LT] FIELDS count field ..., and its forms on other scales
fn hexpire(scale: Timescale, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, amount, options) = (args.key()?, args.bytes()?, options_len(args)?);
    let conditions = Conditions::parse(args.take(options))?;
    take_count(args, 1)?;
    let deadline = scale.deadline(amount, 0, db.now(), args)?;
    let fate = Fate::expiry(deadline, db.horizon());
    fate.deal(db, key, args, out, |field, out| {
        let result = match field {
            None => NO_FIELD,
            Some(field) if !conditions.allow(field.deadline, deadline) => REFUSED,
            Some(_) if matches!(fate, Fate::Removal(_)) => REMOVED,
            Some(_) => CHANGED,
        };
        out.integer(result);
        matches!(result, CHANGED | REMOVED)
    })
}

/// HPERSIST key FIELDS count field [field ...]
fn hpersist(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    take_count(args, 1)?;
    Fate::Deadline(None).deal(db, key, args, out, |field, out| {
        let result =
            field.map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, |_| CHANGED));
        out.integer(result);
        result == CHANGED
    })
}

/// HTTL key FIELDS count field [field ...], and its forms on other scales
fn httl(scale: Timescale, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, now) = (args.key()?, db.now());
    if !counts_rest(args, 1)? {
        return Err(Error::SYNTAX);
    }
    let hash = db.hash(key)?;
    out.array(args.len());
    for deadline in args.map(|name| hash.field(name).map(|field| field.deadline)) {
        out.integer(match deadline {
            None => NO_FIELD,
            Some(None) => NO_DEADLINE,
            Some(Some(deadline)) => scale.express(deadline, now),
        });
    }
    Ok(())
}

/// HGETDEL key FIELDS count field [field ...]
fn hgetdel(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    take_count(args, 1)?;
    Fate::Removal(Cause::Command).deal(db, key, args, out, |field, out| {
        out.bulk_or_null(field.map(|field| field.value));
        field.is_some()
    })
}

/// HGETEX key [EX .. | PX .. | EXAT .. | PXAT .. | PERSIST] FIELDS count field [field ...]
fn hgetex(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut option) = (args.key()?, DeadlineOption::Unsaid);
    take_options(args, |args| option.take(args, "PERSIST"))?;
    take_count(args, 1)?;
    db.hash(key)?;
    let deadline = option.deadline(0, db.now(), args)?;
    let fate =
        deadline.map_or(Fate::Deadline(None), |deadline| Fate::expiry(deadline, db.horizon()));
    fate.deal(db, key, args, out, |field, out| {
        out.bulk_or_null(field.map(|field| field.value));
        field.is_some_and(|old| {
            deadline.is_some() || (option.has_keyword() && old.deadline.is_some())
        })
    })
}

/// HSETEX key [NX | XX] [FNX | FXX] [EX .. | PX .. | EXAT .. | PXAT .. | KEEPTTL]
/// FIELDS count field value [field value ...]
fn hsetex(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut option) = (args.key()?, DeadlineOption::Unsaid);
    let (now, horizon) = (db.now(), db.horizon());
    let (mut key_exists, mut fields_exist) = (None, None);
    take_options(args, |args| {
        if let Some(wanted) = args.choice(&[("NX", false), ("XX", true)]) {
            Ok(*key_exists.get_or_insert(wanted) == wanted)
        } else if let Some(wanted) = args.choice(&[("FNX", false), ("FXX", true)]) {
            Ok(*fields_exist.get_or_insert(wanted) == wanted)
        } else {
            option.take(args, "KEEPTTL")
        }
    })?;
    take_count(args, 2)?;
    let hash = db.hash(key)?;
    if key_exists == Some(hash.is_empty()) {
        out.count(0);
        return Ok(());
    }
    let deadline = option.deadline(0, now, args)?;
    let mut names = args.clone().step_by(2);
    let allowed =
        fields_exist.is_none_or(|wanted| names.all(|n| hash.field(n).is_some() == wanted));
    let event = |name| Event { class: EventClasses::HASH, name };
    match deadline {
        _ if !allowed => {}
        Some(deadline) if deadline <= horizon => {
            ["hset", "hexpire"].into_iter().for_each(|name| db.notify(event(name), key));
            remove_expired(db, key, args.step_by(2))?;
        }
        Some(_) => {
            put(db, key, fields(args, deadline));
            db.notify(event("hexpire"), key);
        }
        None if option.has_keyword() => {
            let kept = |name| hash.field(name).and_then(|old| old.deadline);
            let new = fields(args, None).map(|new| Field { deadline: kept(new.name), ..new });
            let new = ItemBuffer::from_iter(new);
            db.edit(key, Edit::PutFields(new.items()));
        }
        None => put(db, key, fields(args, None)),
    }
    out.count(allowed.into());
    Ok(())
}
