//! One group's replicated log: the `raft` crate, with our timers, leases, membership and catch-up.
//!
//! - [`Replica`] is the protocol, as a state machine with no I/O and no clock. It takes input by
//!   `handle_*` and gives [`Message`]s by [`Replica::poll_messages`].
//! - [`LogWriter`] and [`Courier`] do its disk work, so that it never waits for a disk. Each is
//!   stepped by a thread of its own, and answers with [`DiskEvent`]s through a [`Mailbox`].
//! - [`Entries`] is the log as other threads read it, from memory or from disk.
//! - [`Mesh`] lies under all messages, and routes them around links that are down.
//! - [`Stored`] reads a data directory and starts all of these.

mod checkpoint;
mod courier;
mod entries;
mod founding;
mod health;
mod identity;
mod limits;
mod mailbox;
mod membership;
mod mesh;
mod message;
mod parcel;
pub mod probe;
mod raft_store;
mod replica;
mod stored;
mod time;
mod writer;

pub use checkpoint::Checkpoint;
pub use courier::Courier;
pub use entries::{Claim, Entries, Position};
pub use founding::Founding;
pub use health::{Ailment, Vitals};
pub use identity::{ClusterId, Identity};
pub use mailbox::{Bell, Mailbox};
pub use membership::{Member, Membership, NodeId};
pub use mesh::{Arrival, Link, Mesh, Probe, Waybill};
pub use message::{Lane, Message, Progress};
pub use replica::{Health, Refusal, Replica, Role, TICK};
pub use stored::{Started, Stored};
pub use time::Moment;
pub use writer::{DiskEvent, DiskUse, LogWriter};

/// Why a node cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error("{0} is intact but cannot be understood; it may come from a newer Holdfast")]
    Unreadable(String),
    #[error("this member has lost log entries that it had acknowledged, and must join anew")]
    Forgetful,
    #[error("this group has become a cluster; start its node with --cluster-enabled yes")]
    InCluster,
    #[error("this group cannot become a cluster: {0}, after a start without --cluster-enabled")]
    UnfitForCluster(String),
}

pub type Result<T = ()> = std::result::Result<T, Error>;
