//! HTTP on the admin port.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::sockets::serve_each;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(listener: TcpListener) -> io::Result<()> {
    // A client that fails to ask or to listen concerns nobody else.
    serve_each("admin", listener, MAX_CONNECTIONS, |stream| drop(answer(stream)))
}

/// Answers one request, and closes.
fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let (mut buffer, mut filled, started) = (vec![0; MAX_REQUEST_BYTES], 0, Instant::now());
    let (status, body, is_head) = loop {
        let read = stream.read(&mut buffer[filled..])?;
        filled += read;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(_)) => {
                let (method, target) =
                    (request.method.unwrap_or_default(), request.path.unwrap_or_default());
                let (status, body) = route(method, target.split('?').next().unwrap_or_default());
                break (status, body, method == "HEAD");
            }
            Ok(httparse::Status::Partial) if read > 0 && started.elapsed() < TIMEOUT => {}
            _ => break ("400 Bad Request", "bad request\n", false),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if is_head { "" } else { body }).as_bytes())
}

fn route(method: &str, path: &str) -> (&'static str, &'static str) {
    match (method, path) {
        // The process is alive: a part that fails ends it.
        ("GET" | "HEAD", "/healthz") => ("200 OK", "ok\n"),
        ("GET" | "HEAD", _) => ("404 Not Found", "not found; this version serves /healthz\n"),
        _ => ("405 Method Not Allowed", "only GET and HEAD are served\n"),
    }
}
