//! Ten times `maxmemory` in incompressible values. One load serves all the rows.
//!
//! Holdfast and Kvrocks run one after the other, under one limit that counts the page cache.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};

use super::load::{self, Answered, Extent};
use super::plan::Figure::{Mebibytes, Multiple, PerSecond, ProbeP99Millis};
use super::plan::Target::{self, OursAtMost, RatioAtLeast, RatioAtMost};
use super::study::{Terms, info_number, report};
use super::subject::PIPELINE;
use super::workload::{Expect, NOISE_BYTES, Workload};
use super::{device, probe};
use crate::cgroup::ControlGroup;
use crate::peers;
use crate::process::wait_for;
use crate::server::{Launch, Server, demand};

const LIMIT_BYTES: u64 = 512 << 20;
const MIB: f64 = (1 << 20) as f64;
/// A scaled-down server still needs this much.
const LEAST_GROUP_BYTES: u64 = 192 << 20;
/// With this many to a batch, far more reads are asked for than [`device::DEPTH`].
const COLD_PIPELINE: usize = 4;
/// How long a server may go on with its own work after a load.
const SETTLING: Duration = Duration::from_secs(300);

struct Bench<'a> {
    terms: &'a Terms<'a>,
    limit_bytes: u64,
    set: Workload,
    get: Workload,
}

pub fn run(terms: &Terms) -> Result<()> {
    let limit_bytes = LIMIT_BYTES / terms.scale_down;
    let items = 10 * limit_bytes / NOISE_BYTES as u64;
    let set = Workload::new("SET key:############ NOISE", items, Expect::Ok);
    let get = Workload::new("GET key:############", items, Expect::Noise);
    let bench = Bench { terms, limit_bytes, set, get };
    let kvrocks = peers::KVROCKS.program()?;
    let group_bytes = (limit_bytes * 5 / 4).max(LEAST_GROUP_BYTES);
    let group = ControlGroup::with_memory(group_bytes)?;
    let confined = |launch: Launch| launch.pinned(&terms.cores[..1]).within(group.members());
    eprintln!("{}; each server has {} MiB", peers::version(&kvrocks)?, group_bytes >> 20);

    let kvrocks = confined(Launch::kvrocks(&kvrocks, group_bytes >> 20));
    let peer_rate = bench.skewed_rate(&bench.load(&kvrocks)?).context("Kvrocks")?;
    let span = terms.duration * terms.rounds as u32;
    let device_rate = device::reads_per_second((2 * limit_bytes) >> 20, terms.cores, span)?;

    let holdfast = confined(Launch::holdfast(terms.holdfast)).flag("threads", 1);
    let holdfast = holdfast.flag("maxmemory", limit_bytes).flag("flash-size", 20 * limit_bytes);
    let mut server = bench.load(&holdfast)?;
    let rows = bench.rows(&mut server, peer_rate, device_rate);
    rows.with_context(|| format!("a run failed{}", server.process.log_tail()))
}

impl Bench<'_> {
    fn rows(&self, server: &mut Server, peer_rate: f64, device_rate: f64) -> Result<()> {
        let (rate, peer) = (self.skewed_rate(server)?, (peer_rate, "Kvrocks"));
        report("flash: GET/s at Zipf 0.99", PerSecond, rate, peer, RatioAtLeast(1.5));
        self.cold_reads(server, device_rate)?;
        self.hot_reads(server)?;
        self.overwrites(server)?;
        self.restart(server)
    }

    fn load(&self, launch: &Launch) -> Result<Server> {
        let (server, start) = (launch.start()?, Instant::now());
        let loaded = load::run(server.address, self.set, PIPELINE, Extent::EveryItem);
        loaded.with_context(|| format!("loading{}", server.process.log_tail()))?;
        eprintln!("loaded {} values in {:.0?}", self.set.items, start.elapsed());
        settle(&server)?;
        Ok(server)
    }

    fn timed(&self, server: &Server, workload: Workload, pipeline: usize) -> Result<Answered> {
        let end = Instant::now() + self.terms.duration;
        load::run(server.address, workload, pipeline, Extent::While(&|| Instant::now() < end))
    }

    fn skewed_rate(&self, server: &Server) -> Result<f64> {
        let skewed = self.get.skewed();
        load::run(server.address, skewed, PIPELINE, Extent::Count(skewed.items / 4))?;
        self.terms.median(|| {
            let Answered { requests, elapsed } = self.timed(server, skewed, PIPELINE)?;
            Ok(requests as f64 / elapsed.as_secs_f64())
        })
    }

    /// Nearly a tenth of uniform reads find their value in memory, and are not counted in the rate.
    fn cold_reads(&self, server: &Server, device_rate: f64) -> Result<()> {
        let mut client = server.connect()?;
        let mut reads = || info_number(&mut client, "flash", "flash_reads");
        let (first_read, first_byte, mut gets) = (reads()?, server.process.io("read_bytes")?, 0.0);
        let rate = self.terms.median(|| {
            let before = reads()?;
            let Answered { requests, elapsed } = self.timed(server, self.get, COLD_PIPELINE)?;
            gets += requests as f64;
            Ok((reads()? - before).min(requests as f64) / elapsed.as_secs_f64())
        })?;
        let (reads, bytes) = (reads()? - first_read, server.process.io("read_bytes")? - first_byte);
        let device = (device_rate, "the device");
        report("flash: cold GET/s", PerSecond, rate, device, RatioAtLeast(0.5));
        report(
            "flash: device reads for uniform GETs",
            Multiple,
            reads / gets,
            (1.0, "GETs"),
            OursAtMost(1.0),
        );
        let each = bytes as f64 / reads / NOISE_BYTES as f64;
        report("flash: bytes of a device read", Multiple, each, (1.0, "its value"), Target::None);
        Ok(())
    }

    fn hot_reads(&self, server: &Server) -> Result<()> {
        let resident = self.get.over(self.get.items / 1000);
        load::run(server.address, probe::KEYS, PIPELINE, Extent::EveryItem)?;
        load::run(server.address, resident, PIPELINE, Extent::Count(10 * resident.items))?;
        let p99_beside = |workload| {
            self.terms.median(|| {
                let (_, delays) =
                    probe::during(server.address, || self.timed(server, workload, 1))?;
                Ok(delays.quantile_millis(0.99))
            })
        };
        let (in_memory, cold) = (p99_beside(resident)?, p99_beside(self.get)?);
        let (peer, target) = ((in_memory, "all in memory"), Target::RatioOrOursAtMost(3.0, 2.0));
        report("flash: p99 of hot GETs beside cold ones", ProbeP99Millis, cold, peer, target);
        Ok(())
    }

    /// The first part only gives the cleaner its steady work.
    fn overwrites(&self, server: &Server) -> Result<()> {
        const PARTS: u64 = 8;
        let mut client = server.connect()?;
        let mut flash = |field| info_number(&mut client, "flash", field);
        let overwrite = |count| load::run(server.address, self.set, PIPELINE, Extent::Count(count));
        overwrite(self.set.items * 3 / 5)?;
        let (flash_before, all_before) =
            (flash("flash_written_bytes")?, server.process.io("write_bytes")?);
        let (mut stored_bytes, mut most_used_bytes) = (0.0, 0.0f64);
        for _ in 0..PARTS {
            stored_bytes +=
                (overwrite(self.set.items * 2 / 5 / PARTS)?.requests as usize * NOISE_BYTES) as f64;
            most_used_bytes = most_used_bytes.max(flash("flash_used_bytes")?);
        }
        let written = (flash("flash_written_bytes")? - flash_before) / MIB;
        let all = (server.process.io("write_bytes")? - all_before) as f64 / MIB;
        let (stored, live) = ((stored_bytes / MIB, "stored"), (self.stored_mib(), "live values"));
        report("flash: written in steady overwrites", Mebibytes, written, stored, RatioAtMost(3.0));
        report("flash: the same, with log and checkpoints", Mebibytes, all, stored, Target::None);
        report("flash: most space used", Mebibytes, most_used_bytes / MIB, live, RatioAtMost(1.5));
        Ok(())
    }

    fn restart(&self, server: &mut Server) -> Result<()> {
        let keys = |server: &Server| demand(&mut server.connect()?, &["DBSIZE"]);
        let (before, first_peak_bytes) = (keys(server)?, server.process.peak_resident_bytes()?);
        server.process.kill();
        forget_cached(server.folder())?;
        let elapsed = server.restart()?;
        let [from_device, asked] = [server.process.io("read_bytes")?, server.process.io("rchar")?];
        let after = keys(server)?;
        anyhow::ensure!(after == before, "{before} keys before the restart, and {after} after it");
        eprintln!("restarted in {elapsed:.2?}");
        let stored = (self.stored_mib(), "stored");
        for (name, bytes, target) in [
            ("flash: read at a restart", from_device, RatioAtMost(0.1)),
            // The log is checked before it is replayed.
            ("flash: the same, with what is read again from the page cache", asked, Target::None),
        ] {
            report(name, Mebibytes, bytes as f64 / MIB, stored, target);
        }

        load::run(server.address, self.get, PIPELINE, Extent::Count(self.get.items / 8))?;
        let peak = first_peak_bytes.max(server.process.peak_resident_bytes()?) as f64 / MIB;
        let limit = (self.limit_bytes as f64 / MIB, "the limit");
        report(
            "flash: peak resident memory, through all that",
            Mebibytes,
            peak,
            limit,
            RatioAtMost(1.25),
        );
        Ok(())
    }

    fn stored_mib(&self) -> f64 {
        self.set.items as f64 * NOISE_BYTES as f64 / MIB
    }
}

/// Waits for compaction or cleaning to end.
fn settle(server: &Server) -> Result<()> {
    const WINDOW: Duration = Duration::from_secs(1);
    wait_for("the server to fall idle", SETTLING, Duration::ZERO, || {
        let before = server.process.cpu_time()?;
        thread::sleep(WINDOW);
        Ok((server.process.cpu_time()? - before <= WINDOW / 20).then_some(()))
    })
}

/// Takes the files under `folder` out of the page cache.
fn forget_cached(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            forget_cached(&path)?;
        } else if path.is_file() {
            let file = fs::File::open(&path)?;
            file.sync_data()?;
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
    }
    Ok(())
}
