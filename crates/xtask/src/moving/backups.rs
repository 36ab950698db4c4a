//! A restore to just before a `FLUSHALL`, from a folder and from an S3-compatible store.

use std::path::Path;
use std::process::Command;
use std::time::SystemTime;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::contents::Contents;
use super::seaweed::{self, Seaweed};
use super::writes::Writer;
use super::{POLL, succeed};
use crate::group::Group;
use crate::process::{Process, wait_for};
use crate::server::{Launch, PATIENCE, demand};
use crate::workspace;

/// A node that is alone is archived to both kinds of place. Of a group, a follower is archived.
pub fn run(holdfast: &Launch, nodes: usize) -> Result<()> {
    let store = (nodes == 1).then(Seaweed::start).transpose()?;
    let folder = workspace::scratch()?;
    round_trip(holdfast, nodes, &folder.path().to_string_lossy(), &|| holdfast.tool())?;
    let Some(mut store) = store else { return Ok(()) };
    store.wait_until_ready()?;
    let tool = || {
        let mut tool = holdfast.tool();
        store.admit(&mut tool);
        tool
    };
    round_trip(holdfast, nodes, seaweed::LOCATION, &tool).context("on SeaweedFS")
}

fn round_trip(
    holdfast: &Launch,
    nodes: usize,
    location: &str,
    tool: &dyn Fn() -> Command,
) -> Result<()> {
    // Checkpoints come often, so the archiver must keep the log from being trimmed under it.
    let group = Group::start(&holdfast.clone().flag("checkpoint-log-size", "64kb"), nodes)?;
    let (first, folder) = (&group.nodes[0], workspace::scratch()?);
    let (port, log) =
        (group.nodes[nodes - 1].address.port().to_string(), folder.path().join("log"));
    let mut writer = Writer::new(first)?;
    writer.write(2000)?;
    let mut archiver = writer.during(|| {
        let arguments = ["backup", location, "--follow", "--port", &port];
        let mut archiver = Process::start(tool().args(arguments), &[], log.clone())?;
        wait_for("the base to be stored", PATIENCE, POLL, || {
            archiver.ensure_running()?;
            Ok(fs::read_to_string(&log)?.contains("archiving").then_some(()))
        })?;
        Ok(archiver)
    })?;
    writer.write(2000)?;
    writer.finish()?;
    let contents = Contents::of(first)?;
    let before = format!("{:.3}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64());
    thread::sleep(POLL);
    demand(&mut first.connect()?, &["FLUSHALL"])?;
    demand(&mut first.connect()?, &["SET", "after", "value"])?;
    demand(&mut first.connect()?, &["WAIT", &(nodes - 1).to_string(), "0"])?;
    archiver.stop()?;

    let restore = |more: &[&str]| {
        let prepare = |dir: &Path| {
            succeed(tool().args(["restore", location]).args(more).arg("--dir").arg(dir))
        };
        holdfast.start_after(prepare).map(|(server, _)| server)
    };
    contents.expect_in(&restore(&["--at", &before])?, "after a restore")?;
    let latest = demand(&mut restore(&[])?.connect()?, &["KEYS", "*"])?.to_string();
    ensure!(latest == r#"["after"]"#, "the latest state has the keys {latest:.200}");
    Ok(())
}
