//! HTTP on the admin port.

mod dashboard;

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use node::Node;
use node::recorder::KEPT_SECONDS;

use crate::sockets::serve_each;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const PLAIN: &str = "text/plain; version=0.0.4";

pub fn serve(listener: TcpListener, node: Arc<Node>) -> io::Result<()> {
    // A client that fails to ask or to listen concerns nobody else.
    serve_each("admin", listener, MAX_CONNECTIONS, move |stream| drop(answer(stream, &node)))
}

struct Request<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    remote: SocketAddr,
    host: Option<&'a str>,
    login: Option<(&'a str, &'a str)>,
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    fn ok(content_type: &'static str, body: impl Into<String>) -> Response {
        Response { status: "200 OK", content_type, body: body.into() }
    }

    fn line(status: &'static str, text: &str) -> Response {
        Response { status, content_type: PLAIN, body: format!("{text}\n") }
    }
}

/// Answers one request, and closes.
fn answer(mut stream: TcpStream, node: &Node) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let (mut buffer, mut filled, started) = (vec![0; MAX_REQUEST_BYTES], 0, Instant::now());
    let (Response { status, content_type, body }, is_head) = loop {
        let read = stream.read(&mut buffer[filled..])?;
        filled += read;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(_)) => {
                let (method, target) =
                    (request.method.unwrap_or_default(), request.path.unwrap_or_default());
                let (path, query) = target.split_once('?').unwrap_or((target, ""));
                let (remote, login) = (stream.peer_addr()?, basic_login(request.headers));
                let login = login.as_deref().and_then(|login| login.split_once(':'));
                let host = header(request.headers, "host");
                let request = Request { method, path, query, remote, host, login };
                break (route(node, &request), method == "HEAD");
            }
            Ok(httparse::Status::Partial) if read > 0 && started.elapsed() < TIMEOUT => {}
            _ => break (Response::line("400 Bad Request", "bad request"), false),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         WWW-Authenticate: Basic realm=\"holdfast\"\r\nContent-Security-Policy: {}\r\n\
         X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
        body.len(),
        dashboard::POLICY
    );
    stream.write_all((head + if is_head { "" } else { &body }).as_bytes())
}

fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a str> {
    str::from_utf8(headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value).ok()
}

/// `NAME:PASSWORD`.
fn basic_login(headers: &[httparse::Header<'_>]) -> Option<String> {
    let (scheme, login) = header(headers, "authorization")?.split_once(' ')?;
    let login =
        BASE64_STANDARD.decode(login.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
    String::from_utf8(login?).ok()
}

fn route(node: &Node, request: &Request<'_>) -> Response {
    if !matches!(request.method, "GET" | "HEAD") {
        return Response::line("405 Method Not Allowed", "only GET and HEAD are served");
    }
    match request.path {
        // The process is alive: a part that fails ends it.
        "/healthz" => Response::line("200 OK", "ok"),
        "/readyz" => match node.readiness() {
            Ok(()) => Response::line("200 OK", "ok"),
            Err(why) => Response::line("503 Service Unavailable", why),
        },
        "/metrics" if node.trusts_observer(request.remote, request.login) => {
            Response::ok(PLAIN, node.metrics())
        }
        "/metrics" => Response::line(
            "401 Unauthorized",
            "from another machine, log in as a user who may run INFO, or set protected-mode no",
        ),
        "/" | "/dashboard" => show_dashboard(node, request),
        "/dashboard.css" => Response::ok("text/css; charset=utf-8", dashboard::STYLE),
        "/dashboard.js" => Response::ok("text/javascript; charset=utf-8", dashboard::SCRIPT),
        _ => Response::line("404 Not Found", "not found; try /, /metrics, /readyz or /healthz"),
    }
}

fn show_dashboard(node: &Node, request: &Request<'_>) -> Response {
    let login = request
        .login
        .map(|(name, password)| (if name.is_empty() { "default" } else { name }, password));
    // A web page can have its own name resolve to this machine, and would then be let in as local.
    let is_foreign =
        login.is_none() && node.settings().protected_mode && !request.host.is_none_or(is_own_name);
    let Some(observer) = node.admit_observer(request.remote, login).filter(|_| !is_foreign) else {
        return Response::line(
            "401 Unauthorized",
            "log in as a user who has a password, and may run INFO, HOLDFAST WHY and HOLDFAST TOP",
        );
    };
    let last = request.query.split('&').find_map(|pair| pair.strip_prefix("last="));
    match last.map_or(Ok(dashboard::PERIODS[0]), str::parse) {
        Ok(seconds @ 1..=KEPT_SECONDS) => {
            let page = dashboard::page(&node.overview(&observer, seconds), seconds);
            Response::ok("text/html; charset=utf-8", page)
        }
        _ => {
            Response::line("400 Bad Request", &format!("last is from 1 to {KEPT_SECONDS} seconds"))
        }
    }
}

/// Whether a `Host` is one that nobody else can point here.
fn is_own_name(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |it| it.0);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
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
