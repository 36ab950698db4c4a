//! HTTP on the admin port.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use node::Node;

use crate::sockets::serve_each;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn serve(listener: TcpListener, node: Arc<Node>) -> io::Result<()> {
    // A client that fails to ask or to listen concerns nobody else.
    serve_each("admin", listener, MAX_CONNECTIONS, move |stream| drop(answer(stream, &node)))
}

/// Answers one request, and closes.
fn answer(mut stream: TcpStream, node: &Node) -> io::Result<()> {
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
                let (remote, login) = (stream.peer_addr()?, basic_login(request.headers));
                let login = login.as_deref().and_then(|login| login.split_once(':'));
                let is_trusted = || node.trusts_observer(remote, login);
                let (status, body) =
                    route(node, method, target.split('?').next().unwrap_or_default(), is_trusted);
                break (status, body, method == "HEAD");
            }
            Ok(httparse::Status::Partial) if read > 0 && started.elapsed() < TIMEOUT => {}
            _ => break ("400 Bad Request", "bad request\n".to_owned(), false),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nWWW-Authenticate: Basic realm=\"holdfast\"\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if is_head { "" } else { &body }).as_bytes())
}

/// `NAME:PASSWORD`.
fn basic_login(headers: &[httparse::Header<'_>]) -> Option<String> {
    let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case("authorization"))?;
    let (scheme, login) = str::from_utf8(header.value).ok()?.split_once(' ')?;
    let login =
        BASE64_STANDARD.decode(login.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
    String::from_utf8(login?).ok()
}

fn route(
    node: &Node,
    method: &str,
    path: &str,
    is_trusted: impl Fn() -> bool,
) -> (&'static str, String) {
    let (status, text) = match (method, path) {
        // The process is alive: a part that fails ends it.
        ("GET" | "HEAD", "/healthz") => ("200 OK", "ok"),
        ("GET" | "HEAD", "/readyz") => match node.readiness() {
            Ok(()) => ("200 OK", "ok"),
            Err(why) => ("503 Service Unavailable", why),
        },
        ("GET" | "HEAD", "/metrics") if is_trusted() => return ("200 OK", node.metrics()),
        ("GET" | "HEAD", "/metrics") => (
            "401 Unauthorized",
            "from another machine, log in as a user who may run INFO, or set protected-mode no",
        ),
        ("GET" | "HEAD", _) => ("404 Not Found", "not found; try /metrics, /readyz or /healthz"),
        _ => ("405 Method Not Allowed", "only GET and HEAD are served"),
    };
    (status, format!("{text}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_basic_login_is_read() {
        let read = |value: &str| {
            basic_login(&[httparse::Header { name: "Authorization", value: value.as_bytes() }])
        };
        assert_eq!(read("basic YTpiOmM=").as_deref(), Some("a:b:c"));
        assert_eq!(["Bearer YTpiOmM=", "Basic ?", "Basic"].map(read), [None, None, None]);
    }
}
