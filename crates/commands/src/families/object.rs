//! How a value is stored.

use keyspace::{Big, Collection, Db, Kind, Set, Value};
use wire::{Reply, parse_i64};

use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::container("object", "Tells how a value is stored."),
    <Command>::new("object|encoding", 3, encoding, "Names the form of a key's value.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO])])
        .difference(OTHER_FORMS),
    <Command>::new("object|freq", 3, freq, "Tells how often a key was used lately.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO])])
        .difference("It counts from 0 to 2, and only while there is a `maxmemory`."),
    <Command>::new("object|help", 2, help, "Lists the subcommands of OBJECT.")
        .flags(&[F::LOADING, F::STALE]),
    <Command>::new("object|idletime", 3, idletime, "Fails, as no time of last use is kept.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(2, &[K::RO])])
        .difference("It gives an error, because keys spend no memory on a time of last use."),
    <Command>::new(
        "object|refcount",
        3,
        refcount,
        "Counts the keys that hold a value: always one.",
    )
    .flags(&[F::READONLY])
    .keys(&[KeySpec::at(2, &[K::RO])]),
];

const OTHER_FORMS: &str = "Values are stored in other forms, so it gives the name of Valkey's \
    nearest one, and the sizes at which the name changes differ.";

/// OBJECT ENCODING key
fn encoding(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let only_integers = |set: Set| set.iter().all(|member| parse_i64(member).is_some());
    out.bulk_or_null(db.get(args.key()?).map(|entry| match entry.value {
        Value::Packed(Kind::String, bytes) if parse_i64(bytes).is_some() => "int",
        Value::Packed(Kind::String, _) => "embstr",
        Value::Packed(..) if Set::of(entry.value).is_some_and(only_integers) => "intset",
        Value::Packed(..) => "listpack",
        Value::Big(Big::String(_)) => "raw",
        Value::Big(Big::List(_)) => "quicklist",
        Value::Big(Big::Set(_) | Big::Hash(_)) => "hashtable",
        Value::Big(Big::SortedSet(_)) => "skiplist",
        Value::Big(Big::Stream(_)) => "stream",
        Value::Cold(_) => unreachable!("it was loaded"),
    }));
    Ok(())
}

/// OBJECT REFCOUNT key
fn refcount(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    match db.contains(args.key()?) {
        true => out.count(1),
        false => out.null(),
    }
    Ok(())
}

/// OBJECT FREQ key
fn freq(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const WHY: &str = "ERR An LFU maxmemory policy is not selected, access frequency not tracked. \
        Please note that when switching between policies at runtime LRU and LFU data will take \
        some time to adjust.";
    match db.uses(args.key()?) {
        None => out.null(),
        Some(uses) if db.shows_uses() => out.count(uses.into()),
        Some(_) => return Err(Error::new(WHY)),
    }
    Ok(())
}

/// OBJECT IDLETIME key
fn idletime(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    const UNDER_LFU: &str = "ERR An LFU maxmemory policy is selected, idle time not tracked. \
        Please note that when switching between policies at runtime LRU and LFU data will take \
        some time to adjust.";
    if db.uses(args.key()?).is_some() {
        let why = if db.shows_uses() { UNDER_LFU } else { "ERR idle time is not tracked" };
        return Err(Error::new(why));
    }
    out.null();
    Ok(())
}

/// OBJECT HELP
fn help(_: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    let subcommands = [
        ("ENCODING <key>", "Name the form in which the value of <key> is stored."),
        ("FREQ <key>", "Tell how often <key> was used lately, under an LFU policy."),
        ("IDLETIME <key>", "Fail if <key> exists: no time of last use is kept."),
        ("REFCOUNT <key>", "Count the keys that hold the value of <key>: always one."),
    ];
    crate::help(out, "object", &subcommands);
    Ok(())
}
