//! Scripts and functions, on Lua 5.1.
//!
//! - An [`Engine`] runs the [`commands`] of `eval` and `function`, on one thread with a stack of
//!   [`STACK_BYTES`] and with every stripe locked. Other threads use its [`Watchdog`].
//! - `store` keeps scripts and libraries in the keyspace, so they are replicated like any data.
//! - `sandbox` is a sealed Lua state, `libraries` is what scripts find in it, and `vm` is the safe
//!   face of Lua's C interface.
//! - `host` is the state of one run, `dispatch` runs its commands, and `convert` translates between
//!   replies and Lua values.

mod calls;
mod catalog;
mod convert;
mod declarations;
mod dispatch;
mod engine;
mod eval;
mod function;
mod host;
mod libraries;
mod locality;
mod number;
mod portable;
mod recent;
mod sandbox;
mod shebang;
mod stats;
mod store;
mod vm;
mod watchdog;

pub use calls::Calls;
pub use declarations::{Handler, commands};
pub use engine::{Directory, Engine, Guard};
pub use portable::RestorePolicy;
pub use recent::RecentScripts;
pub use store::is_library_key;
pub use watchdog::{KillRefusal, Watchdog};

/// The stack that an [`Engine`]'s thread needs. Every recursion has a limit, but Lua's 200 nested C
/// calls, of up to 8 KiB each, leave too little of a default stack for the others.
pub const STACK_BYTES: usize = 16 << 20;
