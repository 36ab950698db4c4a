//! A whole server without sockets, threads or clocks: bytes in, bytes out.
//!
//! - A [`Node`] is a member of one group. It reaches the world only through a [`Host`] and a disk.
//!   In a cluster a process has several, which share one [`Server`], and a [`Steward`] opens and
//!   closes them.
//! - A [`Worker`] owns connections. It runs their commands, or forwards them to the leader, and
//!   holds each reply until what it depends on has committed.
//! - The [`ScriptRunner`] runs scripts for all workers, so that a long one stops none of them.
//! - [`Node::start`] gives the [`Crew`] behind the workers: the [`Sequencer`] turns their records
//!   into log entries and drives consensus, the [`Applier`] applies what other leaders logged, and
//!   the [`Checkpointer`] lets the log be trimmed.
//! - The [`recorder`] knows what slow requests waited for.
//! - The [`FlashWriter`] writes and cleans the segments that hold cold values.
//! - The [`Shipper`] sends exports and backups, and [`dataset`] converts whole data sets.
//! - Two [`Feeder`]s answer the readers of the change feed.
//! - An [`Intake`] applies the stream of a Redis or Valkey server that the group follows.
//!
//! Every part has a bell and a `step`. The server gives each a thread; the simulator steps them in
//! a seeded order.

mod access;
mod channels;
mod clients;
mod cluster;
mod control;
pub mod dataset;
mod diagnosis;
mod feed;
mod group;
mod host;
mod memory;
mod node;
mod once;
mod pacing;
mod peer;
pub mod recorder;
mod relay;
mod seat;
mod server;
pub mod settings;
mod shipping;
mod tenant;
mod tracking;
mod upstream;
mod worker;

#[cfg(feature = "simulation")]
pub use crate::cluster::MoveStep;
pub use crate::cluster::{Attempt, Handover, Mover, Opened, Steward};
pub use access::{ConfiguredUsers, Observer, group_key};
pub use clients::Endpoints;
pub use control::command_specs;
pub use feed::{Cursor, Feeder};
pub use group::{Applier, Checkpointer, FlashWriter, Sequencer, View};
pub use host::{Host, ProcessStats};
pub use memory::MemoryPolicy;
pub use node::{Crew, Node, Placement};
pub use pacing::Courier;
pub use peer::PeerMessage;
pub use seat::Seat;
pub use server::Server;
pub use settings::{Durability, Settings, Size};
pub use shipping::Shipper;
pub use upstream::{LinkStatus, StreamPlace, Upstream};
pub use worker::{
    CREDIT_BYTES, ConnectionId, Intake, Interest, Interruption, ScriptRunner, Worker,
};

/// Holdfast's own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
