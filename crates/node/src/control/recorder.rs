//! What the flight recorder has found, as JSON.

use std::sync::Arc;
use std::time::Duration;

use commands::{Args, Error, Flags as F, Result};
use serde::Serialize;
use wire::Reply;

use super::{Context, ControlCommand as C};
use crate::recorder::KEPT_SECONDS;
use crate::worker::Mail;

const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE];
const USUAL_SECONDS: i64 = 60;
/// A worker that is stuck for longer is left out.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) const COMMANDS: &[C] = &[
    C::new("holdfast|top", 2, top, "Gives this node's hot keys and big keys, as JSON.")
        .flags(ADMIN),
    C::new("holdfast|why", -2, why, "Ranks the causes of this node's recent delays, as JSON.")
        .flags(ADMIN),
];

fn reply(value: &impl Serialize, out: &mut Reply) {
    out.bulk(serde_json::to_vec(value).expect("its maps have text for keys"));
}

/// HOLDFAST TOP
fn top(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    reply(&context.node.keys_for(&context.session.login.account), out);
    Ok(())
}

/// HOLDFAST WHY [seconds [ago]]
fn why(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let seconds = if args.has_more() { args.integer()? } else { USUAL_SECONDS };
    let ago = if args.has_more() { args.integer()? } else { 0 };
    args.end()?;
    if seconds < 1 || ago < 0 || seconds.saturating_add(ago) > KEPT_SECONDS as i64 {
        let text = format!("ERR the period must lie within the last {KEPT_SECONDS} seconds");
        return Err(Error::from(text));
    }
    // Each worker drops its copy once it has passed on what it knows.
    let (node, token) = (context.node, Arc::new(()));
    let workers = &node.posts[..node.workers()];
    workers.iter().for_each(|post| post.mailbox.send(Mail::Round(token.clone())));
    let deadline =
        node.host.now() + if context.session.is_in_exec { Duration::ZERO } else { PATIENCE };
    context.finish_later(out, move |node, out| {
        let is_due = Arc::strong_count(&token) == 1 || node.host.now() >= deadline;
        is_due.then(|| reply(&node.findings(seconds as u64, ago as u64), out)).is_some()
    })
}
