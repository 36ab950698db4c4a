//! Judges whether the replies that concurrent clients got fit one order of their commands.
//!
//! - [`Workload`] draws [`Op`]s from a seed, and [`Op::words`] spells each as a request.
//! - [`Lists`] draws more, which are spelled as commands on collections.
//! - [`History`] records what was sent and what came back, and [`History::check`] judges it.
//!
//! The order must respect real time and each client's pipeline. Every command is atomic, so
//! linearizability of each group of keys that commands tie together is strict serializability.
//!
//! Two things are not checked: the order of a client's overlapping commands on keys that no
//! command ties together, and the order among commands that were never answered.
//!
//! The search is Wing and Gong's with Lowe's memo, and is written here because no library fits.
//! porcupine-rs orders operations by time alone, so it cannot know a pipeline, and it depends on a
//! benchmark harness. stateright allows a client one operation in flight, and its search has no
//! memo. Neither can use unique values to prune, without which each unanswered write doubles the
//! work.

mod explain;
mod lists;
mod model;
mod op;
mod problem;
mod record;
mod search;
mod value;
mod workload;

pub use lists::Lists;
pub use op::{Key, Op, Token};
pub use record::{CheckError, History, OpId, Summary};
pub use workload::Workload;
