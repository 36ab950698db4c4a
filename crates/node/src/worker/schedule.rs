//! Gives out turns for as long as a step lasts, and decides how much is read meanwhile.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use consensus::Moment;

use super::lending::Loan;
use super::orders::WaitingOrder;
use super::overload::{Restraint, Turn};
use super::run_queue::{Length, Ticket, with_time};
use super::session::{Session, Wait};
use super::{ConnectionId, Worker};
use crate::tenant::{Amounts, Resource};

/// A session begins no further command after this long.
const TURN: Duration = Duration::from_micros(100);
/// Work that has taken this long without a break is long. A turn this long also ends its step.
const LONG: Duration = Duration::from_micros(50);
/// After this much work, sending included, replies go out and new input is looked at.
const STEP: Duration = Duration::from_micros(400);
/// A request may wait half of the latency target for its turn.
const TARGET_PARTS: u32 = 2;
/// A job counts as short work for an eighth of it. It was admitted, and would miss the target if
/// each of its slices waited a whole round.
const JOB_PARTS: u32 = 8;

/// Requests that have waited this long show that reading more would only lengthen the queue.
const CONGESTED_DELAY: Duration = Duration::from_millis(5);
/// How much a connection may then have waiting, and be read at once.
pub const CREDIT_BYTES: usize = 16 << 10;

pub(super) enum Task {
    Session(ConnectionId),
    Order(Box<WaitingOrder>),
    Loan(Box<Loan>),
}

impl From<Box<WaitingOrder>> for Task {
    fn from(order: Box<WaitingOrder>) -> Task {
        Task::Order(order)
    }
}

/// What the scheduling keeps for a session.
#[derive(Default)]
pub(super) struct Schedule {
    /// Whether it is in the run queue, or having its turn.
    pub is_queued: bool,
    /// Its next turn is taken to be like its last.
    length: Length,
    /// Since it last had nothing to run.
    served: Duration,
    /// Whether it waits by its client's own choice, which makes no request late.
    pub is_excused: bool,
    /// Then it is always read: a request that waits in the socket cannot be seen to be late.
    has_target: bool,
}

/// What sockets cost. Most of a small request's time goes there, between steps.
pub(super) struct SocketCost {
    nanos_per_unit: u64,
    /// Since the last step, and when that ended if the thread has not slept since.
    units: u64,
    busy_since: Option<Moment>,
}

impl Default for SocketCost {
    fn default() -> SocketCost {
        SocketCost { nanos_per_unit: 1500, units: 0, busy_since: None }
    }
}

impl SocketCost {
    /// A receive or a send is one unit, and this many of its bytes are another.
    const UNIT_BYTES: usize = 8 << 10;
    /// A unit that seems to take longer had to share its core.
    const MOST_NANOS: u64 = 10_000;
    /// About how many units the estimate looks back on.
    const MEMORY_UNITS: u64 = 256;

    #[inline]
    pub fn of_transfer(&mut self, bytes: usize) -> Amounts {
        let (units, mut spent) = (1 + (bytes / Self::UNIT_BYTES) as u64, Amounts::default());
        self.units += units;
        (spent[Resource::Cpu], spent[Resource::Network]) =
            (units * self.nanos_per_unit, bytes as u64);
        spent
    }

    fn handle_step(&mut self, now: Moment) {
        let units = std::mem::take(&mut self.units);
        if let Some(since) = self.busy_since.take().filter(|_| units > 0) {
            let nanos = (now.since(since).as_nanos() as u64).min(units * Self::MOST_NANOS);
            self.nanos_per_unit =
                (self.nanos_per_unit * Self::MEMORY_UNITS + nanos) / (Self::MEMORY_UNITS + units);
        }
    }

    /// Of a request and its reply.
    fn per_turn(&self) -> Duration {
        Duration::from_nanos(2 * self.nanos_per_unit)
    }
}

impl Worker {
    /// Whether sockets are to be read [`CREDIT_BYTES`] at a time.
    pub fn is_congested(&self) -> bool {
        self.post().delay.get() > CONGESTED_DELAY
    }

    /// Whether its client is to be slowed, by leaving its next requests in the socket.
    #[inline]
    pub(super) fn is_out_of_credit(&self, session: &Session) -> bool {
        let has_waited = |oldest| self.runner.conditions.now.since(oldest) > CONGESTED_DELAY;
        session.input.unread().len() > CREDIT_BYTES
            && (session.is_runnable || matches!(session.wait, Some(Wait::Cap)))
            && !session.schedule.has_target
            && session.arrivals.oldest().is_some_and(has_waited)
    }

    /// When the input that comes before the next step arrived, at the earliest.
    #[inline]
    pub(super) fn arrival_time(&mut self) -> Moment {
        *self.arrival_time.get_or_insert_with(|| self.node.host.now())
    }

    #[inline]
    pub(super) fn make_runnable(&mut self, id: ConnectionId) {
        let Session { state, schedule, is_runnable, .. } = &mut self.sessions[id.0];
        *is_runnable = true;
        if !std::mem::replace(&mut schedule.is_queued, true) {
            self.queue.push(state.login.payer(&self.strangers), Task::Session(id), schedule.length);
        }
    }

    /// Gives when they began and ended.
    pub(super) fn give_turns(&mut self) -> (Moment, Moment) {
        let (started, per_turn) = (self.runner.conditions.now, self.socket_cost.per_turn());
        self.socket_cost.handle_step(started);
        self.runner.look_at_commits();
        let first = self.node.host.now();
        let mut now = first;
        let (mut longest_wait, mut left) = (Duration::ZERO, STEP);
        // No more turns than there are tasks now, so that a step ends even if the clock stands.
        for _ in 0..self.queue.len() {
            let Some((task, ticket)) = self.queue.begin_turn() else { break };
            let began = now;
            let arrived;
            (arrived, now) = match task {
                Task::Session(id) => self.give_session_turn(id, ticket, began),
                Task::Loan(loan) => (began, self.give_loan_turn(loan, ticket, began)),
                Task::Order(order) => (
                    order.arrived,
                    self.runner.give_order_turn(*order, ticket, &mut self.queue, began),
                ),
            };
            longest_wait = longest_wait.max(began.since(arrived));
            left = left.saturating_sub(now.since(began) + per_turn);
            if left.is_zero() || now.since(began) >= LONG {
                break;
            }
        }
        self.runner.turn = Turn::default();
        self.queue.settle(now);
        self.post().delay.add_sample(now, longest_wait);
        // With work left the thread does not sleep, so what it finds next may have come just now.
        let is_busy = !self.queue.is_empty();
        self.post().is_idle.store(!is_busy, Relaxed);
        self.arrival_time = is_busy.then_some(started);
        self.socket_cost.busy_since = is_busy.then_some(now);
        (first, now)
    }

    /// Gives since when it had waited for this worker, and the time at which the turn ended.
    #[inline]
    fn give_session_turn(
        &mut self,
        id: ConnectionId,
        ticket: Ticket,
        began: Moment,
    ) -> (Moment, Moment) {
        self.runner.take_seat(self.sessions[id.0].seat);
        let (session, (terms, capped_until)) =
            (&mut self.sessions[id.0], self.queue.terms(&ticket));
        let restraint =
            Restraint::of((terms, capped_until), TARGET_PARTS, &self.runner.commits, began);
        self.runner.turn = Turn { ends: began + TURN, restraint, ..Turn::default() };
        (session.is_runnable, session.schedule.has_target) =
            (false, terms.latency_target.is_some());
        if session.wait.is_none() && std::mem::take(&mut session.schedule.is_excused) {
            session.arrivals.renew(began);
        }
        let target = terms.latency_target;
        let is_held_up =
            session.wait.is_none() && session.job.is_none() && terms.caps == Amounts::default();
        let arrived = session.arrivals.oldest().filter(|_| is_held_up).unwrap_or(began);
        let before = session.before_turn();

        self.take_turn(id);
        self.sessions[id.0].publish_activity();
        self.watch_if_needed(id);
        self.mark_changed(id);

        let (ended, turn) = (self.node.host.now(), &self.runner.turn);
        if turn.refused_requests > 0 {
            self.queue.tenant(&ticket).add_refusals(turn.refused_requests);
        }
        self.queue.end_turn(ticket, with_time(turn.spent, ended.since(began)));
        self.time_turn(id, before, (began, ended));
        let Session { schedule, wait, job, is_runnable, .. } = &mut self.sessions[id.0];
        schedule.is_excused |= matches!(wait, Some(Wait::Reader | Wait::Pending(_)));
        schedule.served += ended.since(began);
        let is_long = match job {
            Some(job) => target.is_none_or(|target| job.time() > target / JOB_PARTS),
            None => schedule.served >= LONG,
        };
        schedule.length = if is_long { Length::Long } else { Length::Short };
        schedule.is_queued = false;
        match is_runnable {
            true => self.make_runnable(id),
            false => schedule.served = Duration::ZERO,
        }
        (arrived, ended)
    }
}
