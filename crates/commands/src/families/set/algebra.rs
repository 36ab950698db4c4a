//! Unions, intersections and differences of sets.

use keyspace::{
    Builder, Collection, Db, Edit, Element, Frozen, ItemBuffer, Key, Kind, Set, SetMerge,
    SortedSet, Value, Walk,
};
use wire::Reply;

use crate::slicing::{Pace, work};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new(
        "sdiff",
        -2,
        with!(combine, Operation::Difference),
        "Gives the members of one set that are in none of the others.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::every(1, 1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "sdiffstore",
        -3,
        with!(store, Operation::Difference),
        "Stores the members of one set that are in none of the others.",
    )
    .event("sdiffstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::every(2, 1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "sinter",
        -2,
        with!(combine, Operation::Intersection),
        "Gives the members that sets share.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::every(1, 1, &[K::RO, K::ACCESS])]),
    <Command>::new("sintercard", -3, sintercard, "Counts the members that sets share.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::counted(1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "sinterstore",
        -3,
        with!(store, Operation::Intersection),
        "Stores the members that sets share.",
    )
    .event("sinterstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::every(2, 1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "sunion",
        -2,
        with!(combine, Operation::Union),
        "Gives the members that are in any of several sets.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::every(1, 1, &[K::RO, K::ACCESS])]),
    <Command>::new(
        "sunionstore",
        -3,
        with!(store, Operation::Union),
        "Stores the members that are in any of several sets.",
    )
    .event("sunionstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::every(2, 1, &[K::RO, K::ACCESS])]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::families) enum Operation {
    Union,
    Intersection,
    Difference,
}

/// SUNION key [key ...], and SINTER and SDIFF
fn combine(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let sets = sets(db, args.keys())?;
    let combination = Combination::new(operation, &sets, db);
    args.reply_from(sets, out, |mut pace, sets| async move {
        let result = combination.make(&sets, &mut pace).await;
        pace.out().set(result.value().elements());
        let walk = Walk::over(result.value());
        pace.walk(&result, walk, |member, pace| pace.out().bulk(member.name)).await;
        Ok(())
    })
}

/// SUNIONSTORE destination key [key ...], and SINTERSTORE and SDIFFSTORE
fn store(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (destination, sets) = (args.key()?, sets(db, args.keys())?);
    let combination = Combination::new(operation, &sets, db);
    args.store((db, destination), sets, out, |mut pace, sets| async move {
        Ok(combination.make(&sets, &mut pace).await)
    })
}

/// SINTERCARD numkeys key [key ...] [LIMIT limit]
fn sintercard(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let number = args.at_least(1, "ERR numkeys should be greater than 0")?;
    if number > args.len() {
        return Err(Error::new("ERR Number of keys can't be greater than number of args"));
    }
    let (keys, mut limit) = (Vec::from_iter(args.keys().take(number)), usize::MAX);
    while args.keyword("LIMIT") {
        limit = args.limit("ERR LIMIT can't be negative")?;
    }
    args.end()?;
    reply_with_shared_count(sets(db, keys)?, limit, args, out)
}

fn sets<'k>(db: &mut Db, keys: impl IntoIterator<Item = Key<'k>>) -> Result<Vec<Frozen>> {
    keys.into_iter().map(|key| Ok(db.freeze(key, &[Kind::Set])?)).collect()
}

/// An operation, and the sets that it builds.
struct Combination {
    operation: Operation,
    result: Builder,
    excluded: Builder,
    /// The set that a union starts as.
    base: Option<usize>,
}

impl Combination {
    fn new(operation: Operation, sets: &[Frozen], db: &Db) -> Combination {
        // A small set keeps its members in the order of their arrival, so only a big one will do.
        let is_base = |&at: &usize| {
            operation == Operation::Union && matches!(sets[at].value(), Value::Big(_))
        };
        let base = (0..sets.len()).filter(is_base).max_by_key(|&at| sets[at].value().elements());
        let start = base.map_or(Value::Packed(Kind::Set, &[]), |at| sets[at].value());
        Combination {
            operation,
            result: Builder::starting_with(start, db.seed(), db.litter()),
            excluded: Builder::new(Kind::Set, db.seed(), db.litter()),
            base,
        }
    }

    async fn make(self, sets: &[Frozen], pace: &mut Pace) -> Frozen {
        let Combination { operation, mut result, excluded, base } = self;
        let keep = |member: Element<'_>, pace: &mut Pace| add(&mut result, member.name, pace);
        match operation {
            Operation::Union => {
                for at in (0..sets.len()).filter(|&at| Some(at) != base) {
                    unite(&mut result, &sets[at], pace).await;
                }
            }
            Operation::Intersection => intersect(sets, usize::MAX, pace, keep).await,
            Operation::Difference => subtract(sets, excluded, pace, keep).await,
        }
        result.finish()
    }
}

/// Adds the members of `set` to `union`.
async fn unite(union: &mut Builder, set: &Frozen, pace: &mut Pace) {
    let lengths = [union.value(), set.value()].map(Value::elements);
    let may_merge = SetMerge::suits(union.value()) && SetMerge::suits(set.value());
    // A merge passes the members of both, and a search for each takes longer.
    if !may_merge || lengths[1] * work::SEARCH < (lengths[0] + lengths[1]) * work::MERGE {
        let walk = Walk::over(set.value());
        return pace.walk(set, walk, |member, pace| add(union, member.name, pace)).await;
    }
    let mut merge = union.begin_merge();
    // It takes the place of the union so far.
    pace.release(union.bytes());
    while let Some((members, bytes)) = merge.step([union.value(), set.value()]) {
        pace.hold(bytes);
        pace.spend(members * work::MERGE + work::of_bytes(bytes));
        pace.rest().await;
    }
    *union = merge.finish();
}

fn add(set: &mut Builder, member: &[u8], pace: &mut Pace) {
    pace.edit(set, Edit::AddMembers(ItemBuffer::from_iter([member]).items()));
}

/// A member's score in a sorted set, or 1 in a plain one.
pub(in crate::families) fn score_in(set: Value, member: &[u8], pace: &mut Pace) -> Option<f64> {
    pace.spend_search(member);
    match SortedSet::of(set) {
        Some(sorted) => sorted.score(member),
        None => Set::of(set)?.contains(member).then_some(1.0),
    }
}

/// Replies with how many members sets of either type share, up to `limit`.
pub(in crate::families) fn reply_with_shared_count(
    sets: Vec<Frozen>,
    limit: usize,
    args: &Args,
    out: &mut Reply,
) -> Result {
    args.reply_from(sets, out, |mut pace, sets| async move {
        let mut count = 0;
        intersect(&sets, limit, &mut pace, |_, _| count += 1).await;
        pace.out().count(count);
        Ok(())
    })
}

/// Visits up to `limit` members that are in all `sets`, of which there is at least one.
async fn intersect(
    sets: &[Frozen],
    mut limit: usize,
    pace: &mut Pace,
    mut visit: impl FnMut(Element<'_>, &mut Pace),
) {
    let mut others = Vec::from_iter(sets);
    others.sort_by_key(|set| set.value().elements());
    let smallest = others.remove(0);
    let filter = |member: Element<'_>, pace: &mut Pace| {
        if others.iter().all(|set| score_in(set.value(), member.name, pace).is_some()) {
            visit(member, pace);
            limit -= 1;
        }
        limit > 0
    };
    pace.walk_while(smallest, Walk::over(smallest.value()), filter).await;
}

/// Visits the members of the first of `sets` that are in no other. `excluded` is an empty set.
pub(in crate::families) async fn subtract(
    sets: &[Frozen],
    mut excluded: Builder,
    pace: &mut Pace,
    mut visit: impl FnMut(Element<'_>, &mut Pace),
) {
    let (first, mut others, gathered) = (&sets[0], &sets[1..], &mut None);
    // Each member is looked up in all the others, or those are gathered first. Either way alone is
    // quadratic for some input.
    let all_members: usize = sets.iter().map(|set| set.value().elements()).sum();
    if first.value().elements().saturating_mul(others.len()) > 2 * all_members {
        for other in others {
            let walk = Walk::over(other.value());
            pace.walk(other, walk, |member, pace| add(&mut excluded, member.name, pace)).await;
        }
        others = std::slice::from_ref(gathered.insert(excluded.finish()));
    }
    let filter = |member: Element<'_>, pace: &mut Pace| {
        if others.iter().all(|set| score_in(set.value(), member.name, pace).is_none()) {
            visit(member, pace);
        }
    };
    pace.walk(first, Walk::over(first.value()), filter).await;
}
