//! Drives a worker's sockets through io_uring: one system call sends every reply of a step and
//! collects every request that has arrived.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use node::{CREDIT_BYTES, ConnectionId, Interest, Worker};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use socket2::Socket;

use super::ring::{Completion, Ring};
use super::{Arrival, Arrivals, Layer};
use crate::purger::Purger;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiving {
    No,
    Yes,
    Stopping,
}

struct Connection {
    stream: Socket,
    layer: Layer,
    receiving: Receiving,
    /// The buffer for replies; the ring has it while they are being sent.
    spare: Option<Vec<u8>>,
    /// It closes once the ring has let go of it.
    is_broken: bool,
}

struct Driver {
    ring: Ring,
    worker: Worker,
    connections: Vec<Option<Connection>>,
}

pub(super) fn drive(mut ring: Ring, worker: Worker, arrivals: &Arrivals) -> io::Result<()> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    for each in [worker.bell(), &arrivals.bell] {
        let bell = bell.clone();
        // It fails only if the counter is full, and then the worker is being woken anyway.
        each.connect(move || _ = rustix::io::write(&*bell, &1u64.to_ne_bytes()));
    }
    ring.watch(bell.as_fd())?;
    let mut driver = Driver { ring, worker, connections: Vec::new() };
    let (mut touched, mut purger) = (Vec::new(), Purger::new());
    let (mut has_input, mut next_step) = (true, Instant::now());
    while !driver.worker.is_finished() {
        if arrivals.bell.is_rung() {
            arrivals.take().into_iter().for_each(|stream| driver.open(stream));
            has_input = true;
        }
        // Completed sends alone give the worker nothing new to do.
        let now = Instant::now();
        if std::mem::take(&mut has_input) || now >= next_step || driver.worker.bell().is_rung() {
            next_step = now + driver.worker.step();
        }
        while let Some(id) = driver.worker.poll_changed().or_else(|| touched.pop()) {
            driver.serve(id)?;
        }
        while driver.ring.has_room_to_read()
            && let Some(read) = driver.worker.reads().poll_read()
        {
            driver.ring.read(read)?;
        }
        if driver.worker.reads().has_done() {
            next_step = now;
        }
        let (mut was_rung, mut is_idle) = (false, true);
        let wait: Duration = next_step - now;
        driver.ring.turn(wait, |completion| {
            is_idle = false;
            match completion {
                Completion::Readable => was_rung = true,
                Completion::Read(read) => {
                    driver.worker.reads().handle_read(read);
                    has_input = true;
                }
                Completion::Sent { slot, result } => {
                    let connection =
                        driver.connections[slot].as_mut().expect("it is open while it sends");
                    connection.is_broken |= result.is_err();
                    connection.spare = Some(result.unwrap_or_default());
                    touched.push(ConnectionId(slot));
                }
                Completion::Received { slot, result, is_last } => {
                    let connection =
                        driver.connections[slot].as_mut().expect("it is open while it receives");
                    match result.map_err(|error| Errno::from_io_error(&error)) {
                        Ok([]) => driver.worker.handle_end_of_input(ConnectionId(slot)),
                        Ok(bytes) => {
                            if connection.layer.handle_input(
                                &mut driver.worker,
                                ConnectionId(slot),
                                bytes,
                            ) {
                                touched.push(ConnectionId(slot));
                            }
                        }
                        Err(Some(Errno::NOBUFS | Errno::CANCELED)) => {}
                        Err(_) => connection.is_broken = true,
                    }
                    if is_last {
                        connection.receiving = Receiving::No;
                        touched.push(ConnectionId(slot));
                    }
                    has_input = true;
                }
            }
        })?;
        if was_rung {
            let _ = rustix::io::read(&*bell, &mut [0; 8]);
            driver.ring.watch(bell.as_fd())?;
        } else if is_idle && !wait.is_zero() {
            purger.purge_if_due();
        }
    }
    Ok(())
}

impl Driver {
    fn open(&mut self, Arrival { socket: stream, endpoints, layer }: Arrival) {
        let id = self.worker.handle_open(endpoints);
        self.connections.resize_with(self.connections.len().max(id.0 + 1), || None);
        self.connections[id.0] = Some(Connection {
            stream,
            layer,
            receiving: Receiving::No,
            spare: Some(Vec::new()),
            is_broken: false,
        });
    }

    /// Sends what can be sent, and acts on the connection's interest.
    fn serve(&mut self, id: ConnectionId) -> io::Result<()> {
        let Some(connection) = &mut self.connections[id.0] else { return Ok(()) };
        if let (Some(spare), false) = (&mut connection.spare, connection.is_broken) {
            connection.layer.poll_output(&mut self.worker, id, spare);
            if let Some(replies) = connection.spare.take_if(|replies| !replies.is_empty()) {
                self.ring.send(id.0, connection.stream.as_fd(), replies)?;
            }
        }
        let is_sending = connection.spare.is_none();
        match (self.worker.interest(id), connection.receiving) {
            (Interest::Kill, _) => connection.is_broken = true,
            (Interest::Finish, _) if !is_sending => connection.is_broken = true,
            (Interest::Read, Receiving::No) if !connection.is_broken => {
                connection.receiving = Receiving::Yes;
                match self.worker.is_congested() {
                    true => {
                        self.ring.receive_once(id.0, connection.stream.as_fd(), CREDIT_BYTES)?
                    }
                    false => self.ring.receive(id.0, connection.stream.as_fd())?,
                }
            }
            (Interest::Pause, Receiving::Yes) => {
                connection.receiving = Receiving::Stopping;
                self.ring.stop_receiving(id.0)?;
            }
            _ => {}
        }
        if connection.is_broken && (is_sending || connection.receiving != Receiving::No) {
            // This ends what the ring has under way. It fails only if the socket is dead already.
            let _ = connection.stream.shutdown(Shutdown::Both);
        } else if connection.is_broken {
            self.connections[id.0] = None;
            self.worker.handle_close(id);
        }
        Ok(())
    }
}
