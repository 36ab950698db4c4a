//! A node's data directory: a log of opaque entries, and checkpoints that let it be trimmed.
//!
//! The code blocks, starts no thread, reads no clock, and takes its randomness from a seed.
//!
//! - [`Disk`] is one flat directory: [`OsDisk`] for real, [`simulated::SimDisk`] with faults.
//! - [`recover`] reads a directory without changing it. [`Recovered::resume`], or [`Log::create`]
//!   for a fresh directory, gives the [`Log`], which alone decides what files are live.
//! - [`LogReader`] reads entries beside the writer.
//! - [`CheckpointWriter`] and [`IncomingCheckpoint`] make a checkpoint, [`Log::adopt`] and
//!   [`Log::reset_to`] make it current, and [`CheckpointReader`] loads or ships it.
//! - [`Attachments`] are files that a checkpoint refers to and does not copy: flash segments.
//! - [`SharedSyncs`] lets the logs of several [`Section`]s of a directory share syncs.
//! - [`check`] verifies a directory, and [`set_aside`] makes a damaged one fresh.
//!
//! docs/formats.md has the byte layouts.

mod attachment;
mod checkpoint;
mod directory;
mod disk;
mod error;
mod inspect;
mod log;
mod manifest;
mod name;
mod os;
mod section;
mod shared_syncs;
pub mod simulated;

pub use attachment::{Attachment, Attachments};
pub use checkpoint::{CheckpointId, CheckpointReader, CheckpointWriter, IncomingCheckpoint, Lane};
pub use directory::{Garbage, Handle};
pub use disk::{Access, BLOCK_BYTES, Disk, File, SyncCounts};
pub use error::{Error, Result, Warning};
pub use inspect::{Report, check, read_identity, set_aside};
pub use log::{
    Adopted, Entry, EntryMeta, HardState, Location, Log, LogReader, MAX_ENTRY_BYTES, Options,
    Recovered, recover,
};
pub use os::OsDisk;
pub use section::Section;
pub use shared_syncs::SharedSyncs;

/// The newest format that this crate reads. Only a checkpoint with attachments is written in it.
pub const FORMAT_VERSION: u32 = 2;
/// What all else is written in, so that older builds go on reading it.
const FIRST_VERSION: u32 = 1;
