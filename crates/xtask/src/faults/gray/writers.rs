//! Connections that each write one key again and again, and note when.

use std::net::SocketAddr;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use client::Client;

use super::etcd::Gateway;
use super::trio::{Contender, Trio};
use crate::faults::with_clients;
use crate::server::demand;

/// A write that takes longer has failed, and is followed by another on a new connection.
const TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What one connection did.
#[derive(Default)]
struct Writer {
    /// From sending to success.
    writes: Vec<Range<Instant>>,
    failures: u64,
}

pub struct Writes(Vec<Writer>);

/// Of the writes that succeeded within some time.
pub struct Pace {
    pub per_second: f64,
    pub p99: Duration,
}

/// Has one connection to each of `nodes` write for as long as `main` takes.
pub fn write_during<T>(
    contender: Contender<'_>,
    trio: &Trio,
    nodes: &[usize],
    main: impl FnOnce() -> Result<T>,
) -> Result<(Writes, T)> {
    let addresses = Vec::from_iter(nodes.iter().map(|&node| trio.address(node)));
    let client = |number: usize, goes_on: &dyn Fn() -> bool| {
        let mut writer = Writer::default();
        while writer.use_connection(contender, addresses[number], goes_on).is_err() && goes_on() {
            writer.failures += 1;
            sleep(RETRY_PAUSE);
        }
        Ok(writer)
    };
    let (writers, outcome) = with_clients(nodes.len(), client, |_| main())?;
    Ok((Writes(writers), outcome))
}

/// Lets the time pass, and says when that was.
pub fn watch_for(span: Duration) -> Range<Instant> {
    let start = Instant::now();
    sleep(span);
    start..Instant::now()
}

impl Writer {
    fn use_connection(
        &mut self,
        contender: Contender<'_>,
        address: SocketAddr,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut write: Box<dyn FnMut() -> Result<()>> = match contender {
            Contender::Holdfast(_) => {
                let mut client = Client::connect(address, TIMEOUT)?;
                Box::new(move || demand(&mut client, &["SET", "key", "value"]).map(drop))
            }
            Contender::Etcd(_) => {
                let mut gateway = Gateway::connect(address, TIMEOUT)?;
                Box::new(move || gateway.put())
            }
        };
        while goes_on() {
            let sent = Instant::now();
            write()?;
            self.writes.push(sent..Instant::now());
        }
        Ok(())
    }
}

impl Writes {
    pub fn failures(&self) -> u64 {
        self.0.iter().map(|writer| writer.failures).sum()
    }

    pub fn pace(&self, window: &Range<Instant>) -> Pace {
        let all = self.0.iter().flat_map(|writer| &writer.writes);
        let within = all.filter(|write| window.contains(&write.end));
        let mut times = Vec::from_iter(within.map(|write| write.end - write.start));
        times.sort();
        let length = window.end - window.start;
        let p99 = times.get(times.len() * 99 / 100).copied().unwrap_or(length);
        Pace { per_second: times.len() as f64 / length.as_secs_f64(), p99 }
    }

    /// The longest that any connection went without a success, within the window.
    pub fn longest_pause(&self, window: &Range<Instant>) -> Duration {
        let pauses = self.0.iter().flat_map(|writer| {
            let ends = writer.writes.iter().map(|write| write.end);
            let ends = ends.filter(|end| window.contains(end)).chain([window.end]);
            ends.scan(window.start, |last, end| Some(end - std::mem::replace(last, end)))
        });
        pauses.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_never_resumes_pauses_to_the_end() {
        let start = Instant::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let writer = |ends: &[u64]| Writer {
            writes: ends.iter().map(|&end| at(end - 1)..at(end)).collect(),
            failures: 0,
        };
        let (writes, window) =
            (Writes(vec![writer(&[3, 6, 9]), writer(&[1, 4, 12])]), at(2)..at(10));
        assert_eq!(writes.longest_pause(&window), Duration::from_secs(6));
        assert_eq!(writes.pace(&window).per_second, 0.5);
    }
}
