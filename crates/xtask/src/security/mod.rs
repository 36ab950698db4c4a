//! Users and TLS, against Valkey's.

mod rules;
mod tls;

use anyhow::Result;

use crate::group::Group;
use crate::peers;
use crate::server::Launch;

/// In a group, the rules go through a follower.
pub fn run(holdfast: &Launch, nodes: usize) -> Result<()> {
    let program = peers::VALKEY.program()?;
    let valkey = Launch::valkey(&program);
    let (group, reference) = (Group::start(holdfast, nodes)?, valkey.start()?);
    rules::compare(group.nodes[nodes - 1].connect()?, reference.connect()?)?;
    match nodes {
        1 => tls::check(holdfast, &valkey, &program.with_file_name("valkey-cli")),
        _ => Ok(()),
    }
}
