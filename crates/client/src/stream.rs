//! A blocking connection, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::Connection;

use crate::Tls;

/// What is written may wait for [`Write::flush`].
pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<Connection>>,
}

impl Stream {
    /// With `tls`, the handshake is made by the first read or write.
    pub fn new(socket: TcpStream, tls: Option<Connection>) -> Stream {
        Stream { socket, tls: tls.map(Box::new) }
    }

    /// `address` is `HOST:PORT`. `timeout` bounds the connecting, and each read and write after it.
    /// A failure of TLS has the kind `InvalidData`.
    pub fn connect(address: &str, tls: Option<&Tls>, timeout: Duration) -> io::Result<Stream> {
        let mut socket = connect(address, timeout)?;
        let mut tls = tls.map(|tls| tls.connection(address)).transpose()?;
        if let Some(tls) = &mut tls {
            let explain = |error: io::Error| match error.kind() {
                ErrorKind::WouldBlock => {
                    io::Error::new(ErrorKind::TimedOut, "TLS: no answer; is it a TLS port?")
                }
                kind => io::Error::new(kind, format!("TLS: {error}")),
            };
            tls.complete_io(&mut socket).map_err(explain)?;
        }
        Ok(Stream::new(socket, tls))
    }

    /// For options, and for bytes if there is no TLS.
    pub fn socket(&mut self) -> &mut TcpStream {
        &mut self.socket
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut dyn Duplex) -> T) -> T {
        match self.tls.as_deref_mut() {
            None => work(&mut self.socket),
            Some(Connection::Client(tls)) => work(&mut rustls::Stream::new(tls, &mut self.socket)),
            Some(Connection::Server(tls)) => work(&mut rustls::Stream::new(tls, &mut self.socket)),
        }
    }
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|stream| stream.read(buffer))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with(|stream| stream.flush())
    }
}

pub(crate) fn connect(address: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut attempt = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
    for address in address.to_socket_addrs()? {
        attempt = attempt.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = attempt?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}
