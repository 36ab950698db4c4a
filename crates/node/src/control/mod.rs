//! The commands that concern a connection or the server. They always run on the client's own node.

mod absent;
mod acl;
mod changes;
mod client;
mod client_list;
mod cluster;
mod config;
mod connection;
mod describe;
mod diagnosis;
mod info;
mod memcached;
mod memory;
mod placement;
mod recorder;
mod replication;
mod scripting;
mod sentinel;
mod server;
mod snapshots;
mod subscribe;
mod tracking;
mod transaction;
mod upstream;

use commands::{Args, Categories, Command, Handler, MEMCACHED_GROUP, Result, Table};
use keyspace::Seq;
use wire::Reply;

pub(crate) use self::client_list::describe as describe_client;
pub(crate) use self::sentinel::switch_master;
pub(crate) use self::snapshots::SyncOptions;
use crate::Node;
use crate::worker::{Pending, ScriptKind, State};

/// The version of Redis whose clients work here, which some of them ask for.
const REDIS_VERSION: &str = "7.2.4";

pub(crate) type Control = fn(&mut Context<'_>, &mut Args<'_>, &mut Reply<'_>) -> Result;
type ControlCommand = Command<Control>;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Data(Handler),
    Script(scripts::Handler),
    Kill(ScriptKind),
    Users(acl::UserChange),
    Control(Control),
    Watch,
    Exec,
    Once,
}

impl Action {
    /// Whether it runs against the keyspace, and so at the leader.
    pub fn is_on_data(self) -> bool {
        matches!(self, Action::Data(_) | Action::Script(_) | Action::Kill(_) | Action::Users(_))
    }

    pub fn is_script(self) -> bool {
        matches!(self, Action::Script(_))
    }
}

pub(crate) type CommandTable = Table<Action>;

pub(crate) fn command_table() -> CommandTable {
    let families = [
        ("connection", Categories::CONNECTION, connection::COMMANDS),
        ("connection", Categories::CONNECTION, client::COMMANDS),
        ("connection", Categories::CONNECTION, tracking::COMMANDS),
        ("server", Categories::empty(), diagnosis::COMMANDS),
        ("server", Categories::CONNECTION, describe::COMMANDS),
        ("server", Categories::empty(), config::COMMANDS),
        ("server", Categories::empty(), server::COMMANDS),
        ("server", Categories::empty(), memory::COMMANDS),
        ("server", Categories::empty(), absent::COMMANDS),
        ("server", Categories::empty(), replication::COMMANDS),
        ("server", Categories::empty(), placement::COMMANDS),
        ("server", Categories::empty(), recorder::COMMANDS),
        ("server", Categories::empty(), snapshots::COMMANDS),
        ("changes", Categories::empty(), changes::COMMANDS),
        ("cluster", Categories::empty(), cluster::COMMANDS),
        ("sentinel", Categories::empty(), sentinel::COMMANDS),
        ("pubsub", Categories::empty(), subscribe::COMMANDS),
        (MEMCACHED_GROUP, Categories::CONNECTION, memcached::COMMANDS),
    ];
    let control = families
        .into_iter()
        .flat_map(|(group, category, list)| Command::family(group, category, list));
    let data = commands::data_commands().chain(commands::memcached_commands());
    let data = data.map(|command| command.map(Action::Data));
    let control = control.map(|command| command.map(Action::Control));
    let data =
        data.chain(upstream::commands()).chain(acl::commands()).chain(crate::once::commands());
    Table::new(data.chain(scripting::commands()).chain(transaction::commands()).chain(control))
}

/// The declaration of every command and subcommand that a Redis client can run.
pub fn command_specs() -> Vec<commands::Spec> {
    let runs = |it: &&Command<Action>| it.handler.is_some() && it.spec.group != MEMCACHED_GROUP;
    command_table().iter().filter(runs).map(|it| it.spec).collect()
}

/// What a control command works on, and what it asks of its worker.
pub(crate) struct Context<'a> {
    node: &'a Node,
    session: &'a mut State,
    /// Set instead of replying, to finish the command later.
    pub pending: Option<Pending>,
    /// The reply waits for this record.
    pub depends_on: Seq,
    /// Whether it changed a setting or a pause, which the next command must already see.
    pub changed_node: bool,
}

impl<'a> Context<'a> {
    pub fn new(node: &'a Node, session: &'a mut State) -> Self {
        session.may_wait_for_ever = false;
        Context { node, session, pending: None, depends_on: Seq::NONE, changed_node: false }
    }

    /// Calls `finish` now, and again whenever something may have changed, until it has replied.
    fn finish_later(
        &mut self,
        out: &mut Reply<'_>,
        mut finish: impl FnMut(&Node, &mut Reply<'_>) -> bool + Send + 'static,
    ) -> Result {
        if !finish(self.node, out) {
            self.pending = Some(Box::new(finish));
        }
        Ok(())
    }
}

/// Every container's `HELP`, from its subcommands' summaries.
fn help(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let table = &context.node.commands;
    let container = args.command().split('|').next().unwrap_or_default();
    let numbers = table
        .named(container.as_bytes())
        .map(|number| table.subcommands(number))
        .unwrap_or_default();
    let specs = numbers
        .iter()
        .map(|&number| &table.command(number).spec)
        .filter(|spec| spec.name != args.command());
    let names = Vec::from_iter(
        specs.map(|spec| (spec.name[container.len() + 1..].to_uppercase(), spec.summary)),
    );
    commands::help(
        out,
        container,
        &Vec::from_iter(names.iter().map(|(name, about)| (name.as_str(), *about))),
    );
    Ok(())
}

fn mode(node: &Node) -> &'static str {
    if node.is_in_cluster() { "cluster" } else { "standalone" }
}

/// The host and the port of an advertised address.
fn host_and_port(address: &str) -> (&str, &str) {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, "0"));
    (host.trim_matches(['[', ']']), port)
}
