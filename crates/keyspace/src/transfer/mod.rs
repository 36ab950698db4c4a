//! The keys of whole slots, on their way from one keyspace to another while writes go on.
//!
//! The source opens a [`Tap`], which gives a copy of each key and then every change to it, as a
//! [`Consignment`]. The destination takes that in as it is, hidden. A [`SlotWalk`] then discards
//! what the source has left.

mod consignment;
mod tap;
mod walk;

pub use self::consignment::Consignment;
pub(crate) use self::tap::{Tap, TapPoint};
pub use self::walk::SlotWalk;
use crate::codec::Reader;
use crate::{Cause, Change, DbIndex, Effect, Place};

/// It begins each record of a move's own, and changes nothing: there never is such a key.
pub(crate) const MARK: Effect<'static> =
    Effect::Key(Place { db: DbIndex::SYSTEM, key: b"move" }, Change::Delete(Cause::Command));

/// The key in the server's own database whose value begins with the slots that a group owns.
pub const OWNERSHIP: &[u8] = b"slots";

/// Whether a record only carries out a move. Its effects are then no news to any client.
pub fn is_move_record(effects: &[u8]) -> bool {
    Effect::decode(&mut Reader(effects)) == Ok(MARK)
}
