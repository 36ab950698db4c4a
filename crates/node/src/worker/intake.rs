//! Applies what a Redis or Valkey server sends to its replica, as this node's own records.

use std::sync::Arc;

use commands::{Args, Call, Error, Ran};
use keyspace::{Change, Db, DbIndex, Effect, Effects, Seq, StripeSet};
use scripts::{Engine, RestorePolicy};
use wire::{Batch, Protocol, Reply, Request, RequestParser};

use super::conditions::Conditions;
use super::executor::Executor;
use super::runner::Runner;
use crate::Node;
use crate::control::Action;
use crate::diagnosis::Caller;
use crate::upstream::{CopyState, LinkStatus, Stream, StreamPlace, Upstream, is_own_affair};

/// What a stream holds besides changes. A transaction needs no more than being in one record.
const FRAMING: [&[u8]; 4] = [b"multi", b"exec", b"ping", b"replconf"];

/// Why an [`Intake`] takes no more.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error("this node no longer leads, or no longer follows that server")]
    Superseded,
    /// The stream can go on from the same place, once the cause is gone.
    #[error("{0}")]
    Refused(String),
    /// It cannot, and [`Intake::new`] gives nothing until the next `REPLICAOF`.
    #[error("{0}; following has stopped until the next REPLICAOF")]
    Halted(String),
}

type Result<T = ()> = std::result::Result<T, Interruption>;

/// The receiving end of one link. Its thread needs a stack of [`crate::dataset::STACK_BYTES`].
pub struct Intake {
    runner: Runner,
    upstream: Upstream,
    stream: Stream,
    last_record: Seq,
}

impl Intake {
    /// None unless this node leads and has a server to follow.
    pub fn new(node: &Arc<Node>) -> Option<Intake> {
        let upstream =
            Upstream::of(node).filter(|it| it.halt.is_none() && node.group.is_serving())?;
        // It shares the scripts' buffer in the journal and their counts, each under every lock.
        let mut runner = Runner::new(node.clone(), node.workers());
        runner.engine = Some(Box::new(Engine::new(Arc::default())));
        runner.scratch.speaks_for_source = true;
        Some(Intake { runner, upstream, stream: Stream::default(), last_record: Seq::NONE })
    }

    pub fn upstream(&self) -> &Upstream {
        &self.upstream
    }

    /// Changes what `INFO` shows.
    pub fn report(&self, change: impl FnOnce(&mut LinkStatus)) {
        change(&mut self.runner.node.link.lock());
    }

    /// Notes that the source has sent something.
    pub fn handle_contact(&self) {
        self.report(|status| status.last_heard = Some(self.runner.node.host.now()));
    }

    /// Whether all that it has applied is as safe as an acknowledged write.
    pub fn poll_settled(&mut self) -> Result<bool> {
        let node = self.runner.node.clone();
        self.runner.conditions = Conditions::of(&node);
        self.runner.end_step();
        let (conditions, record) = (&self.runner.conditions, self.last_record);
        let is_replaced =
            Upstream::of_unless(&node, || false).is_none_or(|stored| stored != self.upstream);
        if !node.group.is_serving() || conditions.passage.is_lost(record) || is_replaced {
            return Err(Interruption::Superseded);
        }
        let is_held = conditions.must_hold(record) && !conditions.passage.has_committed(record);
        Ok(!is_held && !self.runner.is_backlogged() && !self.runner.holds_answers())
    }

    /// The source has announced a full copy. Until it is here, a cut-over has to be forced.
    pub fn expect_copy(&mut self) -> Result {
        self.record(|upstream, _, _| {
            upstream.copy = upstream.copy.outdated();
            Ok(())
        })
    }

    /// Throws away all keys and functions. Until [`Intake::end_copy`], clients are told `LOADING`.
    pub fn begin_copy(&mut self) -> Result {
        self.record(|upstream, db, executor| {
            (upstream.copy, upstream.place) = (CopyState::Filling, None);
            DbIndex::selectable().for_each(|index| db.flush(index));
            let engine = executor.engine.as_mut().expect("an intake has an engine");
            engine.restore_libraries(db, &[], RestorePolicy::Flush).map_err(halted)
        })
    }

    /// Takes a block of [`crate::dataset::import`].
    pub fn add_block(&mut self, block: &[u8]) -> Result {
        self.record(|_, db, executor| {
            // Another try would only fill up again, at the cost of a snapshot to the source.
            executor.conditions.shortage(executor.node).map_or(Ok(()), Err).map_err(halted)?;
            for effect in Effects::new(block) {
                let Ok(Effect::Key(place, change)) = effect else { unreachable!("it has keys") };
                // A collection may have spilled since its last block.
                let apply = |db: &mut Db<'_>| match change {
                    Change::Edit(edit) => db.edit(db.key(place.key), edit),
                    _ => db.change(db.key(place.key), change),
                };
                let applied = db.within(place.db, |db| keyspace::patiently(|| apply(db)));
                applied.map_err(|damaged| Interruption::Refused(damaged.to_string()))?;
            }
            Ok(())
        })
    }

    pub fn end_copy(&mut self, place: StreamPlace) -> Result {
        self.record(|upstream, _, _| {
            (upstream.copy, upstream.place) = (CopyState::Sound, Some(place));
            Ok(())
        })
    }

    /// The source goes on with the same stream, perhaps under another name, as after a failover.
    pub fn resume(&mut self, history: Option<&str>) -> Result {
        self.record(|upstream, _, _| {
            upstream.copy = CopyState::Sound;
            if let Some((place, history)) = upstream.place.as_mut().zip(history) {
                history.clone_into(&mut place.history);
            }
            Ok(())
        })
    }

    /// Stops following for good, and keeps the data as it is.
    pub fn halt(&mut self, reason: String) -> Result {
        self.record(|_, _, _| Err(Interruption::Halted(reason)))
    }

    /// Takes the next bytes of the stream of commands.
    pub fn handle_stream(&mut self, bytes: &[u8]) -> Result {
        let mut stream = std::mem::take(&mut self.stream);
        stream.push(bytes);
        let (mut batch, mut reply) = (Batch::default(), Vec::new());
        while let Some(piece) = stream.next_piece().map_err(Interruption::Refused)? {
            let parsed = RequestParser::default().parse(piece, usize::MAX, &mut batch);
            parsed.expect("the stream has parsed it");
            self.record(|upstream, db, executor| {
                if let Some(shortage) = executor.conditions.shortage(executor.node) {
                    return Err(Interruption::Refused(text_of(shortage.text())));
                }
                let place = upstream.place.as_mut().expect("the stream follows a full copy");
                db.select(place.db);
                for request in (0..batch.len()).map(|index| batch.request(index, piece)) {
                    reply.clear();
                    if run(request, db, executor, &mut reply) == Ran::Failed {
                        let (name, error) = (request.get(0).unwrap_or_default(), &reply[1..]);
                        let (name, error) = (text_of(name), text_of(error));
                        return Err(Interruption::Halted(format!("{name} failed here: {error}")));
                    }
                }
                (place.offset, place.db) = (place.offset + piece.len() as u64, db.selected());
                Ok(())
            })?;
        }
        if stream.held_bytes() > self.runner.conditions.query_limit_bytes() {
            let reason = "a command or transaction exceeds client-query-buffer-limit";
            return self.halt(reason.to_owned());
        }
        self.stream = stream;
        Ok(())
    }

    /// Makes one record of `work` and of what it leaves of the upstream.
    fn record(
        &mut self,
        work: impl FnOnce(&mut Upstream, &mut Db<'_>, &mut Executor<'_>) -> Result,
    ) -> Result {
        let (node, upstream) = (self.runner.node.clone(), &mut self.upstream);
        let room = node.spill_now(&mut self.runner.scratch);
        room.map_err(|error| Interruption::Refused(error.to_string()))?;
        self.runner.conditions = Conditions::of(&node);
        node.group.keyspace.advance_clock(node.wall_clock());
        let caller = Caller::Member(node.id());
        let ran = self.runner.lead(StripeSet::ALL, DbIndex::FIRST, caller, |db, executor| {
            if Upstream::read(db).as_ref() != Some(upstream) {
                return Err(Interruption::Superseded);
            }
            let result = work(upstream, db, executor);
            if let Err(Interruption::Halted(reason)) = &result {
                upstream.halt = Some(reason.clone());
            }
            Upstream::write(Some(upstream), db);
            db.used_bytes(StripeSet::ALL);
            result
        });
        self.runner.serve_woken();
        self.runner.end_step();
        let (result, record) = ran.ok_or(Interruption::Superseded)?;
        self.last_record = record;
        result
    }
}

/// Runs a command of the stream. The source has admitted it, so nothing here may refuse it.
fn run(
    request: Request<'_>,
    db: &mut Db<'_>,
    executor: &mut Executor<'_>,
    reply: &mut Vec<u8>,
) -> Ran {
    let (table, name) = (&executor.node.commands, request.get(0).unwrap_or_default());
    if FRAMING.iter().any(|framing| name.eq_ignore_ascii_case(framing)) {
        return Ran::Done;
    }
    let out = &mut Reply::new(reply, Protocol::Resp2);
    let Ok(command) = table.resolve(request).map(|number| table.command(number)) else {
        // The usual error would quote the arguments, which are not for the log.
        return Ran::fail(&Error::new("Holdfast has no such command"), request, 0, out);
    };
    let mut args = Args::new(command, request, db.seed());
    let result = match (command.handler, &mut executor.engine) {
        _ if command.spec.name == "select" => args.database().map(|index| db.select(index)),
        (Some(Action::Data(handler)), _) if !is_own_affair(&command.spec) => {
            let call = Call::plan(command, request, db.seed(), |_| {});
            return call.run(command, handler, request, db, out);
        }
        (Some(Action::Script(handler)), Some(engine)) => handler(engine, db, &mut args, out),
        _ => Err(Error::new("it is no command on data")),
    };
    result.map_or_else(|error| Ran::fail(&error, request, 0, out), |()| Ran::Done)
}

fn halted(error: Error) -> Interruption {
    Interruption::Halted(text_of(error.text()))
}

fn text_of(bytes: &[u8]) -> String {
    const QUOTED_BYTES: usize = 200;
    let text = String::from_utf8_lossy(bytes[..bytes.len().min(QUOTED_BYTES)].trim_ascii());
    text.replace(char::is_control, " ")
}
