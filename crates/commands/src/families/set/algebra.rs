//! Unions, intersections and differences of sets.

use std::collections::HashSet;

use keyspace::{Collection, Db, Edit, ItemBuffer, Key, Set};
use wire::Reply;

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

/// Whether to find a difference by looking each of `members` up in all the `others`, given as their
/// lengths, and not by gathering those first. Either alone is quadratic for some input.
pub(in crate::families) fn lookups_are_cheaper(
    members: usize,
    others: impl ExactSizeIterator<Item = usize>,
) -> bool {
    members.saturating_mul(others.len()) <= 2 * (members + others.sum::<usize>())
}

/// SUNION key [key ...], and SINTER and SDIFF
fn combine(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let header = out.defer();
    let members = apply(operation, sets(db, args.keys())?);
    let len = members.inspect(|member| out.bulk(member)).count();
    out.resolve(header, |out| out.set(len));
    Ok(())
}

/// SUNIONSTORE destination key [key ...], and SINTERSTORE and SDIFFSTORE
fn store(operation: Operation, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (destination, mut members) = (args.key()?, ItemBuffer::default());
    let len = apply(operation, sets(db, args.keys())?).inspect(|&new| members.push(new)).count();
    db.delete(destination);
    if len > 0 {
        db.edit(destination, Edit::AddMembers(members.items()));
    }
    out.count(len);
    Ok(())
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
    out.count(apply(Operation::Intersection, sets(db, keys)?).take(limit).count());
    Ok(())
}

fn sets<'a, 'k>(db: &'a mut Db, keys: impl IntoIterator<Item = Key<'k>>) -> Result<Vec<Set<'a>>> {
    let keys: Vec<_> = keys.into_iter().inspect(|&key| _ = db.get(key)).collect();
    keys.into_iter().map(|key| Ok(db.peek_as(key)?)).collect()
}

/// The members of the result, each once. There is at least one set.
fn apply<'a>(
    operation: Operation,
    mut sets: Vec<Set<'a>>,
) -> Box<dyn Iterator<Item = &'a [u8]> + 'a> {
    match operation {
        Operation::Union => {
            let mut seen = HashSet::new();
            Box::new(
                sets.into_iter().flat_map(Set::iter).filter(move |&member| seen.insert(member)),
            )
        }
        Operation::Intersection => {
            sets.sort_by_key(|set| set.len());
            let smallest = sets.remove(0).iter();
            Box::new(smallest.filter(move |member| sets.iter().all(|set| set.contains(member))))
        }
        Operation::Difference => {
            let first = sets.remove(0).iter();
            if lookups_are_cheaper(first.len(), sets.iter().map(|set| set.len())) {
                Box::new(first.filter(move |member| !sets.iter().any(|set| set.contains(member))))
            } else {
                let others: HashSet<_> = sets.into_iter().flat_map(Set::iter).collect();
                Box::new(first.filter(move |member| !others.contains(member)))
            }
        }
    }
}
