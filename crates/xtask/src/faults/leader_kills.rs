//! One connection to a follower counts through many leaders' deaths, and must see only pauses.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use client::Client;

use super::with_clients;
use crate::group::Group;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, demand};

const KILLS: usize = 100;
const IN_FLIGHT: u64 = 32;
const MAX_MEDIAN_PAUSE_MILLIS: u64 = 400;
/// The node that the client is connected to, which is never killed.
const HOME: usize = 1;
const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Progress {
    count: AtomicU64,
    /// The longest time between two replies, since it was last taken.
    pause_millis: AtomicU64,
}

pub fn run(program: &Path) -> Result<String> {
    let mut group = Group::start(&Launch::holdfast(program), 3)?;
    judge(&mut group).map_err(|error| anyhow!("{error:#}{}", group.log_tails()))
}

fn judge(group: &mut Group) -> Result<String> {
    let (home, progress) = (group.nodes[HOME].address, &Progress::default());
    let (_, mut pauses) = with_clients(
        1,
        |_, goes_on| count(home, progress, goes_on),
        |goes_on| (0..KILLS).map(|_| kill(group, progress, goes_on)).collect::<Result<Vec<_>>>(),
    )?;
    let sent = progress.count.load(SeqCst);
    group.demand_count("count", sent)?;
    pauses.sort();
    let (median, worst) = (pauses[KILLS / 2], pauses[KILLS - 1]);
    ensure!(median <= MAX_MEDIAN_PAUSE_MILLIS, "the median pause is {median} ms");
    Ok(format!("no error, exactly {sent}; pauses of median {median} ms, worst {worst} ms"))
}

/// Keeps its pipeline full, so that each kill finds requests at every stage of their way.
fn count(home: SocketAddr, progress: &Progress, goes_on: &dyn Fn() -> bool) -> Result<()> {
    let mut client = Client::connect(home, PATIENCE)?;
    let (mut sent, mut last_reply) = (0, Instant::now());
    for expected in 1.. {
        while sent + 1 < expected + IN_FLIGHT && goes_on() {
            client.queue(&["INCR", "count"]);
            sent += 1;
        }
        if expected > sent {
            break;
        }
        let reply = client.receive().with_context(|| format!("INCR number {expected}"))?;
        ensure!(reply.integer() == Some(expected as i64), "INCR number {expected} gave {reply}");
        let pause = std::mem::replace(&mut last_reply, Instant::now()).elapsed();
        progress.pause_millis.fetch_max(pause.as_millis() as u64, SeqCst);
        progress.count.store(expected, SeqCst);
    }
    Ok(())
}

/// Gives the pause that the client saw.
fn kill(group: &mut Group, progress: &Progress, goes_on: &dyn Fn() -> bool) -> Result<u64> {
    let leader = wait_for("another node to lead", PATIENCE, POLL, || {
        let leader = group.leader()?;
        if leader == HOME {
            // It may be refused for now.
            group.nodes[HOME].connect()?.call(&["HOLDFAST", "TRANSFER"])?;
        }
        Ok((leader != HOME).then_some(leader))
    })?;
    let await_new_replies = || {
        // Those in flight may have been answered already.
        let goal = progress.count.load(SeqCst) + 2 * IN_FLIGHT;
        wait_for("the count to go on", PATIENCE, POLL, || {
            ensure!(goes_on(), "the client has stopped");
            Ok((progress.count.load(SeqCst) > goal).then_some(()))
        })
    };
    await_new_replies()?;
    // The kill must not keep step with the heartbeats.
    sleep(Duration::from_millis(fastrand::u64(50..150)));
    progress.pause_millis.store(0, SeqCst);
    group.nodes[leader].process.ensure_running()?;
    group.nodes[leader].process.kill();
    await_new_replies()?;
    let pause_millis = progress.pause_millis.load(SeqCst);

    group.nodes[leader].respawn()?;
    group.nodes[leader].wait_until_ready()?;
    // A read there is answered once it has caught up.
    let mut client = group.nodes[leader].connect()?;
    demand(&mut client, &["READONLY"])?;
    demand(&mut client, &["GET", "count"])?;
    Ok(pause_millis)
}
