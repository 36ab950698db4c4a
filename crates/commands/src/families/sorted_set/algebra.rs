//! Unions, intersections and differences of sorted sets. A plain set counts as one of scores 1.

use keyspace::{
    Builder, Collection, Db, Edit, Element, Field, Frozen, Hash, ItemBuffer, Kind, Scored, Walk,
};
use wire::Reply;

use super::{Shape, add_to, scored};
use crate::families::set::algebra::{Operation, reply_with_shared_count, score_in, subtract};
use crate::slicing::{Pace, Sorter, work};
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
fn sources(db: &mut Db, args: &mut Args) -> Result<Vec<Frozen>> {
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
    args.keys().take(number).map(|key| Ok(db.freeze(key, &[Kind::SortedSet, Kind::Set])?)).collect()
}

/// An operation with its options.
struct Combination {
    operation: Operation,
    /// One for each source.
    weights: Vec<f64>,
    aggregate: Aggregate,
    /// A hash of a union's scores so far, or the set that a difference leaves out.
    seen: Builder,
}

impl Combination {
    /// Reads the options. `other_option` may take one that only some of the commands have.
    fn parse(
        operation: Operation,
        sources: usize,
        db: &Db,
        args: &mut Args,
        mut other_option: impl FnMut(&mut Args) -> bool,
    ) -> Result<Combination> {
        let (mut weights, mut aggregate) = (vec![1.0; sources], SUM);
        let mixes_scores = operation != Operation::Difference;
        while args.has_more() {
            if mixes_scores && args.len() > sources && args.keyword("WEIGHTS") {
                for (weight, word) in weights.iter_mut().zip(args.by_ref()) {
                    *weight =
                        score::parse(word).ok_or(Error::new("ERR weight value is not a float"))?;
                }
            } else if mixes_scores && args.keyword("AGGREGATE") {
                aggregate = args.choice(AGGREGATES).ok_or(Error::SYNTAX)?;
            } else if !other_option(args) {
                return Err(Error::SYNTAX);
            }
        }
        let kind = if mixes_scores { Kind::Hash } else { Kind::Set };
        Ok(Combination {
            operation,
            weights,
            aggregate,
            seen: Builder::new(kind, db.seed(), db.litter()),
        })
    }

    async fn make(self, sources: &[Frozen], pace: &mut Pace) -> Sorter {
        let Combination { operation, weights, aggregate, seen } = self;
        let (mut result, mut weighted) =
            (Sorter::default(), Vec::from_iter(sources.iter().zip(weights)));
        // A sum's rounding depends on its order, and this is Valkey's.
        weighted.sort_by_key(|(source, _)| source.value().elements());
        let mut keep = |member: Scored<'_>, pace: &mut Pace| result.push(member, pace);
        match operation {
            Operation::Union => unite(&weighted, aggregate, seen, pace, keep).await,
            Operation::Intersection => intersect(&weighted, aggregate, pace, keep).await,
            Operation::Difference => {
                subtract(sources, seen, pace, |member, pace| keep(scored(member), pace)).await
            }
        }
        result
    }
}

async fn unite(
    sources: &[(&Frozen, f64)],
    aggregate: Aggregate,
    mut scores: Builder,
    pace: &mut Pace,
    mut visit: impl FnMut(Scored<'_>, &mut Pace),
) {
    let read = |bytes: &[u8]| f64::from_ne_bytes(bytes.try_into().expect("it is a score"));
    for &(source, weight) in sources {
        let add = |Element { name, score, .. }: Element<'_>, pace: &mut Pace| {
            let old = Hash::of(scores.value()).and_then(|scores| scores.value(name)).map(read);
            let next = zero_if_nan(score * weight);
            let value = &old.map_or(next, |old| aggregate(old, next)).to_ne_bytes();
            let fields = ItemBuffer::from_iter([Field { name, value, deadline: None }]);
            pace.spend(work::SEARCH);
            pace.edit(&mut scores, Edit::PutFields(fields.items()));
        };
        pace.walk(source, Walk::over(source.value()), add).await;
    }
    let scores = scores.finish();
    let each = |field: Element<'_>, pace: &mut Pace| {
        visit(Scored { member: field.name, score: read(field.value) }, pace)
    };
    pace.walk(&scores, Walk::over(scores.value()), each).await;
}

async fn intersect(
    sources: &[(&Frozen, f64)],
    aggregate: Aggregate,
    pace: &mut Pace,
    mut visit: impl FnMut(Scored<'_>, &mut Pace),
) {
    let (smallest, weight) = sources[0];
    let filter = |Element { name: member, score, .. }: Element<'_>, pace: &mut Pace| {
        let mix = |so_far, &(other, weight): &(&Frozen, f64)| {
            Some(aggregate(so_far, score_in(other.value(), member, pace)? * weight))
        };
        if let Some(score) = sources[1..].iter().try_fold(zero_if_nan(score * weight), mix) {
            visit(Scored { member, score }, pace);
        }
    };
    pace.walk(smallest, Walk::over(smallest.value()), filter).await;
}

/// ZUNION numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM | MIN | MAX] [WITHSCORES], and
/// ZINTER and ZDIFF
fn combine(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (sources, mut with_scores) = (sources(db, args)?, false);
    let combination = Combination::parse(operation, sources.len(), db, args, |args| {
        with_scores = args.keyword("WITHSCORES");
        with_scores
    })?;
    let shape = Shape::of_range(with_scores, out);
    args.reply_from(sources, out, |mut pace, sources| async move {
        let members = combination.make(&sources, &mut pace).await;
        let all = 0..members.len();
        shape.header(all.len(), &mut pace.out());
        members.visit(all, &mut pace, |member, pace| shape.write(member, &mut pace.out())).await;
        Ok(())
    })
}

/// ZUNIONSTORE destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM | MIN | MAX],
/// and ZINTERSTORE and ZDIFFSTORE
fn store(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (destination, sources) = (args.key()?, sources(db, args)?);
    let combination = Combination::parse(operation, sources.len(), db, args, |_| false)?;
    let mut result = Builder::new(Kind::SortedSet, db.seed(), db.litter());
    args.store((db, destination), sources, out, |mut pace, sources| async move {
        let members = combination.make(&sources, &mut pace).await;
        let all = 0..members.len();
        members.visit(all, &mut pace, |member, pace| add_to(&mut result, member, pace)).await;
        Ok(result.finish())
    })
}

/// ZINTERCARD numkeys key [key ...] [LIMIT limit]
fn zintercard(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (sources, mut limit) = (sources(db, args)?, usize::MAX);
    while args.keyword("LIMIT") {
        limit = args.limit("ERR LIMIT can't be negative")?;
    }
    args.end()?;
    reply_with_shared_count(sources, limit, args, out)
}
