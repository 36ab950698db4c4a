//! Checkpoint files: a header, opaque blocks, and a trailer that lists the blocks.

mod format;
mod reader;
mod writer;

pub use reader::{CheckpointReader, Lane};
pub use writer::{CheckpointWriter, IncomingCheckpoint};

/// A checkpoint of the state after the log entry with this index and term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CheckpointId {
    pub index: u64,
    pub term: u64,
    /// Any number, such as a random one, that tells this file from others at the same position.
    /// It is only in the file's name, so a copy from a peer may take a new one.
    pub nonce: u64,
}
