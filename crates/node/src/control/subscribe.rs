//! Subscribing to channels.

use commands::{Args, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C};

const FLAGS: &[F] = &[F::PUBSUB, F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) const COMMANDS: &[C] = &[
    C::new("subscribe", -2, subscribe, "Listens to channels. Only +switch-master has messages.")
        .flags(FLAGS),
    C::new("unsubscribe", -1, unsubscribe, "Stops listening to channels, or to all.").flags(FLAGS),
];

/// SUBSCRIBE channel [channel ...]
fn subscribe(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    for channel in args {
        context.session.channels.insert(channel.to_vec());
        confirm("subscribe", Some(channel), context, out);
    }
    Ok(())
}

/// UNSUBSCRIBE [channel ...]
fn unsubscribe(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let channels: Vec<Vec<u8>> = match args.has_more() {
        true => args.map(<[u8]>::to_vec).collect(),
        false => context.session.channels.iter().cloned().collect(),
    };
    if channels.is_empty() {
        confirm("unsubscribe", None, context, out);
    }
    for channel in channels {
        context.session.channels.remove(&channel);
        confirm("unsubscribe", Some(&channel), context, out);
    }
    Ok(())
}

fn confirm(what: &str, channel: Option<&[u8]>, context: &Context, out: &mut Reply) {
    out.push(3);
    out.bulk(what);
    out.bulk_or_null(channel);
    out.count(context.session.channels.len());
}
