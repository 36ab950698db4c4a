//! Every member answers as a Sentinel would, so that Sentinel-aware clients find the leader.

use commands::{Args, Error, Flags as F, Result};
use consensus::Member;
use keyspace::Published;
use wire::Reply;

use super::{Context, ControlCommand as C, help, host_and_port};
use crate::{Settings, View};

const FLAGS: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) const COMMANDS: &[C] = &[
    C::container("sentinel", "The discovery commands of Sentinel."),
    C::new("sentinel|ckquorum", 3, ckquorum, "Says whether a majority answers the leader.")
        .flags(FLAGS),
    C::new("sentinel|get-master-addr-by-name", 3, address, "Gives the leader's address.")
        .flags(FLAGS),
    C::new("sentinel|get-primary-addr-by-name", 3, address, "Gives the leader's address.")
        .flags(FLAGS),
    C::new("sentinel|help", 2, help, "Lists the subcommands.").flags(FLAGS),
    C::new("sentinel|master", 3, master, "Describes the leader.").flags(FLAGS),
    C::new("sentinel|masters", 2, masters, "Describes the leader, in a list.").flags(FLAGS),
    C::new("sentinel|myid", 2, myid, "Gives this node's id.").flags(FLAGS),
    C::new("sentinel|primaries", 2, masters, "Describes the leader, in a list.").flags(FLAGS),
    C::new("sentinel|primary", 3, master, "Describes the leader.").flags(FLAGS),
    C::new("sentinel|replicas", 3, replicas, "Describes the members that do not lead.")
        .flags(FLAGS),
    C::new("sentinel|sentinels", 3, sentinels, "Describes the other members.").flags(FLAGS),
    C::new("sentinel|slaves", 3, replicas, "Describes the members that do not lead.").flags(FLAGS),
];

/// The message that announces a new leader.
pub(crate) fn switch_master(settings: &Settings, old: &str, new: &str) -> Published {
    let ((old_host, old_port), (new_host, new_port)) = (host_and_port(old), host_and_port(new));
    let name = &settings.sentinel_master_name;
    let payload = format!("{name} {old_host} {old_port} {new_host} {new_port}").into();
    Published { is_sharded: false, channel: b"+switch-master".to_vec(), payload }
}

/// The group, if the next argument is its name.
fn named_group(context: &Context, args: &mut Args) -> Result<View> {
    match args.bytes()? == context.node.settings().sentinel_master_name.as_bytes() {
        true => Ok(context.node.view()),
        false => Err(Error::new("ERR No such master with that name")),
    }
}

/// SENTINEL CKQUORUM name
fn ckquorum(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let view = named_group(context, args)?;
    let usable = view
        .membership
        .voters()
        .filter(|&id| view.progress_of(id).is_some_and(|p| p.reachable))
        .count();
    if usable < view.membership.quorum() {
        return Err(format!(
            "NOQUORUM {usable} usable Sentinels. Not enough to reach the majority"
        )
        .into());
    }
    out.status(format!(
        "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
    ));
    Ok(())
}

/// SENTINEL GET-MASTER-ADDR-BY-NAME name
fn address(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    match named_group(context, args).ok().as_ref().and_then(View::leader_member) {
        Some(leader) => out.bulks(<[&str; 2]>::from(host_and_port(&leader.client_address))),
        None => out.null_array(),
    }
    Ok(())
}

/// SENTINEL MASTER name
fn master(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    write_master(context, &named_group(context, args)?, out);
    Ok(())
}

/// SENTINEL MASTERS
fn masters(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.array(1);
    write_master(context, &context.node.view(), out);
    Ok(())
}

/// SENTINEL MYID
fn myid(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.bulk(context.node.id().to_string());
    Ok(())
}

/// SENTINEL REPLICAS name
fn replicas(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let view = named_group(context, args)?;
    let members = Vec::from_iter(
        view.membership.members.iter().filter(|member| Some(member.id) != view.leader),
    );
    let (host, port) =
        host_and_port(view.leader_member().map_or("", |leader| &leader.client_address));
    out.array(members.len());
    for member in members {
        let synced = view.progress_of(member.id).map_or(0, |progress| progress.synced).to_string();
        let link = if is_up(&view, member) { "ok" } else { "err" };
        let more = [
            ("master-host", host),
            ("master-port", port),
            ("master-link-status", link),
            ("slave-repl-offset", &synced),
        ];
        write_member(
            &member.client_address,
            Some(member),
            ("slave", is_up(&view, member)),
            &more,
            out,
        );
    }
    Ok(())
}

/// SENTINEL SENTINELS name
fn sentinels(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let view = named_group(context, args)?;
    let others = Vec::from_iter(
        view.membership.members.iter().filter(|member| member.id != context.node.id()),
    );
    out.array(others.len());
    for member in others {
        write_member(
            &member.id.to_string(),
            Some(member),
            ("sentinel", is_up(&view, member)),
            &[],
            out,
        );
    }
    Ok(())
}

fn is_up(view: &View, member: &Member) -> bool {
    view.progress_of(member.id).is_some_and(|progress| progress.reachable)
}

fn write_master(context: &Context, view: &View, out: &mut Reply) {
    let others = view.membership.members.len().saturating_sub(1).to_string();
    let (quorum, term) = (view.membership.quorum().to_string(), view.term.to_string());
    let more = [
        ("num-slaves", &*others),
        ("num-other-sentinels", &others),
        ("quorum", &quorum),
        ("config-epoch", &term),
    ];
    let (name, leader) = (&context.node.settings().sentinel_master_name, view.leader_member());
    write_member(name, leader, ("master", leader.is_some()), &more, out);
}

fn write_member(
    name: &str,
    member: Option<&Member>,
    (role, is_up): (&str, bool),
    more: &[(&str, &str)],
    out: &mut Reply,
) {
    let (host, port) = host_and_port(member.map_or("", |member| &member.client_address));
    let id = member.map(|member| member.id.to_string()).unwrap_or_default();
    let flags = if is_up { role.to_owned() } else { format!("s_down,{role},disconnected") };
    let fields = [
        ("name", name),
        ("ip", host),
        ("port", port),
        ("runid", &id),
        ("flags", &flags),
        ("role-reported", role),
    ];
    out.map(fields.len() + more.len());
    for (name, value) in fields.iter().chain(more) {
        out.bulk(name);
        out.bulk(value);
    }
}
