//! What the thread that runs scripts owns.

use std::sync::Arc;

use commands::{Error, Result, Spec};
use keyspace::DbIndex;
use wire::Request;

use crate::Watchdog;
use crate::calls::Calls;
use crate::catalog::Catalog;
use crate::dispatch::Dispatcher;
use crate::eval::Compiled;
use crate::vm::MAX_MEMORY_BYTES;

/// Decides which commands a script's caller may run.
pub trait Guard: Send {
    fn admit(&self, spec: &Spec, request: Request<'_>, db: DbIndex) -> Result;

    /// For a script that only asks, about any command of the server.
    fn would_admit(&self, request: Request<'_>, db: DbIndex) -> bool;
}

/// Runs scripts and functions. It holds only caches: the truth is in the [`Db`](keyspace::Db).
///
/// Its thread needs a stack of [`STACK_BYTES`](crate::STACK_BYTES).
pub struct Engine {
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) refusal: Option<Error>,
    pub(crate) limit_bytes: usize,
    pub(crate) scripts: Option<Compiled>,
    pub(crate) functions: Option<Catalog>,
}

impl Engine {
    pub fn new(watchdog: Arc<Watchdog>) -> Engine {
        Engine {
            watchdog,
            dispatcher: Dispatcher::new(),
            refusal: None,
            limit_bytes: MAX_MEMORY_BYTES,
            scripts: None,
            functions: None,
        }
    }

    /// Limits the Lua state of scripts, and that of functions, to between 1 MiB and the default of
    /// 1 GiB. A script's reply, each of its commands, and its record have the same limit.
    pub fn with_memory_limit(self, limit_bytes: usize) -> Engine {
        let limit_bytes = limit_bytes.clamp(1 << 20, MAX_MEMORY_BYTES);
        Engine { limit_bytes, scripts: None, functions: None, ..self }
    }

    /// Without a guard, scripts may run every command.
    pub fn set_guard(&mut self, guard: Option<Box<dyn Guard>>) {
        self.dispatcher.guard = guard;
    }

    /// The commands that scripts have called since the last time.
    pub fn take_calls(&mut self) -> impl Iterator<Item = (&'static str, Calls)> {
        self.dispatcher.calls.0.drain(..)
    }

    /// While there is a refusal, it is the error of whatever needs room, except in a script that
    /// has written already or declares `allow-oom`. `EVAL` then runs new scripts without storing
    /// them.
    pub fn set_refusal(&mut self, refusal: Option<Error>) {
        self.refusal = refusal;
    }
}
