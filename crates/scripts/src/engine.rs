//! What the thread that runs scripts owns.

use std::sync::Arc;

use commands::{Error, Result, Spec};
use keyspace::{Db, DbIndex};
use wire::Request;

use crate::calls::Calls;
use crate::catalog::Catalog;
use crate::dispatch::Dispatcher;
use crate::eval::Compiled;
use crate::vm::MAX_MEMORY_BYTES;
use crate::{RecentScripts, Watchdog};

/// Decides which commands a script's caller may run.
pub trait Guard: Send {
    fn admit(&self, spec: &Spec, request: Request<'_>, db: DbIndex) -> Result;

    /// For a script that only asks, about any command of the server.
    fn would_admit(&self, request: Request<'_>, db: DbIndex) -> bool;
}

/// The group that has a cluster's functions, and the scripts that `SCRIPT LOAD` brought.
pub trait Directory: Send {
    /// Does `read` with every stripe of it locked, unless it is being loaded.
    fn consult(&self, read: &mut dyn FnMut(&mut Db<'_>));

    fn recent_scripts(&self) -> &RecentScripts;
}

/// Runs scripts and functions. It holds only caches: the truth is in the [`Db`].
///
/// Its thread needs a stack of [`STACK_BYTES`](crate::STACK_BYTES).
pub struct Engine {
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) refusal: Option<Error>,
    pub(crate) limit_bytes: usize,
    pub(crate) scripts: Option<Compiled>,
    pub(crate) functions: Option<Catalog>,
    directory: Option<Box<dyn Directory>>,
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
            directory: None,
        }
    }

    /// For a data group of a cluster.
    pub fn set_directory(&mut self, directory: Box<dyn Directory>) {
        self.directory = Some(directory);
    }

    pub(crate) fn recent_scripts(&self) -> Option<&RecentScripts> {
        self.directory.as_ref().map(|directory| directory.recent_scripts())
    }

    /// Reads from wherever functions are kept. None while that cannot be done.
    pub(crate) fn read_shared<T>(
        &self,
        db: &mut Db,
        mut read: impl FnMut(&mut Db) -> T,
    ) -> Option<T> {
        let Some(directory) = &self.directory else { return Some(read(db)) };
        let mut found = None;
        directory.consult(&mut |db| found = Some(read(db)));
        found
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
