//! Clients whose connections break anywhere in a pipeline, and which repeat it under ONCE.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use client::{Client, Frame};
use fastrand::Rng;

use crate::group::Group;
use crate::server::{Launch, PATIENCE, demand};

const CLIENTS: usize = 4;
const CUTS_PER_CLIENT: usize = 500;
const MAX_IN_FLIGHT: u64 = 16;
const SCRIPT: &str = "return(redis.call(ARGV[1],KEYS[1]))";

/// Counts up a key of its own.
struct Counter {
    key: String,
    answered: u64,
    /// The highest increment that was sent, whole or in part.
    sent: u64,
    /// How many that were to be repeated had run already, and would have run twice without ONCE.
    at_stake: u64,
}

pub fn run(program: &Path) -> Result<String> {
    let mut group = Group::start(&Launch::holdfast(program), 3)?;
    judge(&mut group).map_err(|error| anyhow!("{error:#}{}", group.log_tails()))
}

fn judge(group: &mut Group) -> Result<String> {
    let nodes = &Vec::from_iter(group.nodes.iter().map(|node| node.address));
    let counters = scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(|| count(nodes, &mut Rng::new())));
        clients.into_iter().map(|it| it.join().expect("none panics")).collect::<Result<Vec<_>>>()
    })?;
    group.ensure_running()?;
    counters.iter().try_for_each(|it| group.demand_count(&it.key, it.sent))?;
    let sent: u64 = counters.iter().map(|it| it.sent).sum();
    let at_stake: u64 = counters.iter().map(|it| it.at_stake).sum();
    ensure!(at_stake > 0, "no cut fell between a command and its reply");
    let cuts = CLIENTS * CUTS_PER_CLIENT;
    Ok(format!("exactly {sent} through {cuts} cuts; {at_stake} repeats had already run"))
}

fn count(nodes: &[SocketAddr], rng: &mut Rng) -> Result<Counter> {
    let key = format!("count:{:x}", rng.u64(..));
    let mut counter = Counter { key, answered: 0, sent: 0, at_stake: 0 };
    for _ in 0..CUTS_PER_CLIENT {
        let mut client = counter.connect(nodes[rng.usize(..nodes.len())])?;
        counter.sent = counter.sent.max(counter.answered + rng.u64(1..=MAX_IN_FLIGHT));
        let pipeline = counter.unanswered();
        if rng.u8(..4) == 0 {
            client.raw().write_all(&pipeline[..rng.usize(..pipeline.len())])?;
        } else {
            client.raw().write_all(&pipeline)?;
            counter.receive_until(rng.u64(counter.answered..counter.sent), &mut client)?;
        }
        sleep(Duration::from_micros(rng.u64(..1000)));
    }
    let mut client = counter.connect(nodes[0])?;
    client.raw().write_all(&counter.unanswered())?;
    counter.receive_until(counter.sent, &mut client)?;
    Ok(counter)
}

impl Counter {
    fn connect(&mut self, node: SocketAddr) -> Result<Client> {
        let mut client = Client::connect(node, PATIENCE)?;
        let stored = demand(&mut client, &["GET", &self.key])?.text().map_or(Ok(0), str::parse)?;
        let Counter { key, answered, sent, .. } = &*self;
        ensure!(
            (answered..=sent).contains(&&stored),
            "{key} is {stored}, after {answered} replies to {sent} increments"
        );
        self.at_stake += stored - self.answered;
        Ok(client)
    }

    /// An increment is a command, a script or a transaction. The last reply is its own.
    fn requests(&self, number: u64) -> Vec<String> {
        let key = &self.key;
        let once = format!("ONCE {key}:{number}");
        match number % 3 {
            0 => vec![format!("{once} INCR {key}")],
            1 => vec![format!("{once} EVAL {SCRIPT} 1 {key} incr")],
            _ => vec!["MULTI".to_owned(), format!("INCR {key}"), format!("{once} EXEC")],
        }
    }

    fn unanswered(&self) -> Vec<u8> {
        let requests = (self.answered + 1..=self.sent).flat_map(|number| self.requests(number));
        String::from_iter(requests.map(|request| request + "\r\n")).into_bytes()
    }

    fn receive_until(&mut self, last: u64, client: &mut Client) -> Result<()> {
        for number in self.answered + 1..=last {
            let mut reply = Frame::Null;
            for _ in self.requests(number) {
                reply = client.receive()?;
            }
            let count = reply.items().and_then(<[_]>::first).unwrap_or(&reply).integer();
            ensure!(count == Some(number as i64), "increment number {number} gave {reply}");
            self.answered = number;
        }
        Ok(())
    }
}
