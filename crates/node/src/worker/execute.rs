//! What each kind of order does, under its locks.

use std::cell::Cell;

use commands::{Args, Block, Ran};
use consensus::NodeId;
use keyspace::codec::Put;
use keyspace::{Db, Key, KeyHash, Touch};
use wire::{Batch, Reply, Request};

use super::executor::Executor;
use super::once::Tokens;
use super::parking::Rerun;
use super::runner::Plan;
use super::session::BACKLOG_BYTES;
use super::waiters::Waiter;
use crate::access::{self, DenialContext, Permit};
use crate::once;
use crate::peer::{Blocked, KeysRead, Order, Purpose, Replies, Watch};

pub(super) enum Outcome {
    Done(Replies),
    /// The last of these replies has only begun, with this many bytes, and its job has the rest.
    Replying(Replies, usize),
    /// It has done nothing, and its first request has left a job.
    Preparing,
    Blocked(Blocked),
    /// It goes on waiting, and the key that woke it is gone, so no one behind it can be served.
    Exhausted,
    /// Its origin has moved on, and wants no answer.
    Superseded,
    /// It has done nothing, since its slot is about to move.
    Refused,
    /// It has done nothing, and needs data from flash.
    Missed,
}

pub(super) struct Execution<'a> {
    pub origin: NodeId,
    pub order: &'a Order,
    pub batch: &'a Batch,
    pub plans: &'a [Plan],
    pub tokens: &'a Tokens,
    pub woken_by: Option<KeyHash>,
    pub permit: Option<&'a Permit>,
    pub rerun: &'a Cell<Rerun>,
}

impl Execution<'_> {
    pub fn run(&self, db: &mut Db<'_>, executor: &mut Executor<'_>) -> Outcome {
        let (mut bytes, mut begun_bytes) = (Vec::new(), None);
        let requests = match &self.order.purpose {
            Purpose::Run | Purpose::Kill => match self.pipeline(db, executor, &mut bytes) {
                (0, Some(_)) => return Outcome::Preparing,
                (0, None) if !self.plans.is_empty() => return Outcome::Missed,
                (requests, begun) => {
                    begun_bytes = begun;
                    requests
                }
            },
            Purpose::Watch => {
                self.keys(db, executor).into_iter().for_each(|key| bytes.put_number(db.watch(key)));
                1
            }
            Purpose::Exec(watches) => {
                self.transaction(watches, db, executor, &mut bytes);
                1
            }
            Purpose::Block => match self.blocking(db, executor, &mut bytes) {
                Some(outcome) => return outcome,
                None => 1,
            },
            Purpose::Errand => {
                let mut out = Reply::new(&mut bytes, self.order.protocol);
                let request = (!self.plans.is_empty()).then(|| self.request(0));
                match request
                    .map(|request| access::run_errand(executor.node, self.origin, request, db))
                {
                    Some(Err(error)) => out.error(error.text()),
                    _ => out.ok(),
                }
                1
            }
            // Its waiter is gone already, and it has no receipt: it was never served.
            Purpose::Withdraw => 0,
        };
        let overflowed =
            begun_bytes.is_none() && bytes.len() > executor.conditions.reply_limit_bytes();
        let replies = Replies {
            requests,
            overflowed,
            bytes: if overflowed { Vec::new() } else { bytes }.into(),
            read: take_reads(db),
        };
        match begun_bytes {
            Some(bytes) => Outcome::Replying(replies, bytes),
            None => Outcome::Done(replies),
        }
    }

    fn request(&self, index: usize) -> Request<'_> {
        self.batch.request(index, &self.order.requests)
    }

    fn run_request(
        &self,
        index: usize,
        db: &mut Db<'_>,
        executor: &mut Executor<'_>,
        bytes: &mut Vec<u8>,
    ) -> Ran {
        let mut out =
            Reply::new(bytes, self.order.protocol).limited(executor.conditions.reply_limit_bytes());
        match self.plans[index] {
            Plan { command: Ok(outer), ref call, .. } => {
                let table = &executor.node.commands;
                let (context, token) = match self.order.purpose {
                    Purpose::Exec(_) => (DenialContext::Transaction, None),
                    _ => (DenialContext::Alone, self.tokens.at(index)),
                };
                let outer = (outer, self.request(index));
                let (number, request) =
                    if token.is_some() { once::unwrap(table, outer.0, outer.1) } else { outer };
                let denial = self.permit.and_then(|permit| {
                    let mut layers = token.map(|_| outer).into_iter().chain([(number, request)]);
                    layers.find_map(|(number, request)| {
                        let spec = &table.command(number).spec;
                        permit.check(spec, request, db.selected(), context).err()
                    })
                });
                match (denial, token) {
                    (Some(denial), _) => executor.reject(number, &denial, request, &mut out),
                    (None, Some(token)) => {
                        executor.run_once(token, (number, call, request), db, &mut out)
                    }
                    (None, None) => executor.run(number, call, request, db, &mut out),
                }
            }
            // The origin knew the command, so it is of a newer version.
            Plan { command: Err(ref error), .. } => {
                out.refuse(self.request(index), error.text());
                Ran::Failed
            }
        }
    }

    /// The keys of the first request's first specification.
    fn keys(&self, db: &Db<'_>, executor: &Executor<'_>) -> Vec<Key<'_>> {
        let Some(&Plan { command: Ok(number), .. }) = self.plans.first() else { return Vec::new() };
        let (request, specs) = (self.request(0), executor.node.commands.command(number).spec.keys);
        let positions = specs.iter().take(1).flat_map(|spec| spec.positions(request));
        positions.filter_map(|position| request.get(position)).map(|key| db.key(key)).collect()
    }

    /// Gives how many requests it ran, and if one left a job, how much that one has written.
    fn pipeline(
        &self,
        db: &mut Db<'_>,
        executor: &mut Executor<'_>,
        bytes: &mut Vec<u8>,
    ) -> (usize, Option<usize>) {
        let mut requests = 0;
        while requests < self.plans.len() && bytes.len() < BACKLOG_BYTES {
            let start = bytes.len();
            let (mut rerun, may_park) = (self.rerun.get(), executor.engine.is_none());
            let mut run = |db: &mut Db<'_>| self.run_request(requests, db, executor, bytes);
            let ran = if may_park { rerun.run(db, run) } else { run(db) };
            self.rerun.set(rerun);
            match ran {
                Ran::Missed => break,
                Ran::Replying => return (requests + 1, Some(bytes.len() - start)),
                Ran::Preparing if requests == 0 => return (0, Some(0)),
                // It will be the first of the next order.
                Ran::Preparing => {
                    executor.slicer.take_job();
                    break;
                }
                _ => requests += 1,
            }
            // Blocked clients come before the next request.
            let next = self.plans.get(requests).and_then(|plan| plan.command.as_ref().ok());
            let wants_room = next.is_some_and(|&number| {
                executor
                    .conditions
                    .wants_room(&executor.node.commands.command(number).spec, executor.node)
            });
            if executor.is_turn_over || db.has_woken() || wants_room {
                break;
            }
        }
        (requests, None)
    }

    fn transaction(
        &self,
        watches: &[Watch],
        db: &mut Db<'_>,
        executor: &mut Executor<'_>,
        bytes: &mut Vec<u8>,
    ) {
        let table = &executor.node.commands;
        let commands = || {
            self.plans
                .iter()
                .map(|plan| plan.command.as_ref().ok().map(|&number| table.command(number)))
        };
        let token = self.tokens.at(0);
        let refusal = match token.map(|token| executor.recall(token, db)) {
            Some(Ok(Some(replies))) => return *bytes = replies,
            Some(Err(refusal)) => Some(refusal),
            Some(Ok(None)) | None => commands().flatten().find_map(|command| {
                executor.conditions.admit(&command.spec, executor.node, db).err()
            }),
        };
        if let Some(refusal) = refusal {
            let text = [b"EXECABORT Transaction discarded because of: ", refusal.text()].concat();
            bytes.push(false.into());
            return Reply::new(bytes, self.order.protocol).error(text);
        }
        let is_unchanged = |watch: &Watch| {
            db.within(watch.db, |db| db.is_unchanged(db.key(&watch.key), watch.token))
        };
        let may_run = watches.iter().filter(|watch| !watch.is_on_token()).all(is_unchanged);
        bytes.push(may_run.into());
        if !may_run {
            return Reply::new(bytes, self.order.protocol).null_array();
        }
        let mut reply = Vec::new();
        for (index, command) in commands().enumerate() {
            match command {
                Some(select) if select.spec.name == "select" => {
                    let chosen = Args::new(select, self.request(index), db.seed()).database();
                    chosen.into_iter().for_each(|chosen| db.select(chosen));
                }
                // Its origin runs it, once it knows that the transaction ran.
                Some(command) if !command.handler.is_some_and(|action| action.is_on_data()) => {}
                _ => {
                    self.run_request(index, db, executor, &mut reply);
                    if bytes.len() <= executor.conditions.reply_limit_bytes() {
                        bytes.put_bytes(&reply);
                    }
                    reply.clear();
                }
            }
        }
        if let Some(Ok(token)) = token {
            executor.remember(token, bytes, &[false.into()], db);
        }
    }

    /// None if it ran.
    fn blocking(
        &self,
        db: &mut Db<'_>,
        executor: &mut Executor<'_>,
        bytes: &mut Vec<u8>,
    ) -> Option<Outcome> {
        let (waiters, now, id) = (&executor.node.waiters, executor.conditions.now, self.order.id);
        let known = match waiters.lock().get_mut(self.origin, id) {
            Some(waiter) if waiter.order.id == id => Some(waiter.clone()),
            Some(newer) if newer.order.id.serial > id.serial => return Some(Outcome::Superseded),
            _ if self.woken_by.is_some() || self.plans.len() != 1 => {
                return Some(Outcome::Superseded);
            }
            _ => None,
        };
        let keys = self.keys(db, executor);
        // A key that has taken another type does not end a wait, as it would fail a new command.
        let mut is_worth_trying = |waiter: &Waiter| {
            waiter.wakes_on_loss
                || keys
                    .iter()
                    .filter(|key| self.woken_by.is_none_or(|woken_by| woken_by == key.hash))
                    .any(|&key| {
                        db.glance(key).is_some_and(|entry| entry.value.kind() == waiter.kind)
                    })
        };
        let blocked = match known {
            Some(waiter) if !is_worth_trying(&waiter) => waiter.blocked,
            _ => match (self.run_request(0, db, executor, bytes), known) {
                (Ran::Blocked(_), Some(waiter)) => waiter.blocked,
                (Ran::Blocked(block), None) => {
                    let Block { kind, timeout, wakes_on_loss, request } = *block;
                    let blocked = Blocked {
                        timeout,
                        request: request.map_or_else(|| self.order.requests.clone(), Into::into),
                    };
                    let order = Order { requests: blocked.request.clone(), ..self.order.clone() };
                    let waiter = Waiter {
                        origin: self.origin,
                        order,
                        blocked: blocked.clone(),
                        kind,
                        wakes_on_loss,
                        renewed: now,
                    };
                    waiters.lock().push(waiter, keys.iter().map(|key| key.hash).collect());
                    blocked
                }
                _ => {
                    waiters.lock().remove(self.origin, id);
                    return None;
                }
            },
        };
        keys.iter().for_each(|&key| db.await_write(key));
        let is_exhausted =
            keys.iter().any(|&key| Some(key.hash) == self.woken_by && !db.contains(key));
        Some(if is_exhausted { Outcome::Exhausted } else { Outcome::Blocked(blocked) })
    }
}

/// Takes the reads out of the trail: they are for the order's origin to remember.
fn take_reads(db: &mut Db<'_>) -> KeysRead {
    let mut read = KeysRead::default();
    db.trail().retain_mut(|touch| {
        match touch {
            Touch::Read(key) => read.keys.push(std::mem::take(key)),
            Touch::ReadTooMuch => read.is_partial = true,
            _ => return true,
        }
        false
    });
    read.keys.sort_unstable();
    read.keys.dedup();
    read
}
