//! The requests of memcached's clients that need no data.

use commands::{Args, Categories, Error, Flags as F, Result};
use wire::Reply;
use wire::memcached::{Answer, Ask};

use super::{Context, ControlCommand as C, connection};
use crate::VERSION;

const ANY_TIME: &[F] = &[F::LOADING, F::STALE, F::FAST, F::ALLOW_BUSY, F::SKIP_SLOWLOG];

pub(super) const COMMANDS: &[C] = &[
    C::new("mc.say", 3, say, "Answers a no-op, or a request that is malformed.")
        .flags(ANY_TIME)
        .flags(&[F::NO_AUTH]),
    C::new("mc.version", 3, version, "Gives the version, or the ways to log in.")
        .flags(ANY_TIME)
        .flags(&[F::NO_AUTH]),
    C::new("mc.quit", 3, quit, "Closes the connection.").flags(ANY_TIME).flags(&[F::NO_AUTH]),
    C::new("mc.auth", 5, auth, "Logs in as a user.").flags(ANY_TIME).flags(&[F::NO_AUTH]),
    C::new("mc.stats", 4, stats, "Reports on this node.")
        .flags(&[F::LOADING, F::STALE])
        .category(Categories::DANGEROUS),
];

fn say(_: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let ask = args.ask(out)?;
    out.raw(ask.echo);
    Ok(())
}

fn version(_: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    args.ask(out)?.answer_version(out);
    Ok(())
}

fn auth(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let ask = args.ask(out)?;
    connection::log_in(context, (args.bytes()?, args.bytes()?), "mc.auth")?;
    ask.answer(&[], &Answer::Done, out);
    Ok(())
}

fn quit(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    args.ask(out)?.answer(&[], &Answer::Done, out);
    context.session.is_closing = true;
    Ok(())
}

/// stats [settings | items | slabs | sizes]
fn stats(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (ask, settings) = (args.ask(out)?, context.node.settings());
    let stats = match args.bytes()? {
        b"" => general(context),
        b"settings" => vec![
            ("maxbytes", settings.maxmemory.0.to_string()),
            ("maxconns", settings.maxclients.to_string()),
            ("tcpport", settings.memcached_port.to_string()),
            ("num_threads", context.node.workers().to_string()),
            ("item_size_max", wire::MAX_BULK_BYTES.to_string()),
            ("evictions", settings.maxmemory_policy.eviction().map_or("off", |_| "on").to_owned()),
            ("cas_enabled", "yes".to_owned()),
        ],
        // There are no slab classes to list.
        b"items" | b"slabs" | b"sizes" => Vec::new(),
        _ => return Err(Error::new("ERR stats takes only settings, items, slabs or sizes")),
    };
    ask.answer_stats(&stats, out);
    Ok(())
}

/// Under memcached's names. Hits, misses, connections and bytes include those of Redis clients.
fn general(context: &mut Context) -> Vec<(&'static str, String)> {
    let node = context.node;
    let (total, process, settings) = (node.stats(), node.host.process_stats(), node.settings());
    let calls = |name: &str| {
        let number = node.commands.named(name.as_bytes()).expect("it is in the table");
        node.diagnosis.counts.totals(number).calls
    };
    let databases;
    (databases, context.depends_on) = node.databases();
    let items = databases.first().filter(|db| db.number == 0);
    let numbers = [
        ("pid", process.process_id.into()),
        ("uptime", node.uptime().as_secs()),
        ("time", node.host.wall_clock().as_secs()),
        ("pointer_size", usize::BITS.into()),
        ("max_connections", settings.maxclients.into()),
        ("curr_connections", node.clients.all().len() as u64),
        ("total_connections", total.connections),
        ("rejected_connections", total.rejected_connections),
        ("cmd_get", total.keyspace.hits + total.keyspace.misses),
        ("cmd_set", calls("mc.set")),
        ("cmd_flush", calls("mc.flush")),
        ("cmd_touch", calls("mc.touch") + calls("mc.gat")),
        ("get_hits", total.keyspace.hits),
        ("get_misses", total.keyspace.misses),
        ("bytes_read", total.received_bytes),
        ("bytes_written", total.sent_bytes),
        ("limit_maxbytes", settings.maxmemory.0),
        ("threads", node.workers() as u64),
        ("bytes", node.group.keyspace.used_bytes() as u64),
        ("curr_items", items.map_or(0, |db| db.census.keys as u64)),
        ("evictions", total.keyspace.evicted_keys),
        ("reclaimed", total.keyspace.expired_keys),
    ];
    let texts = [
        ("version", Ask::version().to_owned()),
        ("holdfast_version", VERSION.to_owned()),
        ("rusage_user", format!("{:.6}", process.user_cpu.as_secs_f64())),
        ("rusage_system", format!("{:.6}", process.system_cpu.as_secs_f64())),
    ];
    numbers.map(|(name, number)| (name, number.to_string())).into_iter().chain(texts).collect()
}
