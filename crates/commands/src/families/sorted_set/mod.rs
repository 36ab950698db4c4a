//! Sorted sets.

pub(super) mod algebra;
mod bounds;
pub(super) mod range;

use std::collections::BTreeMap;

use keyspace::{
    Builder, Collection, Db, Edit, Element, End, ItemBuffer, Key, Naming, Scored, SortedSet,
};
use smallvec::SmallVec;
use wire::{Reply, format_f64};

use crate::multi_pop::MultiPop;
use crate::sample::{self, Sample};
use crate::slicing::Pace;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, scan, score};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new(
        "zadd",
        -4,
        with!(zadd, AddOptions::default()),
        "Adds members to a sorted set, or changes their scores.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("zcard", 2, zcard, "Counts a sorted set's members.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO])]),
    <Command>::new(
        "zincrby",
        4,
        with!(zadd, AddOptions { increment: true, ..AddOptions::default() }),
        "Adds to a member's score.",
    )
    .flags(&[F::WRITE, F::DENYOOM, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::UPDATE])]),
    <Command>::new(
        "zmpop",
        -4,
        zmpop,
        "Takes members from the first of several sorted sets that has any.",
    )
    .flags(&[F::WRITE])
    .keys(&[KeySpec::counted(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("zmscore", -3, zmscore, "Gives the scores of several members.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zpopmax",
        -2,
        with!(zpop, End::Back),
        "Takes the members with the highest scores.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new(
        "zpopmin",
        -2,
        with!(zpop, End::Front),
        "Takes the members with the lowest scores.",
    )
    .flags(&[F::WRITE, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RW, K::ACCESS, K::DELETE])]),
    <Command>::new("zrandmember", -2, zrandmember, "Gives members of a sorted set at random.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(sample::DIFFERENCE),
    <Command>::new(
        "zrank",
        -3,
        with!(zrank, End::Front),
        "Gives a member's rank from the lowest score.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("zrem", -3, zrem, "Removes members from a sorted set.")
        .flags(&[F::WRITE, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::DELETE])]),
    <Command>::new(
        "zrevrank",
        -3,
        with!(zrank, End::Back),
        "Gives a member's rank from the highest score.",
    )
    .flags(&[F::READONLY, F::FAST])
    .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("zscan", -3, zscan, "Gives a sorted set's members a page at a time.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("zscore", 3, zscore, "Gives a member's score.")
        .flags(&[F::READONLY, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])])
        .difference(
            "Every command writes a score with the fewest digits that read back exactly, where \
            Valkey at times has one more or another last one. A score of -0 is kept as 0, which \
            Valkey does only in small sets.",
        ),
];

pub(crate) const ENDS: &[(&str, End)] = &[("MIN", End::Front), ("MAX", End::Back)];

/// How members stand in a reply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Members,
    /// Each is followed by its score.
    Flat,
    /// Each is in an array with its score.
    Pairs,
}

impl Shape {
    fn of_range(with_scores: bool, out: &Reply) -> Shape {
        match with_scores {
            false => Shape::Members,
            true if out.is_resp3() => Shape::Pairs,
            true => Shape::Flat,
        }
    }

    /// Starts an array of `len` members.
    fn header(self, len: usize, out: &mut Reply) {
        out.array(if self == Shape::Flat { 2 * len } else { len });
    }

    #[inline]
    fn write(self, Scored { member, score }: Scored, out: &mut Reply) {
        if self == Shape::Pairs {
            out.array(2);
        }
        out.bulk(member);
        if self != Shape::Members {
            out.double(score);
        }
    }
}

#[inline]
fn scored(element: Element<'_>) -> Scored<'_> {
    Scored { member: element.name, score: element.score }
}

fn add_to(result: &mut Builder, new: Scored, pace: &mut Pace) {
    pace.edit(result, Edit::PutScores(ItemBuffer::from_iter([new]).items()));
}

/// Puts `members` in the place of whatever is at `key`.
pub(super) fn replace(db: &mut Db, key: Key, members: &ItemBuffer) {
    db.delete(key);
    if !members.is_empty() {
        db.edit(key, Edit::PutScores(members.items()));
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct AddOptions {
    pub only_new: bool,
    pub only_old: bool,
    only_higher: bool,
    only_lower: bool,
    pub count_changed: bool,
    increment: bool,
}

impl AddOptions {
    fn take(&mut self, args: &mut Args) -> Result {
        // A score comes next far more often, and only an infinite one starts with a letter.
        while args.peek().and_then(<[u8]>::first).is_some_and(u8::is_ascii_alphabetic) {
            match () {
                _ if args.keyword("NX") => self.only_new = true,
                _ if args.keyword("XX") => self.only_old = true,
                _ if args.keyword("GT") => self.only_higher = true,
                _ if args.keyword("LT") => self.only_lower = true,
                _ if args.keyword("CH") => self.count_changed = true,
                _ if args.keyword("INCR") => self.increment = true,
                _ => break,
            }
        }
        let rivals = [self.only_new, self.only_higher, self.only_lower];
        if !args.has_more() || args.in_pairs().is_err() {
            Err(Error::SYNTAX)
        } else if self.only_new && self.only_old {
            Err(Error::new("ERR XX and NX options at the same time are not compatible"))
        } else if rivals.into_iter().filter(|&given| given).count() > 1 {
            Err(Error::new("ERR GT, LT, and/or NX options at the same time are not compatible"))
        } else if self.increment && args.len() > 2 {
            Err(Error::new("ERR INCR option supports a single increment-element pair"))
        } else {
            Ok(())
        }
    }

    /// The score that a member gets, unless the options refuse it.
    fn new_score(self, old: Option<f64>, given: f64) -> Result<Option<f64>> {
        let Some(old) = old else { return Ok((!self.only_old).then_some(given)) };
        let new = if self.increment { old + given } else { given };
        if new.is_nan() && !self.only_new {
            return Err(Error::new("ERR resulting score is not a number (NaN)"));
        }
        let refused = (self.only_higher && new <= old) || (self.only_lower && new >= old);
        Ok((!self.only_new && !refused).then_some(new))
    }
}

/// ZADD key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...], and ZINCRBY
fn zadd(mut options: AddOptions, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut given) = (args.key()?, SmallVec::<[Scored; 8]>::new());
    options.take(args)?;
    if options.increment {
        db.name_events(Naming::Typed("zincr"));
    }
    while args.has_more() {
        let score = score::parse(args.bytes()?).ok_or(Error::NOT_A_FLOAT)?;
        given.push(Scored { member: args.bytes()?, score });
    }
    add(options, db, key, &given, out)
}

#[inline]
pub(super) fn add(
    options: AddOptions,
    db: &mut Db,
    key: Key,
    given: &[Scored],
    out: &mut Reply,
) -> Result {
    let set = db.sorted_set(key)?;
    let (mut changes, mut counted, mut last_score) = (ItemBuffer::default(), 0, None);
    // For a member that is named again.
    let mut pending = BTreeMap::new();
    for (index, &Scored { member, score }) in given.iter().enumerate() {
        let old = pending.get(member).copied().or_else(|| set.score(member));
        last_score = options.new_score(old, score)?;
        if let Some(score) = last_score.filter(|&new| Some(new) != old) {
            changes.push(Scored { member, score });
            counted += usize::from(old.is_none() || options.count_changed);
            if index + 1 < given.len() {
                pending.insert(member, score);
            }
        }
    }
    if !changes.is_empty() {
        db.edit(key, Edit::PutScores(changes.items()));
    }
    if options.increment {
        score_or_null(last_score, out)
    } else {
        out.count(counted)
    }
    Ok(())
}

fn score_or_null(score: Option<f64>, out: &mut Reply) {
    match score {
        Some(score) => out.double(score),
        None => out.null(),
    }
}

/// ZREM key member [member ...]
fn zrem(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let set = db.sorted_set(key)?;
    let (len, old) = (set.len(), ItemBuffer::from_iter(args.filter(|m| set.score(m).is_some())));
    if !old.is_empty() {
        db.edit(key, Edit::RemoveScored(old.items()));
    }
    out.count(len - db.peek_as::<SortedSet>(key)?.len());
    Ok(())
}

/// ZPOPMIN key [count], and ZPOPMAX
fn zpop(end: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, count) = (args.key()?, args.optional_count()?);
    let shape = count.map_or(Shape::Flat, |_| Shape::of_range(true, out));
    let header = |out: &mut Reply, taken| shape.header(taken, out);
    if !take(db, key, (end, count.unwrap_or(1)), shape, out, header)? {
        out.array(0);
    }
    Ok(())
}

/// Removes up to `count` members and writes them, after what `header` writes for their number.
/// False, with nothing written, if there is no sorted set.
pub(crate) fn take(
    db: &mut Db,
    key: Key,
    (end, count): (End, usize),
    shape: Shape,
    out: &mut Reply,
    header: impl FnOnce(&mut Reply, usize),
) -> Result<bool> {
    let set = db.sorted_set(key)?;
    if set.is_empty() {
        return Ok(false);
    }
    let ranks = end.ranks(count, set.len());
    let count = ranks.len();
    header(out, count);
    end.walk(set.range(ranks)).for_each(|scored| shape.write(scored, out));
    if count > 0 {
        db.edit(key, Edit::PopScored { end, count });
    }
    Ok(true)
}

/// ZMPOP numkeys key [key ...] MIN | MAX [COUNT count]
fn zmpop(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if !take_from_first(db, &MultiPop::parse(args, ENDS)?, out)? {
        out.null_array();
    }
    Ok(())
}

/// False, with nothing written, if none of the sorted sets exists.
pub(crate) fn take_from_first(db: &mut Db, pop: &MultiPop, out: &mut Reply) -> Result<bool> {
    for &key in &pop.keys {
        let header = |out: &mut Reply, taken| {
            out.array(2);
            out.bulk(key.bytes);
            out.array(taken);
        };
        if take(db, key, (pop.end, pop.count), Shape::Pairs, out, header)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// ZCARD key
fn zcard(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.sorted_set(args.key()?)?.len());
    Ok(())
}

/// ZSCORE key member
fn zscore(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    score_or_null(db.sorted_set(args.key()?)?.score(args.bytes()?), out);
    Ok(())
}

/// ZMSCORE key member [member ...]
fn zmscore(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let set = db.sorted_set(args.key()?)?;
    out.array(args.len());
    args.for_each(|member| score_or_null(set.score(member), out));
    Ok(())
}

/// ZRANK key member [WITHSCORE], and ZREVRANK
fn zrank(from: End, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, member) = (args.key()?, args.bytes()?);
    if args.len() > 1 {
        return Err(args.wrong_arity());
    }
    let with_score = args.keyword("WITHSCORE");
    args.end()?;
    let set = db.sorted_set(key)?;
    let turned = |rank| if from == End::Front { rank } else { set.len() - 1 - rank };
    match (set.rank(member), with_score) {
        (None, false) => out.null(),
        (None, true) => out.null_array(),
        (Some((rank, _)), false) => out.count(turned(rank)),
        (Some((rank, score)), true) => {
            out.array(2);
            out.count(turned(rank));
            out.double(score);
        }
    }
    Ok(())
}

/// ZRANDMEMBER key [count [WITHSCORES]]
fn zrandmember(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, sample) = (args.key()?, Sample::parse(args, Some("WITHSCORES"), db.random().fork())?);
    let (set, shape) =
        (db.sorted_set(key)?, if sample.paired { Shape::Flat } else { Shape::Members });
    sample.reply(set.len(), out, |rank, out| {
        shape.write(set.at(rank).expect("the rank is below the length"), out);
    })
}

/// ZSCAN key cursor [MATCH pattern] [COUNT count] [NOSCORES]
fn zscan(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, cursor) = (args.key()?, scan::cursor(args)?);
    let set = db.sorted_set(key)?;
    scan::collection(set.is_empty(), args, out, |page| {
        set.scan(cursor, page.count(), |at| {
            format_f64(at.score, |score| page.pair(at.member, score))
        })
    })
}
