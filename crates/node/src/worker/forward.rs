//! Sends a session's requests to the leader as an order, and goes on sending until it has the replies.
//!
//! Sending an order again is always safe: the leader stores the replies in the same record as the
//! effects, and answers a repeat from there. A leader's own sessions use orders too, for
//! transactions, scripts and blocking, so those work the same on every node.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use commands::{Error, Flags};
use consensus::{Moment, NodeId};
use keyspace::{Seq, SlotStanding};
use slab::Slab;
use tracing::warn;
use wire::{Reply, encode_request};

use super::overload::{FORSAKEN_CAP, OVERLOADED};
use super::reach::Reach;
use super::runner::Runner;
use super::session::{BACKLOG_BYTES, Wait};
use super::waiters::RENEWAL_PERIOD;
use super::{ConnectionId, Worker};
use crate::control::Action;
use crate::peer::{Answer, Blocked, Content, Order, OrderId, Purpose, Replies, Verdict, Watch};
use crate::recorder::Reason;
use crate::tracking::Stamp;
use crate::{Durability, Seat, once};

const ORDER_REQUESTS: usize = 1024;
/// The wait for an answer before an order is sent again. It doubles each time.
const ANSWER_PATIENCE: Duration = Duration::from_millis(250);
const MAX_ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// What that wait grows by for each MiB of the order.
const PATIENCE_PER_MIB: Duration = Duration::from_millis(100);
/// The wait after a node said that it could not run the order, and the least between two checks.
const REFUSAL_PATIENCE: Duration = Duration::from_millis(10);
/// Another node that leads and does not answer is given up on after this long.
const MAX_WAIT: Duration = Duration::from_secs(60);

const NO_LEADER: Error =
    Error::new("CLUSTERDOWN The group has no leader, so the command was not run");
const REMOVED: Error =
    Error::new("CLUSTERDOWN This node was removed from its group, so the command was not run");
const UNBLOCKED: &str = "UNBLOCKED client unblocked via CLIENT UNBLOCK";

struct Outstanding {
    /// None once it is gone, and the order only has to be withdrawn.
    connection: Option<ConnectionId>,
    order: Order,
    /// That of the group which it is for.
    seat: Seat,
    /// The first request's.
    reach: Reach,
    /// Where each request ends in the session's input.
    ends: Vec<usize>,
    /// The first request's.
    command: Option<usize>,
    /// If its reads are tracked: the writes that this node had seen when it left.
    tracked_since: Option<Stamp>,
    may_write: bool,
    /// Whether its client would learn of a refusal. If not, it is sent until it runs.
    hears_refusal: bool,
    created: Moment,
    last_answered: Moment,
    /// The leader and term that it was last sent to.
    sent_to: Option<(NodeId, u64)>,
    send_again_at: Moment,
    sends: u32,
    /// How many sends are known to have done nothing.
    refusals: u32,
    /// Once it is known to be blocked: when it times out.
    deadline: Option<Moment>,
    /// Whether its withdrawal is answered with an error, and not as a timeout.
    is_interrupted: bool,
    /// Whether it is withdrawn only so that its client is sent elsewhere.
    is_redirected: bool,
    /// Once it has changed a cluster's scripts: the index that this node must have applied before
    /// its client may use them.
    awaited_index: Option<u64>,
}

pub(super) struct Forwarder {
    /// By slot. Free slots are used again at once, which keeps the leader's receipts few.
    orders: Slab<Outstanding>,
    last_serial: u64,
    pub next_check: Moment,
}

impl Forwarder {
    pub fn new(first_serial: u64) -> Forwarder {
        Forwarder { orders: Slab::new(), last_serial: first_serial, next_check: Moment::NEVER }
    }

    pub fn is_idle(&self) -> bool {
        self.orders.is_empty()
    }

    pub fn is_blocking(&self, slot: usize) -> bool {
        self.orders[slot].order.purpose == Purpose::Block
    }
}

impl Outstanding {
    /// Remembers what it read, and counts the commands that the leader does not run as such.
    fn account(&self, replies: &Replies, Runner { node, worker, .. }: &Runner) {
        if let Some(since) = self.tracked_since {
            node.tracking.handle_reads(node, self.order.client, &replies.read, since);
        }
        let is_frame = matches!(self.order.purpose, Purpose::Watch | Purpose::Exec(_));
        if let Some(number) = self.command.filter(|_| is_frame || replies.requests == 0) {
            node.diagnosis.counts.of(*worker)[number].add_call();
        }
    }

    /// Gives when it next needs looking at.
    fn send_if_due(&mut self, Runner { node, view, .. }: &Runner, now: Moment) -> Moment {
        if self.order.purpose == Purpose::Block
            && self.deadline.is_some_and(|deadline| now >= deadline)
        {
            (self.order.purpose, self.send_again_at) = (Purpose::Withdraw, now);
        }
        let Some(leader) = view.leader.filter(|_| !view.is_removed) else { return now };
        if self.sent_to.replace((leader, view.term)) != Some((leader, view.term))
            || now >= self.send_again_at
        {
            let backoff = ANSWER_PATIENCE * (1 << (self.sends - self.refusals).min(8));
            let for_size = PATIENCE_PER_MIB * (self.order.requests.len() >> 20) as u32;
            self.send_again_at = match self.order.purpose {
                Purpose::Block => now + RENEWAL_PERIOD,
                // Nothing is lost on the way to oneself.
                _ if leader == node.id() => Moment::NEVER,
                _ => now + backoff.min(MAX_ANSWER_PATIENCE) + for_size,
            };
            self.sends = self.sends.saturating_add(1);
            node.send(leader, Content::Order(self.order.clone()));
        }
        self.send_again_at.min(
            self.deadline.filter(|_| self.order.purpose == Purpose::Block).unwrap_or(Moment::NEVER),
        )
    }
}

impl Worker {
    /// Makes an order of the requests that the session's input starts with.
    pub(super) fn forward(&mut self, id: ConnectionId) {
        let (session, now, table) =
            (&mut self.sessions[id.0], self.runner.conditions.now, &self.node.commands);
        let (state, input) = (&session.state, session.input.unread());
        let most = if state.runs_singly() { 1 } else { ORDER_REQUESTS };
        session
            .parser
            .parse(input, most, &mut self.batch)
            .expect("its first request was parsed before");
        if self.node.is_in_cluster() {
            self.runner.plan(&self.batch, input, &mut self.plans);
            self.runner.hashes.clear();
        }
        let reach = |index: usize| {
            if self.node.is_in_cluster() { self.plans[index].reach } else { Reach::Anywhere }
        };
        let first_reach = reach(0);
        let (mut requests, mut ends, mut purpose) = (Vec::new(), Vec::new(), Purpose::Run);
        let (mut may_write, mut has_scripts, mut changes_users) = (false, false, false);
        let mut hears_refusal = true;
        for index in 0..self.batch.len() {
            let request = self.batch.request(index, input);
            let Some((spec, action)) = table
                .resolve(request)
                .ok()
                .map(|n| table.command(n))
                .and_then(|c| Some((&c.spec, c.handler?)))
            else {
                break;
            };
            let is_once = matches!(action, Action::Once);
            let action = match is_once.then(|| once::wrapped(table, request)) {
                Some(Ok((number, _))) => table.command(number).handler.unwrap_or(action),
                _ => action,
            };
            let own_purpose = match action {
                Action::Watch => Purpose::Watch,
                Action::Kill(_) => Purpose::Kill,
                Action::Exec => {
                    let token = is_once.then(|| Watch::on_token(once::token_of(request)));
                    Purpose::Exec(state.watches.iter().cloned().chain(token).collect())
                }
                _ if !action.is_on_data() => break,
                _ if spec.flags.contains(Flags::BLOCKING) => Purpose::Block,
                _ => Purpose::Run,
            };
            let is_full = requests.len() >= BACKLOG_BYTES || self.runner.conditions.is_paused(spec);
            if index > 0 && (is_full || purpose != Purpose::Run || own_purpose != Purpose::Run) {
                break;
            }
            let joins = || {
                !matches!(first_reach, Reach::Gathered(_))
                    && reach(index).may_follow_at(&self.runner.node)
            };
            if index > 0 && !joins() {
                break;
            }
            if changes_users || (index > 0 && !state.login.permits(spec, request, state.db)) {
                break;
            }
            changes_users = matches!(action, Action::Users(_));
            match (&own_purpose, &state.transaction) {
                (Purpose::Exec(_), Some(queued)) => {
                    (requests, may_write, has_scripts) =
                        (queued.requests.clone(), queued.may_write, queued.has_scripts);
                    changes_users = queued.changes_users;
                }
                _ => encode_request(&mut requests, request.iter()),
            }
            (may_write, has_scripts) =
                (may_write || spec.may_write(), has_scripts || action.is_script());
            hears_refusal &= state.hears_refusal(request);
            purpose = own_purpose;
            ends.push(self.batch.consumed_by(index + 1));
        }
        let tracks_reads = state.actor().tracks_reads;
        let command = table.resolve(once::bare(self.batch.request(0, input))).ok();
        self.forwarder.last_serial += 1;
        let (slot, serial) = (self.forwarder.orders.vacant_key(), self.forwarder.last_serial);
        let order_id = OrderId { worker: self.runner.worker as u32, slot: slot as u32, serial };
        self.forwarder.orders.insert(Outstanding {
            connection: Some(id),
            order: Order {
                id: order_id,
                purpose,
                db: state.db,
                protocol: state.protocol,
                has_scripts,
                client: state.client.id,
                author: state.login.author(),
                tracks_reads,
                requests: requests.into(),
            },
            seat: self.runner.node.seat,
            reach: first_reach,
            ends,
            command,
            tracked_since: tracks_reads.then(|| self.node.tracking.stamp()),
            may_write,
            hears_refusal,
            created: now,
            last_answered: now,
            sent_to: None,
            send_again_at: now,
            sends: 0,
            refusals: 0,
            deadline: None,
            is_interrupted: false,
            is_redirected: false,
            awaited_index: None,
        });
        session.show_requests(&self.node, &self.batch, self.forwarder.orders[slot].ends.len());
        session.wait = Some(Wait::Leader(slot));
        session.state.login.is_changing_users |= changes_users;
        // A read index from before this order does not cover its writes.
        session.readable.clear();
        self.send_order(slot);
    }

    /// Its client is gone. A blocked command must be taken back, or it would take an element.
    pub(super) fn abandon_order(&mut self, slot: usize) {
        let outstanding = &mut self.forwarder.orders[slot];
        if outstanding.order.purpose == Purpose::Block && outstanding.sends > 0 {
            outstanding.connection = None;
            self.end_wait(slot, false);
        } else if outstanding.order.purpose == Purpose::Withdraw {
            outstanding.connection = None;
        } else {
            self.forwarder.orders.remove(slot);
        }
    }

    /// Ends a blocked command's wait now, with an error or as its timeout would.
    pub(super) fn end_wait(&mut self, slot: usize, is_interrupted: bool) {
        let outstanding = &mut self.forwarder.orders[slot];
        (outstanding.deadline, outstanding.is_interrupted) = (Some(Moment::PAST), is_interrupted);
        outstanding.is_redirected = false;
        self.send_order(slot);
    }

    /// In a cluster, a command does not go on waiting at a node that no longer serves its slot.
    pub(super) fn redirect_blocked(&mut self) {
        let now = self.runner.conditions.now;
        for (_, outstanding) in
            self.forwarder.orders.iter_mut().filter(|_| self.node.is_in_cluster())
        {
            if outstanding.order.purpose == Purpose::Block
                && let Some(runner @ Runner { node, view, .. }) = self.runner.at(outstanding.seat)
                && (outstanding.reach.standing(node) == SlotStanding::Foreign
                    || view.leader.is_some_and(|leader| leader != node.id()))
            {
                (outstanding.deadline, outstanding.is_redirected) = (Some(Moment::PAST), true);
                self.forwarder.next_check =
                    self.forwarder.next_check.min(outstanding.send_if_due(runner, now));
            }
        }
    }

    pub(super) fn handle_answer(&mut self, Answer { id, verdict, committed }: Answer) {
        let (slot, now) = (id.slot as usize, self.runner.conditions.now);
        let Some(outstanding) =
            self.forwarder.orders.get_mut(slot).filter(|found| found.order.id == id)
        else {
            return;
        };
        match verdict {
            // Only then is it true that the order was not run.
            Verdict::Busy(kind) if outstanding.refusals + 1 >= outstanding.sends => {
                let outstanding = self.forwarder.orders.remove(slot);
                let Some(id) = outstanding.connection else { return };
                self.conclude(id, &outstanding, Err(kind.busy_error()));
            }
            Verdict::Overloaded
                if outstanding.refusals + 1 >= outstanding.sends && outstanding.hears_refusal =>
            {
                let outstanding = self.forwarder.orders.remove(slot);
                let Some(id) = outstanding.connection else { return };
                let tenant = &self.sessions[id.0].state.login.account.tenant;
                tenant.add_refusals(outstanding.ends.len() as u64);
                self.conclude(id, &outstanding, Err(OVERLOADED));
            }
            Verdict::Capped(time)
                if time > FORSAKEN_CAP
                    && let Some(id) = outstanding.connection
                    && self.sessions[id.0].is_input_ended =>
            {
                self.abort(id)
            }
            Verdict::Refused | Verdict::Busy(_) | Verdict::Overloaded | Verdict::Capped(_) => {
                if !matches!(verdict, Verdict::Refused) {
                    outstanding.last_answered = now;
                }
                outstanding.refusals = outstanding.sends.min(outstanding.refusals + 1);
                // It asks again now and then, as the cap may be lifted.
                let wait = if let Verdict::Capped(time) = verdict { time } else { Duration::ZERO };
                outstanding.send_again_at = now + wait.clamp(REFUSAL_PATIENCE, ANSWER_PATIENCE);
                self.send_order(slot);
            }
            Verdict::Blocked(Blocked { timeout, request }) => {
                (outstanding.order.requests, outstanding.last_answered) = (request, now);
                outstanding.deadline.get_or_insert(
                    timeout.map_or(Moment::NEVER, |timeout| outstanding.created + timeout),
                );
                if let Some(session) = outstanding.connection.map(|id| &mut self.sessions[id.0]) {
                    (session.is_blocked, session.schedule.is_excused) = (true, true);
                    session.timing.watch.reason = None;
                    session.publish_activity();
                }
                let connection = outstanding.connection;
                self.send_order(slot);
                if let Some(id) = connection {
                    // Their cause came before this order, which may never end.
                    self.release_notices(id);
                    self.withdraw_if_forsaken(id);
                }
            }
            Verdict::Done(_)
                if outstanding.reach == Reach::Directory
                    && outstanding.order.has_scripts
                    && outstanding.may_write
                    && self.node.group.applied.load(SeqCst)
                        < *outstanding.awaited_index.get_or_insert(committed) =>
            {
                outstanding.send_again_at = now + REFUSAL_PATIENCE;
                self.send_order(slot);
            }
            Verdict::Done(replies) => {
                let outstanding = self.forwarder.orders.remove(slot);
                let Some(id) = outstanding.connection else { return };
                // Such an answer came before its commit, which WAITAOF must still wait for.
                let is_early = self.node.durability == Durability::Async;
                let record = if is_early { self.node.group.journal.last() } else { Seq::NONE };
                self.sessions[id.0].state.depend_on(outstanding.seat, record, committed);
                self.conclude(id, &outstanding, Ok(replies));
            }
        }
    }

    /// Sends orders again, or gives up on them. `is_new_leader` skips their waits.
    pub(super) fn check_orders(&mut self, is_new_leader: bool) {
        let now = self.runner.conditions.now;
        if !(is_new_leader || now >= self.forwarder.next_check) {
            return;
        }
        let (mut failed, mut next_check) = (Vec::new(), Moment::NEVER);
        for (slot, outstanding) in &mut self.forwarder.orders {
            let has_hope = |runner: &&Runner| {
                let is_remote = runner.view.leader != Some(runner.node.id());
                let is_unanswered = is_remote && now.since(outstanding.last_answered) > MAX_WAIT;
                !(runner.view.is_removed || runner.is_leader_overdue() || is_unanswered)
            };
            match self.runner.at(outstanding.seat).filter(has_hope) {
                Some(runner) => next_check = next_check.min(outstanding.send_if_due(runner, now)),
                None => failed.push(slot),
            }
        }
        self.forwarder.next_check = next_check.max(now + REFUSAL_PATIENCE);
        for slot in failed {
            let outstanding = self.forwarder.orders.remove(slot);
            let Some(id) = outstanding.connection else { continue };
            // Clients retry on an error, so one is given only if it is true. Otherwise the closed
            // connection says that the outcome is unknown.
            if outstanding.may_write && outstanding.refusals < outstanding.sends {
                self.sessions[id.0].wait = None;
                self.abort(id);
                continue;
            }
            match self.runner.at(outstanding.seat).map(|runner| runner.view.is_removed) {
                Some(false) => self.conclude(id, &outstanding, Err(NO_LEADER)),
                _ if outstanding.seat == Seat::ROOT => {
                    self.conclude(id, &outstanding, Err(REMOVED))
                }
                _ => self.route_again(id),
            }
        }
    }

    fn send_order(&mut self, slot: usize) {
        let (outstanding, now) = (&mut self.forwarder.orders[slot], self.runner.conditions.now);
        let due = self
            .runner
            .at(outstanding.seat)
            .map_or(now, |runner| outstanding.send_if_due(runner, now));
        self.forwarder.next_check = self.forwarder.next_check.min(due);
    }

    /// For an order that did nothing, and never will: its slot or its group is elsewhere now.
    fn route_again(&mut self, id: ConnectionId) {
        let session = &mut self.sessions[id.0];
        (session.wait, session.is_blocked, session.gather) = (None, false, None);
        self.release_notices(id);
        self.make_runnable(id);
    }

    /// Gives a session its replies, or the error for each request that was not run.
    fn conclude(
        &mut self,
        id: ConnectionId,
        outstanding: &Outstanding,
        mut result: Result<Replies, Error>,
    ) {
        let (session, ends) = (&mut self.sessions[id.0], &outstanding.ends);
        let has_timed_out =
            outstanding.order.purpose == Purpose::Withdraw && !outstanding.is_redirected;
        if result.as_ref().is_ok_and(|replies| replies.requests == 0) && !has_timed_out {
            return self.route_again(id);
        }
        self.runner.take_seat(outstanding.seat);
        if let (Some(mut gather), Ok(replies @ Replies { overflowed: false, .. })) =
            (session.gather.take(), &mut result)
        {
            gather.replies.push(replies.bytes.clone());
            if let Some(next) = gather.seats.pop() {
                session.gather = Some(gather);
                return if self.runner.take_seat(next) {
                    self.forward(id)
                } else {
                    self.route_again(id)
                };
            }
            replies.bytes = gather.finish(self.node.group.keyspace.seed(), session.state.protocol);
        }
        (session.wait, session.is_blocked) = (None, false);
        session.timing.watch.switch(Reason::Queue, self.runner.conditions.now);
        let start = session.output.bytes.len();
        let requests =
            result.as_ref().map_or(ends.len(), |replies| replies.requests.clamp(1, ends.len()));
        let transaction =
            session.state.end_transaction_if(matches!(outstanding.order.purpose, Purpose::Exec(_)));
        if let Ok(replies) = &result {
            outstanding.account(replies, &self.runner);
        }
        match (result, transaction) {
            (Err(error), _) => {
                let mut out = Reply::new(&mut session.output.bytes, session.state.protocol);
                let input = session.input.unread();
                let _ = session.parser.parse(input, requests, &mut self.batch);
                for request in (0..self.batch.len()).map(|index| self.batch.request(index, input)) {
                    out.refuse(request, error.text());
                    self.runner
                        .count_rejection(self.node.commands.resolve(request).ok(), error.text());
                }
            }
            (Ok(Replies { overflowed: true, .. }), _) => {
                warn!(
                    "closing client {}: its replies exceed client-reply-buffer-limit",
                    session.state.client.id
                );
                self.runner.stats.output_limit_closures += 1;
                return self.abort(id);
            }
            // It has not timed out, so it gets no reply.
            (Ok(Replies { requests: 0, .. }), _) if session.state.is_closing => {
                return self.abort(id);
            }
            (Ok(Replies { requests: 0, .. }), _) if outstanding.is_interrupted => {
                session.reply().error(UNBLOCKED)
            }
            (Ok(Replies { requests: 0, .. }), _) => session.reply().null_array(),
            (Ok(replies), Some(transaction)) => {
                transaction.conclude(&replies.bytes, &mut self.runner, session)
            }
            (Ok(replies), None) if outstanding.order.purpose == Purpose::Watch => {
                session.state.add_watches(&outstanding.order.requests, &replies.bytes);
                session.reply().ok();
            }
            (Ok(replies), None) if replies.bytes.len() > self.runner.conditions.slice_bytes() => {
                session.job = Some(self.runner.relay(replies.bytes, session.state.protocol));
            }
            (Ok(replies), None) => session.output.bytes.extend_from_slice(&replies.bytes),
        }
        if !session.state.end_command() {
            session.output.rewind(start);
            session.job = None;
        }
        session.consume(ends[requests - 1]);
        session.activity.commands += requests as u64;
        session.activity.last_active = self.runner.conditions.now;
        self.runner.stats.commands += requests as u64;
        if outstanding.sent_to.is_some_and(|(leader, _)| leader != self.runner.node.id()) {
            self.runner.stats.forwarded_commands += requests as u64;
        }
        self.release_notices(id);
        self.make_runnable(id);
    }
}
