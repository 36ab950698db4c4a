//! `holdfast why`, `holdfast top`, and who may see the dashboard.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::Value;

use crate::fixture::*;

fn json(server: &Server, words: &str) -> Value {
    serde_json::from_str(&server.operate(words).unwrap()).unwrap()
}

/// A busy machine may add causes of its own.
#[track_caller]
fn wait_for_cause(server: &Server, kind: &str, field: &str, culprit: &str) {
    wait_until(&format!("{kind} is a cause"), || {
        let is_it = |cause: &Value| cause["kind"] == kind && cause[field] == culprit;
        json(server, "why --json")["causes"].as_array().unwrap().iter().any(is_it)
    });
}

#[test]
fn a_script_is_named_while_it_runs() {
    let server = Server::running("--durability off");
    let mut culprit = server.connect();
    culprit.ask("CLIENT SETNAME report");
    culprit.send("EVAL 'while true do end' 0\r\n");
    wait_for_cause(&server, "long_script", "client", "report");
    assert_has(server.operate("why").unwrap(), "for a script of client \"report\" (127.0.0.1:");
    assert_has(server.operate("why --compare --last 60").unwrap(), "New: Requests waited");
    assert_has(server.operate("why --compare 5 --last 60").unwrap_err(), "overlap");
    for request in ["HOLDFAST WHY 0", "HOLDFAST WHY 600 1", "HOLDFAST WHY 1 9223372036854775807"] {
        server.ask("SCRIPT KILL");
        wait_until("it is refused", || server.ask(request).contains("within the last 600"));
    }
}

#[test]
fn a_client_that_does_not_read_is_named() {
    let server = Server::running("--durability off");
    let mut culprit = server.connect();
    culprit.ask("CLIENT SETNAME sleepy");
    culprit.ask("SETRANGE big 100000 x");
    culprit.send("GET big\r\n".repeat(200));
    wait_for_cause(&server, "slow_reader", "client", "sleepy");
}

#[test]
fn a_follower_that_stands_still_is_named() {
    let nodes = group("");
    nodes[2].signal(Signal::STOP);
    nodes[0].ask("SET key value");
    wait_for_cause(&nodes[0], "slow_follower", "member", &nodes[2].address());
}

#[test]
fn top_shows_names_as_text_and_only_to_those_who_may_read_them() {
    let server = Server::running("--durability off");
    let mut client = server.connect();
    for request in [
        "ACL SETUSER watcher on >word ~shown:* +holdfast|top",
        "ACL SETUSER app on >word ~* +@all -@admin",
        "SETRANGE shown:big 100000 x",
        "SETRANGE gone 200000 x",
        "DEL gone",
    ] {
        client.ask(request);
    }
    (0..100).for_each(|_| _ = client.ask(r#"INCR "\x1b[2Jhot""#));
    let top = json(&server, "top --json");
    assert_eq!(top["hot_keys"][0]["key"], r"\x1b[2Jhot");
    assert_eq!(top["big_keys"][0]["key"], "shown:big");
    assert!(top["big_keys"][0]["bytes"].as_u64() > Some(100_000));
    assert_has(server.operate("top").unwrap(), r"0  \x1b[2Jhot");
    let limited = server.operate("top --auth-user watcher --auth-password word").unwrap();
    assert!(limited.contains("shown:big") && !limited.contains("2Jhot"), "{limited}");
    for tool in ["top", "why"] {
        let refusal = server.operate(&format!("{tool} --auth-user app --auth-password word"));
        assert_has(refusal.unwrap_err(), "NOPERM");
    }
}

#[test]
fn the_dashboard_asks_for_what_the_client_port_would() {
    let port = free_port();
    let server = Server::running(&format!("--durability off --admin-port {port}"));
    let get = |path: &str, header: &str| {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let status = |path, header: &str| get(path, header)[9..12].to_owned();
    let login = |text: &str| format!("Authorization: Basic {}", BASE64_STANDARD.encode(text));
    server.ask("SET <b>key value");
    let page = get("/", "Host: localhost:9479");
    assert_has(&page, "<code>&lt;b&gt;key</code>");
    assert_has(&page, "Content-Security-Policy: default-src 'none';");
    assert_eq!(
        ["Host: [::1]:80", "Host: elsewhere.example"].map(|it| status("/", it)),
        ["200", "401"]
    );
    assert_eq!(
        ["/?last=600", "/?last=601", "/?last=x"].map(|it| status(it, "A: b")),
        ["200", "400", "400"]
    );

    server.ask("ACL SETUSER app on >word ~* +@all -@admin");
    server.ask("ACL SETUSER watcher on >word +info +holdfast|why +holdfast|top");
    server.ask("CONFIG SET requirepass secret");
    assert_eq!(["/", "/metrics", "/readyz"].map(|it| status(it, "A: b")), ["401", "200", "200"]);
    let logins = ["default:secret", ":secret", "watcher:word", "default:wrong", "app:word"];
    assert_eq!(logins.map(|it| status("/", &login(it))), ["200", "200", "200", "401", "401"]);
    assert!(!get("/", &login("watcher:word")).contains("&gt;key"));
}
