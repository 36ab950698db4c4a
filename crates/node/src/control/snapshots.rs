//! The commands that send a client all of the data. Each is the last of its connection.

use std::sync::Arc;

use cluster::GroupId;
use commands::rdb::Dialect;
use commands::{Args, Error, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C};
use crate::shipping::Cargo;
use crate::{Durability, Node};

const SHIPS: &[F] = &[F::ADMIN, F::NOSCRIPT, F::NO_MULTI];
const NO_STREAM: &str = "It sends an RDB file and closes the connection. No stream of commands \
    follows, so a Redis or Valkey replica is refused.";

pub(super) const COMMANDS: &[C] = &[
    C::new("holdfast|backup", -2, backup, "Sends what `holdfast backup` stores.").flags(SHIPS),
    C::new("psync", -3, sync::<true>, "Sends the data as an RDB file.")
        .flags(SHIPS)
        .difference(NO_STREAM),
    C::new("replconf", -1, replconf, "Says what SYNC or PSYNC should send.").flags(&[
        F::ADMIN,
        F::NOSCRIPT,
        F::LOADING,
        F::STALE,
        F::ALLOW_BUSY,
    ]),
    C::new("sync", 1, sync::<false>, "Sends the data as an RDB file.")
        .flags(SHIPS)
        .difference(NO_STREAM),
];

/// What a connection has said by `REPLCONF`.
#[derive(Clone, Copy, Default)]
pub(crate) struct SyncOptions {
    takes_end_mark: bool,
    is_replica: bool,
    is_file_only: bool,
    is_functions_only: bool,
    dialect: Dialect,
}

/// REPLCONF [option value ...]
fn replconf(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let mut options = context.session.sync_options;
    while let Some(option) = args.next() {
        let value = args.next().ok_or(Error::SYNTAX)?.to_ascii_lowercase();
        match (&option.to_ascii_lowercase()[..], &value[..]) {
            (b"capa", _) => options.takes_end_mark |= value == b"eof",
            (b"listening-port", _) => options.is_replica = true,
            (b"ip-address" | b"version", _) => {}
            (b"rdb-only", b"0" | b"1") => options.is_file_only = value == b"1",
            (b"rdb-filter-only", b"functions") => options.is_functions_only = true,
            (b"dialect", b"redis") => options.dialect = Dialect::Redis,
            (b"dialect", b"valkey") => options.dialect = Dialect::Valkey,
            (b"rdb-only" | b"rdb-filter-only" | b"dialect", _) => {
                return Err(Error::quoting("ERR Unsupported REPLCONF value: ", &value, ""));
            }
            _ => return Err(Error::quoting("ERR Unrecognized REPLCONF option: ", option, "")),
        }
    }
    context.session.sync_options = options;
    out.ok();
    Ok(())
}

/// SYNC, and PSYNC id offset
fn sync<const IS_PSYNC: bool>(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let SyncOptions { takes_end_mark, is_replica, is_file_only, is_functions_only, dialect } =
        context.session.sync_options;
    // It would take the file, find the link closed, and throw its data away for the next, for ever.
    if is_replica && !is_file_only {
        return Err(Error::new(
            "ERR Holdfast sends no stream of commands, so only its own nodes can follow it; \
             use holdfast export or redis-cli --rdb",
        ));
    }
    if !takes_end_mark {
        return Err(Error::new(
            "ERR the file's length is not known in advance; send REPLCONF capa eof first, \
             as redis-cli does since version 6",
        ));
    }
    if context.node.is_in_cluster() && !is_functions_only {
        return Err(Error::new(
            "ERR no node of a cluster has all of its data; use holdfast export",
        ));
    }
    let cargo = Cargo::Rdb { dialect, is_functions_only, answers_psync: IS_PSYNC };
    ship(context, member_of(context.node, GroupId::DIRECTORY)?, out, cargo)
}

/// HOLDFAST BACKUP [OF number] [FOLLOW [group index]], and HOLDFAST BACKUP GROUPS
fn backup(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let group = match context.node.map() {
        None => GroupId::DIRECTORY,
        Some(map) if args.keyword("groups") => {
            args.end()?;
            context.node.list_groups(&map, out);
            return Ok(());
        }
        Some(_) if args.keyword("of") => {
            GroupId(args.integer()?.try_into().or(Err(Error::NOT_AN_INTEGER))?)
        }
        Some(_) => {
            return Err(Error::new(
                "ERR this node is now part of a cluster; start this version's holdfast backup anew",
            ));
        }
    };
    let member = member_of(context.node, group)?;
    let (follows, mut after) = (args.keyword("follow"), None);
    if follows && args.has_more() {
        let is_ours = args.bytes()? == member.log_id().as_bytes();
        let index = u64::try_from(args.integer()?).or(Err(Error::NOT_AN_INTEGER))?;
        after = is_ours.then_some(index);
    }
    args.end()?;
    if follows && context.node.durability == Durability::Off {
        return Err(Error::new("ERR there is no log to archive, because durability is off"));
    }
    ship(context, member, out, Cargo::Backup { after, follows })
}

fn member_of(node: &Node, group: GroupId) -> Result<Arc<Node>> {
    let member = node.find_seat(|member| member.group_id == group);
    member.ok_or_else(|| format!("ERR this node has no replica of {group}").into())
}

fn ship(context: &mut Context, member: Arc<Node>, out: &mut Reply, cargo: Cargo) -> Result {
    if member.group.keyspace.mirroring() == keyspace::Mirroring::Filling {
        return Err(crate::upstream::FILLING);
    }
    let pipe = member.shipping.order(&member, cargo)?;
    context.session.is_closing = true;
    context.finish_later(out, move |_, out| pipe.pour(&member, out))
}
