//! A whole data set on its way in or out, as blocks of effects.
//!
//! - [`import`] turns an RDB file into blocks, and [`RdbEncoder`] blocks into an RDB file.
//! - [`Replay`] works out the state after a checkpoint and some log, apart from any node.
//! - An [`Assembly`] makes one state of those of a cluster's groups.

mod assembly;
mod export;
mod import;
mod replay;

pub use self::assembly::{Assembly, Gap, SlotSurvey};
pub use self::export::RdbEncoder;
pub use self::import::{BadLibrary, Imported, import};
pub use self::replay::{Overflow, Replay};

/// The stack that a thread needs to [`import`], which tries out libraries of functions.
pub const STACK_BYTES: usize = scripts::STACK_BYTES;
