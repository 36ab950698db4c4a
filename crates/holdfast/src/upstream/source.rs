//! The connections to a source: one as its replica, and one that asks how far it has come.

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use client::{Client, Stream};
use node::{Settings, StreamPlace};

use super::{LOOK_PERIOD, SILENCE_PATIENCE};
use crate::payload::read_line;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// Valkey sends a replica the newest file format that its version reads.
const VALKEY_VERSION: &str = "9.0.0";

fn connect(source: &str, settings: &Settings) -> Result<Client> {
    // The files are read for each connection, so renewed ones need no reload.
    let tls = settings.tls_replication.then(|| crate::tls::for_dialing(settings)).transpose()?;
    let stream = Stream::connect(source, tls.as_ref(), CONNECT_PATIENCE);
    let mut client = Client::over(stream.context("cannot connect")?);
    if let Some(password) = &settings.source_password {
        let login = client.log_in(settings.source_user.as_deref(), &password.0);
        login.context("cannot log in; check masteruser and masterauth")?;
    }
    Ok(client)
}

/// Once the stream has been requested, a read gives up after [`LOOK_PERIOD`].
pub(super) struct Link(Client);

impl Link {
    pub fn open(source: &str, settings: &Settings) -> Result<Link> {
        let (mut client, port) = (connect(source, settings)?, settings.port.to_string());
        // An older server refuses what it does not know, and does without.
        client.call(&["REPLCONF", "listening-port", &port])?;
        client.call(&["REPLCONF", "capa", "eof", "capa", "psync2"])?;
        client.call(&["REPLCONF", "version", VALKEY_VERSION])?;
        Ok(Link(client))
    }

    /// Asks for what comes after `place`, and gives the answer's line.
    pub fn request_stream(&mut self, place: Option<&StreamPlace>) -> io::Result<String> {
        match place {
            Some(place) => {
                self.0.queue(&["PSYNC", &place.history, &(place.offset + 1).to_string()])
            }
            None => self.0.queue(&["PSYNC", "?", "-1"]),
        }
        self.0.flush()?;
        self.0.set_read_timeout(SILENCE_PATIENCE)?;
        // A byte at a time, so that nothing of what follows is taken.
        let answer = read_line(&mut io::BufReader::with_capacity(1, &mut *self))?;
        self.0.set_read_timeout(LOOK_PERIOD).map(|()| answer)
    }

    pub fn acknowledge(&mut self, offset: u64) -> io::Result<()> {
        self.0.queue(&["REPLCONF", "ACK", &offset.to_string()]);
        self.0.flush()
    }

    /// Shows that this node lives, before it has anything to acknowledge.
    pub fn keep_alive(&mut self) -> io::Result<()> {
        self.0.raw().write_all(b"\n").and_then(|()| self.0.flush())
    }
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.raw().read(buffer)
    }
}

/// A stream does not say how much more of it there is. If the source will not say either, the
/// link does without.
pub(super) struct Probe(Option<Client>);

impl Probe {
    pub fn open(source: &str, settings: &Settings) -> Probe {
        Probe(connect(source, settings).ok())
    }

    pub fn offset(&mut self) -> Option<u64> {
        let mut client = self.0.take()?;
        let offset = client.info("replication").ok()?.get("master_repl_offset")?.parse().ok()?;
        self.0 = Some(client);
        Some(offset)
    }
}
