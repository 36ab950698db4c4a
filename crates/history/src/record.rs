//! The record of what clients sent and saw.

use std::fmt;

use rustc_hash::FxHashMap;
use wire::Frame;

use crate::problem::Problem;
use crate::search::{self, Verdict};
use crate::{Key, Op, explain};

/// Enough for a few seconds of search.
const DEFAULT_BUDGET_STEPS: u64 = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(usize);

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Unknown,
    Refused { time: u64 },
    Answered { reply: Frame, time: u64 },
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub id: OpId,
    pub client: u64,
    pub op: Op,
    pub invoked: u64,
    pub outcome: Outcome,
}

/// Times are in any one unit, from one clock. Events at equal times count as concurrent.
///
/// A command that is neither completed nor refused has an unknown outcome: it may take effect at
/// any time after it was sent, or never. Its client may go on under the same number.
#[derive(Clone, Debug, Default)]
pub struct History {
    records: Vec<Record>,
}

/// What a history that passed was made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub answered: usize,
    pub refused: usize,
    pub unknown: usize,
    /// The work that the search took.
    pub steps: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    /// With a counterexample of several lines.
    #[error("{0}")]
    Violation(String),
    /// No verdict: the history may or may not be valid.
    #[error(
        "no verdict on {key} and the keys tied to it within {steps} steps; \
         raise the budget, or spread the commands over more families"
    )]
    OutOfBudget { key: Key, steps: u64 },
}

impl History {
    pub fn new() -> History {
        History::default()
    }

    /// Records a command just before it is sent. A client's calls come in its sending order.
    pub fn invoke(&mut self, client: u64, op: Op, time: u64) -> OpId {
        assert!(!op.keys().is_empty(), "a command has at least one key");
        let id = OpId(self.records.len());
        self.records.push(Record { id, client, op, invoked: time, outcome: Outcome::Unknown });
        id
    }

    /// Records the command's own reply, in either protocol. That includes its own errors, such as
    /// RENAME's for a missing key; any other error is a violation.
    pub fn complete(&mut self, id: OpId, reply: Frame, time: u64) {
        self.finish(id, Outcome::Answered { reply, time }, time);
    }

    /// Records an error that says that the command was not run, and so must never take effect.
    pub fn refuse(&mut self, id: OpId, time: u64) {
        self.finish(id, Outcome::Refused { time }, time);
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn check(&self) -> Result<Summary, CheckError> {
        self.check_within(DEFAULT_BUDGET_STEPS)
    }

    /// As `check`, with a budget for each group of tied keys. A violation in any group is
    /// reported in preference to a budget that ran out in another.
    pub fn check_within(&self, budget_steps: u64) -> Result<Summary, CheckError> {
        let mut summary = Summary::default();
        for record in &self.records {
            match record.outcome {
                Outcome::Unknown => summary.unknown += 1,
                Outcome::Refused { .. } => summary.refused += 1,
                Outcome::Answered { .. } => summary.answered += 1,
            }
        }
        let mut undecided = None;
        for group in self.groups() {
            let mut problem = Problem::new(&group).map_err(CheckError::Violation)?;
            match search::run(&mut problem, budget_steps) {
                Verdict::Ordered { steps } => summary.steps += steps,
                Verdict::Stuck(end) => {
                    return Err(CheckError::Violation(explain::dead_end(&mut problem, &end)));
                }
                Verdict::OutOfBudget => undecided = undecided.or(Some(problem.keys[0])),
            }
        }
        undecided
            .map_or(Ok(summary), |key| Err(CheckError::OutOfBudget { key, steps: budget_steps }))
    }

    fn finish(&mut self, id: OpId, outcome: Outcome, time: u64) {
        let record = &mut self.records[id.0];
        assert!(matches!(record.outcome, Outcome::Unknown), "ended twice: {record}");
        assert!(record.invoked <= time, "ended before it began: {record}");
        record.outcome = outcome;
    }

    /// Splits the records so that no two groups share a key, by union-find over records.
    fn groups(&self) -> Vec<Vec<&Record>> {
        fn root(parents: &mut [usize], mut at: usize) -> usize {
            while parents[at] != at {
                parents[at] = parents[parents[at]];
                at = parents[at];
            }
            at
        }
        let mut parents: Vec<usize> = (0..self.records.len()).collect();
        let mut first_users = FxHashMap::default();
        for (at, record) in self.records.iter().enumerate() {
            for key in record.op.keys() {
                let first_user = *first_users.entry(key).or_insert(at);
                let (a, b) = (root(&mut parents, at), root(&mut parents, first_user));
                parents[a.max(b)] = a.min(b);
            }
        }
        let mut groups = vec![Vec::new(); self.records.len()];
        for (at, record) in self.records.iter().enumerate() {
            groups[root(&mut parents, at)].push(record);
        }
        groups.retain(|group| !group.is_empty());
        groups
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { id: OpId(id), client, op, invoked, outcome } = self;
        write!(f, "#{id} client {client}, time {invoked}..")?;
        match outcome {
            Outcome::Unknown => write!(f, ": {op} -> no reply"),
            Outcome::Refused { time } => write!(f, "{time}: {op} -> refused"),
            Outcome::Answered { reply, time } => write!(f, "{time}: {op} -> {reply}"),
        }
    }
}
