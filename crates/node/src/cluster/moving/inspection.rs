//! What the simulator needs to see of a move, to strike it at each of its steps.

use cluster::GroupId;

use super::Mover;
use super::batch::Stage;
use super::source::Source;

/// How far a batch has come, at its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MoveStep {
    Copying,
    CatchingUp,
    Paused,
    /// The cession is in the log, and the destination has not been told.
    Ceding,
    /// It has been called on to adopt.
    Ceded,
    /// It has confirmed that, and the source's deletion of its own keys has yet to commit.
    Deleting,
}

impl MoveStep {
    pub const ALL: [MoveStep; 6] = {
        use MoveStep::*;
        [Copying, CatchingUp, Paused, Ceding, Ceded, Deleting]
    };
}

impl Mover {
    /// The batch that its group is giving away, and to which group.
    pub fn outgoing(&self) -> Option<(MoveStep, GroupId)> {
        let (tenure, Source { batch, called, .. }) = (self.tenure.as_ref()?, &self.source);
        let committed = self.node.holdings().and_then(|holdings| holdings.ceded);
        if let Some((to, _)) = committed.filter(|_| tenure.ownership.ceded.is_none()) {
            return Some((MoveStep::Deleting, to));
        }
        Some(match (&tenure.ownership.ceded, batch) {
            (Some(ceded), _) if called.is_some() => (MoveStep::Ceded, ceded.peer),
            (Some(ceded), _) => (MoveStep::Ceding, ceded.peer),
            (None, Some(batch)) => match batch.stage {
                Stage::Copying => (MoveStep::Copying, batch.to),
                Stage::CatchingUp { .. } => (MoveStep::CatchingUp, batch.to),
                Stage::Paused { .. } => (MoveStep::Paused, batch.to),
            },
            (None, None) if tenure.leftovers.is_done() => return None,
            (None, None) => {
                let map = self.node.map()?;
                let order = map.moves.iter().find(|it| it.from == self.node.group_id)?;
                (MoveStep::Deleting, order.to)
            }
        })
    }
}
