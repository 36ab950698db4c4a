//! A live move from Valkey or Redis, through breaks of the link, and the ways back.

use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use client::Frame;

use super::contents::Contents;
use super::writes::Writer;
use super::{POLL, succeed};
use crate::group::Group;
use crate::peers::Peer;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, Server, demand};
use crate::workspace;

/// `name` is what `holdfast export --for` calls the peer.
pub fn run(holdfast: &Launch, peer: &Peer, name: &str, nodes: usize) -> Result<()> {
    let program = peer.program()?;
    // A source sends its file in one of two ways.
    let launch = Launch::valkey(&program)
        .flag("repl-diskless-sync", if nodes == 1 { "yes" } else { "no" })
        .flag("repl-diskless-sync-delay", 0);
    let source = launch.start()?;
    let rights = ["on", ">secret", "+psync", "+replconf", "+info"];
    ask(&source, &[&["ACL", "SETUSER", "mover"], &rights[..]].concat())?;
    let follower = holdfast.clone().flag("masteruser", "mover").flag("primaryauth", "secret");
    let mut group = Group::start(&follower, nodes)?;
    let contents = move_in(&source, &mut group);
    let contents = contents.map_err(|error| anyhow!("{error:#}{}", group.log_tails()))?;

    let (folder, last) = (workspace::scratch()?, &group.nodes[nodes - 1]);
    let (file, port) = (folder.path().join("dump.rdb"), last.address.port().to_string());
    succeed(holdfast.tool().arg("export").arg(&file).args(["--for", name, "--port", &port]))?;
    contents.expect_in(&launch.start_on(&file)?.0, "after an export")?;

    let valkey = crate::peers::VALKEY.program()?;
    let cli = program.with_file_name("redis-cli");
    succeed(Command::new(cli).args(["-p", &port, "--rdb"]).arg(&file))?;
    contents.expect_in(&Launch::valkey(&valkey).start_on(&file)?.0, "after redis-cli --rdb")?;

    ask(&source, &["SAVE"])?;
    contents.expect_in(&holdfast.start_on(&source.dump())?.0, "after an import")?;
    refuses_what_it_cannot_follow(&launch, &mut group)
}

fn move_in(source: &Server, group: &mut Group) -> Result<Contents> {
    let mut writer = Writer::new(source)?;
    writer.write(6000)?;
    let last = group.nodes.len() - 1;
    ask(&group.nodes[last], &["SET", "stale", "value"])?;
    writer.during(|| {
        follow(&group.nodes[last], source)?;
        catch_up(source, group)?;
        ask(source, &["CLIENT", "KILL", "TYPE", "replica"])?;
        catch_up(source, group)?;
        let leader = group.leader()?;
        group.nodes[leader].restart()?;
        catch_up(source, group)
    })?;
    writer.finish()?;
    let syncs = source.connect()?.info("stats")?;
    let (full, partial) = (&syncs["sync_full"], &syncs["sync_partial_ok"]);
    ensure!(full == "1" && partial != "0", "{full} full syncs and {partial} partial ones");
    let contents = Contents::of(source)?;
    catch_up(source, group)?;
    let node = &group.nodes[last];
    let refusal = node.connect()?.call(&["SET", "early", "value"])?;
    ensure!(refusal.to_string().contains("READONLY"), "a write before the cut-over got {refusal}");
    ask(node, &["REPLICAOF", "NO", "ONE"])?;
    ask(node, &["DEL", "absent"])?;
    contents.expect_in(node, "after the move")?;
    Ok(contents)
}

/// Waits until the leader has all that the source has now, and knows that it is not far behind.
fn catch_up(source: &Server, group: &mut Group) -> Result<()> {
    let target: u64 = source.connect()?.info("replication")?["master_repl_offset"].parse()?;
    wait_for("the copy to catch up", PATIENCE, POLL, || {
        let leader = group.leader()?;
        let info = group.nodes[leader].connect()?.info("replication")?;
        let field = |name: &str| info.get(name).map_or("", String::as_str);
        ensure!(field("slave_halted") != "1", "{}", field("master_link_error"));
        let is_there = field("slave_repl_offset").parse().is_ok_and(|offset: u64| offset >= target);
        Ok((is_there && !field("slave_lag_bytes").is_empty()).then_some(()))
    })
}

/// A database that Holdfast lacks must halt it, in the stream and then in a file, and cost no data.
fn refuses_what_it_cannot_follow(source: &Launch, group: &mut Group) -> Result<()> {
    let wide = source.clone().flag("databases", 17).start()?;
    let mut client = wide.connect()?;
    demand(&mut client, &["ACL", "SETUSER", "mover", "on", ">secret", "+@all"])?;
    demand(&mut client, &["SET", "near", "value"])?;
    follow(&group.nodes[0], &wide)?;
    catch_up(&wide, group)?;
    demand(&mut client, &["SELECT", "16"])?;
    demand(&mut client, &["SET", "far", "value"])?;
    let leader = group.leader()?;
    let node = &group.nodes[leader];
    let halts_at = |cause: &str| {
        let reason = wait_for("the link to halt", PATIENCE, POLL, || {
            let mut info = node.connect()?.info("replication")?;
            Ok(info.remove("master_link_error").filter(|_| info["slave_halted"] == "1"))
        })?;
        ensure!(reason.contains(cause), "it halted with: {reason}");
        Ok(())
    };
    halts_at("SELECT failed")?;
    follow(node, &wide)?;
    halts_at("key \"far\"")?;
    ensure!(ask(node, &["REPLICAOF", "NO", "ONE"]).is_err(), "it cut over after a halt");
    ask(node, &["REPLICAOF", "NO", "ONE", "FORCE"])?;
    let keys = ask(node, &["KEYS", "*"])?.to_string();
    ensure!(keys == r#"["near"]"#, "after the halts, it has the keys {keys:.200}");
    Ok(())
}

fn follow(node: &Server, source: &Server) -> Result<()> {
    let (host, port) = (source.address.ip().to_string(), source.address.port().to_string());
    ask(node, &["REPLICAOF", &host, &port]).map(drop)
}

fn ask(server: &Server, words: &[&str]) -> Result<Frame> {
    demand(&mut server.connect()?, words)
}
