//! The log: batches of entries in segments, which the manifest lists.

mod batch;
mod extents;
mod reader;
mod recovery;
mod scan;
mod writer;

use bytes::Bytes;

pub use reader::LogReader;
pub use recovery::{Recovered, recover};
pub use writer::{Adopted, Log};

/// The most data in one entry. It bounds recovery's memory.
pub const MAX_ENTRY_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    pub kind: u8,
    pub data: Bytes,
}

/// What consensus must remember besides entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

/// Where an entry is stored, for [`LogReader::read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    generation: u64,
    offset: u64,
    data_bytes: u32,
}

/// An entry without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryMeta {
    pub index: u64,
    pub term: u64,
    pub kind: u8,
    /// The length of the data.
    pub bytes: u32,
    pub location: Location,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The source of segments' salts. Clients must not be able to guess it.
    pub seed: u64,
    /// The size of a log file. A larger batch gets a file to itself.
    pub segment_bytes: u64,
    /// How many trimmed files are kept to be overwritten, which syncs faster than filling new ones.
    pub spare_files: usize,
}

impl Options {
    pub fn new(seed: u64) -> Options {
        Options { seed, segment_bytes: 32 << 20, spare_files: 8 }
    }
}
