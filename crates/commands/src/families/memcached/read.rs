//! Reads, and what they may change: a deadline, a first token, a claim.

use keyspace::{Db, Key, Label};
use wire::Reply;
use wire::memcached::{Answer, Ask, Dialect, Item, Switches, Verb};

use super::{Stored, deadline};
use crate::{Args, Result};

/// get, gets, gat, gats, mg, me
pub(super) fn get(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let ask = args.ask(out)?;
    while args.has_more() {
        fetch(&ask, args.key()?, db, out);
    }
    ask.end_items(out);
    Ok(())
}

/// touch
pub(super) fn touch(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    fetch(&args.ask(out)?, args.key()?, db, out);
    Ok(())
}

/// A key of another type is a miss, as it is for MGET.
#[inline(always)]
fn fetch(ask: &Ask, key: Key, db: &mut Db, out: &mut Reply) {
    db.touch(key);
    db.note_use(key);
    match Stored::at(db, key) {
        Ok(Some(stored)) => {
            let lacks_cas = ask.has(Switches::WANTS_CAS) && stored.label.cas == 0;
            if ask.verb == Verb::Get && !lacks_cas && !stored.label.is_stale {
                ask.answer(key.bytes, &Answer::Found(stored.item(db.now())), out);
            } else {
                update(ask, key, db, out);
            }
            db.counters().hits += 1;
        }
        Ok(None) if ask.vivify.is_some() => vivify(ask, key, db, out),
        Ok(None) | Err(_) => {
            ask.answer(key.bytes, &Answer::Missing, out);
            db.counters().misses += 1;
        }
    }
}

/// Answers with an item that is there, and makes the changes that go with reading it.
#[inline(never)]
fn update(ask: &Ask, key: Key, db: &mut Db, out: &mut Reply) {
    let now = db.now();
    let Ok(Some(Stored { deadline: old_deadline, label: old, .. })) = Stored::at(db, key) else {
        unreachable!("the caller found it")
    };
    let (mut label, new_deadline) = (old, ask.expiry.map_or(old_deadline, |it| deadline(it, now)));
    let renew_before = ask.renew_before.and_then(|expiry| deadline(expiry, now));
    let is_due =
        old.is_stale || new_deadline.zip(renew_before).is_some_and(|(at, limit)| at < limit);
    let has_won =
        is_due && !old.is_claimed && ask.dialect == Dialect::Meta && ask.verb != Verb::Inspect;
    label.is_claimed |= has_won;
    if ask.has(Switches::WANTS_CAS) && label.cas == 0 {
        label.cas = db.fresh_cas(key);
    }
    if label != old {
        db.set_label(key, label);
    }
    if new_deadline != old_deadline {
        db.set_deadline(key, new_deadline);
    }
    if let Ok(Some(stored)) = Stored::at(db, key) {
        let item = Item { has_won, is_claimed: old.is_claimed, ..stored.item(now) };
        ask.answer(key.bytes, &Answer::Found(item), out);
    }
}

/// Creates an empty item, which this client is to fill.
#[cold]
fn vivify(ask: &Ask, key: Key, db: &mut Db, out: &mut Reply) {
    let deadline = ask.expiry.or(ask.vivify).and_then(|expiry| deadline(expiry, db.now()));
    let label = Label { cas: db.fresh_cas(key), ..Label::default() };
    db.put_labelled(key, &[], deadline, Label { is_claimed: true, ..label });
    let item = Item { has_won: true, ..Stored { value: &[], deadline, label }.item(db.now()) };
    ask.answer(key.bytes, &Answer::Found(item), out);
}
