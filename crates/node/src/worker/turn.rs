//! A session's turn: it runs the requests that have arrived, until one has to wait.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use commands::{Args, Command, Error, Flags, Ran};
use keyspace::Seq;
use tracing::warn;
use wire::{Protocol, Reply, Request};

use super::runner::{Conditions, Plan, Runner};
use super::session::{Session, Wait};
use super::{ConnectionId, Worker};
use crate::Node;
use crate::control::{Action, Context, Control};

/// How many requests are parsed and prefetched together.
const BATCH_REQUESTS: usize = 64;
/// After this many batches, other sessions get their turns.
const TURN_BATCHES: usize = 4;
/// A node that starts keeps requests waiting this long before it says that it is loading.
const LOADING_PATIENCE: Duration = Duration::from_secs(1);

const LOADING: Error = Error::new("LOADING Valkey is loading the dataset in memory");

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
    /// It was not run, and has to go to the leader.
    Forward,
}

impl Worker {
    pub(super) fn take_turn(&mut self, id: ConnectionId) {
        let node = self.node.clone();
        let session = &mut self.sessions[id.0];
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
                session.reply().error(format!("ERR Protocol error: {error}"));
                session.state.is_closing = true;
                break;
            }
            self.runner.plan(&self.batch, input.unread(), session.state.db, &mut self.plans);
            let most_output = input.most_output_bytes();
            let mut done = 0;
            while let (Flow::Done, Some(plan)) = (&flow, self.plans.get(done)) {
                let step = Step {
                    request: self.batch.request(done, input.unread()),
                    plan,
                    is_readable: session.readable_bytes > 0
                        && self.batch.consumed_by(done + 1) <= session.readable_bytes,
                    input_bytes: input.unread().len() - self.batch.consumed_by(done),
                };
                flow = match session.output.bytes.len() > most_output {
                    true => Flow::Wait(Wait::Reader),
                    false => step.run(&node, &mut self.runner, session),
                };
                done += usize::from(matches!(flow, Flow::Done | Flow::Last));
            }
            session.input = input;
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
            if is_dry || !matches!(flow, Flow::Done) {
                break;
            }
        }
        session.output.end_turn();
        session.state.is_closing |= is_dry && session.is_input_ended;
        match flow {
            Flow::Wait(wait) => session.wait = Some(wait),
            Flow::Forward => self.forward(id),
            Flow::Done | Flow::Last
                if is_dry || session.wait.is_some() || session.state.is_closing => {}
            Flow::Done | Flow::Last => self.make_runnable(id),
        }
    }
}

/// One request, about to run.
struct Step<'a> {
    request: Request<'a>,
    plan: &'a Plan,
    /// Whether a follower may answer it, if it is a read.
    is_readable: bool,
    /// The input from this request on.
    input_bytes: usize,
}

impl Step<'_> {
    #[inline(always)]
    fn run(&self, node: &Node, runner: &mut Runner, session: &mut Session) -> Flow {
        let start = session.output.bytes.len();
        let flow = match self.plan.command {
            Ok(number) => self.run_command(node, number, runner, session),
            Err(ref error) => refuse(self.request, error, runner, session),
        };
        if !matches!(flow, Flow::Done | Flow::Last) || session.wait.is_some() {
            return flow;
        }
        if !session.state.end_command() {
            session.output.bytes.truncate(start);
        } else if session.output.bytes.len() > runner.conditions.reply_limit_bytes() {
            warn!(
                "closing client {}: its replies exceed client-reply-buffer-limit",
                session.state.client.id
            );
            runner.stats.output_limit_closures += 1;
            session.output.bytes.truncate(start);
            session.state.is_closing = true;
        }
        if session.state.is_closing { Flow::Last } else { flow }
    }

    #[inline(always)]
    fn run_command(
        &self,
        node: &Node,
        number: usize,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        let command = node.commands.command(number);
        let spec = &command.spec;
        if !runner.conditions.is_loaded && !spec.flags.contains(Flags::LOADING) {
            return match node.uptime() < LOADING_PATIENCE {
                true => Flow::Wait(Wait::Node),
                false => refuse(self.request, &LOADING, runner, session),
            };
        }
        if session.state.is_subscriber()
            && let Err(error) = check_subscriber(spec.name, session.state.protocol)
        {
            return refuse(self.request, &error, runner, session);
        }
        if runner.conditions.is_paused(spec) {
            return Flow::Wait(Wait::Node);
        }
        session.activity.last_command = Some(spec.name);
        if session.state.transaction.is_some()
            && !["exec", "discard", "quit", "reset"].contains(&spec.name)
        {
            return self.queue(command, runner, session);
        }
        match command.handler {
            Some(Action::Data(_)) => self.run_on_data(node, number, runner, session),
            Some(Action::Control(control)) => {
                let db = session.state.db;
                run_control(command, control, self.request, runner, session);
                // The rest of the batch was prefetched for the database that was selected.
                if session.wait.is_some() || session.state.db != db {
                    Flow::Last
                } else {
                    Flow::Done
                }
            }
            Some(Action::Watch)
                if session.state.transaction_bytes() > runner.conditions.query_limit_bytes() =>
            {
                refuse(self.request, &TOO_MUCH_QUEUED, runner, session)
            }
            Some(Action::Watch) => to_leader(session),
            Some(Action::Exec) => match &session.state.transaction {
                Some(queued) if !queued.is_doomed => to_leader(session),
                _ => {
                    let ended = session.state.end_transaction_if(true);
                    session.reply().error(if ended.is_some() {
                        DOOMED
                    } else {
                        "ERR EXEC without MULTI"
                    });
                    runner.stats.errors += 1;
                    Flow::Done
                }
            },
            None => unreachable!("a container's arity asks for a subcommand"),
        }
    }

    fn queue(&self, command: &Command<Action>, runner: &mut Runner, session: &mut Session) -> Flow {
        let transaction = session.state.transaction.as_mut().expect("the caller checked");
        let is_full = transaction.requests.len() > runner.conditions.query_limit_bytes() / 2;
        match if is_full { Err(TOO_MUCH_QUEUED) } else { transaction.queue(command, self.request) }
        {
            Ok(()) => session.reply().status("QUEUED"),
            Err(error) => return refuse(self.request, &error, runner, session),
        }
        Flow::Done
    }

    #[inline(always)]
    fn run_on_data(
        &self,
        node: &Node,
        number: usize,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        let (state, output, call) = (&mut session.state, &mut session.output, &self.plan.call);
        let spec = &node.commands.command(number).spec;
        let start = output.bytes.len();
        let mut out = Reply::new(&mut output.bytes, state.protocol)
            .limited(runner.conditions.reply_limit_bytes());
        let ran = if node.group.is_serving() {
            if spec.may_write() && runner.is_backlogged() {
                return Flow::Wait(Wait::Node);
            }
            runner.lead(call.stripes, state.db, |db, executor| {
                executor.run(number, call, self.request, db, &mut out)
            })
        } else if !(state.reads_locally && spec.flags.contains(Flags::READONLY)) {
            None
        } else if self.is_readable {
            runner.follow(call.stripes, state.db, |db, executor| {
                executor.run(number, call, self.request, db, &mut out)
            })
        } else if session.read_waiting_since.take().is_none() {
            session.read_waiting_since = Some(runner.conditions.now);
            let ticket = node.group.read_ticket.fetch_add(1, SeqCst) + 1;
            node.group.inputs.bell.ring();
            return Flow::Wait(Wait::ReadIndex { ticket, input_bytes: self.input_bytes });
        } else {
            None
        };
        if runner.scratch.has_woken() {
            runner.serve_woken();
        }
        let Some((ran @ (Ran::Done | Ran::Failed), depends_on)) = ran else {
            output.bytes.truncate(start);
            return to_leader(session);
        };
        runner.stats.errors += u64::from(matches!(ran, Ran::Failed));
        if depends_on != Seq::NONE {
            state.last_dependency = state.last_dependency.max(depends_on);
            if runner.conditions.must_hold(depends_on) {
                output.hold(start, depends_on);
            }
        }
        Flow::Done
    }
}

/// What a session ran here as leader must be settled first, or its requests could overtake each other.
fn to_leader(session: &Session) -> Flow {
    if session.output.is_held() { Flow::Wait(Wait::Node) } else { Flow::Forward }
}

pub(super) fn run_control(
    command: &Command<Action>,
    control: Control,
    request: Request<'_>,
    runner: &mut Runner,
    session: &mut Session,
) {
    runner.publish_stats();
    session.publish_activity();
    let (node, start) = (&*runner.node, session.output.bytes.len());
    let mut out = Reply::new(&mut session.output.bytes, session.state.protocol)
        .limited(runner.conditions.reply_limit_bytes());
    let mut context = Context::new(node, &mut session.state);
    let mut args = Args::new(command, request, node.group.keyspace.seed());
    if let Err(error) = control(&mut context, &mut args, &mut out) {
        out.rewind(start);
        out.error(error.text());
        runner.stats.errors += 1;
    }
    let Context { pending, depends_on, changed_node, .. } = context;
    if runner.conditions.must_hold(depends_on) {
        session.output.hold(start, depends_on);
    }
    if changed_node {
        runner.conditions = Conditions::of(node);
    }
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
    runner.stats.errors += 1;
    if name.eq_ignore_ascii_case(b"exec") {
        session.state.end_transaction_if(true);
        let cause = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
        session.reply().error([b"EXECABORT Transaction discarded because of: ", cause].concat());
        return Flow::Done;
    }
    session.state.transaction.iter_mut().for_each(|queued| queued.is_doomed = true);
    session.reply().error(error.text());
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
