//! The pops that wait for an element.
//!
//! Each tries once. If there is nothing to take it writes the reply for a timeout, which is also
//! its reply inside a transaction or a script, and says through [`Args::block`] that it would wait.

use keyspace::{Db, End, Key, Kind};
use wire::{Reply, parse_i64};

use super::sorted_set::Shape;
use super::{list, sorted_set};
use crate::multi_pop::MultiPop;
use crate::{Args, Block, Command, Error, Extent, Flags as F, KeySpec, KeyUse as K, Result, score};

const TAKES: &[K] = &[K::RW, K::ACCESS, K::DELETE];
const POPS: &[F] = &[F::WRITE, F::BLOCKING];
const MOVES: &[F] = &[F::WRITE, F::DENYOOM, F::BLOCKING];
const BEFORE_TIMEOUT: &[KeySpec] =
    &[KeySpec { extent: Extent::Range { last: -2, step: 1, share: 0 }, ..KeySpec::at(1, TAKES) }];
const COUNTED: &[KeySpec] = &[KeySpec::counted(2, TAKES)];
const FROM_AND_TO: &[KeySpec] = &[KeySpec::at(1, TAKES), KeySpec::at(2, &[K::RW, K::INSERT])];

pub(super) const LIST_COMMANDS: &[Command] = &[
    <Command>::new("blmove", 6, blmove, "Moves an element between lists, waiting for one.")
        .flags(MOVES)
        .keys(FROM_AND_TO),
    <Command>::new(
        "blmpop",
        -5,
        blmpop,
        "Takes elements from one of several lists, waiting for some.",
    )
    .flags(POPS)
    .keys(COUNTED),
    <Command>::new(
        "blpop",
        -3,
        with!(pop_list, End::Front),
        "Takes a list's first element, waiting for one.",
    )
    .flags(POPS)
    .keys(BEFORE_TIMEOUT),
    <Command>::new(
        "brpop",
        -3,
        with!(pop_list, End::Back),
        "Takes a list's last element, waiting for one.",
    )
    .flags(POPS)
    .keys(BEFORE_TIMEOUT),
    <Command>::new(
        "brpoplpush",
        4,
        brpoplpush,
        "Moves a list's last element to another's front, waiting for one.",
    )
    .flags(MOVES)
    .keys(FROM_AND_TO),
];

pub(super) const SORTED_SET_COMMANDS: &[Command] = &[
    <Command>::new(
        "bzmpop",
        -5,
        bzmpop,
        "Takes members from one of several sorted sets, waiting for some.",
    )
    .flags(POPS)
    .keys(COUNTED),
    <Command>::new(
        "bzpopmax",
        -3,
        with!(pop_sorted_set, End::Back),
        "Takes the highest member, waiting for one.",
    )
    .flags(POPS)
    .flags(&[F::FAST])
    .keys(BEFORE_TIMEOUT),
    <Command>::new(
        "bzpopmin",
        -3,
        with!(pop_sorted_set, End::Front),
        "Takes the lowest member, waiting for one.",
    )
    .flags(POPS)
    .flags(&[F::FAST])
    .keys(BEFORE_TIMEOUT),
];

/// Reads a timeout in seconds, for a wait on keys of `kind`.
fn wait_for(kind: Kind, seconds: &[u8], db: &Db) -> Result<Block> {
    let seconds = parse_i64(seconds).map(|whole| whole as f64).or_else(|| score::parse(seconds));
    let millis =
        (seconds.ok_or(Error::new("ERR timeout is not a float or out of range"))? * 1000.0).ceil();
    Block::new(kind, millis as i64, db.now())
}

/// Reads `key [key ...] timeout`.
fn keys_and_wait<'a>(kind: Kind, db: &Db, args: &mut Args<'a>) -> Result<(Vec<Key<'a>>, Block)> {
    let count = args.len() - 1;
    let keys = args.keys().take(count).collect();
    Ok((keys, wait_for(kind, args.bytes()?, db)?))
}

fn block_unless(has_replied: bool, block: Block, args: &mut Args, out: &mut Reply) -> Result {
    if !has_replied {
        out.null_array();
        args.block(block);
    }
    Ok(())
}

/// BLPOP | BRPOP key [key ...] timeout
fn pop_list(end: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (keys, block) = keys_and_wait(Kind::List, db, args)?;
    for key in keys {
        let header = |out: &mut Reply, _| {
            out.array(2);
            out.bulk(key.bytes);
        };
        if list::take(db, key, end, 1, out, header)? {
            return Ok(());
        }
    }
    block_unless(false, block, args, out)
}

/// BZPOPMIN | BZPOPMAX key [key ...] timeout
fn pop_sorted_set(end: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (keys, block) = keys_and_wait(Kind::SortedSet, db, args)?;
    for key in keys {
        let header = |out: &mut Reply, _| {
            out.array(3);
            out.bulk(key.bytes);
        };
        if sorted_set::take(db, key, (end, 1), Shape::Flat, out, header)? {
            return Ok(());
        }
    }
    block_unless(false, block, args, out)
}

/// BLMPOP timeout numkeys key [key ...] LEFT | RIGHT [COUNT count]
fn blmpop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (timeout, pop) = (args.bytes()?, MultiPop::parse(args, list::ENDS)?);
    let block = wait_for(Kind::List, timeout, db)?;
    block_unless(list::take_from_first(db, &pop, out)?, block, args, out)
}

/// BZMPOP timeout numkeys key [key ...] MIN | MAX [COUNT count]
fn bzmpop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (timeout, pop) = (args.bytes()?, MultiPop::parse(args, sorted_set::ENDS)?);
    let block = wait_for(Kind::SortedSet, timeout, db)?;
    block_unless(sorted_set::take_from_first(db, &pop, out)?, block, args, out)
}

/// BLMOVE source destination LEFT | RIGHT LEFT | RIGHT timeout
fn blmove(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (from, to) = (args.key()?, args.key()?);
    let mut end = || args.choice(list::ENDS).ok_or(Error::SYNTAX);
    move_element((from, end()?), (to, end()?), db, args, out)
}

/// BRPOPLPUSH source destination timeout
fn brpoplpush(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    move_element((args.key()?, End::Back), (args.key()?, End::Front), db, args, out)
}

fn move_element(
    from: (Key, End),
    to: (Key, End),
    db: &mut Db,
    args: &mut Args,
    out: &mut Reply,
) -> Result {
    let block = wait_for(Kind::List, args.bytes()?, db)?;
    // Valkey's reply is a null string where it cannot wait, and a null array after a timeout.
    if !list::transfer(db, from, to, out)? {
        out.null();
        args.block(block);
    }
    Ok(())
}
