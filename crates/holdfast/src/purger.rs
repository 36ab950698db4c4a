//! Gives freed memory back to the system.
//!
//! The allocator does that for a thread only while the thread calls it, which an idle one never does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long after its last work a thread should wake once more, to purge.
pub const IDLE_AFTER: Duration = Duration::from_millis(100);
const PERIOD: Duration = Duration::from_millis(250);

/// Huge pages make lookups about a tenth faster. By default the allocator then gives memory back
/// only in whole huge pages, which one live entry can pin; this lets it split them.
pub fn configure_allocator() {
    mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 1);
}

/// Huge pages round every thread's stack and buffers up, by some tens of megabytes in all. Under a
/// small limit, that is better spent on data.
pub fn fit_pages_to(limit_bytes: u64) {
    const SMALL_LIMITS: std::ops::Range<u64> = 1..1 << 30;
    static ARE_OFF: AtomicBool = AtomicBool::new(false);
    let is_small = SMALL_LIMITS.contains(&limit_bytes);
    if ARE_OFF.swap(is_small, Relaxed) != is_small {
        // If the kernel refuses, the data only has a little less room.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(is_small);
    }
}

pub struct Purger(Instant);

impl Purger {
    pub fn new() -> Purger {
        Purger(Instant::now())
    }

    /// Call it when a wait has ended with nothing to do. Says whether it purged.
    pub fn purge_if_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= PERIOD;
        if is_due {
            self.0 = Instant::now();
            mimalloc::collect(true);
        }
        is_due
    }
}
