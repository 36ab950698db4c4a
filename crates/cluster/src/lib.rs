//! Where a cluster's slots and replicas are, and where they should be. Nothing here does I/O.
//!
//! - The [`Map`] is the directory group's state. Each node and each group's leader acts on its own copy.
//! - Leaders send [`Report`]s and nodes their [`Presence`], from which the next map is made.

mod map;
mod report;

pub use map::{
    GroupId, GroupRecord, Map, Move, NodeRecord, NodeState, Replica, Stage, is_hosted_by,
};
pub use report::{Holdings, Presence, Report};
