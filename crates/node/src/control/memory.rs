//! The subcommands of `MEMORY` that concern a whole node.

use commands::{Args, Flags as F, Result};
use wire::Reply;

use super::{Context, ControlCommand as C, help};
use crate::Node;

pub(super) const COMMANDS: &[C] = &[
    C::new("memory|doctor", 2, report, "Describes this node's memory in words."),
    C::new("memory|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("memory|malloc-stats", 2, report, "Describes this node's memory in words.")
        .difference("It gives what MEMORY DOCTOR does, and no figures of the allocator."),
    C::new("memory|purge", 2, purge, "Does nothing.")
        .difference("Free memory goes back to the system by itself."),
    C::new("memory|stats", 2, stats, "Gives this node's memory in figures.")
        .difference("It has only the figures that mean the same here."),
];

/// The bytes in use by data, those held for data, and those of the whole process.
fn figures(node: &Node) -> [usize; 3] {
    let keyspace = &node.group.keyspace;
    let used = keyspace.used_bytes();
    [used, keyspace.bytes().max(used), node.host.process_stats().resident_bytes as usize]
}

/// MEMORY DOCTOR, and MEMORY MALLOC-STATS
fn report(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let [used, held, resident] = figures(context.node);
    out.text(format!(
        "Data takes {used} bytes, in pages of {held} bytes. The process has {resident} bytes \
        resident, buffers included.\n"
    ));
    Ok(())
}

/// MEMORY PURGE
fn purge(_: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.ok();
    Ok(())
}

/// MEMORY STATS
fn stats(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let names = ["dataset.bytes", "total.allocated", "allocator.resident"];
    out.map(names.len());
    for (name, bytes) in names.into_iter().zip(figures(context.node)) {
        out.bulk(name);
        out.count(bytes);
    }
    Ok(())
}
