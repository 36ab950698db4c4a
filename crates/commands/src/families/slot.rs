//! The subcommands of `CLUSTER` that are about keys. The node adds the others.

use keyspace::{Db, Slot};
use wire::Reply;

use crate::{Args, Command, Error, Flags as F, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::container("cluster", "Commands about a cluster."),
    <Command>::new("cluster|countkeysinslot", 3, count_keys, "Counts the keys of a slot led here.")
        .flags(&[F::STALE])
        .whole_keyspace(),
    <Command>::new("cluster|getkeysinslot", 4, get_keys, "Gives some keys of a slot led here.")
        .flags(&[F::STALE])
        .whole_keyspace(),
    <Command>::new("cluster|keyslot", 3, key_slot, "Gives a key's slot.").flags(&[F::STALE]),
];

/// CLUSTER KEYSLOT key
fn key_slot(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let slot = Slot::of(args.bytes()?);
    db.is_by_slot().then(|| out.count(slot.number())).ok_or(Error::NO_CLUSTER)
}

/// CLUSTER COUNTKEYSINSLOT slot
fn count_keys(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    db.is_by_slot().then_some(()).ok_or(Error::NO_CLUSTER)?;
    let slot = Slot::numbered(args.integer()?).ok_or(Error::new("ERR Invalid slot"))?;
    out.count(db.count_in_slot(slot));
    Ok(())
}

/// CLUSTER GETKEYSINSLOT slot count
fn get_keys(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    db.is_by_slot().then_some(()).ok_or(Error::NO_CLUSTER)?;
    let (slot, most) = Slot::numbered(args.integer()?)
        .zip(usize::try_from(args.integer()?).ok())
        .ok_or(Error::new("ERR Invalid slot or number of keys"))?;
    let (header, mut count) = (out.defer(), 0);
    db.keys_in_slot(slot, most, |key| {
        out.bulk(key);
        count += 1;
    });
    out.resolve(header, |out| out.array(count));
    Ok(())
}
