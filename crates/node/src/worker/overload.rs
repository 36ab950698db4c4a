//! What holds a turn back: the end of its time, its tenant's caps, and the latency target.

use std::time::Duration;

use commands::{Command, Error, Flags};
use consensus::Moment;
use keyspace::Seq;
use wire::memcached::{Ask, Dialect, Switches};
use wire::{Protocol, Request};

use super::conditions::Conditions;
use super::session::{Replying, State};
use crate::Node;
use crate::control::Action;
use crate::tenant::{Amounts, Terms};

/// Its code is one that no stock client retries on. Some would send a whole pipeline again, with
/// the commands of it that did run.
pub(super) const OVERLOADED: Error = Error::new(
    "OVERLOADED The command was not run, since it could not be answered within latency-target",
);

/// A connection that will send no more is closed, if a cap would hold it for longer than this. Its
/// client has most likely given up, and such connections would add up to `maxclients`.
pub(super) const FORSAKEN_CAP: Duration = Duration::from_secs(1);

/// What a runner knows of the turn that is under way.
pub(super) struct Turn {
    /// No further command begins after this.
    pub ends: Moment,
    /// What it has used, besides its time.
    pub spent: Amounts,
    pub refused_requests: u64,
    pub restraint: Option<Restraint>,
}

impl Default for Turn {
    fn default() -> Turn {
        Turn {
            ends: Moment::NEVER,
            spent: Amounts::default(),
            refused_requests: 0,
            restraint: None,
        }
    }
}

impl Turn {
    #[inline]
    pub fn refuses_writes(&self) -> bool {
        self.restraint.is_some_and(|restraint| restraint.refuses_writes)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Restraint {
    pub is_capped: bool,
    /// What arrived before this is refused.
    pub late_before: Moment,
    /// Whether the log is so far behind that no write could be answered in time.
    pub refuses_writes: bool,
}

impl Restraint {
    /// None unless the tenant has a target, or is over a cap. A request may have waited one of
    /// `parts` parts of the target: the rest is for running it, committing it and sending its reply.
    #[inline]
    pub fn of(
        (terms, capped_until): (&Terms, Moment),
        parts: u32,
        commits: &CommitWatch,
        now: Moment,
    ) -> Option<Restraint> {
        let (target, is_capped) = (terms.latency_target, now < capped_until);
        let late_before =
            |target: Duration| now.0.saturating_sub((target / parts).as_nanos() as u64);
        (target.is_some() || is_capped).then(|| Restraint {
            is_capped,
            late_before: Moment(target.map_or(0, late_before)),
            refuses_writes: target.is_some_and(|target| commits.delay(now) > target),
        })
    }
}

/// Times the commit of one record after another.
#[derive(Default)]
pub(super) struct CommitWatch(Option<(Seq, Moment)>);

impl CommitWatch {
    #[inline]
    pub fn look(&mut self, node: &Node, conditions: &Conditions) {
        let is_awaited = |seq| {
            seq > conditions.passage.committed
                && conditions.must_hold(seq)
                && node.group.is_serving()
        };
        if !self.0.is_some_and(|(seq, _)| is_awaited(seq)) {
            let last = node.group.journal.last();
            self.0 = is_awaited(last).then_some((last, conditions.now));
        }
    }

    /// How long a record is known to have waited.
    fn delay(&self, now: Moment) -> Duration {
        self.0.map_or(Duration::ZERO, |(_, since)| now.since(since))
    }
}

/// Whether targets and caps apply to it. They never do to a health check, an operator's command, or
/// one like SELECT, MULTI and WATCH without which the next would mean something else.
pub(super) fn is_work(command: &Command<Action>) -> bool {
    matches!(
        command.handler,
        Some(Action::Data(_) | Action::Script(_) | Action::Exec | Action::Once)
    ) && !command.spec.flags.intersects(Flags::ADMIN | Flags::ALLOW_BUSY)
}

impl State {
    /// Whether its client would learn that `request` was refused.
    pub(super) fn hears_refusal(&self, request: Request<'_>) -> bool {
        let ask = (self.protocol == Protocol::Memcached).then(|| Ask::of(request)).flatten();
        self.replying == Replying::On
            && !ask.is_some_and(|ask| ask.dialect == Dialect::Text && ask.has(Switches::QUIET))
    }
}
