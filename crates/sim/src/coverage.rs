//! Counts of what happened, which show that a pass means something.

use std::collections::BTreeMap;
use std::fmt;

use node::MoveStep;

use crate::{EffectKind, Fault, Form, Party, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Fault(Fault),
    Path(Path),
    /// A member applied it from the log.
    Replayed(EffectKind),
    Answered(Form),
    WatchBroken,
    ElementTaken,
    Acknowledged,
    Refused,
    OutcomeUnknown,
    Election,
    MembershipChange,
    FiveVoters,
    StatesCompared,
    CrashWithinStep,
    CrashWithinRecovery,
    StopOnFailedSync,
    StopOnDamage,
    /// A client was told of it.
    DamageReported,
    CleanStop,
    Healed,
    /// A client was sent to another node.
    Redirected,
    /// A request under ONCE was sent again, since its answer had not come.
    OnceRetried,
    /// One that had been answered was sent again, and got the same answer.
    OnceRecalled,
    /// A group adopted some slots.
    BatchMoved,
    /// Their data was compared with what the source had ceded.
    BatchCompared,
    /// A machine crashed while it had that part in a move.
    MoveHit(MoveStep, Party),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<Event, u64>);

impl Coverage {
    pub fn add(&mut self, event: Event, count: u64) {
        *self.0.entry(event).or_default() += count;
    }

    pub fn count(&self, event: Event) -> u64 {
        self.0.get(&event).copied().unwrap_or(0)
    }

    pub fn faults(&self) -> u64 {
        let faults = self.0.iter().filter(|(event, _)| matches!(event, Event::Fault(_)));
        faults.map(|(_, count)| count).sum()
    }

    pub fn merge(&mut self, other: &Coverage) {
        other.0.iter().for_each(|(&event, &count)| self.add(event, count));
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event, count)| writeln!(f, "{count:>10}  {event:?}"))
    }
}
