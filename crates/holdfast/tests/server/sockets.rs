//! What depends on how sockets are driven. Each test runs on both backends.

use std::io::Write;
use std::net::Shutdown;

use client::Frame;

use crate::fixture::{Server, Talk, assert_has, big_value, wait_until};

macro_rules! on_both_backends {
    ($($test:ident,)*) => {
        mod poll {
            $(#[test] fn $test() { super::$test(super::Server::running("--io-backend poll")) })*
        }
        /// That is io_uring wherever the system allows it.
        mod auto {
            $(#[test] fn $test() { super::$test(super::Server::running("--io-backend auto")) })*
        }
    };
}

on_both_backends! {
    pipelined_replies_keep_their_order,
    a_client_may_send_everything_before_it_reads,
    requests_may_arrive_a_byte_at_a_time,
    a_half_closed_connection_gets_every_reply,
    a_client_that_leaves_while_it_waits_is_forgotten,
    a_big_value_survives_a_crash,
    a_protocol_error_closes_only_its_connection,
    declared_lengths_cost_no_memory,
    the_query_buffer_is_limited,
    the_reply_buffer_is_limited,
    clients_are_limited,
    a_client_that_never_reads_holds_up_nobody,
}

fn pipelined_replies_keep_their_order(server: Server) {
    let mut client = server.connect();
    for number in 1..=2000 {
        client.send(format!("INCR n\r\nECHO {number}\r\nNOTHING\r\nGET n\r\n"));
    }
    for number in (1..=2000).map(|number| number.to_string()) {
        assert_eq!([client.next(), client.next()], [&*number; 2]);
        assert_has(client.next(), "-ERR unknown command");
        assert_eq!(client.next(), number);
    }
}

fn a_client_may_send_everything_before_it_reads(server: Server) {
    let (mut client, word) = (server.connect(), |number: u32| format!("{number:01000}"));
    for number in 0..15_000 {
        client.queue(&["SET", "k", &word(number)]);
        client.queue(&["GET", "k"]);
        client.queue(&["ECHO", &word(number)]);
    }
    client.flush().unwrap();
    for word in (0..15_000).map(word) {
        assert_eq!([client.next(), client.next(), client.next()], ["OK", &word, &word]);
    }
}

fn requests_may_arrive_a_byte_at_a_time(server: Server) {
    let (mut client, mut other) = (server.connect(), server.connect());
    for byte in b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$4\r\na\r\nb\r\n\r\nAPPEND k \" c\\x21\"\nGET k\r\n"
    {
        client.send([*byte]);
        // A round trip gives the server time to read each byte alone.
        assert_eq!(other.ask("PING"), "PONG");
    }
    assert_eq!([client.next(), client.next(), client.next()], ["OK", "7", "a\r\nb c!"]);
}

fn a_half_closed_connection_gets_every_reply(server: Server) {
    let mut client = server.connect();
    client.send("INCR n\r\n".repeat(1000) + "SAVE\r\nPING\r\n*2\r\n$3\r\nDEL\r\n$1\r\n");
    client.stream().shutdown(Shutdown::Write).unwrap();
    let counts = String::from_iter((1..=1000).map(|number| format!(":{number}\r\n")));
    assert_eq!(client.rest(), counts + "+OK\r\n+PONG\r\n");

    let mut client = server.connect();
    client.send("PING\r\nSAVE\r\n");
    assert_eq!(client.next(), "PONG");
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.next(), "OK");
}

fn a_client_that_leaves_while_it_waits_is_forgotten(server: Server) {
    let mut waiting = server.connect();
    waiting.send("WAIT 5 0\r\n");
    wait_until("it waits", || server.number("clients", "blocked_clients") == 1);
    drop(waiting);
    // This one is gone before its wait begins.
    assert_eq!(server.ask("CLIENT PAUSE 100 WRITE"), "OK");
    server.connect().send("SET k v\r\nWAIT 5 0\r\n");
    wait_until("it has run", || server.ask("GET k") == "v");
    wait_until("both are gone", || server.number("clients", "connected_clients") == 1);
}

fn a_big_value_survives_a_crash(mut server: Server) {
    let value = big_value(40 << 20);
    assert_eq!(server.connect().call(&[&b"SET"[..], b"big", &value]).unwrap().text(), Some("OK"));
    server.crash_and_start();
    assert!(server.connect().call(&["GET", "big"]).unwrap() == Frame::Bulk(value));
}

fn a_protocol_error_closes_only_its_connection(server: Server) {
    let (mut bystander, long) = (server.connect(), "1".repeat(70_000));
    for (request, error) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("*1\r\n+PING\r\n", "expected '$', got '+'"),
        ("*1\r\n$4\r\nPINGxx", "invalid CRLF in request"),
        ("GET \"k\r\n", "unbalanced quotes in request"),
        (&long, "too big inline request"),
        (&format!("*{long}"), "too big mbulk count string"),
        (&format!("*1\r\n${long}"), "too big bulk count string"),
    ] {
        let mut client = server.connect();
        client.send(format!("SET k v\r\n{request}"));
        assert_eq!(client.rest(), format!("+OK\r\n-ERR Protocol error: {error}\r\n"));
        assert_eq!(bystander.ask("GETDEL k"), "v");
    }
    let mut browser = server.connect();
    browser.send("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n");
    assert_eq!(browser.rest(), "");
    assert_eq!(bystander.ask("GET k"), "nil");
}

fn declared_lengths_cost_no_memory(server: Server) {
    let before = server.number("memory", "used_memory_rss");
    let _clients = Vec::from_iter((0..50).map(|_| {
        let mut client = server.connect();
        client.send("PING\r\n*2000000000\r\n$536870912\r\nabc");
        assert_eq!(client.next(), "PONG");
        client
    }));
    assert!(server.number("memory", "used_memory_rss") < before + (64 << 20));
    assert!(server.number("clients", "connected_clients") > 50);
}

fn the_query_buffer_is_limited(server: Server) {
    assert_eq!(server.ask("CONFIG SET client-query-buffer-limit 16mb"), "OK");
    // The limit is on what waits, and not on a pipeline of small requests that the server keeps up with.
    server.write_keys(0..200_000);
    let mut client = server.connect();
    client.send("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$17000000\r\n");
    // The server may close before all of it is sent.
    let _ = client.stream().write_all(&[vec![b'x'; 17_000_000], b"\r\n".to_vec()].concat());
    assert_eq!(client.rest(), "");
    assert_eq!(server.ask("EXISTS k"), "0");
    assert_has(server.log(), "client-query-buffer-limit");
}

fn the_reply_buffer_is_limited(server: Server) {
    assert_eq!(server.ask("CONFIG SET client-reply-buffer-limit 4mb"), "OK");
    assert_eq!(server.ask("SETRANGE k 2999999 x"), "3000000");
    let mut client = server.connect();
    client.send("GET k\r\n".repeat(5));
    (0..5).for_each(|_| assert_eq!(client.next().len(), 3_000_000));
    // A reply that is streamed is never in the buffer as a whole.
    assert_eq!(client.ask("MGET k k").len(), 6_000_003);
    assert_eq!(client.ask(&format!("HSET h f {}", "x".repeat(3_000_000))), "1");
    client.send("PING\r\nHMGET h f f\r\nDEL k\r\n");
    assert_eq!(client.rest(), "+PONG\r\n");
    assert_eq!(server.ask("EXISTS k"), "1");
    assert_has(server.log(), "client-reply-buffer-limit");
}

fn clients_are_limited(server: Server) {
    let (mut first, mut second) = (server.connect(), server.connect());
    assert_eq!(second.ask("PING"), "PONG");
    wait_until("two are left", || first.info("clients").unwrap()["connected_clients"] == "2");
    assert_eq!(first.ask("CONFIG SET maxclients 2"), "OK");
    assert_eq!(server.connect().rest(), "-ERR max number of clients reached\r\n");
    drop(second);
    wait_until("one is left", || first.info("clients").unwrap()["connected_clients"] == "1");
    assert_eq!(server.ask("PING"), "PONG");
}

fn a_client_that_never_reads_holds_up_nobody(mut server: Server) {
    assert_eq!(server.ask("SETRANGE k 999999 x"), "1000000");
    let before = server.number("memory", "used_memory_rss");
    let mut idle = server.connect();
    idle.send("GET k\r\n".repeat(2000));
    server.write_keys(0..100);
    assert!(server.number("memory", "used_memory_rss") < before + (200 << 20));
    server.stop();
}
