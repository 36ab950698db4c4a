//! Unions, intersections and differences of sorted sets. A plain set counts as one of scores 1.

use std::collections::{HashMap, HashSet};

use keyspace::{Collection, Db, ItemBuffer, Key, Scored, Set, SortedSet};
use wire::Reply;

use super::{Shape, replace};
use crate::families::set::algebra::{Operation, lookups_are_cheaper};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, score};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new(
        "zdiff",
        -3,
        with!(combine, Operation::Difference),
        "Gives the members of one sorted set that are in none of the others.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::counted(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zdiffstore",
        -4,
        with!(store, Operation::Difference),
        "Stores the members of one sorted set that are in none of the others.",
    )
    .event("zdiffstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::counted(2, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zinter",
        -3,
        with!(combine, Operation::Intersection),
        "Gives the members that sorted sets share.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::counted(1, &[K::RO, K::ACCESS])]),
    <Command>::new("zintercard", -3, zintercard, "Counts the members that sorted sets share.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::counted(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zinterstore",
        -4,
        with!(store, Operation::Intersection),
        "Stores the members that sorted sets share.",
    )
    .event("zinterstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::counted(2, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zunion",
        -3,
        with!(combine, Operation::Union),
        "Gives the members that are in any of several sorted sets.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::counted(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "zunionstore",
        -4,
        with!(store, Operation::Union),
        "Stores the members that are in any of several sorted sets.",
    )
    .event("zunionstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::counted(2, &[K::RO, K::ACCESS])]),
];

/// A key's value, in one of two views; the other is empty.
#[derive(Clone, Copy)]
struct Source<'a> {
    sorted: SortedSet<'a>,
    plain: Set<'a>,
    weight: f64,
}

impl<'a> Source<'a> {
    fn len(&self) -> usize {
        self.sorted.len() + self.plain.len()
    }

    /// With its weight, a score may be NaN.
    fn score(&self, member: &[u8]) -> Option<f64> {
        let score =
            self.sorted.score(member).or_else(|| self.plain.contains(member).then_some(1.0));
        score.map(|score| score * self.weight)
    }

    fn iter(self) -> impl Iterator<Item = Scored<'a>> {
        let plain = self.plain.iter().map(|member| Scored { member, score: 1.0 });
        let all = self.sorted.iter().chain(plain);
        all.map(move |at| Scored { score: zero_if_nan(at.score * self.weight), ..at })
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// Makes one score of a member's score so far and its next.
type Aggregate = fn(f64, f64) -> f64;

const SUM: Aggregate = |total, next| zero_if_nan(total + next);
const AGGREGATES: &[(&str, Aggregate)] = &[
    ("SUM", SUM),
    ("MIN", |least, next| if next < least { next } else { least }),
    ("MAX", |most, next| if next > most { next } else { most }),
];

/// Takes `numkeys key [key ...]`.
fn sources<'a>(db: &'a mut Db, args: &mut Args) -> Result<Vec<Source<'a>>> {
    let number = match usize::try_from(args.integer()?) {
        Ok(0) | Err(_) => {
            let command = args.command();
            return Err(
                format!("ERR at least 1 input key is needed for '{command}' command").into()
            );
        }
        Ok(number) if number > args.len() => return Err(Error::SYNTAX),
        Ok(number) => number,
    };
    let keys: Vec<Key> = args.keys().take(number).inspect(|&key| _ = db.get(key)).collect();
    let source = |key| match (db.peek_as(key), db.peek_as(key)) {
        (Err(_), Err(_)) => Err(Error::WRONG_TYPE),
        (sorted, plain) => Ok(Source {
            sorted: sorted.unwrap_or_default(),
            plain: plain.unwrap_or_default(),
            weight: 1.0,
        }),
    };
    keys.into_iter().map(source).collect()
}

/// Reads the sources and options, and gives the result in order. `other_option` may take an option
/// that only some of the commands have.
fn evaluate<'a>(
    operation: Operation,
    db: &'a mut Db,
    args: &mut Args,
    mut other_option: impl FnMut(&mut Args) -> bool,
) -> Result<Vec<Scored<'a>>> {
    let (mut sources, mut aggregate) = (sources(db, args)?, SUM);
    let mixes_scores = operation != Operation::Difference;
    while args.has_more() {
        if mixes_scores && args.len() > sources.len() && args.keyword("WEIGHTS") {
            for (source, word) in sources.iter_mut().zip(args.by_ref()) {
                source.weight =
                    score::parse(word).ok_or(Error::new("ERR weight value is not a float"))?;
            }
        } else if mixes_scores && args.keyword("AGGREGATE") {
            aggregate = args.choice(AGGREGATES).ok_or(Error::SYNTAX)?;
        } else if !other_option(args) {
            return Err(Error::SYNTAX);
        }
    }
    let mut members = match operation {
        Operation::Union => union(sources, aggregate),
        Operation::Intersection => intersection(sources, aggregate).collect(),
        Operation::Difference => difference(sources[0], &sources[1..]),
    };
    // Adding zero makes the two zeros one.
    let by_score = |a: &Scored, b: &Scored| (a.score + 0.0).total_cmp(&(b.score + 0.0));
    members.sort_unstable_by(|a, b| by_score(a, b).then_with(|| a.member.cmp(b.member)));
    Ok(members)
}

fn union(mut sources: Vec<Source<'_>>, aggregate: Aggregate) -> Vec<Scored<'_>> {
    // A sum's rounding depends on its order, and this is Valkey's.
    sources.sort_by_key(Source::len);
    let mut scores = HashMap::new();
    for Scored { member, score } in sources.into_iter().flat_map(Source::iter) {
        scores.entry(member).and_modify(|old| *old = aggregate(*old, score)).or_insert(score);
    }
    scores.into_iter().map(|(member, score)| Scored { member, score }).collect()
}

fn intersection(
    mut sources: Vec<Source<'_>>,
    aggregate: Aggregate,
) -> impl Iterator<Item = Scored<'_>> {
    sources.sort_by_key(Source::len);
    sources.remove(0).iter().filter_map(move |Scored { member, score }| {
        let mut others = sources.iter().map(|source| source.score(member));
        let score = others.try_fold(score, |so_far, next| Some(aggregate(so_far, next?)))?;
        Some(Scored { member, score })
    })
}

fn difference<'a>(first: Source<'a>, others: &[Source<'a>]) -> Vec<Scored<'a>> {
    if lookups_are_cheaper(first.len(), others.iter().map(Source::len)) {
        return first
            .iter()
            .filter(|at| others.iter().all(|o| o.score(at.member).is_none()))
            .collect();
    }
    let others: HashSet<_> =
        others.iter().flat_map(|other| other.iter()).map(|at| at.member).collect();
    first.iter().filter(|at| !others.contains(at.member)).collect()
}

/// ZUNION numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM | MIN | MAX] [WITHSCORES], and
/// ZINTER and ZDIFF
fn combine(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let mut with_scores = false;
    let members = evaluate(operation, db, args, |args| {
        with_scores = args.keyword("WITHSCORES");
        with_scores
    })?;
    let shape = Shape::of_range(with_scores, out);
    shape.header(members.len(), out);
    members.into_iter().for_each(|scored| shape.write(scored, out));
    Ok(())
}

/// ZUNIONSTORE destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM | MIN | MAX],
/// and ZINTERSTORE and ZDIFFSTORE
fn store(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let destination = args.key()?;
    let members = evaluate(operation, db, args, |_| false)?;
    out.count(members.len());
    let members = ItemBuffer::from_iter(members);
    replace(db, destination, &members);
    Ok(())
}

/// ZINTERCARD numkeys key [key ...] [LIMIT limit]
fn zintercard(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (sources, mut limit) = (sources(db, args)?, usize::MAX);
    while args.keyword("LIMIT") {
        limit = args.limit("ERR LIMIT can't be negative")?;
    }
    args.end()?;
    out.count(intersection(sources, SUM).take(limit).count());
    Ok(())
}
