//! What can stand before a request: the loading, its user's rules and caps, overload, a follower's
//! lag, and flash.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use commands::{Command, Error, Spec};

use super::{Flow, Steps, refuse, to_leader};
use crate::access::Standing;
use crate::control::Action;
use crate::worker::admission::Admission;
use crate::worker::overload::{OVERLOADED, Restraint, is_work};
use crate::worker::parking::Parked;
use crate::worker::runner::Runner;
use crate::worker::session::{Session, Wait};
use crate::{Node, once};

/// A node that starts keeps requests waiting this long before it says that it is loading.
const LOADING_PATIENCE: Duration = Duration::from_secs(1);

const ONCE_IN_MULTI: Error =
    Error::new("ERR ONCE is not allowed inside a transaction. Wrap its EXEC instead");
const LOADING: Error = Error::new("LOADING Valkey is loading the dataset in memory");

impl Steps<'_> {
    #[cold]
    pub(super) fn await_loading(
        &self,
        node: &Node,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        match node.uptime() < LOADING_PATIENCE {
            true => Flow::Wait(Wait::Node),
            false => refuse(self.request(), &LOADING, runner, session),
        }
    }

    /// None if the session may make the next request.
    #[inline(never)]
    pub(super) fn turn_away(
        &self,
        node: &Node,
        spec: &Spec,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Option<Flow> {
        let (error, offence) = match session.state.admission(node, spec, self.request()) {
            Admission::Granted => return None,
            Admission::Undecided => return Some(self.await_loading(node, runner, session)),
            Admission::Refused(error, offence) => (error, offence),
        };
        if let Some(wait) = self.await_current(node, runner, session) {
            return Some(Flow::Wait(wait));
        }
        session.activity.last_command = Some(spec.name);
        offence.into_iter().for_each(|offence| session.report(node, offence));
        session.state.is_closing |= session.state.login.standing == Standing::Barred;
        Some(refuse(self.request(), &error, runner, session))
    }

    pub(super) fn is_once_of_exec(&self, node: &Node) -> bool {
        let wrapped = once::wrapped(&node.commands, self.request());
        wrapped.is_ok_and(|(it, _)| matches!(node.commands.command(it).handler, Some(Action::Exec)))
    }

    /// For a ONCE of any other command.
    pub(super) fn send_once(
        &self,
        node: &Node,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        match once::wrapped(&node.commands, self.request()) {
            Err(error) => refuse(self.request(), &error, runner, session),
            Ok(_) if session.state.transaction.is_some() => {
                refuse(self.request(), &ONCE_IN_MULTI, runner, session)
            }
            Ok(_) => to_leader(session),
        }
    }

    /// None if the next request may run now.
    #[inline(never)]
    pub(super) fn restrain(
        &self,
        restraint: Restraint,
        command: &Command<Action>,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Option<Flow> {
        let may_write = match (command.handler, &session.state.transaction) {
            _ if !is_work(command) => return None,
            (Some(Action::Exec), queued) => queued.as_ref().filter(|it| !it.is_doomed)?.may_write,
            _ => command.spec.may_write(),
        };
        if restraint.is_capped {
            return Some(Flow::Wait(Wait::Cap));
        }
        // Its time went into its own copying.
        if runner.scratch.staged.is_some() {
            return None;
        }
        let unread_bytes = self.input.unread().len();
        let late_bytes = session.arrivals.bytes_before(restraint.late_before, unread_bytes);
        let is_late = self.batch.consumed_by(self.done + 1) <= late_bytes
            || (may_write && restraint.refuses_writes);
        (is_late && session.state.hears_refusal(self.request())).then(|| {
            runner.turn.refused_requests += 1;
            refuse(self.request(), &OVERLOADED, runner, session)
        })
    }

    /// A follower catches up before it answers by its users or functions, unless it has no leader to ask.
    pub(super) fn await_current(
        &self,
        node: &Node,
        runner: &Runner,
        session: &mut Session,
    ) -> Option<Wait> {
        let is_sought = || node.view().leader.is_some() || node.uptime() < LOADING_PATIENCE;
        if node.group.is_serving() || self.is_readable(node, session) || !is_sought() {
            session.read_waiting_since = None;
            return None;
        }
        self.await_read_index(node, runner, session)
    }

    /// Whether this node has applied all that committed before the next request arrived.
    pub(super) fn is_readable(&self, node: &Node, session: &Session) -> bool {
        let end = self.batch.consumed_by(self.done + 1);
        session.readable.iter().any(|&(seat, bytes)| seat == node.seat && end <= bytes)
    }

    /// None if it has waited once already, and the index did not come.
    pub(super) fn await_read_index(
        &self,
        node: &Node,
        runner: &Runner,
        session: &mut Session,
    ) -> Option<Wait> {
        if session.read_waiting_since.take().is_some() {
            return None;
        }
        session.read_waiting_since = Some(runner.conditions.now);
        let ticket = node.group.read_ticket.fetch_add(1, SeqCst) + 1;
        node.group.inputs.bell.ring();
        let input_bytes = self.input.unread().len() - self.batch.consumed_by(self.done);
        Some(Wait::ReadIndex { seat: node.seat, ticket, input_bytes })
    }

    /// After the next request has missed.
    #[inline(never)]
    pub(super) fn await_flash(&self, runner: &mut Runner, session: &mut Session) -> Wait {
        let (requests, state) = ((self.batch, self.plans, self.input.unread()), &session.state);
        let misses = runner.gather_misses(requests, self.done, state.db, &mut session.rerun);
        Wait::Flash(runner.park(Parked::Session(state.client.connection), misses))
    }

    /// For a login, or a command that shows users.
    pub(super) fn prepare_for_users(
        &self,
        is_login: bool,
        node: &Node,
        runner: &Runner,
        session: &mut Session,
    ) -> Option<Wait> {
        if is_login && node.access.must_delay_login(node, &session.state.client) {
            return Some(Wait::Node);
        }
        session.state.login.has_awaited_users = is_login && self.is_readable(node, session);
        self.await_current(node, runner, session)
    }
}
