//! What rules are read against.

use std::collections::BTreeSet;

/// Commands of Valkey and Redis that a server here may lack. Rules may name them and any of their
/// subcommands, so that the files of those servers load.
const FOREIGN: &str = "asking bgrewriteaof cluster clusterscan debug failover lolwut migrate module \
    pfdebug pfselftest psync replconf replicaof restore-asking slaveof sync client|import-source \
    config|rewrite latency|doctor latency|graph latency|histogram \
    memory|doctor memory|malloc-stats memory|purge memory|stats script|debug";

/// The names that rules may use, and what a selector starts with.
#[derive(Clone, Copy)]
pub struct Dialect<'a> {
    /// As declared. None takes any name, for rules that another version may have accepted.
    pub commands: Option<&'a BTreeSet<&'static str>>,
    pub starts_with_all_channels: bool,
}

impl Dialect<'_> {
    /// For what [`User::describe`](crate::User::describe) gave.
    pub const DESCRIBED: Dialect<'static> =
        Dialect { commands: None, starts_with_all_channels: false };

    pub(crate) fn knows(&self, name: &str) -> bool {
        let container = name.split('|').next().unwrap_or(name);
        self.commands.is_none_or(|commands| commands.contains(name))
            || FOREIGN.split(' ').any(|foreign| foreign == name || foreign == container)
    }

    pub(crate) fn has_subcommands(&self, name: &str) -> bool {
        let prefix = format!("{name}|");
        self.commands.is_some_and(|all| all.iter().any(|known| known.starts_with(&prefix)))
    }
}
