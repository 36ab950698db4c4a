//! Cold values: opaque byte strings, called extents, in immutable segment files.
//!
//! The code starts no thread, reads no clock, and takes its randomness from a seed.
//!
//! - [`Flash::put`] copies bytes into a write buffer and gives an [`Extent`], a counted reference.
//!   A table maps its id to its place, so the cleaner moves it unnoticed.
//! - [`Extent::read`] blocks; a [`ReadQueue`] leaves the waiting to its host.
//! - [`Flash::write`] and [`Flash::clean`] are the background work, a step at a time.
//! - A checkpoint stores [`Address`]es, and holds [`Pins`] on their segments. [`Flash::attach`] and
//!   [`Flash::adopt`] bring them back.
//! - [`Flash::verify`], [`Flash::read_raw`] and [`IncomingSegment`] copy segments to a peer.
//!
//! docs/formats.md has the byte layout.

mod buffer;
mod cleaner;
mod damage;
mod extent;
mod ledger;
mod options;
mod pins;
mod reading;
mod record;
mod segment;
mod space;
mod store;
mod table;
mod transfer;
mod writer;

pub use damage::Damage;
pub use extent::{Address, Extent, ExtentId};
pub use options::Options;
pub use pins::Pins;
pub use reading::{Read, ReadQueue};
pub use space::{Needs, NoRoom};
pub use store::{Flash, Stats};
pub use transfer::IncomingSegment;

pub const MAX_EXTENT_BYTES: usize = 1 << 30;
