//! What a node tells those who run it: health, metrics, logs and its service manager.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use crate::fixture::{Server, Talk, assert_has, free_port, run, settle, wait_until};

fn get(port: u16, path: &str) -> String {
    let (mut stream, mut answer) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_count_what_happened() {
    let port = free_port();
    let server = Server::running(&format!("--durability off --admin-port {port}"));
    for request in ["SET a 1 EX 100", "SET b 1", "GET a", "GET c", "LPUSH a x", "PING"] {
        server.ask(request);
    }
    let page = get(port, "/metrics");
    for line in [
        "holdfast_ready 1",
        "holdfast_keys{db=\"0\"} 2",
        "holdfast_expiring_keys{db=\"0\"} 1",
        "holdfast_keyspace_misses_total 1",
        "holdfast_commands_total{command=\"get\"} 2",
        "holdfast_errors_total{code=\"WRONGTYPE\"} 1",
        "holdfast_command_duration_seconds_bucket{command=\"set\",le=\"+Inf\"} 2",
    ] {
        assert_has(&page, &format!("\n{line}\n"));
    }
}

#[test]
fn a_node_without_a_leader_is_healthy_but_not_ready() {
    let port = free_port();
    let first = Server::running("");
    let second = Server::running(&format!("--admin-port {port} --join {}", first.address()));
    let watched = second.port;
    let mut nodes = vec![first, second];
    settle(&mut nodes, 2);
    wait_until("it is ready", || get(port, "/readyz").starts_with("HTTP/1.1 200"));
    nodes.retain(|node| node.port == watched);
    wait_until("it is not ready", || get(port, "/readyz").ends_with("no leader\n"));
    assert_has(get(port, "/readyz"), "HTTP/1.1 503");
    assert_has(get(port, "/healthz"), "HTTP/1.1 200");
}

#[test]
fn a_log_file_can_be_rotated_and_its_level_changed() {
    let mut server = Server::running("--durability off --logfile events --log-format json");
    let path = server.home.path().join("events");
    let read = || fs::read_to_string(&path).unwrap();
    wait_until("it has said that it serves", || read().contains("serves on"));
    fs::remove_file(&path).unwrap();
    server.ask("CONFIG SET loglevel warning");
    server.ask("CONFIG SET hz 5");
    server.stop();
    let event: serde_json::Value = serde_json::from_str(&read()).unwrap();
    assert_eq!(event["level"], "warn");
    assert_has(event["message"].as_str().unwrap(), "hz has no effect");
    assert_eq!(server.log(), "");
}

#[test]
fn a_service_manager_learns_of_the_start() {
    let mut server = Server::new("--durability off --pidfile pid");
    // A socket's path must be short.
    let folder = tempfile::tempdir().unwrap();
    let (socket, pidfile) = (folder.path().join("notify"), server.home.path().join("pid"));
    let (manager, mut command, mut message) =
        (UnixDatagram::bind(&socket).unwrap(), server.command(), [0; 7]);
    manager.set_nonblocking(true).unwrap();
    command.env("NOTIFY_SOCKET", socket);
    server.spawn(command);
    wait_until("it is notified", || manager.recv(&mut message).is_ok());
    assert_eq!(&message, b"READY=1");
    assert_eq!(fs::read_to_string(&pidfile).unwrap().trim(), server.info("server", "process_id"));
    server.stop();
    assert!(!pidfile.exists());
}

#[test]
fn only_idle_clients_time_out() {
    let server = Server::running("--durability off --timeout 1");
    let (mut blocked, mut subscriber) = (server.connect(), server.connect());
    blocked.send("BLPOP list 0\r\n");
    subscriber.ask("SUBSCRIBE news");
    assert_eq!(server.connect().rest(), "");
    assert_eq!([server.ask("RPUSH list x"), server.ask("PUBLISH news y")], ["1", "1"]);
    assert_eq!([blocked.next(), subscriber.next()], ["[list x]", "[message news y]"]);
}

#[test]
fn completions_know_settings_and_subcommands() {
    for shell in ["bash", "fish", "zsh"] {
        let script = run(&["completions", shell]).unwrap();
        assert_has(&script, "memcached-port");
        assert_has(&script, "transfer");
    }
}

#[test]
fn a_subcommand_whose_output_is_no_longer_read_ends_quietly() {
    let (server, (reader, closed)) = (Server::running(""), std::io::pipe().unwrap());
    drop(reader);
    let mut status = crate::fixture::holdfast();
    status.args(["status", "--port", &server.port.to_string()]);
    let output = status.stdout(closed).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
}
