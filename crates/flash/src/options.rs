//! What is set, and the sizes that follow from it.

use storage::BLOCK_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most that all segments may take. With 0, nothing can be put.
    pub size_bytes: u64,
    /// The memory of the whole process, of which write buffers take a small share.
    pub memory_bytes: u64,
    /// The source of segments' ids. It must differ between nodes, and between runs.
    pub seed: u64,
    /// If not, segments are never synced and end with the process.
    pub is_durable: bool,
}

impl Options {
    pub fn new(size_bytes: u64, seed: u64) -> Options {
        Options { size_bytes, memory_bytes: u64::MAX, seed, is_durable: true }
    }

    /// About the most segments that there will be. Each is an open file.
    pub fn most_segments(&self) -> u64 {
        let grow = |&used: &u64| Some(used + self.segment_bytes(used));
        let filled =
            std::iter::successors(Some(0), grow).take_while(|&used| used < self.size_bytes);
        // Half as many again, for those that checkpoints cut short.
        filled.take(1 << 16).count() as u64 * 3 / 2
    }

    /// The size of one write.
    pub(crate) fn buffer_bytes(&self) -> usize {
        let bytes = (self.size_bytes / 64).min(self.memory_bytes / 512).clamp(8 << 10, 1 << 20);
        bytes as usize / BLOCK_BYTES * BLOCK_BYTES
    }

    /// How much may wait for the writer.
    pub(crate) fn backlog_bytes(&self) -> usize {
        6 * self.buffer_bytes()
    }

    /// Segments grow with the data, so that each can stay open: a terabyte has about 1,100.
    pub(crate) fn segment_bytes(&self, used_bytes: u64) -> u64 {
        let least = (self.size_bytes / 64).clamp(8 << 10, 8 << 20);
        (used_bytes / 128).clamp(least, 2 << 30)
    }
}
