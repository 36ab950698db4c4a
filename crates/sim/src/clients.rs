//! Clients that pipeline commands to any node, and record what they see.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use history::{History, Op, OpId, Workload};
use wire::Frame;

use crate::witness::tokens;
use crate::{Connection, Event, Failure, Result, World};

/// The errors which promise that the command was not run.
const REFUSALS: [&str; 3] = ["CLUSTERDOWN", "LOADING", "MISCONF"];
/// More than one entry of the log holds.
const LONG_VALUE_BYTES: usize = 270 << 10;

/// The first clients only read what was last written, and wander from node to node. A write would
/// hold up the reads behind it, and so hide a stale one.
const READERS: usize = 2;

enum Sent {
    Judged(OpId, Op),
    /// The checker has no model of it. It must not fail, and must leave all members equal.
    Unjudged,
}

#[derive(Default)]
struct Client {
    connection: Option<Connection>,
    unanswered: VecDeque<Sent>,
    /// When it sends next, or while it waits for replies, gives up.
    due: Duration,
}

pub struct Clients {
    clients: Vec<Client>,
    rng: Rng,
    workload: Workload,
    history: History,
    /// The history's clock, which counts sends and replies.
    events: u64,
    acknowledged: u64,
    last_written: Option<Op>,
    long_values_left: u32,
    /// The longest pause between a client's pipelines.
    pub think_time: Duration,
}

impl Clients {
    pub fn new(seed: u64) -> Clients {
        let mut rng = Rng::with_seed(!seed);
        Clients {
            clients: (0..READERS + rng.usize(3..=6)).map(|_| Client::default()).collect(),
            workload: Workload::with_families(rng.u64(..), rng.u32(2..=8)),
            history: History::new(),
            events: 0,
            acknowledged: 0,
            last_written: None,
            long_values_left: u32::from(rng.u8(..4) == 0),
            think_time: Duration::from_millis(100),
            rng,
        }
    }

    /// How many judged commands have been answered, refusals aside.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Runs the world under load.
    pub fn run_for(&mut self, world: &mut World, span: Duration) -> Result {
        let end = world.now() + span;
        while world.now() < end {
            let due = self.clients.iter().map(|client| client.due).fold(end, Duration::min);
            while !std::mem::take(&mut world.has_output) && world.step_before(due)? {}
            (0..self.clients.len()).try_for_each(|client| self.attend(client, world))?;
        }
        Ok(())
    }

    /// Runs the world under load, and asks `is_done` every few milliseconds.
    pub fn run_until(
        &mut self,
        world: &mut World,
        what: &str,
        mut is_done: impl FnMut(&Clients, &mut World) -> bool,
    ) -> Result {
        let end = world.now() + World::PATIENCE;
        while !is_done(self, world) {
            if world.now() >= end {
                return Err(world.stuck(what));
            }
            self.run_for(world, Duration::from_millis(5))?;
        }
        Ok(())
    }

    /// Once the faults are over: lets the group converge, reads every key, and judges the history.
    pub fn finish(mut self, world: &mut World) -> Result {
        (0..self.clients.len()).for_each(|client| self.hang_up(client, world));
        let mut reads = self.workload.final_reads();
        // A fault that was armed and has not struck yet may still close a connection.
        for _ in 0..=world.machines().len() {
            world.converge()?;
            let machine = self.rng.choice(world.staying()).expect("the group has a member");
            let connection = world.connect(machine);
            let sent =
                Vec::from_iter(reads.drain(..).map(|op| self.send(0, connection, op, world)));
            for sent in sent {
                match (world.await_reply(connection)?, sent) {
                    (Some(reply), sent) if !is_refusal(&reply) => {
                        self.record(sent, reply, world)?
                    }
                    (_, Sent::Judged(_, op)) => reads.push(op),
                    (_, Sent::Unjudged) => {}
                }
            }
            if reads.is_empty() {
                let summary = self.history.check()?;
                world.coverage.add(Event::Acknowledged, summary.answered as u64);
                world.coverage.add(Event::Refused, summary.refused as u64);
                world.coverage.add(Event::OutcomeUnknown, summary.unknown as u64);
                return Ok(());
            }
        }
        Err(world.stuck("the final reads"))
    }

    fn attend(&mut self, number: usize, world: &mut World) -> Result {
        if let Some(connection) = self.clients[number].connection {
            let mut is_refused = false;
            while let Some(reply) = world.receive(connection) {
                let Some(sent) = self.clients[number].unanswered.pop_front() else {
                    return Err(Failure::BadReply(format!("{reply}, to no request")));
                };
                is_refused |= is_refusal(&reply);
                self.record(sent, reply, world)?;
                if self.clients[number].unanswered.is_empty() {
                    self.clients[number].due =
                        world.now() + self.think_time.mul_f32(self.rng.f32().powi(2));
                }
            }
            let client = &self.clients[number];
            let is_leaving = match client.unanswered.is_empty() {
                true => {
                    is_refused
                        || (world.now() >= client.due
                            && self.rng.u8(..if number < READERS { 2 } else { 8 }) == 0)
                }
                false => world.now() >= client.due,
            };
            if is_leaving || !world.is_open(connection) {
                self.hang_up(number, world);
            }
        }
        if world.now() >= self.clients[number].due {
            self.send_pipeline(number, world);
        }
        Ok(())
    }

    fn hang_up(&mut self, number: usize, world: &mut World) {
        let client = &mut self.clients[number];
        client.connection.take().into_iter().for_each(|connection| world.close(connection));
        client.unanswered.clear();
        client.due = world.now() + Duration::from_millis(self.rng.u64(1..20));
    }

    fn send_pipeline(&mut self, number: usize, world: &mut World) {
        let mut sent = Vec::new();
        let connection = *self.clients[number].connection.get_or_insert_with(|| {
            let machine = self.rng.usize(world.machines());
            let connection = world.connect(machine);
            if self.rng.bool() {
                world.send(connection, "READONLY");
                sent.push(Sent::Unjudged);
            }
            connection
        });
        if !world.is_open(connection) {
            return self.hang_up(number, world);
        }
        let only_reads = number < READERS;
        for _ in 0..if only_reads { 1 } else { self.rng.usize(1..=8) } {
            let op = self.last_written.clone().filter(|_| only_reads);
            let op = op.unwrap_or_else(|| self.workload.next_op());
            let op = if only_reads { Op::MGet(op.keys().to_vec()) } else { op };
            sent.push(self.send(number, connection, op, world));
            if !only_reads && self.rng.u8(..16) == 0 {
                for request in self.unjudged_requests() {
                    world.send(connection, &request);
                    sent.push(Sent::Unjudged);
                }
            }
        }
        let patience_millis =
            if self.rng.u8(..if only_reads { 16 } else { 2 }) > 0 { 20..120 } else { 120..2000 };
        self.clients[number].due =
            world.now() + Duration::from_millis(self.rng.u64(patience_millis));
        self.clients[number].unanswered.extend(sent);
    }

    fn send(&mut self, client: usize, connection: Connection, op: Op, world: &mut World) -> Sent {
        let request = op.to_string();
        let newest = &mut world.invariants.newest_token;
        *newest = tokens(request.as_bytes()).map(|token| token.0).fold(*newest, u32::max);
        world.send(connection, &request);
        self.events += 1;
        Sent::Judged(self.history.invoke(client as u64, op.clone(), self.events), op)
    }

    /// Commands on keys of their own. A new kind of command can be added here at once, and moves
    /// to the workload when the checker has a model of it.
    fn unjudged_requests(&mut self) -> Vec<String> {
        let (key, millis) = (self.rng.u8(..8), self.rng.u32(1..500));
        let item = format!("{millis:0width$}", width = self.rng.usize(..100));
        match self.rng.u8(..24) {
            0..5 => vec![format!("SET brief:{key} x PX {millis}")],
            5..7 => vec![format!("PERSIST brief:{key}")],
            7..9 => vec![format!("APPEND brief:{key} x")],
            9..11 => vec![format!("GET brief:{key}")],
            11 => vec!["DBSIZE".to_owned()],
            12 => vec!["BGSAVE".to_owned()],
            13 if self.long_values_left > 0 => {
                self.long_values_left -= 1;
                vec![format!("SET long {} PX {millis}", "x".repeat(LONG_VALUE_BYTES))]
            }
            16..18 => vec![format!("LPUSH list {item} {key}"), "RPOP list".to_owned()],
            18..20 => vec![format!("SADD set {item} {key}"), "SPOP set".to_owned()],
            20..22 => vec![format!("HSET hash {key} {item}"), format!("HDEL hash {}", millis % 8)],
            22..24 => vec![format!("ZINCRBY sorted 0.{millis} {item}")],
            _ => vec![format!("COPY brief:{key} copy DB 1 REPLACE"), "SWAPDB 1 2".to_owned()],
        }
    }

    fn record(&mut self, sent: Sent, reply: Frame, world: &World) -> Result {
        self.events += 1;
        match sent {
            Sent::Judged(id, _) if is_refusal(&reply) => self.history.refuse(id, self.events),
            Sent::Judged(id, op) => {
                let written = match (&op, &reply) {
                    (Op::Set(_, value) | Op::GetSet(_, value) | Op::Append(_, value), _) => {
                        Some(*value)
                    }
                    (Op::MSet(pairs), _) => pairs.first().map(|&(_, value)| value),
                    _ => None,
                };
                let values = reply.items().unwrap_or(std::slice::from_ref(&reply));
                let read = values.iter().filter_map(Frame::bytes).flat_map(tokens);
                read.chain(written).try_for_each(|token| world.check_committed(token))?;
                self.history.complete(id, reply, self.events);
                self.acknowledged += 1;
                if !op.is_read_only() {
                    self.last_written = Some(op);
                }
            }
            Sent::Unjudged if matches!(reply, Frame::Error(_)) && !is_refusal(&reply) => {
                return Err(Failure::BadReply(reply.to_string()));
            }
            Sent::Unjudged => {}
        }
        Ok(())
    }
}

fn is_refusal(reply: &Frame) -> bool {
    matches!(reply, Frame::Error(text) if REFUSALS.iter().any(|code| text.starts_with(code)))
}
