//! Trials of small requests beside big work.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use client::Frame;

use super::load::{self, Extent};
use super::plan::{BigCommand, Figure};
use super::subject::{PIPELINE, Subject};
use super::trial::{Sample, latency};
use super::workload::Workload;
use super::{probe, table};
use crate::process::wait_for;
use crate::server::{PATIENCE, demand};

/// A loop runs a big command at least this often.
const LEAST_RUNS: usize = 3;
/// Keys that are to expire together must all be loaded within this time.
const LOADING_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

/// Times the command alone, and then probes beside a loop of it.
pub fn beside(command: BigCommand, subject: &mut Subject, duration: Duration) -> Result<Sample> {
    let (address, mut client) = (subject.address()?, subject.leader()?.connect()?);
    for &data in command.needs {
        let key = data.template.split(' ').nth(1).unwrap_or_default();
        if demand(&mut client, &["EXISTS", key])? == Frame::Integer(0) {
            load::run(address, data, PIPELINE, Extent::EveryItem)?;
        }
    }
    subject.settle()?;
    let mut reader = Reader::connect(address)?;
    let alone = (0..LEAST_RUNS).map(|_| reader.time(command)).collect::<Result<_>>()?;
    let ((), delays) = probe::during(address, || {
        let start = Instant::now();
        let mut runs = (0..).take_while(|&run| run < LEAST_RUNS || start.elapsed() < duration);
        runs.try_for_each(|_| reader.time(command).map(drop))
    })?;
    subject.settle()?;
    Ok([latency(&delays), vec![(Figure::Millis, table::median(alone))]].concat())
}

/// Probes from the deadline of all the keys of `data` until they are gone.
pub fn mass_expiry(data: Workload, subject: &mut Subject, duration: Duration) -> Result<Sample> {
    let (address, mut client) = (subject.address()?, subject.leader()?.connect()?);
    let (quiet, keys) = (quiet(address, duration)?, demand(&mut client, &["DBSIZE"])?);
    let deadline = SystemTime::now() + LOADING_TIME;
    let millis = deadline.duration_since(SystemTime::UNIX_EPOCH)?.as_millis();
    let template = format!("{} PXAT {millis}", data.template).leak();
    load::run(address, Workload { template, ..data }, PIPELINE, Extent::EveryItem)?;
    let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
    ensure!(!left.is_zero(), "the keys took more than {LOADING_TIME:?} to load");
    thread::sleep(left);
    let ((), delays) = probe::during(address, || {
        wait_for("the keys to expire", PATIENCE, POLL, || {
            Ok((demand(&mut client, &["DBSIZE"])? == keys).then_some(()))
        })
    })?;
    subject.settle()?;
    Ok([latency(&delays), vec![quiet]].concat())
}

pub fn checkpoint(subject: &mut Subject, duration: Duration) -> Result<Sample> {
    let (address, mut client) = (subject.address()?, subject.leader()?.connect()?);
    let quiet = quiet(address, duration)?;
    // With nothing new, there would be nothing to save.
    load::run(address, probe::KEYS, PIPELINE, Extent::EveryItem)?;
    let (_, delays) = probe::during(address, || demand(&mut client, &["SAVE"]))?;
    subject.settle()?;
    Ok([latency(&delays), vec![quiet]].concat())
}

fn quiet(address: SocketAddr, duration: Duration) -> Result<(Figure, f64)> {
    let ((), delays) = probe::during(address, || {
        thread::sleep(duration);
        Ok(())
    })?;
    Ok((Figure::QuietP99Millis, delays.quantile_millis(0.99)))
}

/// Takes replies without parsing them, so that it is never the bottleneck.
struct Reader {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Reader {
    fn connect(address: SocketAddr) -> Result<Reader> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Reader { stream, buffer: vec![0; 1 << 20] })
    }

    /// The milliseconds until the whole reply has arrived, which the reply to a PING shows.
    fn time(&mut self, BigCommand { request, least_count, .. }: BigCommand) -> Result<f64> {
        const END: &[u8] = b"+PONG\r\n";
        let (start, mut head, mut tail) = (Instant::now(), Vec::new(), Vec::new());
        self.stream.write_all(format!("{request}\r\nPING\r\n").as_bytes())?;
        while !tail.ends_with(END) {
            let count = self.stream.read(&mut self.buffer)?;
            ensure!(count > 0, "the server closed the connection");
            head.extend(self.buffer[..count].iter().take(64 - head.len()));
            tail.drain(..tail.len().saturating_sub(END.len()));
            tail.extend(&self.buffer[count.saturating_sub(END.len())..count]);
        }
        let head = String::from_utf8_lossy(&head);
        let line = head.lines().next().unwrap_or_default();
        let count = line.get(1..).and_then(|number| number.parse::<u64>().ok());
        ensure!(count >= Some(least_count), "{request} gave {line}");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}
