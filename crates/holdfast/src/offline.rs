//! Subcommands that work on a stopped node's directory.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use consensus::{ClusterId, Stored};
use flash::Flash;
use storage::{Disk, Options, OsDisk, Section, SharedSyncs};

use crate::machine::random_id;

/// Its logs read as the next start would find them.
pub fn read_only(dir: &Path) -> Result<Arc<dyn Disk>> {
    Ok(SharedSyncs::over(Arc::new(OsDisk::open_read_only(dir)?), false, random_id())?)
}

/// Whether it has replicas of data groups.
pub fn is_of_cluster(dir: &Path) -> Result<bool> {
    Ok(Section::names(&*read_only(dir)?)?.iter().any(|name| name.starts_with("group-")))
}

pub fn check(dir: &Path) -> Result<()> {
    let disk = read_only(dir)?;
    if !check_member(disk.clone())? {
        bail!("{dir:?} holds no Holdfast data");
    }
    for name in Section::names(&*disk)?.iter().filter(|name| name.starts_with("group-")) {
        println!("replica {name}:");
        if !check_member(Arc::new(Section::new(disk.clone(), name)))? {
            println!("no manifest: it was being made or deleted, or has to be rebuilt");
        }
    }
    println!("ok: every checksum holds");
    Ok(())
}

/// False if there is none.
fn check_member(disk: Arc<dyn Disk>) -> Result<bool> {
    let report = storage::check(disk.clone())?;
    Flash::check(disk, &report.attachments)?;
    if report.identity.is_none() {
        return Ok(false);
    }
    report.warnings.iter().for_each(|warning| println!("warning: {warning}"));
    match report.checkpoint {
        Some(id) => {
            println!("checkpoint: at entry {}, {} bytes", id.index, report.checkpoint_bytes)
        }
        None => println!("checkpoint: none"),
    }
    if !report.attachments.is_empty() {
        let bytes: u64 = report.attachments.iter().map(|segment| segment.bytes).sum();
        println!("flash: {} segments, {bytes} bytes", report.attachments.len());
    }
    match report.entries {
        Some(range) => println!(
            "log: entries {} to {}, {} bytes",
            range.start(),
            range.end(),
            report.log_bytes
        ),
        None => println!("log: no entries"),
    }
    Ok(true)
}

pub fn rebuild(dir: &Path, accept_data_loss: bool) -> Result<()> {
    // Read-only first, so that a mistyped path is not created.
    if is_of_cluster(dir)? {
        bail!("{dir:?} holds only part of a cluster's data; use holdfast export --dir instead");
    }
    let found = storage::check(read_only(dir)?)?;
    found.identity.with_context(|| format!("{dir:?} holds no Holdfast data"))?;
    let stored =
        Stored::read(SharedSyncs::over(Arc::new(OsDisk::open(dir)?), false, random_id())?)?
            .context("the directory has just been emptied")?;
    let (membership, me) = (stored.membership()?, stored.identity.node);
    if membership.get(me).is_none() {
        bail!("this node is not a member of a group, so it has no current data to rebuild from");
    }
    let others = Vec::from_iter(membership.members.iter().filter(|member| member.id != me));
    if others.is_empty() {
        bail!("this node is already the only member of its group; just start it");
    }
    let addresses = Vec::from_iter(others.iter().map(|member| member.client_address.as_str()));
    for address in &addresses {
        let Ok(mut client) = client::Client::connect(address, Duration::from_secs(2)) else {
            continue;
        };
        // One that wants a password or TLS does not say who it is.
        let is_member = client.info("consensus").map_or_else(
            |error| error.kind() != ErrorKind::WouldBlock,
            |fields| fields.get("cluster_id") == Some(&stored.identity.cluster.to_string()),
        );
        if is_member {
            bail!(
                "the member at {address} is running; stop every member first, or the group would split in two"
            );
        }
    }
    println!(
        "This member's log ends at entry {}, in term {}.",
        stored.last_position().index,
        stored.last_position().term
    );
    println!("Rebuilding drops these members for good: {}.", addresses.join(", "));
    if !accept_data_loss {
        bail!(
            "nothing was changed; acknowledged writes that this member never received would be lost, \
             so choose the survivor with the highest term and then entry, and pass --accept-data-loss"
        );
    }
    stored.secede(ClusterId(random_id()), Options::new(random_id()))?;
    println!(
        "It is now the only member of a new group. Start it, then join new nodes with empty directories."
    );
    Ok(())
}
