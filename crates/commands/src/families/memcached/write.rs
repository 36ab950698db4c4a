//! Writes.

use keyspace::{Db, Edit, Key, Label};
use wire::memcached::{Answer, Ask, Switches, Verb, parse_u64};
use wire::{MAX_BULK_BYTES, Reply};

use super::{Stored, deadline};
use crate::{Args, Error, Result};

/// set, add, replace, cas, append, prepend, ms
pub(super) fn store(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (ask, key, value) = (args.ask(out)?, args.key()?, args.bytes()?);
    let answer = match (ask.verb, ask.cas) {
        (Verb::Set, None) => put(&ask, key, value, db),
        _ => store_if(&ask, key, value, db)?,
    };
    ask.answer(key.bytes, &answer, out);
    Ok(())
}

#[inline(always)]
fn put(ask: &Ask, key: Key, value: &[u8], db: &mut Db) -> Answer<'static> {
    let deadline = ask.expiry.and_then(|expiry| deadline(expiry, db.now()));
    let (cas, flags) = (db.fresh_cas(key), ask.flags.unwrap_or_default());
    db.put_labelled(key, value, deadline, Label { cas, flags, ..Label::default() });
    Answer::Stored { cas }
}

#[inline(never)]
fn store_if(ask: &Ask, key: Key, value: &[u8], db: &mut Db) -> Result<Answer<'static>> {
    if ask.verb == Verb::Add {
        return Ok(if db.contains(key) { Answer::NotStored } else { put(ask, key, value, db) });
    }
    db.touch(key);
    let extends = matches!(ask.verb, Verb::Append | Verb::Prepend);
    let Some(old) = Stored::at(db, key)? else {
        return Ok(if ask.cas.is_some() && !extends { Answer::Missing } else { Answer::NotStored });
    };
    let (length, Stored { deadline, label, .. }) = (old.value.len(), old);
    if old.defies(ask) {
        if extends || !ask.has(Switches::INVALIDATES) || ask.cas >= Some(label.cas) {
            return Ok(Answer::Exists);
        }
        // A late value is better than none, but is still to be renewed.
        let (cas, flags) = (db.fresh_cas(key), ask.flags.unwrap_or_default());
        db.put_labelled(key, value, deadline, Label { cas, flags, is_stale: true, ..label });
        return Ok(Answer::Stored { cas });
    }
    if !extends {
        return Ok(put(ask, key, value, db));
    }
    if length + value.len() > MAX_BULK_BYTES {
        return Err(Error::new("ERR object too large for cache"));
    }
    let (offset, cas) =
        (if ask.verb == Verb::Append { length as u32 } else { 0 }, db.fresh_cas(key));
    db.edit(key, Edit::ReplaceBytes { offset, removed: 0, bytes: value });
    db.set_label(key, Label { cas, flags: label.flags, ..Label::default() });
    Ok(Answer::Stored { cas })
}

/// delete, md
pub(super) fn delete(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (ask, key) = (args.ask(out)?, args.key()?);
    let answer = if ask.cas.is_none() && !ask.has(Switches::INVALIDATES) {
        if db.delete(key) { Answer::Done } else { Answer::Missing }
    } else {
        db.touch(key);
        match Stored::at(db, key)? {
            None => Answer::Missing,
            Some(old) if old.defies(&ask) => Answer::Exists,
            Some(Stored { label: Label { flags, .. }, .. }) if ask.has(Switches::INVALIDATES) => {
                let cas = db.fresh_cas(key);
                db.set_label(key, Label { cas, flags, is_stale: true, is_claimed: false });
                if let Some(expiry) = ask.expiry {
                    db.set_deadline(key, deadline(expiry, db.now()));
                }
                Answer::Done
            }
            Some(_) => {
                db.delete(key);
                Answer::Done
            }
        }
    };
    ask.answer(key.bytes, &answer, out);
    Ok(())
}

/// incr, decr, ma
pub(super) fn count(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (ask, key, now) = (args.ask(out)?, args.key()?, db.now());
    db.touch(key);
    let (old, delta) = (Stored::at(db, key)?, ask.delta.unwrap_or(1));
    let counted = match (old, ask.vivify) {
        (None, None) => Err(Answer::Missing),
        (None, Some(expiry)) => Ok((ask.initial.unwrap_or_default(), deadline(expiry, now), 0)),
        (Some(old), _) if old.defies(&ask) => Err(Answer::Exists),
        (Some(old), _) => {
            parse_u64(old.value.trim_ascii()).ok_or(Answer::NotNumeric).map(|number| {
                let number = match ask.verb {
                    Verb::Increment => number.wrapping_add(delta),
                    _ => number.saturating_sub(delta),
                };
                (number, old.deadline, old.label.flags)
            })
        }
    };
    let (is_new, mut digits) = (old.is_none(), itoa::Buffer::new());
    let answer = counted.map(|(number, kept, flags)| {
        let deadline = ask.expiry.map_or(kept, |expiry| deadline(expiry, now));
        let label = Label { cas: db.fresh_cas(key), flags, ..Label::default() };
        let value = digits.format(number).as_bytes();
        db.put_labelled(key, value, deadline, label);
        Answer::Counted { number, item: Stored { value, deadline, label }.item(now), is_new }
    });
    ask.answer(key.bytes, &answer.unwrap_or_else(|refusal| refusal), out);
    Ok(())
}

/// flush_all
pub(super) fn flush(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let ask = args.ask(out)?;
    if ask.expiry.is_some_and(|delay| delay > 0) {
        return Err(Error::new("ERR flush_all takes no delay here; nothing was flushed"));
    }
    db.flush(db.selected());
    ask.answer(&[], &Answer::Done, out);
    Ok(())
}
