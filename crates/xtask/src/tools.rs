//! The tools that operators point at a server: `redis-cli`'s special modes, and redis_exporter.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::group::Group;
use crate::process::{Process, wait_for};
use crate::server::{Launch, PATIENCE, Server, free_addresses};
use crate::{http, peers, workspace};

const STRINGS: usize = 5000;
const POLL: Duration = Duration::from_millis(20);

/// In a group, they talk to a follower.
pub fn run(holdfast: &Launch, nodes: usize) -> Result<()> {
    let mut group = Group::start(holdfast, nodes)?;
    let follower = (group.leader()? + 1) % nodes;
    command_line(&group.nodes[follower])?;
    exporter(&group.nodes[follower])?;
    group.ensure_running()
}

fn expect(output: &str, parts: &[&str]) -> Result<()> {
    parts.iter().try_for_each(|part| {
        ensure!(output.contains(part), "no {part:?} in:\n{output}");
        Ok(())
    })
}

fn command_line(server: &Server) -> Result<()> {
    let program = peers::VALKEY.program()?.with_file_name("redis-cli");
    let run = |flags: &[&str], input: Stdio| -> Result<String> {
        let mut command = Command::new(&program);
        command.args(["-p", &server.address.port().to_string()]).args(flags).stdin(input);
        let output = command.output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "redis-cli {flags:?} failed:\n{text}");
        Ok(text)
    };
    let (folder, mut requests) = (workspace::scratch()?, Vec::new());
    let strings = (0..STRINGS).map(|number| format!("SET key:{number} {number}"));
    let others = [
        "SET long 0123456789",
        "RPUSH list a b c",
        "HSET hash a 1 b 2",
        "SADD set a",
        "ZADD board 1 a",
        "XADD stream * a 1",
    ];
    for request in strings.chain(others.map(str::to_owned)) {
        wire::encode_request(&mut requests, Vec::from_iter(request.split(' ')));
    }
    let path = folder.path().join("requests");
    fs::write(&path, requests)?;
    expect(&run(&["--pipe"], File::open(path)?.into())?, &["errors: 0, replies: 5006"])?;

    let scanned = run(&["--scan", "--pattern", "key:*"], Stdio::null())?;
    let (mut found, mut stored) =
        (Vec::from_iter(scanned.lines()), Vec::from_iter((0..STRINGS).map(|n| format!("key:{n}"))));
    found.sort_unstable();
    stored.sort_unstable();
    ensure!(
        found == stored,
        "--scan gave {} keys, which are not the {STRINGS} stored",
        found.len()
    );

    let biggest = [
        "Sampled 5006 keys",
        "\"long\" has 10 bytes",
        "\"list\" has 3 items",
        "\"hash\" has 2 fields",
        "\"stream\" has 1 entries",
    ];
    expect(&run(&["--bigkeys"], Stdio::null())?.replace('\'', ""), &biggest)?;
    expect(&run(&["--memkeys"], Stdio::null())?, &["Sampled 5006 keys", "5001 strings with"])
}

fn exporter(server: &Server) -> Result<()> {
    let ([address], folder) = (free_addresses()?, workspace::scratch()?);
    let mut command = Command::new(peers::from_debian("prometheus-redis-exporter")?);
    command.arg(format!("--redis.addr={}", server.address));
    command.args([
        &format!("--web.listen-address={address}"),
        "--check-keys=db0=list",
        "--export-client-list",
    ]);
    let mut exporter = Process::start(&mut command, &[], folder.path().join("output"))?;
    // A follower's own copy may be a moment behind.
    let page = wait_for("the exporter to count every key", PATIENCE, POLL, || {
        exporter.ensure_running()?;
        let page = http::get(address, "/metrics").ok();
        Ok(page.filter(|page| page.contains("redis_db_keys{db=\"db0\"} 5006\n")))
    })?;
    expect(
        &page,
        &[
            "\nredis_up 1\n",
            "\nredis_exporter_last_scrape_error{err=\"\"} 0\n",
            "\nredis_key_size{db=\"db0\",key=\"list\"} 3\n",
            "\nredis_config_maxclients ",
            "\nredis_commands_total{",
            "\nredis_connected_clients ",
            "\nredis_evicted_keys_total 0\n",
            "\nredis_instance_info{",
            "\nredis_latency_percentiles_usec{",
            "\nredis_mem_fragmentation_ratio ",
            "\nredis_memory_used_peak_bytes ",
            "\nredis_pubsub_channels 0\n",
            "\nredis_slowlog_length ",
        ],
    )?;
    let log = exporter.log_tail();
    ensure!(!log.contains("level=error"), "the exporter complained:{log}");
    Ok(())
}
