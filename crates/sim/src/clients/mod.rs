//! Clients that pipeline commands to any node, and record what they see.

mod routes;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use history::{History, Key, Lists, Op, OpId, Token, Workload};
use wire::Frame;

use self::routes::{Once, Retry};
use crate::chores::Chores;
use crate::ledger::{Errand, Ledger};
use crate::witness::tokens;
use crate::{Connection, Event, Failure, Fault, Form, Result, World};

/// The errors which promise that the command was not run.
const REFUSALS: [&str; 5] = ["CLUSTERDOWN", "LOADING", "MISCONF", "EXECABORT", "MOVED"];

/// The first clients only read what was last written, and wander from node to node. A write would
/// hold up the reads behind it, and so hide a stale one.
const READERS: usize = 2;
/// The next only wait for the elements of queues.
const CONSUMERS: Range<usize> = READERS..READERS + 2;

enum Sent {
    Judged(OpId, Op, Form),
    /// A judged read of a watched key, to be followed by a write that depends on it.
    Watching(OpId, Key),
    Errand(Errand),
    Once(Once),
    /// It must not fail.
    Unjudged,
}

#[derive(Default)]
struct Client {
    connection: Option<Connection>,
    unanswered: VecDeque<Sent>,
    /// On this connection, which it then leaves.
    was_refused: bool,
    /// When it sends next, or while it waits for replies, gives up.
    due: Duration,
    /// The machine that it was last sent to.
    redirection: Option<usize>,
    /// Each with the machine that it is for, if that is known.
    retries: Vec<(Option<usize>, Retry)>,
}

pub struct Clients {
    clients: Vec<Client>,
    rng: Rng,
    workload: Workload,
    lists: Lists,
    history: History,
    /// The history's clock, which counts sends and replies.
    events: u64,
    acknowledged: u64,
    last_written: Option<Op>,
    chores: Chores,
    ledger: Ledger,
    is_cluster: bool,
    answered_once: Vec<Once>,
    /// The longest pause between a client's pipelines.
    pub think_time: Duration,
}

impl Clients {
    pub fn new(seed: u64) -> Clients {
        let mut rng = Rng::with_seed(!seed);
        Clients {
            clients: (0..CONSUMERS.end + rng.usize(3..=6)).map(|_| Client::default()).collect(),
            workload: Workload::with_families(rng.u64(..), rng.u32(2..=8)),
            lists: Lists::default(),
            history: History::new(),
            events: 0,
            acknowledged: 0,
            last_written: None,
            chores: Chores::new(&mut rng),
            ledger: Ledger::default(),
            is_cluster: false,
            answered_once: Vec::new(),
            think_time: Duration::from_millis(100),
            rng,
        }
    }

    /// They keep each command within a slot, and follow redirections.
    pub fn of_cluster(seed: u64) -> Clients {
        let ledger = Ledger::tagged(format!("{{q{seed}}}"));
        Clients { is_cluster: true, ledger, ..Clients::new(seed) }
    }

    /// How many judged commands have been answered, refusals aside.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Runs the world under load.
    pub fn run_for(&mut self, world: &mut World, span: Duration) -> Result {
        let end = world.now() + span;
        while world.now() < end && world.quarry().is_none() {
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
        let (mut queues, mut is_converged) = (None, false);
        for _ in 0..=3 * world.machines().len() {
            if !is_converged {
                world.converge()?;
            }
            let key = reads.first().map_or(self.ledger.tag.clone(), |op| op.keys()[0].to_string());
            let server = world.server_of(&key).filter(|_| self.is_cluster);
            let machine = server.or(self.rng.choice(world.staying())).expect("one machine stays");
            let connection = world.connect(machine);
            self.clients[0].connection = Some(connection);
            reads.drain(..).for_each(|op| self.send_judged(0, op, Form::Plain, world));
            for sent in std::mem::take(&mut self.clients[0].unanswered) {
                match (world.await_reply(connection)?, sent) {
                    (Some(reply), sent) if !is_refusal(&reply) => {
                        self.record(0, sent, reply, world)?
                    }
                    (_, Sent::Judged(_, op, _)) => reads.push(op),
                    _ => {}
                }
            }
            let mut last = None;
            for request in self.ledger.final_reads() {
                world.send(connection, &request);
                last = world.await_reply(connection)?.filter(|reply| !is_refusal(reply));
            }
            (queues, is_converged) =
                (last.or(queues), server.is_some() && world.is_open(connection));
            if let Some(queues) = queues.take_if(|_| reads.is_empty()) {
                let summary = self.history.check()?;
                world.coverage.add(Event::Acknowledged, summary.answered as u64);
                world.coverage.add(Event::Refused, summary.refused as u64);
                world.coverage.add(Event::OutcomeUnknown, summary.unknown as u64);
                return self.ledger.balance(&queues);
            }
        }
        Err(world.stuck("the final reads"))
    }

    fn attend(&mut self, number: usize, world: &mut World) -> Result {
        if let Some(connection) = self.clients[number].connection {
            while let Some(reply) = world.receive(connection) {
                let Some(sent) = self.clients[number].unanswered.pop_front() else {
                    return Err(Failure::BadReply(format!("{reply}, to no request")));
                };
                self.clients[number].was_refused |= is_refusal(&reply);
                self.heed(number, &reply, world)?;
                self.record(number, sent, reply, world)?;
                if self.clients[number].unanswered.is_empty() {
                    self.clients[number].due =
                        world.now() + self.longest_pause(world).mul_f32(self.rng.f32().powi(2));
                }
            }
            let client = &self.clients[number];
            let is_leaving = match client.unanswered.is_empty() {
                true => {
                    client.was_refused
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
        self.keep_unanswered(number, world);
        let longest = self.longest_pause(world);
        let client = &mut self.clients[number];
        client.connection.take().into_iter().for_each(|connection| world.close(connection));
        // A redirection would otherwise keep a client of a cluster from ever resting.
        let is_done = client.was_refused && self.is_cluster && client.retries.is_empty();
        let soon = world.now() + Duration::from_millis(self.rng.u64(1..20));
        client.due = if is_done { client.due.clamp(soon, soon + longest) } else { soon };
        client.was_refused = false;
    }

    fn send_pipeline(&mut self, number: usize, world: &mut World) {
        if self.clients[number].connection.is_none() {
            let machine = self.destination(number).unwrap_or(self.rng.usize(world.machines()));
            self.clients[number].connection = Some(world.connect(machine));
            if self.rng.bool() {
                self.send(number, "READONLY", Sent::Unjudged, world);
            }
        }
        if !self.clients[number].connection.is_some_and(|it| world.is_open(it)) {
            self.clients[number].forget_first_route();
            return self.hang_up(number, world);
        }
        let is_patient = if self.send_retries(number, world) {
            self.rng.bool()
        } else if number < READERS {
            let op = self.last_written.clone().unwrap_or_else(|| self.workload.next_op());
            self.send_judged(number, Op::MGet(op.keys().to_vec()), Form::Plain, world);
            self.rng.u8(..16) == 0
        } else if CONSUMERS.contains(&number) {
            let (request, errand) = self.ledger.take(&mut self.rng);
            self.send(number, &request, Sent::Errand(errand), world);
            self.rng.u8(..8) > 0
        } else {
            self.send_mixture(number, world);
            self.rng.bool()
        };
        let patience_millis = self.rng.u64(if is_patient { 120..2000 } else { 20..120 });
        self.clients[number].due = world.now() + Duration::from_millis(patience_millis);
    }

    fn send_mixture(&mut self, number: usize, world: &mut World) {
        for _ in 0..self.rng.usize(1..=8) {
            let form = match self.rng.u8(..32) {
                0..2 => Form::Transaction,
                2 if self.is_cluster => Form::KeyedScript,
                2 => Form::Script,
                _ => Form::Plain,
            };
            let op = self.workload.next_op();
            // Another EXEC would end the watch, so this ends the pipeline.
            if let (&Op::SetIfEq { key, .. }, 0) = (&op, self.rng.u8(..3)) {
                self.send(number, &format!("WATCH {key}"), Sent::Unjudged, world);
                let id = self.invoke(number, Op::Get(key), world);
                return self.send(number, &format!("GET {key}"), Sent::Watching(id, key), world);
            }
            match self.is_cluster && self.rng.u8(..12) == 0 {
                true => self.begin_once(number, op, form, world),
                false => self.send_judged(number, op, form, world),
            }
            match self.rng.u8(..32) {
                0..2 => {
                    let requests = self.chores.next_requests(&mut self.rng);
                    for request in Chores::within_slot(requests, &self.any_tag()) {
                        self.send(number, &request, Sent::Unjudged, world);
                    }
                }
                3..8 => {
                    let op = self.lists.next_op(self.workload.new_token(), &mut self.rng);
                    self.send_judged(number, op, Form::Listed, world);
                }
                2 => {
                    let (request, errand) = self.ledger.push(&mut self.rng);
                    self.send(number, &request, Sent::Errand(errand), world);
                }
                27.. if world.has_flash() => {
                    let requests = vec![Chores::next_ballast(&mut self.rng)];
                    for request in Chores::within_slot(requests, &self.any_tag()) {
                        self.send(number, &request, Sent::Unjudged, world);
                    }
                }
                _ => {}
            }
        }
    }

    fn send_judged(&mut self, number: usize, op: Op, form: Form, world: &mut World) {
        let mut requests = form.requests(&op);
        let last = requests.pop().expect("every form has a request");
        let id = self.invoke(number, op.clone(), world);
        requests.iter().for_each(|request| self.send(number, request, Sent::Unjudged, world));
        self.send(number, &last, Sent::Judged(id, op, form), world);
    }

    fn invoke(&mut self, number: usize, op: Op, world: &mut World) -> OpId {
        world.newest_token = op.tokens().into_iter().fold(world.newest_token, Token::max);
        self.events += 1;
        self.history.invoke(number as u64, op, self.events)
    }

    fn send(&mut self, number: usize, request: &str, sent: Sent, world: &mut World) {
        let client = &mut self.clients[number];
        world.send(client.connection.expect("it has connected"), request);
        client.unanswered.push_back(sent);
    }

    fn record(&mut self, number: usize, sent: Sent, reply: Frame, world: &mut World) -> Result {
        match sent {
            // Work that is under way cannot wait for a repair. Its outcome counts as unknown.
            _ if reports_damage(&reply) && has_rotted(world) => {
                world.coverage.add(Event::DamageReported, 1);
                self.clients[number].was_refused = true;
                Ok(())
            }
            Sent::Judged(id, op, form) => {
                if is_refusal(&reply) {
                    self.follow(number, &op, form);
                }
                self.judge(id, op, form, reply, world)
            }
            Sent::Once(once) => self.record_once(number, once, reply, world),
            Sent::Watching(id, key) => {
                // After a refusal, the key may not be watched.
                let read = reply.bytes().filter(|_| !self.clients[number].was_refused);
                let expected = read.and_then(Token::parse);
                self.judge(id, Op::Get(key), Form::Plain, reply, world)?;
                match expected {
                    Some(expected) => {
                        let op = Op::SetIfEq { key, value: self.workload.new_token(), expected };
                        self.send_judged(number, op, Form::Watched, world);
                    }
                    None => self.send(number, "UNWATCH", Sent::Unjudged, world),
                }
                Ok(())
            }
            Sent::Errand(errand) => {
                let reply = Some(&reply).filter(|reply| !is_refusal(reply));
                let was_taken = self.ledger.record(errand, reply)?;
                world.coverage.add(Event::ElementTaken, was_taken.into());
                Ok(())
            }
            Sent::Unjudged if matches!(reply, Frame::Error(_)) && !is_refusal(&reply) => {
                Err(Failure::BadReply(reply.to_string()))
            }
            Sent::Unjudged => Ok(()),
        }
    }

    fn judge(&mut self, id: OpId, op: Op, form: Form, reply: Frame, world: &mut World) -> Result {
        self.events += 1;
        let is_watch_broken = form == Form::Watched && reply == Frame::NullArray;
        let reply = form.plain_reply(&op, reply);
        if is_watch_broken || is_refusal(&reply) {
            world.coverage.add(Event::WatchBroken, is_watch_broken.into());
            self.history.refuse(id, self.events);
            return Ok(());
        }
        let written = match &op {
            Op::Set(_, value) | Op::GetSet(_, value) | Op::Append(_, value) => Some(*value),
            Op::MSet(pairs) => pairs.first().map(|&(_, value)| value),
            _ => None,
        };
        let values = reply.items().unwrap_or(std::slice::from_ref(&reply));
        let read = values.iter().filter_map(Frame::bytes).flat_map(tokens);
        read.chain(written).try_for_each(|token| world.check_committed(token))?;
        self.history.complete(id, reply, self.events);
        self.acknowledged += 1;
        world.coverage.add(Event::Answered(form), 1);
        if !op.is_read_only() && form != Form::Listed {
            self.last_written = Some(op);
        }
        Ok(())
    }
}

/// Whether the reply promises that its command was not run.
pub fn is_refusal(reply: &Frame) -> bool {
    matches!(reply, Frame::Error(text) if REFUSALS.iter().any(|code| text.starts_with(code)))
}

fn reports_damage(reply: &Frame) -> bool {
    matches!(reply, Frame::Error(text) if text.contains("cannot be read from flash"))
        || reply.items().is_some_and(|replies| replies.iter().any(reports_damage))
}

fn has_rotted(world: &World) -> bool {
    [Fault::BitFlip, Fault::SegmentRot].iter().any(|&it| world.coverage.count(Event::Fault(it)) > 0)
}
