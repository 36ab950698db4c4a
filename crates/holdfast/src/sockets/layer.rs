//! What stands between a socket's bytes and its worker: TLS, or nothing.

use std::io::{self, BufRead, Write};

use node::{ConnectionId, Interest, Worker};
use rustls::ServerConnection;
use tracing::debug;

/// The most that is encrypted at once, which rustls holds a copy of.
const CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Layer(Option<Box<Encrypted>>);

struct Encrypted {
    tls: ServerConnection,
    /// The buffer that is swapped with the session's.
    plain: Vec<u8>,
    is_input_over: bool,
}

impl Layer {
    pub fn new(tls: Option<ServerConnection>) -> Layer {
        Layer(tls.map(|mut tls| {
            // The session bounds its output, and more is taken only once the last has been sent.
            tls.set_buffer_limit(None);
            Box::new(Encrypted { tls, plain: Vec::new(), is_input_over: false })
        }))
    }

    /// Says whether there is something to send that the worker knows nothing of.
    #[inline]
    pub fn handle_input(&mut self, worker: &mut Worker, id: ConnectionId, bytes: &[u8]) -> bool {
        let Some(encrypted) = &mut self.0 else {
            worker.handle_input(id, bytes);
            return false;
        };
        if let Err(error) = encrypted.decrypt(worker, id, bytes) {
            debug!("closing a TLS connection: {error}");
            encrypted.is_input_over = true;
        }
        if encrypted.is_input_over {
            worker.handle_end_of_input(id);
        }
        encrypted.tls.wants_write()
    }

    /// As [`Worker::poll_output`].
    #[inline]
    pub fn poll_output(&mut self, worker: &mut Worker, id: ConnectionId, into: &mut Vec<u8>) {
        match &mut self.0 {
            None => worker.poll_output(id, into),
            Some(encrypted) => {
                encrypted.encrypt(worker, id, into).expect("memory takes every write")
            }
        }
    }
}

impl Encrypted {
    fn decrypt(
        &mut self,
        worker: &mut Worker,
        id: ConnectionId,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        while !bytes.is_empty() && !self.is_input_over {
            self.tls.read_tls(&mut bytes)?;
            self.is_input_over =
                self.tls.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
            let mut reader = self.tls.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let length = plain.len();
                worker.handle_input(id, plain);
                reader.consume(length);
            }
        }
        Ok(())
    }

    fn encrypt(
        &mut self,
        worker: &mut Worker,
        id: ConnectionId,
        into: &mut Vec<u8>,
    ) -> io::Result<()> {
        let flush = |tls: &mut ServerConnection, into: &mut Vec<u8>| {
            while tls.wants_write() {
                tls.write_tls(into)?;
            }
            io::Result::Ok(())
        };
        into.shrink_to(CHUNK_BYTES);
        worker.poll_output(id, &mut self.plain);
        for chunk in self.plain.chunks(CHUNK_BYTES) {
            self.tls.writer().write_all(chunk)?;
            flush(&mut self.tls, into)?;
        }
        self.plain.clear();
        self.plain.shrink_to(CHUNK_BYTES);
        if worker.interest(id) == Interest::Finish {
            self.tls.send_close_notify();
        }
        flush(&mut self.tls, into)
    }
}
