use std::collections::VecDeque;
use std::time::Duration;

use holdfast_node::Interest;
use wire::Protocol;

use crate::rig::{Client, REFUSAL, Rig, WORK};

const TARGET: &[(&str, &str)] = &[("latency-target", "10")];

/// The first word of each reply to requests that have waited for longer than the target.
fn when_late(rig: &mut Rig, client: Client, requests: &str) -> String {
    rig.send(client, requests);
    rig.pass_millis(11);
    rig.finish();
    let replies = rig.read(client);
    Vec::from_iter(replies.lines().filter_map(|line| line.split(' ').next())).join(" ")
}

#[test]
fn without_a_target_overload_only_slows_senders() {
    let mut rig = Rig::new(&[]);
    let (sender, other) = (rig.connect(), rig.connect());
    rig.send(sender, &WORK.repeat(3000));
    rig.run_for_millis(1);
    assert_eq!(rig.interest(sender), Interest::Read, "a long queue alone is no overload");
    rig.run_for_millis(5);
    assert_eq!([sender, other].map(|it| rig.interest(it)), [Interest::Pause, Interest::Read]);
    rig.finish();
    assert_eq!(rig.interest(sender), Interest::Read);
    assert_eq!(rig.read(sender), "$-1\r\n".repeat(3000));
}

#[test]
fn at_twice_the_capacity_what_is_answered_is_in_time_and_then_all_is_well() {
    let mut rig = Rig::new(TARGET);
    let clients = Vec::from_iter((0..20).map(|_| rig.connect()));
    let mut waiting = vec![VecDeque::new(); clients.len()];
    let mut offer = |every_micros, count: usize| {
        let (mut due, mut sent, mut answered, mut refused) = (rig.now(), 0, 0, 0);
        while answered + refused < count {
            while due <= rig.now() && sent < count {
                rig.send(clients[sent % clients.len()], WORK);
                waiting[sent % clients.len()].push_back(due);
                (due, sent) = (due + Duration::from_micros(every_micros), sent + 1);
            }
            rig.step_worker(0);
            for (&client, waiting) in clients.iter().zip(&mut waiting) {
                for reply in rig.read(client).lines() {
                    let delay = rig.now().since(waiting.pop_front().unwrap());
                    assert!(delay < Duration::from_millis(10), "{reply} after {delay:?}");
                    *if reply.starts_with(REFUSAL) { &mut refused } else { &mut answered } += 1;
                }
            }
        }
        refused as f64 / count as f64
    };
    let refused = offer(5, 20_000);
    assert!((0.4..0.7).contains(&refused), "{refused}");
    assert_eq!(offer(50, 1000), 0.0);
}

#[test]
fn a_refused_command_was_not_run_and_the_next_is_judged_alone() {
    let mut rig = Rig::new(TARGET);
    let client = rig.connect();
    assert_eq!(
        when_late(&mut rig, client, "INCR n\r\nEVAL 'return 1' 0\r\nINCR"),
        "-OVERLOADED -OVERLOADED"
    );
    assert_eq!(rig.ask(client, " n\r\n"), ":1\r\n", "a request arrives with its last byte");
    assert!(rig.ask(client, "INFO tenants\r\n").contains("refused_requests=2"));
}

#[test]
fn health_checks_operators_and_what_sets_a_session_up_get_through() {
    let mut rig = Rig::new(TARGET);
    let client = rig.connect();
    let requests =
        "PING\r\nSELECT 1\r\nGET k\r\nACL SETUSER u\r\nWATCH k\r\nCONFIG SET timeout 9\r\n";
    assert_eq!(when_late(&mut rig, client, requests), "+PONG +OK -OVERLOADED +OK +OK +OK");
}

#[test]
fn a_transaction_is_refused_whole() {
    let mut rig = Rig::new(TARGET);
    let client = rig.connect();
    let replies = when_late(&mut rig, client, "MULTI\r\nINCR n\r\nINCR n\r\nEXEC\r\n");
    assert_eq!(replies, "+OK +QUEUED +QUEUED -EXECABORT");
    assert_eq!(rig.ask(client, "INCR n\r\n"), ":1\r\n");
}

#[test]
fn what_would_not_hear_of_its_refusal_is_run() {
    let mut rig = Rig::new(TARGET);
    let (client, cache) = (rig.connect(), rig.connect_to(0, Protocol::Memcached));
    assert_eq!(
        when_late(&mut rig, client, "CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n"),
        "-OVERLOADED"
    );
    assert_eq!(when_late(&mut rig, cache, "get n\r\nincr n 10 noreply\r\n"), "SERVER_ERROR");
    assert_eq!(rig.ask(client, "GET n\r\n"), "$2\r\n11\r\n");
}

#[test]
fn an_order_that_waits_too_long_where_it_runs_is_refused_there() {
    let mut rig = Rig::new(TARGET);
    let clients = Vec::from_iter((0..40).map(|_| rig.connect()));
    let script = "EVAL 'return redis.call(\"INCR\", \"n\")' 0\r\n";
    clients.iter().for_each(|&client| rig.send(client, &script.repeat(20)));
    while rig.step_worker(0) {}
    rig.finish();
    let replies = String::from_iter(clients.iter().map(|&client| rig.read(client)));
    let (ran, refused) = (replies.matches(':').count(), replies.matches(REFUSAL).count());
    assert!(ran > 100 && refused > 100 && ran + refused == 800, "{ran} and {refused}");
    assert_eq!(rig.ask(clients[0], "INCRBY n 0\r\n"), format!(":{ran}\r\n"));
}

#[test]
fn requests_behind_a_command_that_blocks_are_not_late() {
    let mut rig = Rig::new(TARGET);
    let (client, other) = (rig.connect(), rig.connect());
    assert_eq!(rig.ask(client, "BLPOP list 0\r\nINCR n\r\n"), "");
    rig.run_for_millis(100);
    rig.ask(other, "LPUSH list a\r\n");
    assert!(rig.read(client).ends_with("a\r\n:1\r\n"));
}

#[test]
fn a_user_can_have_a_target_of_its_own() {
    let mut rig = Rig::new(&[TARGET[0], ("tenants", "loader:latency-target=0")]);
    let loader = rig.log_in("loader", 0, 1)[0];
    assert_eq!(when_late(&mut rig, loader, "INCR n\r\n"), ":1");
}

#[test]
fn a_job_that_was_admitted_is_finished_before_more_long_work_begins() {
    let mut rig = Rig::new(&[TARGET[0], ("slice-time", "0")]);
    let (client, others) = (rig.connect(), Vec::from_iter((0..30).map(|_| rig.connect())));
    rig.ask(client, &format!("RPUSH list{}\r\n", " a".repeat(20)));
    let whole = rig.ask(client, "LRANGE list 0 -1\r\n");
    others.iter().for_each(|&other| rig.send(other, &WORK.repeat(12)));
    rig.finish();
    others.iter().for_each(|&other| rig.send(other, &WORK.repeat(100)));
    rig.send(client, "LRANGE list 0 -1\r\n");
    // One round takes under 4 ms.
    rig.run_for_millis(6);
    assert_eq!(rig.read(client), whole);
}
