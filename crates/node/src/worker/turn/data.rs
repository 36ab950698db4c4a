//! Requests on data that this node runs itself: as the leader, or as a follower that may read.

use commands::Ran;
use keyspace::{Seq, SlotStanding, StripeSet};
use wire::Reply;

use super::{Flow, Steps, to_leader};
use crate::Node;
use crate::control::Action;
use crate::diagnosis::Caller;
use crate::worker::conditions::Conditions;
use crate::worker::reach::Reach;
use crate::worker::runner::{Plan, Runner};
use crate::worker::session::{Session, Wait};
use crate::worker::sliced::Attempt;

impl Steps<'_> {
    /// Runs the next request, which is on data, and with it those that follow and need no other
    /// locks. They make one record.
    ///
    /// Taking a lock stops the processor from overlapping one command with the next. So a worker
    /// that has no other to hold up takes the locks of the whole batch at once.
    #[inline(always)]
    pub(super) fn lead(&mut self, node: &Node, runner: &mut Runner, session: &mut Session) -> Flow {
        let (state, output, first) = (&mut session.state, &mut session.output, self.done);
        let (rerun, mut has_missed) = (&mut session.rerun, false);
        // A write that is prepared has waited enough.
        let mut attempt = self.attempt.take().filter(|_| first == 0);
        if attempt.is_some() {
            rerun.stop_giving_way();
        }
        let is_backlogged = attempt.is_none()
            && (runner.lacks_room() || runner.is_backlogged() || runner.turn.refuses_writes());
        let heeds_claims = attempt.is_none() && node.claims.is_any();
        let (batch, input, selected) = (self.batch, self.input.unread(), state.db);
        let may_run = |index: usize, plan: &Plan, conditions: &Conditions| {
            let number = *plan.command.as_ref().ok()?;
            let command = node.commands.command(number);
            let must_wait = conditions.is_paused(&command.spec)
                || (is_backlogged && command.spec.may_write())
                || (heeds_claims
                    && node.claims.hold_off(
                        node,
                        &command.spec,
                        batch.request(index, input),
                        selected,
                    ));
            (matches!(command.handler, Some(Action::Data(_))) && !must_wait).then_some(number)
        };
        if may_run(first, &self.plans[first], &runner.conditions).is_none() {
            return Flow::Wait(Wait::Node);
        }
        let runs_singly = state.runs_singly() || attempt.is_some();
        let plans = &self.plans[..if runs_singly { first + 1 } else { self.plans.len() }];
        let locking = plans[first..].iter().take(if node.workers() == 1 { usize::MAX } else { 1 });
        let stripes = locking.fold(StripeSet::NONE, |all, plan| all.union(plan.call.stripes));
        let (start, most_bytes) = (output.bytes.len(), self.input.most_output_bytes());
        let mut out = Reply::new(&mut output.bytes, state.protocol)
            .limited(runner.conditions.reply_limit_bytes());
        runner.begin_slicing(&mut attempt, true);
        let mut unfinished = None;
        let ran =
            runner.lead(stripes, state.db, Caller::Client(state.client.id), |db, executor| {
                db.act_for(state.actor());
                executor.may_slice = true;
                while let Some(plan) =
                    plans.get(self.done).filter(|plan| stripes.includes(plan.call.stripes))
                    && let Some(number) = may_run(self.done, plan, executor.conditions)
                    && (plan.reach.may_follow_at(node)
                        || (self.done == first && !matches!(plan.reach, Reach::Slot(_))))
                    && !(executor.conditions.wants_room(&node.commands.command(number).spec, node)
                        && self.done > first)
                    && (state.login.is_free
                        || self.done == first
                        || state.login.permits(
                            &node.commands.command(number).spec,
                            self.request(),
                            state.db,
                        ))
                {
                    let reply_start = out.position();
                    let request = self.request();
                    match rerun
                        .run(db, |db| executor.run(number, &plan.call, request, db, &mut out))
                    {
                        Ran::Done | Ran::Failed => self.done += 1,
                        Ran::Blocked(_) => {
                            out.rewind(reply_start);
                            break;
                        }
                        Ran::Missed => {
                            has_missed = true;
                            break;
                        }
                        ran => {
                            unfinished = Some((ran, number, out.position() - reply_start));
                            break;
                        }
                    }
                    if db.has_woken() || out.position() > most_bytes || executor.is_turn_over {
                        break;
                    }
                }
                executor.is_turn_over
            });
        if attempt.is_some() {
            runner.end_attempt();
        }
        if let Some(unfinished) = unfinished {
            self.take_job(unfinished, attempt, runner, session);
        }
        if has_missed && self.done == first {
            let wait = self.await_flash(runner, session);
            runner.serve_woken();
            return Flow::Wait(wait);
        }
        if has_missed {
            // It misses again once the replies before it have been seen to.
            runner.scratch.take_misses();
        }
        runner.serve_woken();
        match ran {
            Some(_) if self.done == first && session.job.is_some() => Flow::Prepare,
            Some((is_over, depends_on)) if self.done > first => {
                gate(start, depends_on, runner, session);
                self.go_on_unless(is_over)
            }
            None if node.scripts.is_slow(node) => Flow::Wait(Wait::Node),
            _ => to_leader(session),
        }
    }

    /// Gives the session the job that the next request has left, after writing some bytes.
    #[cold]
    fn take_job(
        &mut self,
        (ran, number, reply_bytes): (Ran, usize, usize),
        attempt: Option<Attempt>,
        runner: &Runner,
        session: &mut Session,
    ) {
        let (request, protocol, db) = (self.request(), session.state.protocol, session.state.db);
        let spec = &runner.node.commands.command(number).spec;
        self.done += usize::from(ran == Ran::Replying);
        session.job = Some(match ran {
            Ran::Replying => runner.take_reply((number, request), reply_bytes, protocol),
            _ => runner.take_preparation((spec, request, db), attempt, protocol),
        });
    }

    /// Answers a read on a follower, once that has applied all that committed before the read arrived.
    pub(super) fn follow(
        &mut self,
        node: &Node,
        number: usize,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Flow {
        if !self.is_readable(node, session) {
            let wait = self.await_read_index(node, runner, session);
            return wait.map_or_else(|| to_leader(session), Flow::Wait);
        }
        runner.prefetch(session.state.db);
        let (call, db, start) =
            (&self.plans[self.done].call, session.state.db, session.output.bytes.len());
        let (actor, caller) = (session.state.actor(), Caller::Client(session.state.client.id));
        let mut out = Reply::new(&mut session.output.bytes, session.state.protocol)
            .limited(runner.conditions.reply_limit_bytes());
        runner.begin_slicing(&mut None, true);
        match runner.follow(call.stripes, db, caller, |db, executor| {
            db.act_for(actor);
            executor.may_slice = true;
            if self.plans[self.done].reach.standing(node) != SlotStanding::Owned {
                return (None, false);
            }
            let ran = session
                .rerun
                .run(db, |db| executor.run(number, call, self.request(), db, &mut out));
            (Some(ran), executor.is_turn_over)
        }) {
            Some(((Some(Ran::Missed), _), _)) => Flow::Wait(self.await_flash(runner, session)),
            Some(((Some(Ran::Done | Ran::Failed), is_over), depends_on)) => {
                gate(start, depends_on, runner, session);
                self.done += 1;
                self.go_on_unless(is_over)
            }
            Some(((Some(Ran::Replying), _), depends_on)) => {
                let unfinished = (Ran::Replying, number, out.position() - start);
                self.take_job(unfinished, None, runner, session);
                gate(start, depends_on, runner, session);
                Flow::Done
            }
            _ => {
                runner.slicer.take_job();
                out.rewind(start);
                runner.scratch.take_misses();
                to_leader(session)
            }
        }
    }
}

/// Holds the replies from `start` on until what they depend on has committed.
#[inline]
fn gate(start: usize, depends_on: Seq, runner: &Runner, session: &mut Session) {
    session.state.depend_on(runner.node.seat, depends_on, 0);
    if runner.conditions.must_hold(depends_on) {
        session.output.hold(start, depends_on);
    }
}
