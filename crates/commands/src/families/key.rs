//! Keys, whatever they hold.

use keyspace::Db;
use wire::{Protocol, Reply};

use crate::slicing::{Pieces, work};
use crate::{
    Args, Categories, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, glob, scan,
};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("copy", -3, copy, "Copies a value and its deadline to another key.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS]), KeySpec::at(2, &[K::OW, K::UPDATE])]),
    <Command>::new("del", -2, del, "Deletes keys.").flags(&[F::WRITE]).keys(&[KeySpec::every(
        1,
        1,
        &[K::RM, K::DELETE],
    )]),
    <Command>::new("exists", -2, exists, "Counts the given keys that exist.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::every(1, 1, &[K::RO])]),
    <Command>::new("keys", 2, keys, "Gives every key that matches a pattern.")
        .flags(&[F::READONLY])
        .category(Categories::DANGEROUS)
        .whole_keyspace(),
    <Command>::new("move", 3, move_key, "Moves a key to another database.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new("randomkey", 1, randomkey, "Gives a key at random.")
        .flags(&[F::READONLY])
        .whole_keyspace(),
    <Command>::new("rename", 3, rename, "Gives a key another name, replacing what has that name.")
        .flags(&[F::WRITE])
        .keys(&[
            KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE]),
            KeySpec::at(2, &[K::OW, K::UPDATE]),
        ]),
    <Command>::new("renamenx", 3, renamenx, "Gives a key another name, if that name is free.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[
            KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE]),
            KeySpec::at(2, &[K::OW, K::INSERT]),
        ]),
    <Command>::new("scan", -2, scan, "Gives the keys a page at a time.")
        .flags(&[F::READONLY])
        .whole_keyspace(),
    <Command>::new("touch", -2, touch, "Counts the given keys that exist, and marks them as used.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::every(1, 1, &[K::RO])]),
    <Command>::new("type", 2, type_of, "Gives the type of a key's value.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new("unlink", -2, del, "Deletes keys, as DEL does.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::every(1, 1, &[K::RM, K::DELETE])]),
];

const SAME_PLACE: Error = Error::new("ERR source and destination objects are the same");

/// DEL key [key ...]
fn del(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(args.keys().filter(|&key| db.delete(key)).count());
    Ok(())
}

/// EXISTS key [key ...]
fn exists(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(args.keys().filter(|&key| db.contains(key)).count());
    Ok(())
}

/// TOUCH key [key ...]
fn touch(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(args.keys().filter(|&key| db.count_use(key)).count());
    Ok(())
}

/// TYPE key
fn type_of(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.status(db.glance(args.key()?).map_or("none", |entry| entry.value.kind().name()));
    Ok(())
}

/// RENAME key new-key
fn rename(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (from, to) = (args.key()?, args.key()?);
    db.glance(from).ok_or(Error::NO_SUCH_KEY)?;
    if from != to {
        db.rename(from, db.selected(), to);
    }
    out.ok();
    Ok(())
}

/// RENAMENX key new-key
fn renamenx(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (from, to) = (args.key()?, args.key()?);
    db.glance(from).ok_or(Error::NO_SUCH_KEY)?;
    let free = !db.contains(to);
    if free {
        db.rename(from, db.selected(), to);
    }
    out.count(free.into());
    Ok(())
}

/// MOVE key database
fn move_key(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if db.is_by_slot() {
        return Err(Error::new("ERR MOVE is not allowed in cluster mode"));
    }
    let (key, to_db) = (args.key()?, args.database()?);
    if to_db == db.selected() {
        return Err(SAME_PLACE);
    }
    let movable = db.contains(key) && !db.within(to_db, |db| db.contains(key));
    if movable {
        db.rename(key, to_db, key);
    }
    out.count(movable.into());
    Ok(())
}

/// COPY source destination [DB database] [REPLACE]
fn copy(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const ONE_DATABASE: &str = "ERR Copying to another database is not allowed in cluster mode";
    let (from, to) = (args.key()?, args.key()?);
    let (mut to_db, mut replace) = (db.selected(), false);
    while args.has_more() {
        match () {
            _ if args.keyword("REPLACE") => replace = true,
            _ if args.keyword("DB") => to_db = args.database_for(ONE_DATABASE)?,
            _ => return Err(Error::SYNTAX),
        }
    }
    if (to_db, to) == (db.selected(), from) {
        return Err(SAME_PLACE);
    }
    let copied = db.contains(from) && (replace || !db.within(to_db, |db| db.contains(to)));
    if copied {
        db.copy(from, to_db, to);
    }
    out.count(copied.into());
    Ok(())
}

/// KEYS pattern
fn keys(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (pattern, mut found) = (args.bytes()?, 0);
    let each_work = work::ELEMENT + pattern.len();
    // A listing takes the stripes' locks itself, so it cannot run under them.
    if db.census(db.selected()).keys.saturating_mul(each_work) <= args.slice_work() {
        let header = out.defer();
        db.for_each(|entry| found += usize::from(write_match(pattern, entry.key, out)));
        out.resolve(header, |out| out.array(found));
        return Ok(());
    }
    let (pattern, mut listing) = (pattern.to_vec(), db.begin_listing());
    args.reply_later([], |mut pace, _| async move {
        let mut keys = Pieces::default();
        while !listing.is_done() {
            pace.rest().await;
            let had_lock = listing.step(|key| {
                pace.spend(each_work + work::of_bytes(key.len()));
                keys.add(&mut pace, |piece| {
                    let out = &mut Reply::new(piece, Protocol::Resp2);
                    found += usize::from(write_match(&pattern, key, out));
                });
            });
            pace.spend(if had_lock { work::SEARCH } else { usize::MAX });
        }
        pace.out().array(found);
        keys.write(&mut pace, |_| {}).await;
    });
    Ok(())
}

#[inline]
fn write_match(pattern: &[u8], key: &[u8], out: &mut Reply) -> bool {
    glob::selects(pattern, key).then(|| out.bulk(key)).is_some()
}

/// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
fn scan(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let cursor = scan::cursor(args)?;
    scan::page(args, out, |page| {
        db.scan(cursor, page.count(), |entry| page.key(entry.key, entry.value.kind()))
    })
}

/// RANDOMKEY
fn randomkey(db: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    /// Taking the first key after a random place would favour those that follow a wide gap.
    const CANDIDATES: usize = 16;
    let (mut cursor, mut random) = (db.random_cursor(), db.random().fork());
    let (start, mut seen, mut ends_met) = (out.position(), 0, 0);
    out.null();
    while seen < CANDIDATES && ends_met < 2 {
        cursor = db.scan(cursor, CANDIDATES, |entry| {
            seen += 1;
            if random.usize(..seen) == 0 {
                out.rewind(start);
                out.bulk(entry.key);
            }
        });
        ends_met += usize::from(cursor == 0);
    }
    Ok(())
}
