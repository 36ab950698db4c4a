//! Lets other threads see a running script, and stop it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use parking_lot::Mutex;
use wire::Reply;

use crate::stats::Noted;

const RUNNING: u64 = 1 << 0;
const FUNCTION: u64 = 1 << 1;
const WRITTEN: u64 = 1 << 2;
const KILLED: u64 = 1 << 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KillRefusal {
    #[error("NOTBUSY No scripts in execution right now.")]
    NotBusy,
    #[error(
        "UNKILLABLE Sorry the script already executed write commands against the dataset. You can \
        either wait the script termination or kill the server in a hard way using the SHUTDOWN \
        NOSAVE command."
    )]
    Unkillable,
}

/// Watches one [`Engine`](crate::Engine).
#[derive(Debug, Default)]
pub struct Watchdog {
    /// All flags are in one word, so that a kill and a first write cannot both win.
    state: AtomicU64,
    pub(crate) call: Mutex<Noted>,
}

impl Watchdog {
    /// Stops the running script, unless that would leave half of its writes.
    pub fn kill(&self) -> Result<(), KillRefusal> {
        let kill = |state| (state & (RUNNING | WRITTEN) == RUNNING).then_some(state | KILLED);
        match self.state.fetch_update(AcqRel, Acquire, kill) {
            Ok(_) => Ok(()),
            Err(state) if state & RUNNING == 0 => Err(KillRefusal::NotBusy),
            Err(_) => Err(KillRefusal::Unkillable),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.load(Acquire) & RUNNING != 0
    }

    /// Whether what runs is a function or a library, for which Valkey names `FUNCTION KILL`.
    pub fn is_running_function(&self) -> bool {
        self.state.load(Acquire) & FUNCTION != 0
    }

    /// Answers `FUNCTION STATS` for a function that has run for `age`. False if none is running.
    pub fn describe(&self, age: Duration, out: &mut Reply<'_>) -> bool {
        self.call.lock().write(age, out)
    }

    pub(crate) fn begin(&self, is_function: bool) {
        self.state.store(RUNNING | if is_function { FUNCTION } else { 0 }, Release);
    }

    pub(crate) fn end(&self) {
        self.state.store(0, Release);
    }

    pub(crate) fn is_killed(&self) -> bool {
        self.state.load(Acquire) & KILLED != 0
    }

    /// False if a kill came first.
    pub(crate) fn permit_writes(&self) -> bool {
        self.state.fetch_or(WRITTEN, AcqRel) & KILLED == 0
    }
}
