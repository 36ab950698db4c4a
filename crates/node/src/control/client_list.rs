//! The `CLIENT` commands that look at connections, or act on others'.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use commands::{Args, Error, Result};
use consensus::Moment;
use keyspace::DATABASES;
use wire::{Protocol, Reply, parse_i64};

use super::tracking::redirect_number;
use super::{Context, host_and_port};
use crate::Node;
use crate::clients::Client;
use crate::tracking::Scope;
use crate::worker::Mail;

/// CLIENT INFO
pub(super) fn info(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.text(describe(&context.session.client, context.node.host.now()));
    Ok(())
}

/// CLIENT LIST [filter ...]
pub(super) fn list(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let now = context.node.host.now();
    out.text(String::from_iter(
        matching(context, args, false)?.iter().map(|client| describe(client, now)),
    ));
    Ok(())
}

/// CLIENT KILL address | filter [filter ...]
pub(super) fn kill(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let victims = if args.len() == 1 {
        let address = args.bytes()?;
        let found = context
            .node
            .clients
            .all()
            .into_iter()
            .find(|c| c.endpoints.remote.as_bytes() == address);
        out.ok();
        vec![found.ok_or(Error::new("ERR No such client"))?]
    } else {
        let victims = matching(context, args, true)?;
        out.count(victims.len());
        victims
    };
    for victim in victims {
        if victim.id == context.session.client.id {
            context.session.is_closing = true;
        } else {
            victim.is_killed.store(true, SeqCst);
            context.node.posts[victim.worker].mailbox.send(Mail::Kill(victim.connection));
        }
    }
    Ok(())
}

/// CLIENT UNBLOCK id [TIMEOUT|ERROR]
pub(super) fn unblock(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let id = args.bytes()?;
    let is_error = match args.len() {
        0 => false,
        1 => args
            .choice(&[("timeout", false), ("error", true)])
            .ok_or(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"))?,
        _ => return Err(Error::SYNTAX),
    };
    let client = context.node.clients.get(parse_i64(id).ok_or(Error::NOT_AN_INTEGER)? as u64);
    let blocked =
        client.filter(|client| std::mem::take(&mut client.activity.lock().is_blocked_on_keys));
    out.count(blocked.iter().len());
    if let Some(client) = blocked {
        context.node.posts[client.worker].mailbox.send(Mail::Unblock { client, is_error });
    }
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

fn matching(context: &Context, args: &mut Args, mut skips_self: bool) -> Result<Vec<Arc<Client>>> {
    let (mut clients, now) = (context.node.clients.all(), context.node.host.now());
    while let Some(name) = args.next().map(<[u8]>::to_ascii_lowercase) {
        match &name[..] {
            b"skipme" => {
                skips_self = args.choice(&[("yes", true), ("no", false)]).ok_or(Error::SYNTAX)?;
            }
            b"idle" => {
                let least = seconds("idle", args.bytes()?)?;
                clients.retain(|client| now.since(client.activity.lock().last_active) >= least);
            }
            b"maxage" => {
                let least = seconds("maxage", args.bytes()?)?;
                clients.retain(|client| now.since(client.opened) >= least);
            }
            name => {
                let negated = name.strip_prefix(b"not-");
                let filter = filter(context.node, negated.unwrap_or(name), args)?;
                clients.retain(|client| filter(client) == negated.is_none());
            }
        }
    }
    clients.retain(|client| !(skips_self && client.id == context.session.client.id));
    Ok(clients)
}

/// Takes the value of a filter that has a `NOT-` form.
fn filter<'a>(node: &Node, name: &[u8], args: &mut Args<'a>) -> Result<Filter<'a>> {
    /// Valkey's, of which some are never set here.
    const KNOWN_FLAGS: &[u8] = b"AbBcdeEiIMNOPrRStTuUx";
    let value = args.bytes()?;
    let is = |word: &str| value.eq_ignore_ascii_case(word.as_bytes());
    let unknown = |what: &str| {
        Error::quoting(&format!("ERR Unknown {what} found in the provided filter: "), value, "")
    };
    Ok(match name {
        b"id" => {
            let mut ids = BTreeSet::from([parse_i64(value).ok_or(Error::SYNTAX)?]);
            while args.peek().and_then(parse_i64).is_some() {
                ids.insert(args.integer()?);
            }
            if ids.iter().any(|&id| id <= 0) {
                return Err(Error::new("ERR client-id should be greater than 0"));
            }
            Box::new(move |client| ids.contains(&(client.id as i64)))
        }
        b"addr" => Box::new(move |client| client.endpoints.remote.as_bytes() == value),
        b"laddr" => Box::new(move |client| client.endpoints.local.as_bytes() == value),
        b"ip" => {
            Box::new(move |client| host_and_port(&client.endpoints.remote).0.as_bytes() == value)
        }
        b"name" => Box::new(move |client| client.labels.lock().name.as_bytes() == value),
        b"lib-name" => Box::new(move |client| client.labels.lock().library.as_bytes() == value),
        b"lib-ver" => {
            Box::new(move |client| client.labels.lock().library_version.as_bytes() == value)
        }
        b"db" => {
            let db =
                parse_i64(value).ok_or(Error::new("ERR DB is not an integer or out of range"))?;
            if !(0..DATABASES as i64).contains(&db) {
                return Err(
                    format!("ERR DB number should be between 0 and {}", DATABASES - 1).into()
                );
            }
            Box::new(move |client| client.activity.lock().db as i64 == db)
        }
        b"flags" if value.iter().all(|flag| KNOWN_FLAGS.contains(flag)) => {
            let wanted = BTreeSet::from_iter(value.iter().map(|&flag| char::from(flag)));
            Box::new(move |client| wanted.is_subset(&flags(client).chars().collect()))
        }
        b"flags" => return Err(unknown("flags")),
        b"capa" if value.iter().all(|&capability| capability == b'r') => {
            Box::new(move |client| value.is_empty() || client.labels.lock().redirects)
        }
        b"capa" => return Err(unknown("capa")),
        b"user" if node.access.users().accounts.contains_key(value) => {
            Box::new(move |client| *client.labels.lock().user == *value)
        }
        b"user" => return Err(Error::quoting("ERR No such user '", value, "'")),
        b"type" if is("normal") => Box::new(|client| !client.activity.lock().is_subscriber()),
        b"type" if is("pubsub") => Box::new(|client| client.activity.lock().is_subscriber()),
        // Peers are not clients.
        b"type" if is("master") || is("primary") || is("replica") || is("slave") => {
            Box::new(|_| false)
        }
        b"type" => return Err(Error::quoting("ERR Unknown client type '", value, "'")),
        _ => return Err(Error::SYNTAX),
    })
}

fn seconds(filter: &str, value: &[u8]) -> Result<Duration> {
    match parse_i64(value) {
        Some(count @ 1..) => Ok(Duration::from_secs(count as u64)),
        Some(_) => Err(format!("ERR {filter} should be greater than 0").into()),
        None => Err(format!("ERR {filter} is not an integer or out of range").into()),
    }
}

fn flags(client: &Client) -> String {
    let (activity, labels) = (*client.activity.lock(), client.labels.lock());
    let flags = [
        (activity.is_monitor, 'O'),
        (activity.is_subscriber(), 'P'),
        (activity.queued_commands.is_some(), 'x'),
        (activity.is_blocked, 'b'),
        (activity.tracking.is_some(), 't'),
        (client.has_broken_redirect.load(SeqCst), 'R'),
        (activity.tracking.is_some_and(|mode| mode.scope == Scope::Broadcast), 'B'),
        (activity.reads_locally, 'r'),
        (labels.no_evict, 'e'),
        (labels.no_touch, 'T'),
    ];
    let set = String::from_iter(flags.iter().filter(|(is_set, _)| *is_set).map(|flag| flag.1));
    if set.is_empty() { "N".to_owned() } else { set }
}

/// One line, with the fields that tools expect of Valkey's.
pub(crate) fn describe(client: &Client, now: Moment) -> String {
    let labels = client.labels.lock().clone();
    let activity = *client.activity.lock();
    let fields: [(&str, &dyn std::fmt::Display); 32] = [
        ("id", &client.id),
        ("addr", &client.endpoints.remote),
        ("laddr", &client.endpoints.local),
        ("fd", &client.endpoints.descriptor),
        ("name", &labels.name),
        ("age", &now.since(client.opened).as_secs()),
        ("idle", &now.since(activity.last_active).as_secs()),
        ("flags", &flags(client)),
        ("capa", &if labels.redirects { "r" } else { "" }),
        ("db", &activity.db),
        ("sub", &activity.subscriptions[0]),
        ("psub", &activity.subscriptions[1]),
        ("ssub", &activity.subscriptions[2]),
        ("multi", &activity.queued_commands.map_or(-1, |count| count as i64)),
        ("watch", &activity.watched_keys),
        ("qbuf", &activity.input_bytes),
        ("qbuf-free", &0),
        ("argv-mem", &0),
        ("obl", &0),
        ("oll", &0),
        ("omem", &activity.output_bytes),
        ("tot-mem", &(activity.input_bytes + activity.output_bytes)),
        ("events", &"r"),
        ("cmd", &activity.last_command.unwrap_or("NULL")),
        ("user", &String::from_utf8_lossy(&labels.user)),
        ("redir", &redirect_number(activity.tracking)),
        ("resp", &if activity.protocol == Protocol::Resp3 { 3 } else { 2 }),
        ("lib-name", &labels.library),
        ("lib-ver", &labels.library_version),
        ("tot-net-in", &activity.received_bytes),
        ("tot-net-out", &activity.sent_bytes),
        ("tot-cmds", &activity.commands),
    ];
    fields.map(|(name, value)| format!("{name}={value}")).join(" ") + "\n"
}
