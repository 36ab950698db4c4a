//! A small blocking RESP client, for the command line, tests and tools. See [`Client`].

mod stream;
mod tls;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

pub use wire::Frame;
use wire::{FrameError, encode_request};

pub use self::stream::Stream;
pub use self::tls::{AnyName, Tls};

const READ_BYTES: usize = 16 * 1024;

/// One connection. Error replies are [`Frame::Error`]; `io::Error` means that the link failed.
pub struct Client {
    stream: Stream,
    input: Vec<u8>,
    parsed: usize,
    output: Vec<u8>,
}

impl Client {
    /// `timeout` bounds the connecting, and each read and write after it.
    pub fn connect(address: impl ToSocketAddrs, timeout: Duration) -> io::Result<Client> {
        Ok(Client::over(Stream::new(stream::connect(address, timeout)?, None)))
    }

    pub fn over(stream: Stream) -> Client {
        Client { stream, input: Vec::new(), parsed: 0, output: Vec::new() }
    }

    /// Authenticates as `user`, or else as the default user.
    pub fn log_in(&mut self, user: Option<&str>, password: &str) -> io::Result<()> {
        match self.call(&Vec::from_iter(["AUTH"].into_iter().chain(user).chain([password])))? {
            Frame::Error(why) => Err(refusal(&why)),
            _ => Ok(()),
        }
    }

    pub fn set_read_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.socket().set_read_timeout(Some(timeout))
    }

    /// The socket, for options, and for raw bytes if there is no TLS.
    pub fn stream(&mut self) -> &mut TcpStream {
        self.stream.socket()
    }

    /// For bytes that are not RESP.
    pub fn raw(&mut self) -> &mut Stream {
        &mut self.stream
    }

    /// Sends one request and waits for the next reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<Frame> {
        self.queue(words);
        self.receive()
    }

    /// Adds a request to the pipeline that the next [`Client::flush`] or [`Client::receive`] sends.
    pub fn queue(&mut self, words: &[impl AsRef<[u8]>]) {
        encode_request(&mut self.output, words);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let sent = self.stream.write_all(&self.output).and_then(|()| self.stream.flush());
        self.output.clear();
        sent
    }

    /// Sends what is queued and waits for the next reply.
    pub fn receive(&mut self) -> io::Result<Frame> {
        self.flush()?;
        loop {
            match Frame::parse(&self.input[self.parsed..]) {
                Ok((frame, length)) => {
                    self.parsed += length;
                    return Ok(frame);
                }
                Err(FrameError::Incomplete) => self.read_more()?,
                Err(malformed) => return Err(io::Error::new(ErrorKind::InvalidData, malformed)),
            }
        }
    }

    /// The fields of one section of `INFO`.
    pub fn info(&mut self, section: &str) -> io::Result<BTreeMap<String, String>> {
        let reply = self.call(&["INFO", section])?;
        if let Frame::Error(why) = &reply {
            return Err(refusal(why));
        }
        let text = reply.text().ok_or_else(|| io::Error::other(format!("INFO gave {reply}")))?;
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    fn read_more(&mut self) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.parsed));
        let filled = self.input.len();
        // A long reply is parsed again after each read, so reads grow with it.
        self.input.resize(filled + READ_BYTES.max(filled.min(4 << 20)), 0);
        let read = self.stream.read(&mut self.input[filled..]);
        self.input.truncate(filled + read.as_ref().map_or(0, |count| *count));
        match read {
            Ok(0) => {
                Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection"))
            }
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}

/// An error reply as an error. One about credentials has the kind `PermissionDenied`.
pub fn refusal(text: &str) -> io::Error {
    let is_denied =
        ["NOAUTH", "WRONGPASS", "NOPERM", "DENIED"].iter().any(|it| text.starts_with(it));
    io::Error::new(if is_denied { ErrorKind::PermissionDenied } else { ErrorKind::Other }, text)
}
