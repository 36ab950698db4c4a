//! References to stored values.

use std::fmt;
use std::sync::Arc;

use crate::reading::Source;
use crate::{Damage, Flash};

/// Stays the same when the cleaner moves the value. It means nothing to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExtentId(pub u32);

/// Where a record is, as a checkpoint stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub segment: u64,
    pub offset: u32,
    /// Of the record, not of its value.
    pub bytes: u32,
}

/// A counted reference. The value is garbage once the last has ended.
pub struct Extent {
    /// Absent only once the count has gone to the bare id.
    flash: Option<Arc<Flash>>,
    id: ExtentId,
}

impl Extent {
    /// Takes over a count that has been made.
    pub(crate) fn new(flash: Arc<Flash>, id: ExtentId) -> Extent {
        Extent { flash: Some(flash), id }
    }

    pub fn id(&self) -> ExtentId {
        self.id
    }

    /// Keeps its count, for [`Flash::release`] to end.
    pub fn into_id(mut self) -> ExtentId {
        self.flash = None;
        self.id
    }

    pub fn flash(&self) -> &Arc<Flash> {
        self.flash.as_ref().expect("it is taken only as the extent ends")
    }

    /// Of its record, which may be compressed.
    pub fn bytes(&self) -> usize {
        self.flash().ledger.lock().table.row(self.id).place.bytes as usize
    }

    /// Blocks for one read of the device, or none if the value has yet to be written.
    pub fn read(&self) -> Result<Vec<u8>, Damage> {
        match self.flash().locate(self.id) {
            Source::Memory(value) => value,
            Source::Device(mut window) => {
                window.fill();
                window.into_value(self.flash())
            }
        }
    }
}

impl Clone for Extent {
    fn clone(&self) -> Extent {
        self.flash().share(self.id)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let Some(flash) = &self.flash {
            flash.release(self.id);
        }
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Extent({})", self.id.0)
    }
}
