//! Subscribing, and asking who does.

use commands::{Args, Flags as F, Result, glob};
use wire::Reply;

use super::{Context, ControlCommand as C, help};
use crate::channels::Topic::{self, Channel, Pattern, Shard};

const OWN: &[F] = &[F::PUBSUB, F::NOSCRIPT, F::LOADING, F::STALE];
const ASKS: &[F] = &[F::PUBSUB, F::LOADING, F::STALE];

pub(super) const COMMANDS: &[C] = &[
    C::new(
        "psubscribe",
        -2,
        |c, a, o| subscribe(Pattern, c, a, o),
        "Listens to the channels that match.",
    )
    .flags(OWN),
    C::new(
        "punsubscribe",
        -1,
        |c, a, o| unsubscribe(Pattern, c, a, o),
        "Stops listening to patterns, or to all.",
    )
    .flags(OWN),
    C::new("ssubscribe", -2, |c, a, o| subscribe(Shard, c, a, o), "Listens to shard channels.")
        .flags(OWN),
    C::new("subscribe", -2, |c, a, o| subscribe(Channel, c, a, o), "Listens to channels.")
        .flags(OWN),
    C::new(
        "sunsubscribe",
        -1,
        |c, a, o| unsubscribe(Shard, c, a, o),
        "Stops listening to shard channels, or to all.",
    )
    .flags(OWN),
    C::new(
        "unsubscribe",
        -1,
        |c, a, o| unsubscribe(Channel, c, a, o),
        "Stops listening to channels, or to all.",
    )
    .flags(OWN),
    C::container("pubsub", "Commands about the subscribers of the whole group."),
    C::new(
        "pubsub|channels",
        -2,
        |c, a, o| names(Channel, c, a, o),
        "Gives the channels that have subscribers.",
    )
    .flags(ASKS),
    C::new("pubsub|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("pubsub|numpat", 2, numpat, "Counts the patterns that have subscribers.").flags(ASKS),
    C::new(
        "pubsub|numsub",
        -2,
        |c, a, o| counts(Channel, c, a, o),
        "Counts the subscribers of channels.",
    )
    .flags(ASKS),
    C::new(
        "pubsub|shardchannels",
        -2,
        |c, a, o| names(Shard, c, a, o),
        "Gives the shard channels that have subscribers.",
    )
    .flags(ASKS),
    C::new(
        "pubsub|shardnumsub",
        -2,
        |c, a, o| counts(Shard, c, a, o),
        "Counts the subscribers of shard channels.",
    )
    .flags(ASKS),
];

/// SUBSCRIBE | PSUBSCRIBE | SSUBSCRIBE name [name ...]
fn subscribe(topic: Topic, context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let command = args.command();
    for name in args {
        context.session.set_subscribed(context.node, topic, name, true);
        confirm(command, topic, Some(name), context, out);
    }
    Ok(())
}

/// UNSUBSCRIBE | PUNSUBSCRIBE | SUNSUBSCRIBE [name ...]
fn unsubscribe(topic: Topic, context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let names: Vec<Vec<u8>> = match args.has_more() {
        true => args.map(<[u8]>::to_vec).collect(),
        false => context.session.subscriptions[topic as usize].iter().cloned().collect(),
    };
    if names.is_empty() {
        confirm(args.command(), topic, None, context, out);
    }
    for name in names {
        context.session.set_subscribed(context.node, topic, &name, false);
        confirm(args.command(), topic, Some(&name), context, out);
    }
    Ok(())
}

fn confirm(command: &str, topic: Topic, name: Option<&[u8]>, context: &Context, out: &mut Reply) {
    let [channels, patterns, shards] =
        context.session.subscriptions.each_ref().map(|names| names.len());
    out.push(3);
    out.bulk(command);
    out.bulk_or_null(name);
    out.count(if topic == Shard { shards } else { channels + patterns });
}

/// PUBSUB CHANNELS | SHARDCHANNELS [pattern]
fn names(topic: Topic, context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let pattern = args.next();
    args.end().map_err(|_| args.bad_subcommand())?;
    out.bulks(
        context.node.channels.names(topic, |name| pattern.is_none_or(|it| glob::matches(it, name))),
    );
    Ok(())
}

/// PUBSUB NUMPAT
fn numpat(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.count(context.node.channels.names(Pattern, |_| true).len());
    Ok(())
}

/// PUBSUB NUMSUB | SHARDNUMSUB [channel ...]
fn counts(topic: Topic, context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    out.array(2 * args.len());
    for name in args {
        out.bulk(name);
        out.count(context.node.channels.subscribers(topic, name));
    }
    Ok(())
}
