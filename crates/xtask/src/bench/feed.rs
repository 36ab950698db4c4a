//! How long after a write's reply a reader of the change feed has it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use client::{Client, Frame};

use super::plan::{Figure, Target};
use super::study::{Terms, report};
use crate::server::{Launch, PATIENCE, demand};

const BACKLOG_BYTES: u64 = 1 << 30;
const VALUE_BYTES: usize = 1000;
const BATCH: u64 = 1000;
const WRITE_PAUSE: Duration = Duration::from_micros(500);

pub fn run(terms: &Terms) -> Result<()> {
    let launch = Launch::holdfast(terms.holdfast).flag("threads", 1).flag("changes-budget", "4gb");
    let server = launch.start()?;
    let mut client = server.connect()?;
    let behind = text(&demand(&mut client, &["CHANGES", "CREATE", "laggard"])?)?;
    let (value, backlog_bytes) = ("v".repeat(VALUE_BYTES), BACKLOG_BYTES / terms.scale_down);
    for _ in 0..backlog_bytes.div_ceil(BATCH * VALUE_BYTES as u64) {
        (0..BATCH).for_each(|number| client.queue(&["SET", &format!("old:{number}"), &value]));
        for _ in 0..BATCH {
            ensure!(client.receive()?.text() == Some("OK"), "a write was refused");
        }
    }
    demand(&mut client, &["SAVE"])?;

    let delay = || terms.median(|| p99_millis(server.address, terms.duration));
    let (alone, is_over) = (delay()?, AtomicBool::new(false));
    let (beside, read) = thread::scope(|scope| {
        let laggard = scope.spawn(|| lag(server.connect()?, &behind, &is_over));
        let beside = delay();
        is_over.store(true, Relaxed);
        (beside, laggard.join().expect("the laggard does not panic"))
    });
    let name = format!(
        "Feed delay beyond commit, p99, beside a reader {} MiB behind ({:.0} changes/s)",
        backlog_bytes >> 20,
        read?
    );
    report(&name, Figure::ProbeP99Millis, beside?, (alone, "no laggard"), Target::OursAtMost(5.0));
    Ok(())
}

/// Reads the backlog as fast as it can, and again if it gets through. Gives its changes a second.
fn lag(mut client: Client, first: &str, is_over: &AtomicBool) -> Result<f64> {
    let (began, mut cursor, mut changes) = (Instant::now(), first.to_owned(), 0);
    while !is_over.load(Relaxed) {
        let (next, count) = read(&mut client, &cursor, "old:*")?;
        changes += count;
        cursor = if count == 0 { first.to_owned() } else { next };
    }
    ensure!(changes > 0, "the laggard read nothing");
    Ok(changes as f64 / began.elapsed().as_secs_f64())
}

/// A write's reply is what tells that it has committed. A change that comes before it has no delay.
fn p99_millis(address: SocketAddr, duration: Duration) -> Result<f64> {
    let [mut writer, mut reader] =
        [Client::connect(address, PATIENCE)?, Client::connect(address, PATIENCE)?];
    let (mut cursor, _) = read(&mut reader, "now", "new")?;
    let is_written = AtomicBool::new(false);
    let follow = || {
        let mut arrivals = Vec::new();
        loop {
            let is_last = is_written.load(Relaxed);
            let (next, count) = read(&mut reader, &cursor, "new")?;
            arrivals.resize(arrivals.len() + count, Instant::now());
            cursor = next;
            if is_last && count == 0 {
                return anyhow::Ok(arrivals);
            }
        }
    };
    let (replies, arrivals) = thread::scope(|scope| {
        let (follower, began) = (scope.spawn(follow), Instant::now());
        let writes = std::iter::from_fn(|| {
            thread::sleep(WRITE_PAUSE);
            (began.elapsed() < duration)
                .then(|| demand(&mut writer, &["SET", "new", "v"]).map(|_| Instant::now()))
        });
        let replies = writes.collect::<Result<Vec<_>>>();
        is_written.store(true, Relaxed);
        (replies, follower.join().expect("the reader does not panic"))
    });
    let (replies, arrivals) = (replies?, arrivals?);
    let (written, seen) = (replies.len(), arrivals.len());
    ensure!(written == seen && seen > 0, "{written} writes made {seen} changes");
    let mut delays =
        Vec::from_iter(arrivals.iter().zip(replies).map(|(seen, reply)| *seen - reply));
    delays.sort_unstable();
    Ok(delays[(delays.len() * 99).div_ceil(100) - 1].as_secs_f64() * 1e3)
}

/// Gives the next cursor, and the number of changes.
fn read(client: &mut Client, cursor: &str, pattern: &str) -> Result<(String, usize)> {
    let page = demand(client, &["CHANGES", "READ", cursor, "MATCH", pattern, "BLOCK", "100"])?;
    let Some([next, Frame::Array(changes), _]) = page.items() else { bail!("{page} is no page") };
    Ok((text(next)?, changes.len()))
}

fn text(frame: &Frame) -> Result<String> {
    frame.text().map(str::to_owned).with_context(|| format!("{frame} is no cursor"))
}
