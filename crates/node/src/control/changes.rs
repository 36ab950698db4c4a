//! `CHANGES`: the change feed, and its subscriptions.

use commands::{Args, Categories, Error, Flags as F, Result};
use consensus::Moment;
use wire::Reply;

use super::{Context, ControlCommand as C, client, help};
use crate::Durability;
use crate::feed::{Cursor, Errand, Filter, KINDS, Order, Reading, Start, Verb};

const DEFAULT_COUNT: usize = 1000;
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

const WAITS: &[F] = &[F::NOSCRIPT, F::NO_MULTI];
const READS: Categories = Categories::KEYSPACE.union(Categories::READ);
/// A subscription holds on to disk space.
const PINS: Categories = Categories::KEYSPACE.union(Categories::DANGEROUS);

const READ: C = C::new("changes|read", -3, read, "Gives the committed changes after a cursor.")
    .flags(WAITS)
    .flags(&[F::BLOCKING])
    .category(READS);

pub(super) const COMMANDS: &[C] = &[
    C::container("changes", "Reads the change feed."),
    C::new("changes|ack", 4, acknowledge, "Moves a subscription on to a cursor.")
        .flags(WAITS)
        .category(READS),
    C::new("changes|create", -3, create, "Gives a subscription's cursor, creating it if need be.")
        .flags(WAITS)
        .category(PINS),
    C::new("changes|drop", 3, drop, "Deletes a subscription.").flags(WAITS).category(PINS),
    C::new("changes|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("changes|list", 2, list, "Lists the subscriptions.").flags(WAITS).category(READS),
    READ,
];

/// CHANGES READ cursor|START|NOW|SNAPSHOT [MATCH pattern]... [KIND kind]... [COUNT n] [BLOCK ms]
fn read(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    require_log(context)?;
    let (start, login) = (start(context, args.bytes()?)?, &context.session.login);
    let mut filter = Filter::new(READ.spec, login.author(), login.account.clone());
    let (mut count, mut deadline) = (DEFAULT_COUNT, None);
    while args.has_more() {
        if args.keyword("match") {
            let pattern = args.bytes()?;
            if filter.patterns.len() == MAX_PATTERNS || pattern.len() > MAX_PATTERN_BYTES {
                return Err(Error::new("ERR CHANGES takes 64 patterns of up to 1,024 bytes"));
            }
            filter.patterns.push(pattern.to_vec());
        } else if args.keyword("kind") {
            filter.kinds |= args.choice(KINDS).ok_or_else(|| {
                let names = Vec::from_iter(KINDS.iter().map(|(name, _)| *name));
                Error::from(format!("ERR KIND takes one of {}", names.join(", ")))
            })?;
        } else if args.keyword("count") {
            count = args.at_least(1, "ERR COUNT must be a positive integer")?;
        } else if args.keyword("block") {
            let timeout = Some(client::timeout(context, args)?).filter(|it| !it.is_zero());
            deadline = Some(timeout.map_or(Moment::NEVER, |it| context.node.host.now() + it));
        } else {
            return Err(Error::SYNTAX);
        }
    }
    context.session.may_wait_for_ever = deadline.is_some();
    let reading = Reading::new(context.node, start, filter, (count, deadline), out.protocol());
    submit(context, Order::Reading(Box::new(reading)), out)
}

/// CHANGES CREATE name [cursor|START|NOW|SNAPSHOT]
fn create(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    require_log(context)?;
    let (name, start) = (name(args)?, start(context, args.next().unwrap_or(b"now"))?);
    args.end()?;
    petition(context, (Verb::Create, name, Some(start)), out)
}

/// CHANGES ACK name cursor
fn acknowledge(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    require_log(context)?;
    let name = name(args)?;
    let cursor = Cursor::parse_of(args.bytes()?, context.node.placement.identity.cluster)?;
    petition(context, (Verb::Acknowledge, name, Some(Start::After(cursor))), out)
}

/// CHANGES DROP name
fn drop(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    require_log(context)?;
    petition(context, (Verb::Drop, name(args)?, None), out)
}

/// CHANGES LIST
fn list(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    require_log(context)?;
    petition(context, (Verb::List, b"", None), out)
}

fn require_log(context: &Context) -> Result {
    match context.node.durability {
        Durability::Off => {
            Err(Error::new("ERR there is no change feed, because durability is off"))
        }
        _ => Ok(()),
    }
}

fn start(context: &Context, word: &[u8]) -> Result<Start> {
    Start::parse(word, context.node.placement.identity.cluster)
}

fn name<'a>(args: &mut Args<'a>) -> Result<&'a [u8]> {
    let name = Some(args.bytes()?).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    name.ok_or(Error::new("ERR a subscription's name has from 1 to 256 bytes"))
}

fn petition(context: &mut Context, what: (Verb, &[u8], Option<Start>), out: &mut Reply) -> Result {
    let errand = Errand::new(what, &context.session.login.account, out.protocol());
    submit(context, Order::Errand(Box::new(errand)), out)
}

fn submit(context: &mut Context, order: Order, out: &mut Reply) -> Result {
    let reply = context.node.feed.order(order);
    context.finish_later(out, move |_, out| reply.get().map(|reply| out.raw(reply)).is_some())
}
