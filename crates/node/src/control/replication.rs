//! A node's place in its group: asking about it, and changing it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use commands::{Args, Categories, Error, Flags as F, Result};
use consensus::{Moment, NodeId, Refusal, Role};
use wire::Reply;

use super::{Context, ControlCommand as C, client, help, host_and_port};
use crate::group::{Input, Operation};
use crate::{Durability, View};

const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::STALE, F::NO_MULTI];

pub(super) const COMMANDS: &[C] = &[
    C::new(
        "failover",
        -1,
        failover,
        "Starts handing leadership to this member, or to the fittest.",
    )
    .flags(ADMIN)
    .difference(
        "A handover that does not finish ends by itself, so TIMEOUT has no effect and there is \
            none to ABORT. Nor has FORCE any, since a successor that lags would lose writes.",
    ),
    C::container("holdfast", "Commands that change the group, back it up, or look inside a node."),
    C::new("holdfast|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new(
        "holdfast|invite",
        2,
        invite,
        "Gives the key with which a node joins a group that has no peer-secret.",
    )
    .flags(ADMIN),
    C::new("holdfast|remove", 3, remove, "Starts removing the member with this id or address.")
        .flags(ADMIN),
    C::new(
        "holdfast|transfer",
        -2,
        transfer,
        "Starts handing leadership to this member, or to the fittest.",
    )
    .flags(ADMIN),
    C::new("role", 1, role, "Says whether this node leads, and who follows or leads it.")
        .flags(&[F::NOSCRIPT, F::LOADING, F::STALE, F::FAST])
        .category(Categories::ADMIN.union(Categories::DANGEROUS))
        .difference("Offsets count log entries, not bytes."),
    C::new("wait", 3, wait, "Waits until so many followers have this connection's writes on disk.")
        .flags(&[F::BLOCKING])
        .category(Categories::CONNECTION),
    C::new(
        "waitaof",
        4,
        waitaof,
        "Waits until the leader and so many followers have them on disk.",
    )
    .flags(&[F::BLOCKING])
    .category(Categories::CONNECTION),
];

/// The host, port and synced index of each member that follows the leader and answers it.
pub(super) fn followers(view: &View) -> Vec<(&str, &str, u64)> {
    let others = view.membership.members.iter().filter(|member| Some(member.id) != view.leader);
    let describe = others.filter_map(|member| {
        let (progress, (host, port)) =
            (view.progress_of(member.id)?, host_and_port(&member.client_address));
        progress.reachable.then_some((host, port, progress.synced))
    });
    describe.collect()
}

/// HOLDFAST INVITE
fn invite(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    if context.node.settings().peer_secret.is_some() {
        return Err(Error::new("NOPERM the nodes do not have the same peer-secret"));
    }
    out.bulk(crate::group_key(context.node.group.keyspace.seed()));
    Ok(())
}

/// ROLE
fn role(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let view = context.node.view();
    if context.node.is_in_cluster() {
        out.array(3);
        out.bulk("master");
        out.integer(view.committed as i64);
        out.array(0);
    } else if view.role == Role::Leader {
        if let Some(upstream) = crate::Upstream::of(context.node) {
            super::upstream::role(context.node, &upstream, out);
            return Ok(());
        }
        let followers = followers(&view);
        out.array(3);
        out.bulk("master");
        out.integer(view.committed as i64);
        out.array(followers.len());
        followers
            .into_iter()
            .for_each(|(host, port, synced)| out.bulks([host, port, &synced.to_string()]));
    } else {
        let (host, port) =
            host_and_port(view.leader_member().map_or("", |leader| &leader.client_address));
        out.array(5);
        out.bulk("slave");
        out.bulk(host);
        out.integer(port.parse().unwrap_or_default());
        out.bulk(if view.leader.is_some() { "connected" } else { "connect" });
        out.integer(context.node.group.applied.load(Relaxed) as i64);
    }
    Ok(())
}

/// WAIT numreplicas timeout
fn wait(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let followers = args.integer()?;
    wait_for_copies(context, args, out, (false, followers), |(_, followers), out| {
        out.integer(followers)
    })
}

/// WAITAOF numlocal numreplicas timeout
fn waitaof(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let wants_leader = match args.integer()? {
        local @ (0 | 1) => local == 1,
        _ => return Err(Error::new("ERR value is out of range, value must between 0 and 1")),
    };
    let followers = args.integer().ok().filter(|&count| count >= 0);
    let followers = followers.ok_or(Error::new("ERR value is out of range, must be positive"))?;
    if wants_leader && context.node.durability == Durability::Off {
        client::timeout(context, args)?;
        return Err(Error::new(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    wait_for_copies(context, args, out, (wants_leader, followers), |(on_leader, followers), out| {
        out.array(2);
        out.integer(on_leader.into());
        out.integer(followers);
    })
}

/// Copies are counted as whether the leader has one, and how many followers do.
fn wait_for_copies(
    context: &mut Context,
    args: &mut Args,
    out: &mut Reply,
    wanted: (bool, i64),
    reply: fn((bool, i64), &mut Reply),
) -> Result {
    let timeout = client::timeout(context, args)?;
    let deadline = match () {
        _ if context.session.is_in_exec => Moment::PAST,
        _ if timeout.is_zero() => Moment::NEVER,
        _ => context.node.host.now() + timeout,
    };
    let (seq, forwarded_index) =
        (context.session.last_dependency, context.session.last_forwarded_index);
    let (mut index, seat) = (None, context.session.last_seat);
    context.session.may_wait_for_ever = true;
    context.finish_later(out, move |node, out| {
        // A replica is given up only once its successor has everything.
        let Some(node) = node.seat(seat) else {
            reply((true, 1), out);
            return true;
        };
        let has_committed = seq <= node.group.gate.passage().committed;
        let view = node.view();
        // The commit index covers the session's writes once they have committed.
        index = index.or(has_committed.then_some(view.committed.max(forwarded_index)));
        let holders =
            view.progress.iter().filter(|member| index.is_some_and(|index| member.synced >= index));
        let (leader, followers): (Vec<_>, Vec<_>) =
            holders.map(|p| p.id).partition(|&id| Some(id) == view.leader);
        let copies = (!leader.is_empty(), followers.len() as i64);
        let is_over = (copies.0 >= wanted.0 && copies.1 >= wanted.1) || node.host.now() >= deadline;
        if is_over {
            reply(copies, out);
        }
        is_over
    })
}

/// HOLDFAST REMOVE member
fn remove(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let id = member(context, args.bytes()?)?;
    if context.node.map().is_some_and(|map| map.groups.len() > 1 && map.nodes.contains_key(&id)) {
        return Err(Error::new("ERR its replicas have to move first; use holdfast cluster drain"));
    }
    operate(context, out, Operation::Remove(id))
}

/// HOLDFAST TRANSFER [member]
fn transfer(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let successor = args.next().map(|name| member(context, name)).transpose()?;
    args.end()?;
    operate(context, out, Operation::Transfer(successor))
}

/// FAILOVER [TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]
fn failover(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let mut successor = None;
    while args.has_more() {
        match () {
            _ if args.len() > 2 && args.keyword("TO") => {
                let address = [args.bytes()?, b":", args.bytes()?].concat();
                successor = Some(member(context, &address)?);
            }
            _ if args.keyword("ABORT") => return Err(Error::new("ERR No failover in progress.")),
            _ if args.keyword("TIMEOUT") => _ = args.integer()?,
            _ if args.keyword("FORCE") => {}
            _ => return Err(Error::SYNTAX),
        }
    }
    operate(context, out, Operation::Transfer(successor))
}

fn member(context: &Context, name: &[u8]) -> Result<NodeId> {
    let view = context.node.view();
    let mut members = view.membership.members.iter();
    let found = members
        .find(|m| name == m.client_address.as_bytes() || name == m.id.to_string().as_bytes());
    Ok(found.ok_or_else(|| refused(Refusal::NoSuchMember))?.id)
}

fn operate(context: &mut Context, out: &mut Reply, operation: Operation) -> Result {
    if context.node.durability == Durability::Off {
        return Err(Error::new("ERR this node has no group, because durability is off"));
    }
    let outcome = Arc::new(OnceLock::new());
    context.node.group.inputs.send(Input::Operation(operation, outcome.clone()));
    context.finish_later(out, move |_, out| {
        match outcome.get() {
            None => return false,
            Some(Ok(())) => out.ok(),
            Some(Err(refusal)) => out.error(refused(*refusal).text()),
        }
        true
    })
}

fn refused(refusal: Refusal) -> Error {
    let is_passing = matches!(refusal, Refusal::Busy | Refusal::NotLeader);
    format!("{} {refusal}", if is_passing { "TRYAGAIN" } else { "ERR" }).into()
}
