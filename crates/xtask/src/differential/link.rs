//! A connection whose failures are replies, so that a crash or a hang shrinks like any mismatch.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use client::{Client, Frame};

use super::comparison::Comparison;
use super::script::Command;
use crate::server::demand;

pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SCAN_PAGES: usize = 10_000;

pub struct Link {
    address: SocketAddr,
    client: Client,
}

impl Link {
    /// Sends `greeting` first, each command of which must succeed.
    pub fn open(address: SocketAddr, greeting: &[&[&str]]) -> Result<Link> {
        let mut client = Client::connect(address, REPLY_TIMEOUT)?;
        greeting.iter().try_for_each(|words| demand(&mut client, words).map(drop))?;
        Ok(Link { address, client })
    }

    pub fn send(&mut self, pipeline: &[&Command]) {
        pipeline.iter().for_each(|command| self.client.queue(&command.0));
        // A broken connection shows again, and is reported, when the reply is read.
        let _ = self.client.flush();
    }

    /// The reply to `command`, which must end its pipeline if [`ends_pipeline`] says so.
    pub fn receive(&mut self, command: &Command, comparison: &Comparison) -> Frame {
        let reply = self.client.receive().and_then(|reply| match (comparison, &reply) {
            (_, Frame::Error(_)) => Ok(reply),
            (Comparison::Scan { cursor }, _) => self.finish_scan(command, *cursor, reply),
            (Comparison::Closing, _) => self.reopen().map(|()| reply),
            _ => Ok(reply),
        });
        reply.unwrap_or_else(|error| self.failure(error))
    }

    /// The next frame, whatever it answers.
    pub fn next(&mut self) -> io::Result<Frame> {
        self.client.receive()
    }

    pub fn call(&mut self, words: &[&str]) -> Result<Frame> {
        demand(&mut self.client, words)
    }

    /// Whether anything has arrived since the last reply was read.
    pub fn has_news(&mut self) -> io::Result<bool> {
        let stream = self.client.stream();
        stream.set_nonblocking(true)?;
        let is_silent = stream.peek(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
        stream.set_nonblocking(false)?;
        Ok(!is_silent)
    }

    /// The address keeps two failed links from agreeing with each other.
    pub fn failure(&self, error: impl Display) -> Frame {
        Frame::Error(format!("(link to {}) {error}", self.address))
    }

    /// Gives a last page that holds every element once, in order. Values stay with their fields.
    fn finish_scan(&mut self, command: &Command, at: usize, mut page: Frame) -> io::Result<Frame> {
        let has = |word: &[u8]| command.0[at..].iter().any(|w| w.eq_ignore_ascii_case(word));
        let paired = matches!(command.name(1).as_str(), "HSCAN" | "ZSCAN")
            && !has(b"NOVALUES")
            && !has(b"NOSCORES");
        let mut words = command.0.clone();
        let mut seen = BTreeSet::new();
        for _ in 0..MAX_SCAN_PAGES {
            let Frame::Array(parts) = &page else { return Ok(page) };
            let [Frame::Bulk(cursor), Frame::Array(items)] = &parts[..] else { return Ok(page) };
            seen.extend(items.chunks(if paired { 2 } else { 1 }).map(<[Frame]>::to_vec));
            if cursor == b"0" {
                let items = Frame::Array(seen.into_iter().flatten().collect());
                return Ok(Frame::Array(vec![parts[0].clone(), items]));
            }
            words[at].clone_from(cursor);
            page = self.client.call(&words)?;
        }
        Err(io::Error::other(format!("the scan did not end in {MAX_SCAN_PAGES} pages")))
    }

    fn reopen(&mut self) -> io::Result<()> {
        match self.client.receive() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.client = Client::connect(self.address, REPLY_TIMEOUT)?;
                Ok(())
            }
            other => Err(io::Error::other(format!("the connection was not closed: {other:?}"))),
        }
    }
}

pub fn ends_pipeline(comparison: &Comparison) -> bool {
    matches!(comparison, Comparison::Scan { .. } | Comparison::Closing)
}
