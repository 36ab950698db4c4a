//! Pipelined writes on every node. Each connection counts up a key of its own, so that a write that
//! is lost or doubled shows, in the next reply or in the final value.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use client::{Client, Frame};

use super::{is_refusal, with_clients};
use crate::group::Group;
use crate::server::{PATIENCE, demand};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// Each is an INCR and a SET.
const PAIRS_IN_FLIGHT: u64 = 8;
const FILLER: [u8; 32] = [b'x'; 32];

pub struct Load {
    pub connections: usize,
    /// The SETs go to this many keys, which gives checkpoints their size.
    pub filler_keys: u64,
}

pub struct Tally {
    pub acknowledged_writes: u64,
    pub refused_writes: u64,
    pub broken_connections: usize,
}

/// What one connection knows of its key.
#[derive(Default)]
struct Counter {
    key: String,
    acknowledged: i64,
    /// Increments that were sent and got no reply.
    unknown: i64,
    filled: u64,
    refused: u64,
}

impl Load {
    /// Runs while `main` does, which must leave every node running. Then checks each node's copy.
    pub fn run<T>(
        &self,
        group: &mut Group,
        main: impl FnOnce(&mut Group, &dyn Fn() -> bool) -> Result<T>,
    ) -> Result<(Tally, T)> {
        let addresses = Vec::from_iter(group.nodes.iter().map(|node| node.address));
        let (counters, outcome) = with_clients(
            self.connections,
            |number, goes_on| self.write(number, addresses[number % addresses.len()], goes_on),
            |goes_on| main(group, goes_on),
        )?;
        let counters = Vec::from_iter(counters.into_iter().flatten());
        for node in &group.nodes {
            let mut client = node.connect()?;
            demand(&mut client, &["READONLY"])?;
            for counter in &counters {
                let stored = demand(&mut client, &["GET", &counter.key])?;
                counter.check_final(stored.text().map_or(Ok(0), str::parse)?)?;
            }
        }
        let tally = Tally {
            acknowledged_writes: counters.iter().map(|c| c.acknowledged as u64 + c.filled).sum(),
            refused_writes: counters.iter().map(|counter| counter.refused).sum(),
            broken_connections: counters.iter().filter(|counter| counter.unknown > 0).count(),
        };
        Ok((tally, outcome))
    }

    fn write(
        &self,
        number: usize,
        address: SocketAddr,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Vec<Counter>> {
        let (mut counters, mut rng) = (Vec::new(), fastrand::Rng::with_seed(number as u64));
        while goes_on() {
            let Ok(mut client) = Client::connect(address, PATIENCE) else {
                thread::sleep(RECONNECT_PAUSE);
                continue;
            };
            // Unanswered writes may still land, so the next connection takes a new key.
            let key = format!("counter:{number}:{}", counters.len());
            let mut counter = Counter { key, ..Counter::default() };
            while counter.unknown == 0 && goes_on() {
                for _ in 0..PAIRS_IN_FLIGHT {
                    let key = format!("key:{:012}", rng.u64(..self.filler_keys));
                    client.queue(&[b"SET", key.as_bytes(), &FILLER]);
                    client.queue(&["INCR", &counter.key]);
                    counter.unknown += 1;
                }
                while counter.unknown > 0
                    && let Ok(set) = client.receive()
                    && let Ok(increment) = client.receive()
                {
                    counter.note(&set, &increment)?;
                }
            }
            counters.push(counter);
        }
        Ok(counters)
    }
}

impl Counter {
    fn note(&mut self, set: &Frame, increment: &Frame) -> Result<()> {
        match set {
            _ if set.text() == Some("OK") => self.filled += 1,
            _ if is_refusal(set) => self.refused += 1,
            _ => bail!("SET gave {set}"),
        }
        match increment {
            _ if increment.integer() == Some(self.acknowledged + 1) => self.acknowledged += 1,
            _ if is_refusal(increment) => self.refused += 1,
            _ => bail!("INCR {} gave {increment} after {}", self.key, self.acknowledged),
        }
        self.unknown -= 1;
        Ok(())
    }

    fn check_final(&self, stored: i64) -> Result<()> {
        let Counter { key, acknowledged, unknown, .. } = self;
        ensure!(
            stored >= *acknowledged,
            "writes were lost: {key} is {stored}, after {acknowledged}"
        );
        let most = acknowledged + unknown;
        ensure!(stored <= most, "writes were doubled: {key} is {stored}, and {most} were sent");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_and_doubled_writes_are_noticed() {
        let mut counter = Counter { acknowledged: 5, unknown: 3, ..Counter::default() };
        let passes = [4, 5, 8, 9].map(|stored| counter.check_final(stored).is_ok());
        assert_eq!(passes, [false, true, true, false]);
        let ok = Frame::Status("OK".to_owned());
        let passes = [5, 7, 6].map(|reply| counter.note(&ok, &Frame::Integer(reply)).is_ok());
        assert_eq!(passes, [false, false, true]);
    }
}
