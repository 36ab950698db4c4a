//! Drives a worker's sockets by readiness, which every system has.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Poll, Token, Waker};
use node::{CREDIT_BYTES, ConnectionId, Interest, Worker};
use socket2::Socket;

use super::readers::Readers;
use super::{Arrival, Arrivals, Layer};
use crate::purger::Purger;

const BELL: Token = Token(usize::MAX);
/// The most read from one connection before the others have their turns.
const READ_BYTES: usize = 64 << 10;

struct Connection {
    stream: Socket,
    layer: Layer,
    /// Readiness is reported once, so it is remembered until a read finds nothing more.
    may_read: bool,
    /// The end of input raises no further event, so even a short read does not mean "dry".
    is_hung_up: bool,
    is_queued: bool,
    sending: Vec<u8>,
    sent: usize,
}

struct Driver {
    worker: Worker,
    connections: Vec<Option<Connection>>,
    to_read: Vec<ConnectionId>,
}

pub(super) fn drive(worker: Worker, arrivals: &Arrivals) -> io::Result<()> {
    let (mut poll, mut events, mut purger) =
        (Poll::new()?, Events::with_capacity(1024), Purger::new());
    let waker = Arc::new(Waker::new(poll.registry(), BELL)?);
    let mut readers = Readers::new();
    for bell in [worker.bell(), &arrivals.bell, readers.bell()] {
        let waker = waker.clone();
        bell.connect(move || waker.wake().expect("the poller outlives its bell"));
    }
    let mut driver = Driver { worker, connections: Vec::new(), to_read: Vec::new() };
    let mut buffer = vec![0; READ_BYTES];
    while !driver.worker.is_finished() {
        if arrivals.bell.is_rung() {
            arrivals.take().into_iter().for_each(|stream| driver.open(stream, &poll));
        }
        std::mem::take(&mut driver.to_read).into_iter().for_each(|id| driver.read(id, &mut buffer));
        readers.finish(driver.worker.reads());
        let wait = driver.worker.step();
        readers.start(driver.worker.reads())?;
        while let Some(id) = driver.worker.poll_changed() {
            driver.serve(id);
        }
        let is_idle = driver.to_read.is_empty() && !driver.worker.reads().has_done();
        let wait = if is_idle { wait } else { Duration::ZERO };
        match poll.poll(&mut events, Some(wait)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }
        if events.is_empty() && !wait.is_zero() {
            purger.purge_if_due();
        }
        for event in events.iter().filter(|event| event.token() != BELL) {
            let id = ConnectionId(event.token().0);
            if let Some(connection) = &mut driver.connections[id.0] {
                connection.is_hung_up |= event.is_read_closed() || event.is_error();
                connection.may_read |= event.is_readable() || connection.is_hung_up;
                driver.serve(id);
            }
        }
    }
    Ok(())
}

impl Driver {
    fn open(&mut self, Arrival { socket: stream, endpoints, layer }: Arrival, poll: &Poll) {
        let id = self.worker.handle_open(endpoints);
        if poll
            .registry()
            .register(
                &mut SourceFd(&stream.as_raw_fd()),
                Token(id.0),
                mio::Interest::READABLE | mio::Interest::WRITABLE,
            )
            .is_err()
        {
            return self.worker.handle_close(id);
        }
        self.connections.resize_with(self.connections.len().max(id.0 + 1), || None);
        self.connections[id.0] = Some(Connection {
            stream,
            layer,
            may_read: false,
            is_hung_up: false,
            is_queued: false,
            sending: Vec::new(),
            sent: 0,
        });
    }

    fn read(&mut self, id: ConnectionId, buffer: &mut [u8]) {
        let Some(connection) = &mut self.connections[id.0] else { return };
        connection.is_queued = false;
        let buffer = if self.worker.is_congested() { &mut buffer[..CREDIT_BYTES] } else { buffer };
        match connection.stream.read(buffer) {
            Ok(0) => self.worker.handle_end_of_input(id),
            Ok(count) => {
                connection.may_read = count == buffer.len() || connection.is_hung_up;
                if connection.layer.handle_input(&mut self.worker, id, &buffer[..count]) {
                    return self.serve(id);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => connection.may_read = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(_) => return self.close(id),
        }
        self.queue_if_readable(id);
    }

    /// Sends what can be sent, and acts on the connection's interest.
    fn serve(&mut self, id: ConnectionId) {
        let Some(connection) = &mut self.connections[id.0] else { return };
        loop {
            if connection.sent == connection.sending.len() {
                connection.sent = 0;
                connection.sending.clear();
                connection.layer.poll_output(&mut self.worker, id, &mut connection.sending);
                if connection.sending.is_empty() {
                    break;
                }
            }
            match connection.stream.write(&connection.sending[connection.sent..]) {
                Ok(count) => connection.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return self.close(id),
            }
        }
        match self.worker.interest(id) {
            Interest::Kill => self.close(id),
            Interest::Finish if connection.sending.is_empty() => self.close(id),
            _ => self.queue_if_readable(id),
        }
    }

    fn queue_if_readable(&mut self, id: ConnectionId) {
        let Some(connection) = &mut self.connections[id.0] else { return };
        if connection.may_read
            && !connection.is_queued
            && self.worker.interest(id) == Interest::Read
        {
            connection.is_queued = true;
            self.to_read.push(id);
        }
    }

    fn close(&mut self, id: ConnectionId) {
        self.connections[id.0] = None;
        self.worker.handle_close(id);
    }
}
