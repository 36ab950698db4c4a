//! Keeps writes from outrunning a checkpoint that moves values to flash.
//!
//! Both wait for the same disk. Left alone, each checkpoint would have a whole memory's worth to
//! write, while as much log piles up for a restart to read, and cleaned segments cannot be deleted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use consensus::DiskUse;

/// The log may grow by one byte for this many that the checkpoint has written.
const WORK_PER_LOG_BYTE: u64 = 3;

/// How far the log may have been written, in bytes from the start.
pub(crate) struct Allowance(AtomicU64);

impl Default for Allowance {
    fn default() -> Allowance {
        Allowance(AtomicU64::new(u64::MAX))
    }
}

impl Allowance {
    /// Whether writes have to wait.
    #[inline]
    pub fn is_spent(&self, log: &DiskUse) -> bool {
        self.left_bytes(log) == 0
    }

    #[inline]
    pub fn left_bytes(&self, log: &DiskUse) -> u64 {
        match self.0.load(Relaxed) {
            u64::MAX => u64::MAX,
            limit => limit.saturating_sub(log.written_bytes.load(Relaxed)),
        }
    }

    /// `free_bytes` is how far the log may go before any work has been done.
    pub(super) fn grant(&self, free_bytes: u64, work_bytes: u64) {
        self.0.store(free_bytes + work_bytes / WORK_PER_LOG_BYTE, Relaxed);
    }

    pub(super) fn lift(&self) {
        self.0.store(u64::MAX, Relaxed);
    }
}
