//! Publishing. A message is an effect, so it reaches every member in the order of the writes around it.

use keyspace::{Db, Message};
use wire::Reply;

use crate::{Args, Command, Flags as F, Result};

const FLAGS: &[F] = &[F::PUBSUB, F::LOADING, F::STALE, F::FAST];
const LOGGED: &str = "A message goes through the log, and is delivered once it has committed.";

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new(
        "publish",
        3,
        with!(publish, false),
        "Sends a message to a channel's subscribers on every member.",
    )
    .flags(FLAGS)
    .replicates()
    .difference(LOGGED),
    <Command>::new(
        "spublish",
        3,
        with!(publish, true),
        "Sends a message to a shard channel's subscribers.",
    )
    .flags(FLAGS)
    .replicates()
    .difference(LOGGED),
];

/// PUBLISH | SPUBLISH channel message
fn publish(is_sharded: bool, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    out.count(db.publish(Message { is_sharded, channel: args.bytes()?, payload: args.bytes()? }));
    Ok(())
}
