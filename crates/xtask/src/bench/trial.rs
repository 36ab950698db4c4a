//! How each kind of trial is run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use client::{Client, Frame};

use super::big_work;
use super::contention;
use super::load::{self, Answered, Extent};
use super::plan::{Figure, Trial};
use super::probe::{self, Delays};
use super::subject::{PIPELINE, Subject};
use super::workload::Workload;
use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, Server, demand};

/// How long the load runs before a checkpoint, so that its buffers count in the memory before.
const WARM_UP: Duration = Duration::from_millis(500);
const MEMORY_POLL: Duration = Duration::from_millis(20);

/// Every figure that one run gave.
pub type Sample = Vec<(Figure, f64)>;

pub fn run(trial: Trial, subject: &mut Subject, duration: Duration) -> Result<Sample> {
    let address = match trial {
        Trial::Timed(workload, _) if workload.is_memcached() => {
            subject.leader()?.address_of("memcached-port")?
        }
        _ => subject.address()?,
    };
    let timed = |workload, pipeline| {
        let end = Instant::now() + duration;
        load::run(address, workload, pipeline, Extent::While(&|| Instant::now() < end))
    };
    match trial {
        Trial::Timed(workload, pipeline) => throughput(subject, || timed(workload, pipeline)),
        Trial::Probed(workload, pipeline) => {
            let (answered, delays) = probe::during(address, || timed(workload, pipeline))?;
            subject.settle()?;
            Ok([vec![per_second(&answered)], latency(&delays)].concat())
        }
        Trial::Counted(workload, count) => {
            throughput(subject, || load::run(address, workload, PIPELINE, Extent::Count(count)))
        }
        Trial::Growth => Ok(latency(subject.growth.as_ref().context("no data was loaded")?)),
        Trial::Footprint => Ok(vec![(Figure::BytesPerItem, subject.bytes_per_item()?)]),
        Trial::Beside(command) => big_work::beside(command, subject, duration),
        Trial::MassExpiry(data) => big_work::mass_expiry(data, subject, duration),
        Trial::ProbedCheckpoint => big_work::checkpoint(subject, duration),
        Trial::Overload(workload) => contention::overload(subject, workload, duration),
        Trial::Tenants(workload) => contention::tenants(subject, workload, duration),
        Trial::Restart => restart(subject),
        Trial::Import(_) => bail!("an import needs a second server"),
        Trial::Checkpoint(workload) => checkpoint(subject.leader()?, workload),
    }
}

fn throughput(subject: &Subject, load: impl FnOnce() -> Result<Answered>) -> Result<Sample> {
    let before = subject.cpu_time()?;
    let answered = load()?;
    // Work that the server put off, such as a checkpoint, is part of the cost.
    subject.settle()?;
    let cpu_seconds = (subject.cpu_time()? - before).as_secs_f64();
    ensure!(cpu_seconds > 0.0, "the run was too short to measure CPU time");
    let per_cpu_second = answered.requests as f64 / cpu_seconds;
    Ok(vec![
        per_second(&answered),
        (Figure::PerCpuSecond, per_cpu_second),
        (Figure::CpuNanosEach, 1e9 / per_cpu_second),
    ])
}

fn per_second(answered: &Answered) -> (Figure, f64) {
    (Figure::PerSecond, answered.requests as f64 / answered.elapsed.as_secs_f64())
}

pub fn latency(delays: &Delays) -> Sample {
    vec![
        (Figure::ProbeP99Millis, delays.quantile_millis(0.99)),
        (Figure::ProbeWorstMillis, delays.quantile_millis(1.0)),
    ]
}

fn restart(subject: &mut Subject) -> Result<Sample> {
    let server = subject.leader()?;
    let keys = |server: &Server| demand(&mut server.connect()?, &["DBSIZE"]);
    let before = keys(server)?;
    let elapsed = server.restart()?;
    let after = keys(server)?;
    ensure!(after == before, "{before} keys before the restart, and {after} after it");
    subject.settle()?;
    Ok(vec![(Figure::Seconds, elapsed.as_secs_f64())])
}

pub fn import(importer: &Launch, source: &Server) -> Result<Sample> {
    let keys = |server: &Server| demand(&mut server.connect()?, &["DBSIZE"]);
    let (server, elapsed) = importer.start_on(&source.dump())?;
    let (saved, imported) = (keys(source)?, keys(&server)?);
    ensure!(imported == saved, "{saved} keys were saved, and {imported} imported");
    Ok(vec![(Figure::Seconds, elapsed.as_secs_f64())])
}

fn checkpoint(server: &Server, workload: Workload) -> Result<Sample> {
    let running = AtomicBool::new(true);
    let (address, is_running) = (server.address, || running.load(Ordering::Relaxed));
    thread::scope(|scope| {
        let load =
            scope.spawn(|| load::run(address, workload, PIPELINE, Extent::While(&is_running)));
        thread::sleep(WARM_UP);
        let growth = peak_over_before(server);
        running.store(false, Ordering::Relaxed);
        load.join().expect("the load does not panic")?;
        Ok(vec![(Figure::PeakOverBefore, growth?)])
    })
}

fn peak_over_before(server: &Server) -> Result<f64> {
    let mut client = server.connect()?;
    // The least of the readings, as an automatic checkpoint may be swelling the later ones.
    let mut before = u64::MAX;
    wait_for("BGSAVE to be accepted", PATIENCE, MEMORY_POLL, || {
        before = before.min(server.process.resident_bytes()?);
        match client.call(&["BGSAVE"])? {
            Frame::Error(error) if error.contains("in progress") => Ok(None),
            Frame::Error(error) => bail!("BGSAVE: {error}"),
            _ => Ok(Some(())),
        }
    })?;
    let mut peak = before;
    wait_for("BGSAVE to end", PATIENCE, MEMORY_POLL, || {
        peak = peak.max(server.process.resident_bytes()?);
        Ok((persistence(&mut client, "rdb_bgsave_in_progress")? == "0").then_some(()))
    })?;
    ensure!(persistence(&mut client, "rdb_last_bgsave_status")? == "ok", "BGSAVE failed");
    Ok(peak as f64 / before as f64)
}

fn persistence(client: &mut Client, field: &str) -> Result<String> {
    let value = client.info("persistence")?.remove(field);
    value.with_context(|| format!("INFO persistence has no {field}"))
}
