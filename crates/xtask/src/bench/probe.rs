//! An open-loop latency probe: a GET is due at a fixed rate, answered or not, and its delay counts
//! from when it was due. A stall thus counts once for every request that it holds up.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use client::{Client, Frame};

use super::workload::{Expect, Requests, Workload};
use crate::server::PATIENCE;

const INTERVAL: Duration = Duration::from_micros(500);

/// The probe's own keys, which no load writes.
pub const KEYS: Workload = Workload::new("SET probe:########## VALUE", 1000, Expect::Ok);
const READS: Workload = Workload::new("GET probe:##########", KEYS.items, Expect::Value);

/// Delays, in order and at least one.
pub struct Delays(Vec<Duration>);

impl Delays {
    pub fn quantile_millis(&self, quantile: f64) -> f64 {
        let rank = (self.0.len() as f64 * quantile).ceil() as usize;
        self.0[rank.max(1) - 1].as_secs_f64() * 1e3
    }
}

/// Probes the server for as long as `work` takes.
pub fn during<T>(address: SocketAddr, work: impl FnOnce() -> Result<T>) -> Result<(T, Delays)> {
    let mut client = Client::connect(address, PATIENCE)?;
    let stream = client.stream().try_clone()?;
    let done = AtomicBool::new(false);
    let start = Instant::now();
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(stream, start, &done));
        let receiver = scope.spawn(|| receive(client, start));
        let outcome = work();
        done.store(true, Ordering::Relaxed);
        let sent = sender.join().expect("the sender does not panic");
        let delays = receiver.join().expect("the receiver does not panic");
        Ok((outcome?, delays.and_then(|delays| sent.map(|()| delays)).context("the probe")?))
    })
}

fn send(mut stream: TcpStream, start: Instant, done: &AtomicBool) -> Result<()> {
    let mut requests = Requests::new(READS, "", 1);
    let mut rng = fastrand::Rng::new();
    let mut due = start;
    while !done.load(Ordering::Relaxed) {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        stream.write_all(requests.batch(1, &mut rng, |rng| rng.u64(..READS.items)))?;
        due += INTERVAL;
    }
    // Its PONG tells the receiver that no more replies follow.
    Ok(stream.write_all(b"*1\r\n$4\r\nPING\r\n")?)
}

fn receive(mut client: Client, start: Instant) -> Result<Delays> {
    let mut delays = Vec::new();
    loop {
        match client.receive()? {
            Frame::Bulk(_) => delays.push((start + INTERVAL * delays.len() as u32).elapsed()),
            Frame::Status(status) if status == "PONG" => break,
            other => bail!("expected a value, got {other}"),
        }
    }
    ensure!(!delays.is_empty(), "the run ended before the first request");
    delays.sort_unstable();
    Ok(Delays(delays))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_the_least_delay_that_covers_its_share() {
        let delays = Delays((1..=200).map(Duration::from_secs).collect());
        assert_eq!(delays.quantile_millis(0.99), 198_000.0);
        assert_eq!(delays.quantile_millis(1.0), 200_000.0);
    }
}
