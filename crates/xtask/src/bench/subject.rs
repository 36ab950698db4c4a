//! Servers under measurement, loaded with their data.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::load::{self, Extent};
use super::plan::Setup;
use super::probe::{self, Delays};
use crate::group::Group;
use crate::process::wait_for;
use crate::server::{PATIENCE, Server, demand};

/// The batch size of loads that do not state one.
pub const PIPELINE: usize = 16;

/// Valkey's allocator takes ten seconds to give freed pages back.
const ALLOCATOR_DECAY: Duration = Duration::from_secs(11);

/// Servers are idle once they use at most `IDLE_CPU` in a window.
const IDLE_WINDOW: Duration = Duration::from_millis(100);
const IDLE_CPU: Duration = Duration::from_millis(10);

pub struct Subject {
    pub group: Group,
    /// What the probe saw while the data was loaded.
    pub growth: Option<Delays>,
    items: u64,
    empty_bytes: u64,
    loaded_at: Instant,
    bytes_per_item: Option<f64>,
}

impl Subject {
    pub fn load(mut group: Group, setup: Setup) -> Result<Subject> {
        let leader = group.leader()?;
        let server = &group.nodes[leader];
        // The probe speaks RESP.
        let unprobed = setup.data.filter(|data| data.is_memcached());
        if unprobed.is_none() {
            load::run(server.address, probe::KEYS, PIPELINE, Extent::EveryItem)?;
        }
        let empty_bytes = server.process.resident_bytes()?;
        let mut growth = None;
        if let Some(data) = unprobed {
            load::run(server.address_of("memcached-port")?, data, PIPELINE, Extent::EveryItem)?;
        } else if let Some(data) = setup.data {
            let fill = || load::run(server.address, data, PIPELINE, Extent::EveryItem);
            let filled = probe::during(server.address, fill);
            growth = Some(filled.with_context(|| format!("loading{}", group.log_tails()))?.1);
        }
        let items = setup.data.map_or(0, |data| data.items);
        let loaded_at = Instant::now();
        let mut subject =
            Subject { group, growth, items, empty_bytes, loaded_at, bytes_per_item: None };
        if setup.saved {
            subject.settle()?;
            demand(&mut subject.leader()?.connect()?, &["SAVE"])?;
        }
        Ok(subject)
    }

    pub fn leader(&mut self) -> Result<&mut Server> {
        let leader = self.group.leader()?;
        Ok(&mut self.group.nodes[leader])
    }

    pub fn address(&mut self) -> Result<SocketAddr> {
        Ok(self.leader()?.address)
    }

    /// Of all nodes together.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.group.nodes.iter().map(|node| node.process.cpu_time()).sum()
    }

    /// Waits for background work to end, so that it takes nothing from another server's run.
    pub fn settle(&self) -> Result<()> {
        wait_for("the server to fall idle", PATIENCE, Duration::ZERO, || {
            let before = self.cpu_time()?;
            thread::sleep(IDLE_WINDOW);
            Ok((self.cpu_time()? - before <= IDLE_CPU).then_some(()))
        })
    }

    /// The growth of resident memory since the server was empty, as it was when first asked.
    pub fn bytes_per_item(&mut self) -> Result<f64> {
        if let Some(bytes) = self.bytes_per_item {
            return Ok(bytes);
        }
        thread::sleep(ALLOCATOR_DECAY.saturating_sub(self.loaded_at.elapsed()));
        let grown = self.leader()?.process.resident_bytes()?.saturating_sub(self.empty_bytes);
        Ok(*self.bytes_per_item.insert(grown as f64 / self.items as f64))
    }
}
