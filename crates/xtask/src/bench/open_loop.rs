//! An open-loop load: requests fall due at a set rate, answered or not, and each delay counts from
//! then. It polls without sleeping, on a core of its own.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use client::Client;
use mio::{Events, Interest, Poll, Token};

use super::workload::{Requests, Workload};
use crate::server::PATIENCE;

/// Connections that share one schedule, taking its requests in turn.
pub struct Crowd<'a> {
    pub user: Option<&'a str>,
    pub connections: usize,
    /// For how long how many requests a second fall due, one phase after another.
    pub phases: &'a [(Duration, f64)],
}

#[derive(Clone, Copy)]
pub struct Outcome {
    /// Since the start.
    pub due: Duration,
    /// None if it was refused, or had no reply by the end.
    pub delay: Option<Duration>,
}

struct Connection {
    stream: mio::net::TcpStream,
    crowd: usize,
    unsent: Vec<u8>,
    input: Vec<u8>,
    /// Places in its crowd's outcomes.
    awaited: VecDeque<usize>,
}

/// Runs until the last phase ends, and gives the outcomes of each crowd in the order that they fell
/// due. The workload's reply must be an integer.
pub fn run(address: SocketAddr, workload: Workload, crowds: &[Crowd]) -> Result<Vec<Vec<Outcome>>> {
    let request =
        Requests::new(workload, "", 1).batch(1, &mut fastrand::Rng::new(), |_| 0).to_vec();
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    let (mut connections, mut firsts) = (Vec::new(), Vec::new());
    for (index, crowd) in crowds.iter().enumerate() {
        firsts.push(connections.len());
        for _ in 0..crowd.connections {
            let mut connection = Connection::open(address, crowd.user, index)?;
            let (token, both) = (Token(connections.len()), Interest::READABLE | Interest::WRITABLE);
            poll.registry().register(&mut connection.stream, token, both)?;
            connections.push(connection);
        }
    }
    let mut outcomes = Vec::from_iter(crowds.iter().map(Crowd::schedule));
    let lengths = crowds.iter().map(|crowd| crowd.phases.iter().map(|phase| phase.0).sum());
    let (end, mut sent): (Duration, _) = (lengths.max().unwrap_or_default(), vec![0; crowds.len()]);
    let start = Instant::now();
    while start.elapsed() < end {
        for (index, crowd) in crowds.iter().enumerate() {
            let (now, first) = (start.elapsed(), sent[index]);
            sent[index] += outcomes[index][first..].partition_point(|outcome| outcome.due <= now);
            let connections = &mut connections[firsts[index]..][..crowd.connections];
            for place in first..sent[index] {
                let connection = &mut connections[place % crowd.connections];
                connection.unsent.extend(&request);
                connection.awaited.push_back(place);
            }
            // Once for each connection, so that a load that has fallen behind catches up.
            let mut places = (first..sent[index]).take(crowd.connections);
            places.try_for_each(|place| connections[place % crowd.connections].flush())?;
        }
        match poll.poll(&mut events, Some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            let connection = &mut connections[event.token().0];
            connection.flush()?;
            connection.receive(&mut outcomes[connection.crowd], start)?;
        }
    }
    Ok(outcomes)
}

impl Crowd<'_> {
    fn schedule(&self) -> Vec<Outcome> {
        let (mut outcomes, mut start) = (Vec::new(), Duration::ZERO);
        for &(length, per_second) in self.phases {
            let due = |number| start + Duration::from_secs_f64(f64::from(number) / per_second);
            let count = (length.as_secs_f64() * per_second) as u32;
            outcomes.extend((0..count).map(|number| Outcome { due: due(number), delay: None }));
            start += length;
        }
        outcomes
    }
}

impl Connection {
    fn open(address: SocketAddr, user: Option<&str>, crowd: usize) -> Result<Connection> {
        let mut client = Client::connect(address, PATIENCE)?;
        if user.is_some() {
            client.log_in(user, "any")?;
        }
        let stream: TcpStream = client.stream().try_clone()?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let (stream, (unsent, input, awaited)) =
            (mio::net::TcpStream::from_std(stream), Default::default());
        Ok(Connection { stream, crowd, unsent, input, awaited })
    }

    fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn receive(&mut self, outcomes: &mut [Outcome], start: Instant) -> Result<()> {
        let mut buffer = [0; 4096];
        loop {
            let read = match self.stream.read(&mut buffer) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(read) => read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            };
            self.input.extend(&buffer[..read]);
            if read < buffer.len() {
                break;
            }
        }
        let whole = self.input.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let now = start.elapsed();
        for reply in self.input[..whole].split_inclusive(|&byte| byte == b'\n') {
            match self.awaited.pop_front().map(|place| &mut outcomes[place]) {
                Some(outcome) if reply.starts_with(b":") => outcome.delay = Some(now - outcome.due),
                Some(_) if reply.starts_with(b"-OVERLOADED") => {}
                _ => bail!("unexpected reply: {}", reply.escape_ascii()),
            }
        }
        self.input.drain(..whole);
        Ok(())
    }
}
