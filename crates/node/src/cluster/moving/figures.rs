//! What a process's groups have given away since it started.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct MoveFigures {
    pub slots: AtomicU64,
    pub keys: AtomicU64,
    /// Those of abandoned attempts count too.
    pub bytes: AtomicU64,
    pub restarts: AtomicU64,
    pub longest_pause_micros: AtomicU64,
}

impl MoveFigures {
    pub(super) fn count_ceded(&self, slots: usize, keys: usize) {
        self.slots.fetch_add(slots as u64, Relaxed);
        self.keys.fetch_add(keys as u64, Relaxed);
    }

    pub(super) fn count_sent(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn count_restart(&self) {
        self.restarts.fetch_add(1, Relaxed);
    }

    pub(super) fn note_pause(&self, pause: Duration) {
        self.longest_pause_micros.fetch_max(pause.as_micros() as u64, Relaxed);
    }
}
