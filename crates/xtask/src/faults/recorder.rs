//! Pipelining clients that write down what they send and see.

use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use client::Client;
use history::{History, Op, Workload};

use super::is_refusal;

/// Longer than a pause, so that a paused node's replies are seen.
const TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
const MAX_PIPELINE: usize = 6;
/// Keeps a history small enough to hold and to judge.
const MAX_THINKING_MICROS: u64 = 8000;

pub struct Recorder {
    started: Instant,
    shared: Mutex<(History, Workload)>,
}

impl Recorder {
    pub fn new(seed: u64) -> Recorder {
        Recorder {
            started: Instant::now(),
            shared: Mutex::new((History::new(), Workload::new(seed))),
        }
    }

    /// One client, which reconnects whenever its link fails.
    pub fn drive(
        &self,
        number: u64,
        address: SocketAddr,
        is_readonly: bool,
        goes_on: &dyn Fn() -> bool,
    ) {
        let (mut link, mut rng) = (None, fastrand::Rng::with_seed(number));
        while goes_on() {
            let Some(mut client) = link.take().or_else(|| connect(address, is_readonly)) else {
                sleep(RECONNECT_PAUSE);
                continue;
            };
            // A write waits for a leader, so a READONLY client often sends reads alone: those are
            // what a node that is cut off might answer wrongly.
            let only_reads = is_readonly && rng.u8(..4) > 0;
            let ops = std::iter::repeat_with(|| self.lock().1.next_op())
                .filter(|op| !only_reads || op.is_read_only());
            let ops = Vec::from_iter(ops.take(rng.usize(1..=MAX_PIPELINE)));
            link = self.exchange(number, &mut client, &ops).map(|_| client);
            sleep(Duration::from_micros(rng.u64(..MAX_THINKING_MICROS)));
        }
    }

    /// Reads every key through each of `clients`, which must all answer, and gives the history.
    pub fn finish(self, first_number: u64, clients: Vec<Client>) -> Result<History> {
        let reads = self.lock().1.final_reads();
        for (number, mut client) in (first_number..).zip(clients) {
            for ops in reads.chunks(256) {
                let answered = self.exchange(number, &mut client, ops);
                ensure!(
                    answered == Some(ops.len()),
                    "a node fails reads after the faults are over"
                );
            }
        }
        Ok(std::mem::take(&mut self.lock().0))
    }

    /// Gives how many were answered and not refused, or none if the link failed.
    fn exchange(&self, number: u64, client: &mut Client, ops: &[Op]) -> Option<usize> {
        let ids = Vec::from_iter(ops.iter().map(|op| {
            client.queue(&op.words());
            self.lock().0.invoke(number, op.clone(), self.micros())
        }));
        let mut answered = 0;
        for id in ids {
            let reply = client.receive().ok()?;
            let (time, history) = (self.micros(), &mut self.lock().0);
            if is_refusal(&reply) {
                history.refuse(id, time);
            } else {
                history.complete(id, reply, time);
                answered += 1;
            }
        }
        Some(answered)
    }

    fn micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    fn lock(&self) -> MutexGuard<'_, (History, Workload)> {
        self.shared.lock().expect("no client panics")
    }
}

pub fn connect(address: SocketAddr, is_readonly: bool) -> Option<Client> {
    let mut client = Client::connect(address, TIMEOUT).ok()?;
    let mode = if is_readonly { "READONLY" } else { "READWRITE" };
    (client.call(&[mode]).ok()?.text() == Some("OK")).then_some(client)
}
