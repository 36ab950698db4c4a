//! The `CLIENT` commands for caching on the client's side.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::Ordering::Relaxed;

use commands::{Args, Error, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C};
use crate::tracking::{Scope, TrackingMode};
use crate::worker::Exception;

const OWN: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];
const MAX_PREFIXES: usize = 10_000;

pub(super) const COMMANDS: &[C] = &[
    C::new("client|caching", 3, caching, "Says whether the next command's keys are tracked.")
        .flags(OWN)
        .flags(&[F::ALLOW_BUSY])
        .difference("Inside a transaction it has all of that transaction's reads tracked."),
    C::new("client|getredir", 2, getredir, "Gives the client that gets this one's invalidations.")
        .flags(OWN),
    C::new("client|tracking", -3, tracking, "Turns invalidations of cached keys on or off.")
        .flags(OWN)
        .difference(
            "A follower invalidates a key once it has applied the write. A key may be invalidated \
            needlessly, and all are after SWAPDB or when the node may have missed writes.",
        ),
    C::new("client|trackinginfo", 2, trackinginfo, "Describes this connection's tracking.")
        .flags(OWN),
];

/// CLIENT TRACKING ON|OFF [REDIRECT id] [PREFIX prefix ...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]
fn tracking(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (mut switch, node) = (args.clone(), context.node);
    let (mut mode, mut prefixes) = (TrackingMode::default(), Vec::new());
    let (mut is_broadcast, mut opts_in, mut opts_out) = (false, false, false);
    args.next();
    while args.has_more() {
        match () {
            _ if args.keyword("bcast") => is_broadcast = true,
            _ if args.keyword("optin") => opts_in = true,
            _ if args.keyword("optout") => opts_out = true,
            _ if args.keyword("noloop") => mode.skips_own_writes = true,
            _ if args.keyword("prefix") => prefixes.push(args.bytes()?),
            _ if args.len() > 1 && args.keyword("redirect") => {
                if mode.redirect.is_some() {
                    return Err(Error::new(
                        "ERR A client can only redirect to a single other client",
                    ));
                }
                let missing = Error::new("ERR The client ID you want redirect to does not exist");
                mode.redirect = Some(node.clients.get(args.integer()? as u64).ok_or(missing)?.id);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    if !switch.choice(&[("on", true), ("off", false)]).ok_or(Error::SYNTAX)? {
        context.session.stop_tracking(node);
        out.ok();
        return Ok(());
    }
    let before = context.session.tracking.map(|mode| mode.scope);
    let refuse = |text| Err(Error::new(text));
    mode.scope = match (is_broadcast, opts_in, opts_out, before) {
        (false, ..) if !prefixes.is_empty() => {
            return refuse("ERR PREFIX option requires BCAST mode to be enabled");
        }
        (.., Some(before)) if is_broadcast != (before == Scope::Broadcast) => {
            return refuse(
                "ERR You can't switch BCAST mode on/off before disabling tracking for this client, \
                and then re-enabling it with a different mode.",
            );
        }
        (true, false, false, _) => Scope::Broadcast,
        (true, ..) => return refuse("ERR OPTIN and OPTOUT are not compatible with BCAST"),
        (_, true, true, _) => {
            return refuse("ERR You can't specify both OPTIN mode and OPTOUT mode");
        }
        (_, true, _, Some(Scope::OptOut)) | (_, _, true, Some(Scope::OptIn)) => {
            return refuse(
                "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, \
                and then re-enabling it with a different mode.",
            );
        }
        (_, true, ..) => Scope::OptIn,
        (_, _, true, _) => Scope::OptOut,
        _ => Scope::AllReads,
    };
    check_prefixes(&prefixes, &node.tracking.prefixes(context.session.client.id))?;
    if is_broadcast && prefixes.is_empty() {
        prefixes.push(b"");
    }
    node.tracking.start(node, &context.session.client, mode, &prefixes);
    context.session.tracking = Some(mode);
    out.ok();
    Ok(())
}

fn check_prefixes(new: &[&[u8]], old: &BTreeSet<Vec<u8>>) -> Result {
    if new.len() + old.len() > MAX_PREFIXES {
        return Err(format!("ERR a client can track at most {MAX_PREFIXES} prefixes").into());
    }
    let overlap = |first: &[u8], which: &str, second: &[u8]| {
        let start = Error::quoting("ERR Prefix '", first, &format!("' overlaps with {which} '"));
        let end = Error::quoting("", second, "'. Prefixes for a single client must not overlap.");
        Err([start.text(), end.text()].concat().into())
    };
    let mut accepted = BTreeSet::new();
    for &prefix in new {
        if let Some(other) = overlapping(old, prefix) {
            return overlap(prefix, "an existing prefix", other);
        }
        if let Some(earlier) = overlapping(&accepted, prefix) {
            return overlap(earlier, "another provided prefix", prefix);
        }
        accepted.insert(prefix.to_vec());
    }
    Ok(())
}

/// Among prefixes that do not overlap each other, only a neighbour can overlap another.
fn overlapping<'a>(all: &'a BTreeSet<Vec<u8>>, prefix: &[u8]) -> Option<&'a Vec<u8>> {
    let before = all.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = all.range::<[u8], _>((Included(prefix), Unbounded)).next();
    let mut neighbours = all.first().into_iter().chain(before).chain(after);
    neighbours.find(|other| other.starts_with(prefix) || prefix.starts_with(other))
}

/// CLIENT CACHING YES|NO
fn caching(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let mode = context.session.tracking.ok_or(Error::new(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
        OPTOUT mode enabled",
    ))?;
    let choices =
        [("YES", ("YES", "OPTIN", Scope::OptIn)), ("NO", ("NO", "OPTOUT", Scope::OptOut))];
    let (word, option, scope) = args.choice(&choices).ok_or(Error::SYNTAX)?;
    if mode.scope != scope {
        let text = format!("is only valid when tracking is enabled in {option} mode.");
        return Err(format!("ERR CLIENT CACHING {word} {text}").into());
    }
    if !context.session.is_in_exec {
        context.session.exception = Exception::Next;
    }
    out.ok();
    Ok(())
}

/// CLIENT GETREDIR
fn getredir(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.integer(redirect_number(context.session.tracking));
    Ok(())
}

/// -1 without tracking, and 0 without a redirection.
pub(super) fn redirect_number(mode: Option<TrackingMode>) -> i64 {
    mode.map_or(-1, |mode| mode.redirect.unwrap_or(0) as i64)
}

/// CLIENT TRACKINGINFO
fn trackinginfo(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let (session, mode) = (&*context.session, context.session.tracking);
    let is = |scope| mode.is_some_and(|mode| mode.scope == scope);
    let has_exception = session.exception != Exception::None;
    let flags = [
        (true, if mode.is_some() { "on" } else { "off" }),
        (is(Scope::Broadcast), "bcast"),
        (is(Scope::OptIn), "optin"),
        (is(Scope::OptIn) && has_exception, "caching-yes"),
        (is(Scope::OptOut), "optout"),
        (is(Scope::OptOut) && has_exception, "caching-no"),
        (mode.is_some_and(|mode| mode.skips_own_writes), "noloop"),
        (session.client.has_broken_redirect.load(Relaxed), "broken_redirect"),
    ];
    let flags = Vec::from_iter(flags.iter().filter(|(is_set, _)| *is_set));
    out.map(3);
    out.bulk("flags");
    out.set(flags.len());
    flags.iter().for_each(|(_, name)| out.bulk(name));
    out.bulk("redirect");
    out.integer(redirect_number(mode));
    out.bulk("prefixes");
    out.bulks(context.node.tracking.prefixes(session.client.id));
    Ok(())
}
