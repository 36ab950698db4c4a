//! Stretches of a sorted set: reading, counting, storing and removing them.

use std::ops::Range;

use keyspace::{Builder, Collection, Db, Edit, End, Kind, SortedSet, Value, Walk};
use wire::Reply;

use super::bounds::{Bounds, By, part};
use super::{Shape, add_to, scored};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new("zcount", 4, with!(count, By::Score), "Counts the members between two scores.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zlexcount",
        4,
        with!(count, By::Lex),
        "Counts the members between two strings.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrange",
        -4,
        with!(read, None),
        "Gives the members between two ranks, scores or strings.",
    )
    .difference(NEGATIVE_OFFSET)
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrangebylex",
        -4,
        with!(read, Some((By::Lex, End::Front))),
        "Gives the members between two strings.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrangebyscore",
        -4,
        with!(read, Some((By::Score, End::Front))),
        "Gives the members between two scores.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrangestore",
        -5,
        store,
        "Stores the members between two ranks, scores or strings.",
    )
    .event("zrangestore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::at(2, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zremrangebylex",
        4,
        with!(remove, By::Lex),
        "Removes the members between two strings.",
    )
    .event("zremrangebylex")
    .flags(&[F::WRITE])
    .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new(
        "zremrangebyrank",
        4,
        with!(remove, By::Rank),
        "Removes the members between two ranks.",
    )
    .flags(&[F::WRITE])
    .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new(
        "zremrangebyscore",
        4,
        with!(remove, By::Score),
        "Removes the members between two scores.",
    )
    .event("zremrangebyscore")
    .flags(&[F::WRITE])
    .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new(
        "zrevrange",
        -4,
        with!(read, Some((By::Rank, End::Back))),
        "Gives the members between two ranks, highest first.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrevrangebylex",
        -4,
        with!(read, Some((By::Lex, End::Back))),
        "Gives the members between two strings, highest first.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zrevrangebyscore",
        -4,
        with!(read, Some((By::Score, End::Back))),
        "Gives the members between two scores, highest first.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

const NEGATIVE_OFFSET: &str = "Here and in the other commands with LIMIT, a negative offset gives \
    nothing from a set of any size, which Valkey does only for small ones.";

struct Query<'a> {
    bounds: Bounds<'a>,
    from: End,
    /// What `LIMIT` leaves of the stretch, counted from that end.
    offsets: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// Reads two bounds and the options. `fixed` is what the command's name settles.
    fn parse(args: &mut Args<'a>, fixed: Option<(By, End)>, stores: bool) -> Result<Query<'a>> {
        let mut bounds = args.clone();
        args.nth(1);
        let (mut by, mut from) = fixed.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        while args.has_more() {
            match () {
                _ if !stores && args.keyword("WITHSCORES") => with_scores = true,
                _ if args.len() > 2 && args.keyword("LIMIT") => {
                    (offset, count) = (args.integer()?, args.integer()?);
                }
                _ if from.is_none() && args.keyword("REV") => from = Some(End::Back),
                _ if by.is_none() && args.keyword("BYSCORE") => by = Some(By::Score),
                _ if by.is_none() && args.keyword("BYLEX") => by = Some(By::Lex),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Front));
        if by == By::Rank && count != -1 {
            return Err(Error::new(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or \
                BYLEX",
            ));
        }
        if by == By::Lex && with_scores {
            return Err(Error::new(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        // A negative offset skips everything, and a negative count takes everything.
        let [offset, count] = [offset, count].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        let offsets =
            if by == By::Rank { 0..usize::MAX } else { offset..offset.saturating_add(count) };
        Ok(Query { bounds: Bounds::parse(by, from, &mut bounds)?, from, offsets, with_scores })
    }

    fn ranks(&self, set: Value) -> Range<usize> {
        let set = SortedSet::of(set).unwrap_or_default();
        part(self.bounds.ranks(set), self.from, self.offsets.clone())
    }
}

/// ZRANGE key bound bound [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES], and the older
/// commands that each have one order
fn read(fixed: Option<(By, End)>, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, query) = (args.key()?, Query::parse(args, fixed, false)?);
    let (set, shape) =
        (db.collection(key, Kind::SortedSet)?, Shape::of_range(query.with_scores, out));
    let walk = Walk { ranks: query.ranks(set), from: query.from };
    shape.header(walk.ranks.len(), out);
    args.reply_each((set, walk), out, move |member, out| shape.write(scored(member), out))
}

/// ZRANGESTORE destination key bound bound [BYSCORE | BYLEX] [REV] [LIMIT offset count]
fn store(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (destination, key, query) = (args.key()?, args.key()?, Query::parse(args, None, true)?);
    let set = db.freeze(key, &[Kind::SortedSet])?;
    let walk = Walk::forward(query.ranks(set.value()));
    let mut result = Builder::new(Kind::SortedSet, db.seed(), db.litter());
    args.store((db, destination), [set], out, |mut pace, sets| async move {
        pace.walk(&sets[0], walk, |member, pace| add_to(&mut result, scored(member), pace)).await;
        Ok(result.finish())
    })
}

/// ZCOUNT key min max, and ZLEXCOUNT
fn count(by: By, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, bounds) = (args.key()?, Bounds::parse(by, End::Front, args)?);
    out.count(bounds.ranks(db.sorted_set(key)?).len());
    Ok(())
}

/// ZREMRANGEBYRANK key first last, and ZREMRANGEBYSCORE and ZREMRANGEBYLEX
fn remove(by: By, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, bounds) = (args.key()?, Bounds::parse(by, End::Front, args)?);
    let ranks = bounds.ranks(db.sorted_set(key)?);
    if !ranks.is_empty() {
        db.edit(key, Edit::RemoveRanks { first: ranks.start, count: ranks.len() });
    }
    out.count(ranks.len());
    Ok(())
}
