//! One command under its locks: it is admitted, run and counted.

use std::cell::Cell;
use std::time::Duration;

use commands::{Args, Call, Command, Error, Ran, Slicer};
use consensus::Moment;
use keyspace::Db;
use scripts::Engine;
use wire::{Reply, Request};

use super::conditions::Conditions;
use crate::Node;
use crate::control::Action;
use crate::diagnosis::{Caller, Finished, Tally};

/// What running a command needs, besides its locks.
pub(super) struct Executor<'a> {
    pub node: &'a Node,
    pub conditions: &'a Conditions,
    pub engine: Option<&'a mut Engine>,
    pub tallies: &'a [Tally],
    pub measures_all: bool,
    pub caller: Caller,
    pub slicer: &'a Slicer,
    /// Whether its caller can see to the job that a command leaves.
    pub may_slice: bool,
    /// How long jobs took to prepare for the next command.
    pub prepared_in: &'a Cell<Duration>,
    pub turn_ends: Moment,
    /// Only commands that are timed can tell, and the others are brief.
    pub is_turn_over: bool,
}

impl Executor<'_> {
    /// Runs a request on data, or writes why it cannot run.
    #[inline(always)]
    pub fn run(
        &mut self,
        number: usize,
        call: &Call,
        request: Request<'_>,
        db: &mut Db<'_>,
        out: &mut Reply<'_>,
    ) -> Ran {
        let command = self.node.commands.command(number);
        let (spec, tally, start) = (&command.spec, &self.tallies[number], out.position());
        if let Err(refusal) = self.conditions.admit(spec, self.node, db) {
            return self.reject(number, &refusal, request, out);
        }
        let is_timed = self.measures_all || tally.wants_time(request.len());
        let began = is_timed.then(|| self.node.host.now());
        let ran = match command.handler {
            Some(Action::Data(handler)) => {
                let slicer = self.may_slice.then_some(self.slicer);
                call.run_sliced(command, handler, request, slicer, db, out)
            }
            _ => match self.run_other(command, request, db, out) {
                Err(error) => Ran::fail(&error, request, start, out),
                // A script can also return an error as its result.
                Ok(()) if out.since(start).starts_with(b"-") => Ran::Failed,
                Ok(()) => Ran::Done,
            },
        };
        self.conditions.account(spec, call.stripes, db);
        match ran {
            Ran::Done
                if !is_timed && out.position() - start < self.conditions.large_reply_bytes =>
            {
                tally.add_call()
            }
            // It counts when its wait or its job is over.
            Ran::Blocked(_) | Ran::Replying | Ran::Preparing | Ran::Missed => {}
            Ran::Done | Ran::Failed => {
                let (caller, reply, has_failed) =
                    (self.caller, out.since(start), ran == Ran::Failed);
                let finished = Finished { spec, tally, request, caller, began, reply, has_failed };
                let (node, settings, before) =
                    (self.node, &self.conditions.settings, self.prepared_in.take());
                let span = began.map(|began| (began, node.host.now()));
                let time = span.map(|(began, ended)| ended.since(began) + before);
                self.is_turn_over = span.is_some_and(|(_, ended)| ended > self.turn_ends);
                node.diagnosis.handle_measured(node, settings, &finished, time, reply.len());
            }
        }
        ran
    }

    #[cold]
    pub fn reject(
        &self,
        number: usize,
        refusal: &Error,
        request: Request<'_>,
        out: &mut Reply<'_>,
    ) -> Ran {
        self.node.diagnosis.counts.add_error(refusal.text());
        self.tallies[number].add_rejection();
        Ran::fail(refusal, request, out.position(), out)
    }

    fn run_other(
        &mut self,
        command: &Command<Action>,
        request: Request<'_>,
        db: &mut Db<'_>,
        out: &mut Reply<'_>,
    ) -> Result<(), Error> {
        match (command.handler, &mut self.engine) {
            (Some(Action::Script(handler)), Some(engine)) => {
                engine.set_refusal(self.conditions.shortage(self.node));
                let result = handler(engine, db, &mut Args::new(command, request, db.seed()), out);
                for (name, calls) in engine.take_calls() {
                    let number = self.node.commands.named(name.as_bytes());
                    self.tallies[number.expect("scripts call only the node's commands")]
                        .add_all(calls);
                }
                result
            }
            (Some(Action::Users(change)), _) => {
                change(self.node, db, &mut Args::new(command, request, db.seed()), out)
            }
            (Some(Action::Kill(kind)), _) => self.node.scripts.kill(kind).map(|()| out.ok()),
            _ => Err(Error::new(
                "ERR the leader does not run this command on data; are the members of one version?",
            )),
        }
    }
}
