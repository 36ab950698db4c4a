//! The load generator: one thread, and many connections that each keep a batch in flight.

use std::io::{ErrorKind, Read, Write};
use std::net::{self, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use client::Client;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::workload::{Replies, Requests, Workload};
use crate::server::{PATIENCE, demand};

pub const CLIENTS: usize = 50;

/// Which requests are sent.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// One for each item, in order.
    EveryItem,
    /// This many, for random items.
    Count(u64),
    /// For random items, as long as this is true.
    While(&'a dyn Fn() -> bool),
}

/// A server, and the items that it is to be asked about.
pub struct Share {
    pub address: SocketAddr,
    /// None for all.
    pub items: Option<Vec<u64>>,
}

pub struct Answered {
    pub requests: u64,
    pub elapsed: Duration,
}

struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    filled: usize,
    in_flight: usize,
}

/// Returns once every request that was sent has its reply. The first wrong reply is an error.
pub fn run(
    address: SocketAddr,
    workload: Workload,
    pipeline: usize,
    extent: Extent,
) -> Result<Answered> {
    run_spread(&[Share { address, items: None }], workload, pipeline, extent)
}

/// Likewise, with the clients dealt out among `shares`.
pub fn run_spread(
    shares: &[Share],
    workload: Workload,
    pipeline: usize,
    extent: Extent,
) -> Result<Answered> {
    drive(shares, workload, pipeline, extent).with_context(|| workload.template)
}

fn drive(
    shares: &[Share],
    workload: Workload,
    pipeline: usize,
    extent: Extent,
) -> Result<Answered> {
    let digest =
        workload.script.map(|script| load_script(shares[0].address, script)).transpose()?;
    let mut requests = Requests::new(workload, &digest.unwrap_or_default(), pipeline);
    let replies = Replies::new(workload.expect, pipeline);
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for index in 0..CLIENTS {
        let address = shares[index % shares.len()].address;
        let mut connection = Connection::open(address, replies.buffer_bytes())?;
        poll.registry().register(&mut connection.stream, Token(index), Interest::READABLE)?;
        connections.push(connection);
    }

    let mut rng = fastrand::Rng::new();
    let (mut sent, mut sent_to) = (0, vec![0; shares.len()]);
    // Gives whether the connection has a batch in flight now.
    let mut send_batch = |index: usize, connection: &mut Connection| -> Result<bool> {
        let items = shares[index % shares.len()].items.as_deref();
        let sent_here = &mut sent_to[index % shares.len()];
        let left = match extent {
            Extent::EveryItem => items.map_or(workload.items, |it| it.len() as u64) - *sent_here,
            Extent::Count(count) => count - sent,
            Extent::While(running) if running() => u64::MAX,
            Extent::While(_) => 0,
        };
        connection.in_flight = left.min(pipeline as u64) as usize;
        connection.send(requests.batch(connection.in_flight, &mut rng, |rng| {
            (sent, *sent_here) = (sent + 1, *sent_here + 1);
            match (extent, items) {
                (Extent::EveryItem, None) => sent - 1,
                (Extent::EveryItem, Some(items)) => items[*sent_here as usize - 1],
                (_, None) => workload.random_item(rng),
                (_, Some(items)) => items[rng.usize(..items.len())],
            }
        }))?;
        Ok(left > 0)
    };

    let start = Instant::now();
    let mut busy = 0;
    for (index, connection) in connections.iter_mut().enumerate() {
        busy += usize::from(send_batch(index, connection)?);
    }
    let mut events = Events::with_capacity(CLIENTS);
    while busy > 0 {
        match poll.poll(&mut events, Some(PATIENCE)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        ensure!(!events.is_empty(), "no reply for {PATIENCE:?}");
        for event in &events {
            let connection = &mut connections[event.token().0];
            if connection.receive(&replies)? && !send_batch(event.token().0, connection)? {
                busy -= 1;
            }
        }
    }
    Ok(Answered { requests: sent, elapsed: start.elapsed() })
}

fn load_script(address: SocketAddr, script: &str) -> Result<String> {
    let reply = demand(&mut Client::connect(address, PATIENCE)?, &["SCRIPT", "LOAD", script])?;
    Ok(reply.text().with_context(|| format!("SCRIPT LOAD gave {reply}"))?.to_owned())
}

impl Connection {
    fn open(address: SocketAddr, buffer_bytes: usize) -> Result<Connection> {
        let stream = net::TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let stream = TcpStream::from_std(stream);
        Ok(Connection { stream, input: vec![0; buffer_bytes], filled: 0, in_flight: 0 })
    }

    fn send(&mut self, mut batch: &[u8]) -> Result<()> {
        let mut blocked_since = None;
        while !batch.is_empty() {
            match self.stream.write(batch) {
                Ok(written) => batch = &batch[written..],
                // Rare, as the socket's buffer was empty and a batch is small.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let waited = blocked_since.get_or_insert_with(Instant::now).elapsed();
                    ensure!(waited < PATIENCE, "the server read nothing for {PATIENCE:?}");
                    thread::yield_now();
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether the batch in flight has all its replies now. If so, nothing more can have arrived,
    /// which saves the read that edge-triggered polling would otherwise need.
    fn receive(&mut self, replies: &Replies) -> Result<bool> {
        loop {
            ensure!(self.filled < self.input.len(), "the replies are longer than expected");
            match self.stream.read(&mut self.input[self.filled..]) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(read) => self.filled += read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error.into()),
            }
            if replies.complete(&self.input[..self.filled], self.in_flight)? {
                self.filled = 0;
                return Ok(true);
            }
        }
    }
}
