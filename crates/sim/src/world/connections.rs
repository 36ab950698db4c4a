//! Clients' connections. Bytes cross them at once, which makes the history's times tight.

use std::hash::Hash;

use node::{ConnectionId, Endpoints, Interest};
use wire::{Frame, FrameError};

use super::World;
use crate::{Failure, Part, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection(usize);

/// The server's end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
struct End {
    machine: usize,
    worker: usize,
    id: ConnectionId,
}

pub(super) struct Socket {
    /// None once it is closed.
    end: Option<End>,
    received: Vec<u8>,
}

impl World {
    /// To a machine that is down, the connection is closed from the start.
    pub fn connect(&mut self, machine: usize) -> Connection {
        self.machines[machine].show_time(self.now);
        let end = self.machines[machine].process.as_mut().map(|process| {
            let worker = self.rng.usize(..process.workers.len());
            End { machine, worker, id: process.workers[worker].handle_open(Endpoints::default()) }
        });
        self.sockets.push(Socket { end, received: Vec::new() });
        Connection(self.sockets.len() - 1)
    }

    pub fn is_open(&self, connection: Connection) -> bool {
        self.sockets[connection.0].end.is_some()
    }

    /// Sends a request, which is spelt as an inline command.
    pub fn send(&mut self, connection: Connection, request: &str) {
        let mut bytes = Vec::new();
        let words = wire::split_words(request.as_bytes()).expect("its quotes are balanced");
        wire::encode_request(&mut bytes, words);
        if let Some(End { machine, worker, id }) = self.sockets[connection.0].end {
            self.note(format_args!("{connection:?} to machine {machine}: {request:.80}"));
            let machine = &mut self.machines[machine];
            let process = machine.process.as_mut().expect("a crash closes its connections");
            process.workers[worker].handle_input(id, &bytes);
            machine.wake(Some(Part::Worker(worker)), self.now, &mut self.rng);
        }
    }

    /// The next reply, if it has arrived.
    pub fn receive(&mut self, connection: Connection) -> Option<Frame> {
        let received = &mut self.sockets[connection.0].received;
        let (reply, bytes) = match Frame::parse(received) {
            Err(FrameError::Incomplete) => return None,
            parsed => parsed.expect("a node speaks RESP"),
        };
        received.drain(..bytes);
        self.note(format_args!("{connection:?} gets {reply}"));
        Some(reply)
    }

    /// Runs until the next reply has arrived. None if the connection closes first.
    pub fn await_reply(&mut self, connection: Connection) -> Result<Option<Frame>> {
        let mut reply = None;
        self.run_until("a reply", |world| {
            reply = world.receive(connection);
            reply.is_some() || !world.is_open(connection)
        })?;
        Ok(reply)
    }

    /// Sends a request and runs until it is answered.
    pub fn call(&mut self, connection: Connection, request: &str) -> Result<Frame> {
        self.send(connection, request);
        let reply = self.await_reply(connection)?;
        reply.ok_or_else(|| Failure::BadReply(format!("{request:.80} closed the connection")))
    }

    pub fn close(&mut self, connection: Connection) {
        if let Some(End { machine, worker, id }) = self.sockets[connection.0].end.take() {
            let process = self.machines[machine].process.as_mut();
            process.expect("a crash closes its connections").workers[worker].handle_close(id);
        }
    }

    pub(super) fn serve_sockets(&mut self, machine: usize, index: usize) {
        let process = self.machines[machine].process.as_mut().expect("it has just been stepped");
        let (worker, mut output) = (&mut process.workers[index], Vec::new());
        while let Some(id) = worker.poll_changed() {
            let end = Some(End { machine, worker: index, id });
            let socket = self.sockets.iter_mut().rfind(|socket| socket.end == end);
            let socket = socket.expect("a worker names only open connections");
            worker.poll_output(id, &mut output);
            output.hash(&mut self.trace);
            self.has_output |= !output.is_empty();
            socket.received.append(&mut output);
            if matches!(worker.interest(id), Interest::Finish | Interest::Kill) {
                worker.handle_close(id);
                (socket.end, self.has_output) = (None, true);
            }
        }
    }

    pub(super) fn drop_sockets(&mut self, machine: usize) {
        for socket in &mut self.sockets {
            self.has_output |= socket.end.take_if(|end| end.machine == machine).is_some();
        }
    }
}
