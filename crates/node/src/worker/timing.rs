//! Feeds the flight recorder: the times of turns, the reasons for waits, and the state of sockets.

use std::sync::Arc;

use consensus::Moment;
use keyspace::Seq;

use super::runner::Runner;
use super::session::{Session, Wait};
use super::{ConnectionId, Worker};
use crate::Node;
use crate::access::Author;
use crate::peer::{Order, Purpose};
use crate::recorder::{
    DEEP_REQUESTS, Kind, Logbook, Party, PathWatch, Reason, SLOW, Source, Stopwatch, Trace, Work,
};
use crate::tenant::Resource;

/// How many sessions a tick looks at, and how many of their sockets.
const TICK_ROUND: (usize, usize) = (512, 16);
/// Likewise when somebody asks.
const FULL_ROUND: (usize, usize) = (usize::MAX, 1024);
/// A long turn with this many requests is a pipeline's, and not one command's.
const PIPELINE_REQUESTS: u64 = 16;

/// What the recorder keeps for a session.
#[derive(Default)]
pub(super) struct Timing {
    /// For its oldest requests that have not run yet.
    pub watch: Stopwatch,
    /// When those were read, and how many had run before them.
    read: Moment,
    commands_before: u64,
    /// Whether they have waited for something that is no delay.
    is_excused: bool,
    /// For requests that have run, with their number and the record that they wait for. Those that
    /// run meanwhile are not followed to their commit.
    commit: Stopwatch,
    committing: (u64, Seq),
    path: PathWatch,
}

/// A session as its turn begins.
#[derive(Clone, Copy)]
pub(super) struct Before {
    read: Option<Moment>,
    commands: u64,
    had_job: bool,
    was_waiting: bool,
}

impl Session {
    #[inline]
    pub(super) fn before_turn(&self) -> Before {
        let (read, commands) = (self.arrivals.oldest(), self.activity.commands);
        Before { read, commands, had_job: self.job.is_some(), was_waiting: self.wait.is_some() }
    }

    fn timed_requests(&self) -> u64 {
        self.activity.commands - self.timing.commands_before
    }
}

impl Runner {
    /// Passes on a lap of one of a session's stopwatches.
    #[inline]
    fn add_lap(&mut self, session: &Session, watch: &Stopwatch, requests: u64) {
        let leader = self.at(session.seat).and_then(|runner| runner.view.leader);
        self.logbook.add_lap(watch, || Trace {
            watch: *watch,
            party: Party::of_client(&session.state.client),
            command: session.activity.last_command,
            requests: requests.max(1),
            leader,
            seat: session.seat,
        });
    }

    /// None if it waits by its client's own choice, or for its client.
    fn reason_for(&self, session: &Session) -> Option<Reason> {
        let Runner { node, view, conditions, .. } = self.at(session.seat).unwrap_or(self);
        Some(match session.wait.as_ref() {
            None => Reason::Queue,
            Some(Wait::Flash(_)) => Reason::Flash,
            Some(Wait::Cap) => Reason::Cap,
            Some(Wait::Pending(_))
                if matches!(session.activity.last_command, Some("wait" | "waitaof")) =>
            {
                Reason::Copies
            }
            Some(Wait::Reader | Wait::Pending(_)) => return None,
            _ if session.is_blocked || !conditions.is_loaded => return None,
            _ if conditions.is_any_paused() => Reason::Pause,
            _ if view.leader.is_none() => Reason::NoLeader,
            Some(Wait::Leader(_) | Wait::ReadIndex { .. }) if view.leader != Some(node.id()) => {
                Reason::Leader
            }
            Some(Wait::Leader(_) | Wait::ReadIndex { .. }) => Reason::Order,
            _ if node.scripts.is_slow(node) || node.claims.is_any() => Reason::Lock,
            _ if session.output.is_held() || node.group.journal.is_full(self.worker) => {
                Reason::Commit
            }
            _ if node.group.outruns_checkpoint() => Reason::Commit,
            _ if conditions.is_over_budget(node) => Reason::Memory,
            _ if session.unrouted_since.is_some() => Reason::Move,
            // Its login is being slowed, or a script has only just ended.
            _ if !session.state.login.is_in() => return None,
            _ => Reason::Lock,
        })
    }

    /// Whose an order's turn is.
    pub(super) fn work_of(&self, origin: consensus::NodeId, order: &Order) -> Work {
        let user = match &order.author {
            Author::User(name, _) | Author::Claimant(name, _) => Some(Arc::clone(name)),
            Author::Node => None,
        };
        let member = (origin != self.node.id()).then_some(origin);
        let kind = if order.has_scripts { Kind::LongScript } else { Kind::LongCommand };
        Work { kind, source: Source { member, client: order.client, user }, command: None }
    }

    /// A client of another member has no stopwatch here, so its order's waits are traced singly.
    pub(super) fn time_order(
        &mut self,
        (origin, order): (consensus::NodeId, &Order),
        arrived: Moment,
        (began, ended): (Moment, Moment),
    ) {
        let is_foreign = origin != self.node.id();
        let arrived = self.logbook.earliest_arrival(arrived);
        if ended.since(began) >= Logbook::LONG {
            let (requests, command) = self.last_order();
            let mut work = Work { command, ..self.work_of(origin, order) };
            if matches!(order.purpose, Purpose::Exec(_)) {
                work.command = Some("exec");
            } else if !order.has_scripts && requests >= PIPELINE_REQUESTS {
                work.kind = Kind::PipelineFlood;
            }
            let has_read_flash = self.engine.is_some() && self.turn.spent[Resource::Flash] > 0;
            work.kind = if has_read_flash { Kind::FlashMisses } else { work.kind };
            self.logbook.add_work(&self.node, (began, ended), work);
        }
        if is_foreign && ended.since(arrived) >= SLOW {
            let mut watch = Stopwatch::of_wait(Reason::Queue, (arrived, began));
            watch.reason = Some(Reason::Order);
            watch.switch(Reason::Order, ended);
            let source = self.work_of(origin, order).source;
            trace_foreign(&mut self.logbook, &self.node, &watch, &source);
        } else if is_foreign {
            self.logbook.add_prompt(arrived, (began, ended));
        }
    }
}

pub(super) fn trace_foreign(
    logbook: &mut Logbook,
    node: &Node,
    watch: &Stopwatch,
    source: &Source,
) {
    logbook.add_latency(watch);
    logbook.add_lap(watch, || Trace {
        watch: *watch,
        party: Party::of(node, source),
        command: None,
        requests: 1,
        leader: None,
        seat: node.seat,
    });
}

impl Worker {
    #[inline]
    pub(super) fn time_turn(&mut self, id: ConnectionId, before: Before, turn: (Moment, Moment)) {
        let (session, logbook) = (&mut self.sessions[id.0], &mut self.runner.logbook);
        match before.read {
            Some(read)
                if session.timing.watch.reason.is_none()
                    && session.wait.is_none()
                    && !session.is_runnable
                    && !session.output.is_held()
                    && turn.1.0.saturating_sub(turn.0.0) < Logbook::LONG.as_nanos() as u64
                    && turn.1.0.saturating_sub(read.0) < SLOW.as_nanos() as u64
                    && !logbook.may_be_late(read) =>
            {
                logbook.add_prompt(read, turn);
                session.timing.watch.mark = turn.1;
            }
            _ => self.time_eventful_turn(id, before, turn),
        }
    }

    #[inline(never)]
    fn time_eventful_turn(&mut self, id: ConnectionId, before: Before, turn: (Moment, Moment)) {
        let (session, runner, (began, ended)) = (&mut self.sessions[id.0], &mut self.runner, turn);
        let (mut locked, mut stalled) = Default::default();
        if ended.since(began) >= Logbook::LONG {
            let requests = session.activity.commands - before.commands;
            let is_pipeline = requests >= PIPELINE_REQUESTS
                || (session.is_runnable
                    && session.job.is_none()
                    && !before.had_job
                    && requests > 0);
            let work = Work {
                kind: if is_pipeline { Kind::PipelineFlood } else { Kind::LongCommand },
                source: Source { member: None, client: session.state.client.id, user: None },
                command: session.activity.last_command,
            };
            (locked, stalled) = runner.logbook.add_work(&runner.node, turn, work);
        }

        let Timing { watch, read, commands_before, is_excused, .. } = &mut session.timing;
        // The rest of a pipeline that is long in coming is its client's affair.
        let has_paused = |read: Moment| read.since(watch.mark) >= SLOW;
        if watch.reason == Some(Reason::Socket) && before.read.is_none_or(has_paused) {
            watch.reason = None;
        }
        if watch.reason.is_none() {
            let first = before.read.or(before.had_job.then_some(began));
            let Some(first) = first.filter(|_| !before.was_waiting) else { return };
            let first = if std::mem::take(is_excused) { began } else { first };
            let earliest = runner.logbook.earliest_arrival(first).max(watch.mark).min(first);
            watch.start(earliest, Reason::Socket);
            watch.switch(Reason::Queue, first);
            (*read, *commands_before) = (first, before.commands);
        }
        watch.switch(Reason::Lock, began);
        watch.switch(Reason::Queue, began + locked);
        watch.switch(Reason::Run, began + locked + stalled);
        watch.switch(Reason::Run, ended);

        let is_unfinished = session.job.is_some()
            || session.arrivals.oldest().is_some_and(|oldest| oldest <= session.timing.read)
            || matches!(session.wait, Some(Wait::Pending(_)));
        // More of it is waiting, here or in the socket.
        let is_flooding = session.timed_requests() >= DEEP_REQUESTS
            && !session.input.unread().is_empty()
            && matches!(session.wait, None | Some(Wait::Node));
        let reason = runner.reason_for(session);
        session.timing.is_excused = reason.is_none();
        let next = match reason {
            _ if session.state.is_closing => None,
            Some(Reason::Queue) if !session.is_runnable && session.job.is_none() => {
                is_flooding.then_some(Reason::Socket)
            }
            reason => reason.filter(|_| is_unfinished || is_flooding),
        };
        match next {
            Some(reason) => session.timing.watch.reason = Some(reason),
            None => runner.stop_watch(session),
        }
        // What waits was read while the last requests ran, and is timed from here.
        if next.is_none()
            && session.wait.is_some()
            && let Some((first, reason)) = session.arrivals.oldest().zip(reason)
        {
            session.timing.watch.start(first, reason);
            (session.timing.read, session.timing.commands_before) =
                (first, session.activity.commands);
        }
    }

    /// Ends the laps of a round of sessions, so that a wait is known before it is over.
    pub(super) fn make_round(&mut self, is_full: bool) {
        let (most_sessions, mut sockets_left) = if is_full { FULL_ROUND } else { TICK_ROUND };
        let (runner, places) = (&mut self.runner, self.sessions.capacity());
        let now = runner.conditions.now;
        for _ in 0..places.min(most_sessions) {
            self.next_in_round = (self.next_in_round + 1) % places;
            let Some(session) = self.sessions.get_mut(self.next_in_round) else { continue };
            runner.end_laps(session, now);
            let (sent_bytes, blocked) =
                (session.activity.sent_bytes, session.output.sending_since());
            if session.timing.path.has_news(sent_bytes) || blocked.is_some() {
                let statistics = self.node.host.tcp_statistics(&session.state.client.endpoints);
                if let Some(watch) =
                    session.timing.path.look((statistics, sent_bytes), blocked, now)
                {
                    runner.add_lap(session, &watch, 1);
                }
                sockets_left -= 1;
                if sockets_left == 0 {
                    break;
                }
            }
        }
        runner.logbook.sampler.adapt(now);
        runner.logbook.settle(&self.node, now);
    }
}

impl Runner {
    /// The timed requests have run.
    #[inline]
    fn stop_watch(&mut self, session: &mut Session) {
        let (requests, held) = (session.timed_requests(), session.output.last_held());
        let Timing { watch, commit, committing, .. } = &mut session.timing;
        watch.reason = None;
        if let Some(seq) = held.filter(|_| commit.reason.is_none()) {
            (*commit, *committing) = (*watch, (requests, seq));
            commit.reason = Some(Reason::Commit);
            return;
        }
        let watch = &session.timing.watch;
        if held.is_none() {
            self.logbook.add_latency(watch);
        }
        self.add_lap(session, watch, requests);
    }

    /// Call it after holds have been let go of.
    #[inline]
    pub(super) fn time_commit(&mut self, session: &mut Session) {
        let Timing { commit, committing: (requests, seq), .. } = &mut session.timing;
        if commit.reason.is_some() && !session.output.awaits(*seq) {
            let requests = *requests;
            commit.switch(Reason::Commit, self.conditions.now);
            commit.reason = None;
            self.logbook.add_latency(&session.timing.commit);
            self.add_lap(session, &session.timing.commit, requests);
        }
    }

    /// Passes on what its stopwatches have counted, if they have run for long.
    pub(super) fn end_laps(&mut self, session: &mut Session, now: Moment) {
        let is_due = |watch: &Stopwatch| now.since(watch.lap_began) >= SLOW;
        match session.timing.watch.reason.filter(|_| is_due(&session.timing.watch)) {
            None => {}
            Some(Reason::Socket) if now.since(session.timing.watch.mark) >= SLOW => {
                self.stop_watch(session)
            }
            Some(reason) => {
                let is_waiting = session.wait.is_some();
                let next = if is_waiting { self.reason_for(session) } else { Some(reason) };
                session.timing.watch.switch(next.unwrap_or(reason), now);
                self.add_lap(session, &session.timing.watch, session.timed_requests());
                session.timing.watch.begin_lap();
            }
        }
        if session.timing.commit.reason.is_some() && is_due(&session.timing.commit) {
            session.timing.commit.switch(Reason::Commit, now);
            self.add_lap(session, &session.timing.commit, session.timing.committing.0);
            session.timing.commit.begin_lap();
        }
    }
}
