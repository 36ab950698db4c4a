//! Bounds on memory, messages and the log that is kept for others.

use storage::Options;

/// They follow the size of a log file, so that a small log meets each of them soon. The figures
/// given are for the usual 32 MiB.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// About the most that one message carries: 1 MiB.
    pub message_bytes: u64,
    /// The most that stays in memory for readers that lag, once it is on disk: 16 MiB.
    pub cache_bytes: u64,
    /// What stays there for readers of the newest entries: 2 MiB.
    pub tail_bytes: u64,
    /// A follower whose disk is this far behind takes no more entries for now: 64 MiB.
    pub unsynced_bytes: u64,
    /// The log kept past a checkpoint for a member that answers, at the least: 1 GiB.
    pub live_retention_bytes: u64,
    /// For one that does not: 128 MiB.
    pub silent_retention_bytes: u64,
    /// By a follower, which may have to lead: 8 MiB.
    pub follower_retention_bytes: u64,
}

impl Limits {
    pub fn of(options: Options) -> Limits {
        let file_bytes = options.segment_bytes.max(storage::BLOCK_BYTES as u64);
        Limits {
            message_bytes: (file_bytes / 32).min(1 << 20),
            cache_bytes: file_bytes / 2,
            tail_bytes: file_bytes / 16,
            unsynced_bytes: file_bytes * 2,
            live_retention_bytes: file_bytes * 32,
            silent_retention_bytes: file_bytes * 4,
            follower_retention_bytes: file_bytes / 4,
        }
    }
}
