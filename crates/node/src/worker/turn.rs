//! A session's turn: it runs the requests that have arrived, until one has to wait.

mod data;
mod hurdles;
mod redirection;

use commands::{Args, Command, Error, Flags, Ran};
use tracing::warn;
use wire::{Batch, Protocol, Reply, Request};

use super::admission::is_login;
use super::runner::{Plan, Runner};
use super::session::{Input, Session, Wait};
use super::sliced::Attempt;
use super::{ConnectionId, Worker};
use crate::Node;
use crate::access::Standing;
use crate::control::{Action, Context, Control};
use crate::diagnosis::{Caller, Finished};

/// How many requests are parsed and prefetched together.
const BATCH_REQUESTS: usize = 64;
/// After this many batches other sessions get their turns, even if there is time left.
const TURN_BATCHES: usize = 4;

const TOO_MUCH_QUEUED: Error =
    Error::new("ERR the transaction is too big for client-query-buffer-limit");
const DOOMED: &str = "EXECABORT Transaction discarded because of previous errors.";

/// What became of a request.
enum Flow {
    Done,
    /// It is done, and so is the turn.
    Last,
    /// It was not run, and the session waits.
    Wait(Wait),
    /// It was not run, and the session's next turns prepare for it.
    Prepare,
    /// It was not run, and has to go to the leader.
    Forward,
    /// It was not run, and the runner has taken the seat that it needs.
    Reseated,
}

impl Worker {
    pub(super) fn take_turn(&mut self, id: ConnectionId) {
        let mut attempt = None;
        if self.sessions[id.0].job.is_some() {
            let Some(again) = self.take_slice(id) else { return };
            attempt = Some(again);
        }
        let mut node = self.runner.node.clone();
        if !self.sessions[id.0].state.login.is_as_of(node.access.edition()) {
            self.renew_login(id);
        }
        let session = &mut self.sessions[id.0];
        session.parser.await_login(session.state.login.standing == Standing::Stranger);
        let mut flow = Flow::Done;
        let mut is_dry = false;
        for _ in 0..TURN_BATCHES {
            if session.state.is_closing || session.wait.is_some() {
                break;
            }
            let input = std::mem::take(&mut session.input);
            if let Err(error) =
                session.parser.parse(input.unread(), BATCH_REQUESTS, &mut self.batch)
            {
                let mut out = Reply::new(&mut session.output.bytes, session.state.protocol);
                session.parser.complain(error, &mut out);
                session.state.is_closing = true;
                break;
            }
            self.runner.plan(&self.batch, input.unread(), &mut self.plans);
            if self.runner.stage(session, &self.batch, &self.plans, input.unread()) {
                (session.input, flow) = (input, Flow::Prepare);
                break;
            }
            if node.workers() > 1 {
                self.runner.prefetch(session.state.db);
            }
            let mut steps = Steps {
                batch: &self.batch,
                plans: &self.plans,
                input: &input,
                done: 0,
                attempt: attempt.take(),
            };
            while matches!(flow, Flow::Done) && steps.done < steps.plans.len() {
                flow = steps.next(&node, &mut self.runner, session);
                if let Flow::Reseated = flow {
                    // What was prepared is of the other group's values.
                    (node, flow, steps.attempt) = (self.runner.node.clone(), Flow::Done, None);
                }
            }
            let done = steps.done;
            session.input = input;
            // A request that has to wait keeps what was staged for it.
            session.staged = self.runner.scratch.staged.take();
            session.show_requests(&node, &self.batch, done);
            if session.state.login.is_in() {
                let (ran, db) = ((&self.batch, session.input.unread(), done), session.state.db);
                self.runner.logbook.sampler.offer(&node, ran, db, session.job.is_some());
            }
            if !session.state.is_closing {
                session.consume(self.batch.consumed_by(done));
            }
            if done > 0 {
                session.activity.last_active = self.runner.conditions.now;
                session.activity.commands += done as u64;
                self.runner.stats.commands += done as u64;
            }
            is_dry = self.batch.len() < BATCH_REQUESTS
                && matches!(flow, Flow::Done)
                && (done == 0 || session.input.unread().is_empty());
            let is_over = || !session.input.unread().is_empty() && self.runner.is_turn_over();
            if is_dry || !matches!(flow, Flow::Done) || is_over() {
                break;
            }
        }
        if is_dry {
            // What is left is the start of a request, which has not arrived until its end has.
            session.arrivals.keep_last(0);
        }
        session.output.end_turn();
        session.seat = self.runner.node.seat;
        session.state.is_closing |= is_dry && session.is_input_ended;
        match flow {
            Flow::Wait(wait) => session.wait = Some(wait),
            Flow::Forward => self.forward(id),
            _ if session.job.is_some() => self.make_runnable(id),
            Flow::Done | Flow::Last
                if is_dry || session.wait.is_some() || session.state.is_closing => {}
            Flow::Done | Flow::Last | Flow::Prepare | Flow::Reseated => self.make_runnable(id),
        }
        // A login can lapse while an order is out, which must find its session as it left it.
        let session = &mut self.sessions[id.0];
        if !session.state.login.is_in() && !matches!(session.wait, Some(Wait::Leader(_))) {
            session.limit_stranger(is_dry);
        }
    }
}

/// A batch of requests, being run.
struct Steps<'a> {
    batch: &'a Batch,
    plans: &'a [Plan],
    input: &'a Input,
    done: usize,
    /// What has been prepared for the first request.
    attempt: Option<Attempt>,
}

impl<'a> Steps<'a> {
    #[inline(always)]
    fn request(&self) -> Request<'a> {
        self.batch.request(self.done, self.input.unread())
    }

    /// After a batch's last request there is no need to ask for another turn.
    #[inline(always)]
    fn go_on_unless(&self, is_turn_over: bool) -> Flow {
        if is_turn_over && self.done < self.plans.len() { Flow::Last } else { Flow::Done }
    }

    /// Runs the next request, and perhaps some that follow it.
    fn next(&mut self, node: &Node, runner: &mut Runner, session: &mut Session) -> Flow {
        let (start, done) = (session.output.bytes.len(), self.done);
        let flow = match self.plans[done].command {
            _ if start > self.input.most_output_bytes() => Flow::Wait(Wait::Reader),
            Ok(number) => self.run_command(node, number, runner, session),
            Err(ref error) => refuse(self.request(), error, runner, session),
        };
        if !matches!(flow, Flow::Done | Flow::Last) {
            return flow;
        }
        self.done = self.done.max(done + 1);
        if session.wait.is_some() {
            return flow;
        }
        // What confirms a subscription is a message, and so is sent even without replies.
        let pushes =
            |&number: &usize| node.commands.command(number).spec.name.ends_with("subscribe");
        if !session.state.end_command() && !self.plans[done].command.as_ref().is_ok_and(pushes) {
            session.output.rewind(start);
            if let Some(unwanted) = session.job.take() {
                let caller = Caller::Client(session.state.client.id);
                runner.conclude_job(*unwanted, caller, &mut session.output.bytes);
            }
        } else if session.output.bytes.len() > runner.conditions.reply_limit_bytes() {
            warn!(
                "closing client {}: its replies exceed client-reply-buffer-limit",
                session.state.client.id
            );
            runner.stats.output_limit_closures += 1;
            session.output.rewind(start);
            (session.state.is_closing, session.job) = (true, None);
        }
        if session.state.is_closing || session.job.is_some() { Flow::Last } else { flow }
    }

    #[inline(always)]
    fn run_command(
        &mut self,
        node: &Node,
        number: usize,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        let command = node.commands.command(number);
        let spec = &command.spec;
        if !runner.conditions.is_loaded && !spec.flags.contains(Flags::LOADING) {
            return self.await_loading(node, runner, session);
        }
        if !session.state.login.is_free
            && let Some(flow) = self.turn_away(node.root(), spec, runner, session)
        {
            return flow;
        }
        if session.state.is_subscriber()
            && let Err(error) = check_subscriber(spec.name, session.state.protocol)
        {
            return refuse(self.request(), &error, runner, session);
        }
        if runner.conditions.is_in_cluster {
            if !self.is_plainly_here(node, session)
                && let Some(flow) = self.route(command, runner, session)
            {
                return flow;
            }
            // The function may just have been loaded through another node.
            if matches!(command.handler, Some(Action::Script(_)))
                && spec.name.starts_with("fcall")
                && let Some(wait) = self.await_current(node.root(), runner, session)
            {
                return Flow::Wait(wait);
            }
        }
        if let Some(kind) = runner.conditions.busy_with
            && !spec.flags.contains(Flags::ALLOW_BUSY)
        {
            return refuse(self.request(), &kind.busy_error(), runner, session);
        }
        if runner.conditions.is_paused(spec) {
            return Flow::Wait(Wait::Node);
        }
        session.activity.last_command = Some(spec.name);
        if session.state.transaction.is_some()
            && !["exec", "discard", "quit", "reset", "once"].contains(&spec.name)
        {
            return self.queue(command, runner, session);
        }
        if let Some(restraint) = runner.turn.restraint
            // A write that is prepared has done its work, and may hold off others.
            && self.attempt.is_none()
            && let Some(flow) = self.restrain(restraint, command, runner, session)
        {
            return flow;
        }
        match command.handler {
            Some(Action::Data(_)) if node.group.is_serving() => self.lead(node, runner, session),
            Some(Action::Data(_))
                if session.state.reads_locally && spec.flags.contains(Flags::READONLY) =>
            {
                self.follow(node, number, runner, session)
            }
            Some(Action::Script(_))
                if spec.flags.contains(Flags::ALLOW_BUSY) && node.scripts.is_slow(node) =>
            {
                match node.scripts.describe(node, &mut session.reply()) {
                    Ok(true) => Flow::Done,
                    Ok(false) => to_leader(session),
                    Err(error) => refuse(self.request(), &error, runner, session),
                }
            }
            // A node that has lost its leadership may still be running one.
            Some(Action::Kill(kind)) if node.scripts.running().is_some() => {
                match node.scripts.kill(kind) {
                    Ok(()) => session.reply().ok(),
                    Err(error) => return refuse(self.request(), &error, runner, session),
                }
                Flow::Done
            }
            Some(Action::Data(_) | Action::Script(_) | Action::Kill(_) | Action::Users(_)) => {
                to_leader(session)
            }
            Some(Action::Control(control)) => {
                let (db, is_login) = (session.state.db, is_login(spec, self.request()));
                if (is_login || spec.name.starts_with("acl|"))
                    && let Some(wait) =
                        self.prepare_for_users(is_login, node.root(), runner, session)
                {
                    return Flow::Wait(wait);
                }
                run_control(number, control, self.request(), runner, session);
                // The rest of the batch was prefetched for the database that was selected.
                // And logins that wait take turns.
                let is_over = || self.done + 1 < self.plans.len() && runner.is_turn_over();
                if session.wait.is_some() || session.state.db != db || is_login || is_over() {
                    Flow::Last
                } else {
                    Flow::Done
                }
            }
            Some(Action::Watch)
                if session.state.transaction_bytes() > runner.conditions.query_limit_bytes() =>
            {
                refuse(self.request(), &TOO_MUCH_QUEUED, runner, session)
            }
            Some(Action::Watch) => to_leader(session),
            Some(Action::Once) if !self.is_once_of_exec(node) => {
                self.send_once(node, runner, session)
            }
            Some(Action::Exec | Action::Once) => match &session.state.transaction {
                Some(queued) if !queued.is_doomed => to_leader(session),
                _ => {
                    let ended = session.state.end_transaction_if(true);
                    let error = if ended.is_some() { DOOMED } else { "ERR EXEC without MULTI" };
                    session.reply().error(error);
                    node.diagnosis.counts.add_error(error.as_bytes());
                    let tally = &node.diagnosis.counts.of(runner.worker)[number];
                    tally.add_call();
                    tally.add_failure();
                    Flow::Done
                }
            },
            None => unreachable!("a container's arity asks for a subcommand"),
        }
    }

    fn queue(&self, command: &Command<Action>, runner: &mut Runner, session: &mut Session) -> Flow {
        let transaction = session.state.transaction.as_mut().expect("the caller checked");
        let is_full = transaction.requests.len() > runner.conditions.query_limit_bytes() / 2;
        let room = match is_full {
            true => Err(TOO_MUCH_QUEUED),
            false => runner.conditions.admit_to_queue(&command.spec, &runner.node),
        };
        match room.and_then(|()| transaction.queue(command, self.request())) {
            Ok(()) => session.reply().status("QUEUED"),
            Err(error) => return refuse(self.request(), &error, runner, session),
        }
        if command.spec.name == "select" {
            let chosen =
                Args::new(command, self.request(), runner.node.group.keyspace.seed()).selection();
            session
                .state
                .transaction
                .iter_mut()
                .for_each(|it| it.selected = chosen.clone().ok().or(it.selected));
        }
        if command.spec.name == "client|caching" {
            session.state.track_transaction();
        }
        Flow::Done
    }
}

/// What a session ran here as leader must be settled first, or its requests could overtake each other.
fn to_leader(session: &Session) -> Flow {
    if session.output.is_held() { Flow::Wait(Wait::Node) } else { Flow::Forward }
}

pub(super) fn run_control(
    number: usize,
    control: Control,
    request: Request<'_>,
    runner: &mut Runner,
    session: &mut Session,
) {
    runner.publish_stats();
    session.publish_activity();
    let seated = runner.node.clone();
    let (node, start) = (seated.root(), session.output.bytes.len());
    let mut out = Reply::new(&mut session.output.bytes, session.state.protocol)
        .limited(runner.conditions.reply_limit_bytes());
    let (command, began) = (node.commands.command(number), Some(node.host.now()));
    let caller = Caller::Client(session.state.client.id);
    let mut context = Context::new(node, &mut session.state);
    let mut args = Args::new(command, request, node.group.keyspace.seed());
    let result = control(&mut context, &mut args, &mut out);
    let has_failed = result.map_err(|error| Ran::fail(&error, request, start, &mut out)).is_err();
    let Context { pending, depends_on, changed_node, .. } = context;
    if runner.conditions.must_hold(depends_on) {
        session.output.hold(start, depends_on);
    }
    if changed_node {
        runner.renew_conditions();
    }
    let (spec, tally) = (&command.spec, &node.diagnosis.counts.of(runner.worker)[number]);
    let reply = &session.output.bytes[start..];
    let finished = Finished { spec, tally, request, caller, began, reply, has_failed };
    node.diagnosis.handle_finished(node, &runner.conditions.settings, &finished);
    session.wait = pending.map(Wait::Pending);
}

#[cold]
fn refuse(request: Request<'_>, error: &Error, runner: &mut Runner, session: &mut Session) -> Flow {
    // A web page can make a browser post to this port; its body must not be run as commands.
    let name = request.get(0).unwrap_or_default();
    if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
        warn!("closing client {}: it speaks HTTP", session.state.client.id);
        session.state.is_closing = true;
        return Flow::Last;
    }
    let table = &runner.node.commands;
    let subcommand = request.get(1).and_then(|word| table.subcommand(table.named(name)?, word));
    runner.count_rejection(subcommand.or_else(|| table.named(name)), error.text());
    if crate::once::bare(request).get(0).is_some_and(|name| name.eq_ignore_ascii_case(b"exec")) {
        (session.state.transaction, session.state.watches) = Default::default();
        let cause = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
        session.reply().error([b"EXECABORT Transaction discarded because of: ", cause].concat());
        return Flow::Done;
    }
    session.state.transaction.iter_mut().for_each(|queued| queued.is_doomed = true);
    session.reply().refuse(request, error.text());
    Flow::Done
}

/// In RESP2 a reply could not be told from a message, so a subscriber has few commands.
fn check_subscriber(name: &str, protocol: Protocol) -> Result<(), Error> {
    if protocol == Protocol::Resp3
        || name.ends_with("subscribe")
        || ["ping", "quit", "reset"].contains(&name)
    {
        return Ok(());
    }
    Err(format!(
        "ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
         are allowed in this context"
    )
    .into())
}
