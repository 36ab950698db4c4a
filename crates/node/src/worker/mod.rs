//! A worker: the connections of one thread. It never waits; its sessions do.

mod admission;
mod arrivals;
mod caching;
mod claims;
mod conditions;
mod execute;
mod executor;
mod forward;
mod gather;
mod growth;
mod idle;
mod intake;
mod lending;
mod long_orders;
mod notice;
mod once;
mod orders;
mod output;
mod overload;
mod parking;
mod reach;
mod readers;
mod room;
mod run_queue;
mod runner;
mod schedule;
mod script_runner;
mod seating;
mod serve;
mod session;
mod sliced;
mod staging;
mod stats;
mod subscriber;
mod timing;
mod transaction;
mod turn;
mod waiters;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use consensus::{Bell, Mailbox, Moment, NodeId};
use keyspace::Seq;
use parking_lot::Mutex;
use slab::Slab;
use tracing::warn;
use wire::Batch;

pub(crate) use self::caching::Exception;
pub(crate) use self::claims::Claims;
use self::forward::Forwarder;
pub use self::intake::{Intake, Interruption};
use self::lending::Loan;
pub(crate) use self::notice::Notice;
use self::orders::WaitingOrder;
use self::readers::Readers;
use self::run_queue::RunQueue;
use self::runner::{Plan, Runner};
pub use self::schedule::CREDIT_BYTES;
use self::schedule::{SocketCost, Task};
pub use self::script_runner::ScriptRunner;
pub(crate) use self::script_runner::{ScriptKind, ScriptWatch};
pub(crate) use self::serve::receipt_author;
use self::session::{BACKLOG_BYTES, Session, Wait};
pub(crate) use self::session::{Pending, Replying, State};
pub(crate) use self::stats::Stats;
pub(crate) use self::waiters::Waiters;
use crate::access::Account;
use crate::channels::Delivery;
use crate::clients::Client;
use crate::pacing::QueueingDelay;
use crate::peer::{Answer, Order};
use crate::{Endpoints, Node, Seat, group};

/// How often keys are expired and memory is tidied.
const TICK: Duration = Duration::from_millis(100);
/// How often a session that waits for time to pass is looked at.
const WAITING_TICK: Duration = Duration::from_millis(10);

/// A connection's number within its worker. It is used again after [`Worker::handle_close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub usize);

/// What a connection needs from its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Read from it, and send what [`Worker::poll_output`] gives.
    Read,
    /// Only send: enough input is waiting.
    Pause,
    /// Close it, once [`Worker::poll_output`] has nothing more and that has been sent.
    Finish,
    /// Close it at once.
    Kill,
}

pub(crate) enum Mail {
    Order(Seat, NodeId, Order),
    Answer(Answer),
    Loan(Box<Loan>),
    /// A client has been marked as killed.
    Kill(ConnectionId),
    Unblock {
        client: Arc<Client>,
        is_error: bool,
    },
    Message(Delivery),
    /// Somebody wants the recorder up to date, and waits for this to be dropped.
    Round(Arc<()>),
    Notice {
        to: Arc<Client>,
        notice: Notice,
        depends_on: Seq,
    },
}

/// A worker, as other threads see it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Post {
    pub mailbox: Mailbox<Mail>,
    /// Whether it has anything that [`Node::notify`] could move on.
    pub is_waiting: AtomicBool,
    pub stats: Mutex<Stats>,
    pub delay: QueueingDelay,
    /// Whether its last step left nothing to run, and no job has been lent to it since.
    is_idle: AtomicBool,
    /// What its clients hold in replies and views.
    pub reader_bytes: AtomicUsize,
}

/// Feed it with `handle_*`, call [`Worker::step`], then serve each connection that
/// [`Worker::poll_changed`] names.
pub struct Worker {
    /// The root.
    node: Arc<Node>,
    runner: Runner,
    seen_seating: u64,
    /// The leader that subscribers last heard of.
    announced_leader: Option<String>,
    /// Whether clients that cache have been told that this node is cut off.
    is_cut_off: bool,
    sessions: Slab<Session>,
    strangers: Arc<Account>,
    queue: RunQueue<Task>,
    socket_cost: SocketCost,
    arrival_time: Option<Moment>,
    /// Sessions that wait for the gate, or for something else that the node may bring.
    watched: Vec<ConnectionId>,
    changed: Vec<ConnectionId>,
    forwarder: Forwarder,
    readers: Readers,
    seen_events: u64,
    /// The edition of the users that the sessions go by.
    seen_users: u64,
    next_tick: Moment,
    next_look: Moment,
    /// Where the recorder's round of the sessions has got to.
    next_in_round: usize,
    batch: Batch,
    plans: Vec<Plan>,
}

impl Worker {
    /// `index` is below [`Node::workers`].
    pub fn new(node: Arc<Node>, index: usize) -> Worker {
        Worker {
            runner: Runner::new(node.clone(), index),
            seen_seating: 0,
            announced_leader: None,
            is_cut_off: false,
            forwarder: Forwarder::new(group::first_serial(&node.placement.identity)),
            queue: RunQueue::new(node.settings()),
            node,
            sessions: Slab::new(),
            strangers: Account::of_strangers(),
            socket_cost: SocketCost::default(),
            arrival_time: None,
            watched: Vec::new(),
            changed: Vec::new(),
            seen_events: u64::MAX,
            seen_users: 0,
            readers: Readers::default(),
            next_tick: Moment::PAST,
            next_look: Moment::PAST,
            next_in_round: 0,
            batch: Batch::default(),
            plans: Vec::new(),
        }
    }

    pub fn bell(&self) -> &Bell {
        &self.post().mailbox.bell
    }

    /// After each step, the host starts the reads that this gives. It steps again once any is done.
    pub fn reads(&mut self) -> &mut flash::ReadQueue {
        &mut self.runner.parking.queue
    }

    pub fn handle_open(&mut self, endpoints: Endpoints) -> ConnectionId {
        let id = ConnectionId(self.sessions.vacant_key());
        let (now, most) = (self.node.host.now(), self.node.settings().maxclients as usize);
        let (client, has_room) =
            self.node.clients.admit((self.runner.worker, id), endpoints, now, most);
        let mut session = Session::new(&self.node, client);
        if has_room {
            self.runner.stats.connections += 1;
        } else {
            self.runner.stats.rejected_connections += 1;
            session.reply().error("ERR max number of clients reached");
            session.state.is_closing = true;
        }
        self.sessions.insert(session);
        self.mark_changed(id);
        id
    }

    #[inline]
    pub fn handle_input(&mut self, id: ConnectionId, bytes: &[u8]) {
        let arrived = self.arrival_time();
        let session = &mut self.sessions[id.0];
        self.queue.charge(
            session.state.login.payer(&self.strangers),
            self.socket_cost.of_transfer(bytes.len()),
        );
        self.runner.stats.received_bytes += bytes.len() as u64;
        session.activity.received_bytes += bytes.len() as u64;
        if session.state.is_closing {
            return;
        }
        if session.input.unread().len() + bytes.len() > self.runner.conditions.query_limit_bytes() {
            warn!(
                "closing client {}: its requests exceed client-query-buffer-limit",
                session.state.client.id
            );
            self.runner.stats.input_limit_closures += 1;
            return self.kill(id);
        }
        session.input.push(bytes);
        session.arrivals.add(arrived, bytes.len());
        session.wait.take_if(|wait| matches!(wait, Wait::Reader));
        // Its turn may not come before it has to be paused.
        if session.input.unread().len() > CREDIT_BYTES {
            self.mark_changed(id);
        }
        self.make_runnable(id);
    }

    /// The client will send no more. What it has sent is still run and answered.
    pub fn handle_end_of_input(&mut self, id: ConnectionId) {
        self.sessions[id.0].is_input_ended = true;
        self.withdraw_if_forsaken(id);
        self.make_runnable(id);
    }

    /// The connection is gone.
    pub fn handle_close(&mut self, id: ConnectionId) {
        let mut session = self.sessions.remove(id.0);
        self.runner.end_laps(&mut session, self.runner.conditions.now);
        session.state.stop_listening(&self.node);
        self.node.clients.remove(session.state.client.id);
        if let Some(Wait::Leader(slot)) = session.wait {
            self.abandon_order(slot);
        }
        if session.schedule.is_queued {
            self.queue.retain(|task| !matches!(task, Task::Session(queued) if *queued == id));
        }
        let lists =
            [(session.is_watched, &mut self.watched), (session.is_changed, &mut self.changed)];
        for (_, list) in lists.into_iter().filter(|(is_listed, _)| *is_listed) {
            list.retain(|&other| other != id);
        }
    }

    /// Does what can be done now. Gives the time to wait for input or the bell before the next step.
    pub fn step(&mut self) -> Duration {
        // The order matters: a lease vouches only for requests that arrived before the clock was read.
        let mail = self.post().mailbox.take();
        let events = self.node.events.load(SeqCst);
        let is_reseated = self.follow_seating();
        self.runner.renew_conditions();
        let (now, wall_clock) = (self.runner.conditions.now, self.node.wall_clock());
        for Runner { node, conditions, .. } in self.runner.all() {
            node.group.keyspace.advance_clock(wall_clock);
            node.watch_memory(&conditions.settings, now);
        }
        self.queue.go_by(&self.runner.conditions.settings, now);
        self.runner.logbook.begin_step(&self.node, now);
        if now >= self.runner.logbook.settles_at {
            self.runner.logbook.settle(&self.node, now);
        }
        let is_tick = now >= self.next_tick;
        let is_news = std::mem::replace(&mut self.seen_events, events) != events;
        let is_look = is_news || is_reseated || now >= self.next_look;
        if is_tick {
            self.handle_tick(now);
        }
        let is_new_leader = ((is_look || is_tick) && self.refresh_view()) || is_reseated;
        let users = self.node.access.edition();
        if std::mem::replace(&mut self.seen_users, users) != users {
            self.renew_logins();
        }
        if self.runner.worker == 0 && self.node.access.has_errands.load(SeqCst) {
            self.node.access.run_errands(&self.node, now);
        }

        for mail in mail {
            match mail {
                Mail::Order(seat, origin, order) if self.runner.take_seat(seat) => {
                    let waiting =
                        WaitingOrder::new(seat, origin, order, self.arrival_time.unwrap_or(now));
                    self.runner.queue_order(waiting, &mut self.queue)
                }
                Mail::Order(..) => {}
                Mail::Unblock { client, is_error } => self.handle_unblock(&client, is_error),
                Mail::Message(delivery) => self.handle_delivery(delivery),
                Mail::Notice { to, notice, depends_on } => {
                    self.handle_notice(&to, notice, depends_on)
                }
                Mail::Answer(answer) => self.handle_answer(answer),
                Mail::Round(_token) => self.make_round(true),
                Mail::Loan(loan) => self.handle_loan(loan),
                Mail::Kill(id) => self.handle_kill(id),
            }
        }
        if is_look {
            self.next_look = now + WAITING_TICK;
            self.look_at_watched();
        }
        self.finish_reads();
        if self.node.is_closing.load(SeqCst) {
            self.close_all();
        }
        let turns = self.give_turns();
        self.check_orders(is_new_leader);
        let (mut is_tidying, mut next_expiry) = (false, Moment::NEVER);
        self.at_each_seat(|Worker { runner, queue, .. }| {
            is_tidying |= runner.tidy() | runner.advance_long_orders(queue);
            runner.end_step();
            next_expiry = next_expiry.min(runner.next_expiry);
        });

        let is_waiting = !self.watched.is_empty()
            || self.runner.all().any(Runner::holds_answers)
            || !self.forwarder.is_idle();
        self.post().is_waiting.store(is_waiting, SeqCst);
        // What happened before the flag was set rang no bell.
        let has_missed = is_waiting && self.node.events.load(SeqCst) != events;
        let next_look = if self.watched.is_empty() { Moment::NEVER } else { self.next_look };
        let next = self.next_tick.min(next_look).min(next_expiry).min(self.forwarder.next_check);
        let wait = match has_missed || is_tidying || !self.queue.is_empty() {
            true => Duration::ZERO,
            false => next.min(self.runner.logbook.settles_at).since(now),
        };
        self.runner.logbook.end_step(&self.node, (now, self.node.host.now()), turns, wait);
        wait
    }

    /// A connection that may have output, or another [`Interest`], since it was last named.
    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnectionId> {
        self.changed.pop().inspect(|id| self.sessions[id.0].is_changed = false)
    }

    /// Moves the bytes that may be sent into `into`, which must be empty. Call it again once they
    /// have been sent: until then, the session's output counts as unread.
    #[inline]
    pub fn poll_output(&mut self, id: ConnectionId, into: &mut Vec<u8>) {
        let session = &mut self.sessions[id.0];
        session.output.take(into, self.runner.conditions.now);
        session.activity.sent_bytes += into.len() as u64;
        self.runner.stats.sent_bytes += into.len() as u64;
        if into.is_empty() {
            return;
        }
        self.queue.charge(
            session.state.login.payer(&self.strangers),
            self.socket_cost.of_transfer(into.len()),
        );
        if session.wait.take_if(|wait| matches!(wait, Wait::Reader)).is_some() {
            self.make_runnable(id);
            self.bell().ring();
        }
    }

    #[inline]
    pub fn interest(&self, id: ConnectionId) -> Interest {
        let session = &self.sessions[id.0];
        let is_stalled = session.is_runnable
            || session.wait.as_ref().is_some_and(|w| !matches!(w, Wait::Reader));
        match session.state.is_closing {
            true if session.state.client.is_killed.load(SeqCst) => Interest::Kill,
            true if session.job.is_some() => Interest::Pause,
            true if session.output.bytes.is_empty() && session.wait.is_none() => Interest::Finish,
            true => Interest::Pause,
            false if session.is_input_ended => Interest::Pause,
            false
                if !session.state.login.is_in()
                    && session.input.unread().len() > admission::STRANGER_BYTES =>
            {
                Interest::Pause
            }
            false if is_stalled && session.input.unread().len() > BACKLOG_BYTES / 2 => {
                Interest::Pause
            }
            false if self.is_out_of_credit(session) => Interest::Pause,
            false => Interest::Read,
        }
    }

    /// After [`Node::close_connections`]: whether all of them are gone.
    pub fn is_finished(&self) -> bool {
        self.node.is_closing.load(SeqCst)
            && self.sessions.is_empty()
            && self.queue.is_empty()
            && self.forwarder.is_idle()
            && !self.runner.all().any(Runner::holds_answers)
            && !self.runner.parking.holds_orders()
    }

    fn post(&self) -> &Post {
        &self.node.posts[self.runner.worker]
    }

    fn handle_tick(&mut self, now: Moment) {
        self.next_tick = now + TICK;
        self.runner.begin_tidying();
        self.close_idle();
        self.limit_readers();
        self.make_round(false);
        self.redirect_blocked();
        if self.runner.worker == 0 {
            self.node.channels.handle_tick(&self.node, now);
            let mut used_bytes = 0;
            for Runner { node, conditions, .. } in self.runner.all() {
                node.waiters.lock().remove_stale(now);
                node.rank_keys(&conditions.settings);
                // Expiry and applied entries change it too.
                used_bytes += node.group.keyspace.used_bytes();
            }
            let stats = self.node.stats();
            self.node.diagnosis.pace.lock().add_sample(now, stats, used_bytes);
            self.node.record_figures(now, stats, used_bytes);
        }
    }

    fn close_all(&mut self) {
        let open = self.sessions.iter().filter(|(_, session)| !session.state.is_closing);
        for id in Vec::from_iter(open.map(|(id, _)| ConnectionId(id))) {
            self.close_after_replies(id);
        }
    }

    /// Says whether there is another leader, or none, since the last look.
    fn refresh_view(&mut self) -> bool {
        let is_new = self.runner.renew_views();
        if self.runner.worker == 0 {
            self.announce_leader();
            self.announce_cut_off();
        }
        is_new
    }

    fn handle_kill(&mut self, id: ConnectionId) {
        // The number may belong to another connection by now.
        if self
            .sessions
            .get(id.0)
            .is_some_and(|session| session.state.client.is_killed.load(SeqCst))
        {
            self.abort(id);
        }
    }

    fn handle_unblock(&mut self, client: &Arc<Client>, is_error: bool) {
        let session = self
            .sessions
            .get(client.connection.0)
            .filter(|found| Arc::ptr_eq(&found.state.client, client));
        if let Some(&Session { wait: Some(Wait::Leader(slot)), .. }) = session
            && self.forwarder.is_blocking(slot)
        {
            self.end_wait(slot, is_error);
        }
    }

    /// A blocked command must not take an element for a client that may be gone, nor outlast a stop.
    /// It may just have taken one, so the connection lasts until the leader has answered.
    fn withdraw_if_forsaken(&mut self, id: ConnectionId) {
        let session = &mut self.sessions[id.0];
        if session.is_blocked
            && (session.is_input_ended || session.state.is_closing)
            && let Some(Wait::Leader(slot)) = session.wait
        {
            session.state.is_closing = true;
            self.end_wait(slot, false);
        }
    }

    fn close_after_replies(&mut self, id: ConnectionId) {
        let session = &mut self.sessions[id.0];
        session.state.is_closing = true;
        session.wait.take_if(|wait| !matches!(wait, Wait::Leader(_)));
        // A reply that has begun is finished.
        session.job.take_if(|job| !job.is_replying());
        if session.job.is_some() {
            self.make_runnable(id);
        }
        self.withdraw_if_forsaken(id);
        self.mark_changed(id);
    }

    fn kill(&mut self, id: ConnectionId) {
        self.sessions[id.0].state.client.is_killed.store(true, SeqCst);
        self.abort(id);
    }

    fn abort(&mut self, id: ConnectionId) {
        if let Some(Wait::Leader(slot)) = self.sessions[id.0].wait {
            self.abandon_order(slot);
        }
        self.sessions[id.0].abort();
        self.mark_changed(id);
    }

    #[inline]
    fn mark_changed(&mut self, id: ConnectionId) {
        if !std::mem::replace(&mut self.sessions[id.0].is_changed, true) {
            self.changed.push(id);
        }
    }
}
