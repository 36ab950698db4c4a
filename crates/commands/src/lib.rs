//! Commands: what each one is, and what those that work on data do.
//!
//! - A [`Command`] is the one declaration of a command: its [`Spec`] (arity, keys, flags,
//!   categories) and its handler. Dispatch, locking and `COMMAND` all derive from it.
//! - [`data_commands`] lists those whose [`Handler`] needs only a [`keyspace::Db`], one module of
//!   `families` each. They know nothing of sockets, locks or the log.
//! - [`Table`] finds a request's command. The node fills it with these and with its own, which
//!   concern connections and the server.
//! - [`Call`] is a request bound to its handler: it says which stripes to lock, and runs.
//! - With a [`Slicer`], a long command leaves the rest of its work as a [`Job`].
//! - [`rdb`] reads and writes values in the format of `DUMP` and of RDB files.

mod args;
mod block;
mod call;
mod cold;
mod deadline;
mod error;
mod families;
mod float;
pub mod glob;
mod help;
mod key_spec;
mod multi_pop;
mod ranks;
pub mod rdb;
mod reply_limit;
mod sample;
mod scan;
mod score;
mod slicing;
mod spec;
mod table;

pub use args::Args;
pub use block::Block;
pub use call::{Call, Handler, Ran};
pub use cold::foresee;
pub use error::{Error, Result};
pub use families::{MEMCACHED_GROUP, data_commands, memcached_commands};
pub use help::help;
pub use key_spec::{Begin, Extent, KeySpec, KeyUse};
pub use slicing::{Job, Prepared, Progress, Slicer};
pub use spec::{Categories, Command, Flags, Spec};
pub use table::Table;
