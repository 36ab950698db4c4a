//! Where a cluster's slots and replicas are, and where they should be. Nothing here does I/O.
//!
//! - The [`Map`] is the directory group's state. Each node and each group's leader acts on its own copy.
//! - Leaders send [`Report`]s and nodes their [`Presence`], from which the [`Coordinator`] makes the
//!   next map. It aims at the [`Rule`]s, in their order.
//! - A [`Step`] is a difference between two maps, as an operator is told of it.

mod codec;
mod coordinator;
mod map;
mod report;
mod rules;
mod step;

pub use coordinator::{Coordinator, Facts, Plan, READERS_GRACE, Refusal};
pub use map::{
    GroupId, GroupRecord, Map, Move, NodeRecord, NodeState, Replica, Stage, is_hosted_by,
};
pub use report::{Holdings, Presence, Report};
pub use rules::{REPLICAS, Rule, Unmet};
pub use step::Step;
