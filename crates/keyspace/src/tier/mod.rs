//! What the keyspace keeps on flash: whole values, and single chunks of big collections.
//!
//! Moving data between memory and flash changes nothing that a client or another node can see, so
//! it makes no effects. A value that has a copy on flash is *clean*, and one that has only that
//! copy is *cold*.

mod interruption;
mod spilled;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use flash::Flash;

pub use self::interruption::{Damaged, Miss, patiently, take_wait};
pub(crate) use self::interruption::{
    Interruption, Patience, Target, attempt, may_give_way, read_in_place, stop_giving_way,
};
pub(crate) use self::spilled::Spilled;

pub(crate) struct Tier {
    pub flash: Arc<Flash>,
    /// A shorter value or chunk stays in memory.
    pub least_bytes: usize,
    /// The memory of clean chunks. Readers load them, so no tree can keep count.
    loaded_bytes: AtomicUsize,
    /// The part of that which nobody has come back to.
    unproven_bytes: AtomicUsize,
    /// How many chunks have ever been loaded.
    loads: AtomicU32,
}

impl Tier {
    pub fn new(flash: Arc<Flash>, least_bytes: usize) -> Tier {
        Tier {
            flash,
            least_bytes: least_bytes.max(1),
            loaded_bytes: 0.into(),
            unproven_bytes: 0.into(),
            loads: 0.into(),
        }
    }

    pub fn loaded_bytes(&self) -> usize {
        self.loaded_bytes.load(Relaxed)
    }

    pub fn unproven_bytes(&self) -> usize {
        self.unproven_bytes.load(Relaxed)
    }

    /// The memory that it holds outside the tables.
    pub fn bytes(&self) -> usize {
        self.loaded_bytes() + self.flash.memory_bytes()
    }
}
