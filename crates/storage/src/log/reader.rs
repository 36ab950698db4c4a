//! Reads single entries, from any thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::batch::{self, ENTRY_HEADER_BYTES};
use super::{Entry, EntryMeta, Location};
use crate::directory::Handle;
use crate::manifest::Stamp;
use crate::{Error, Result};

/// A view of the log that follows the writer. Clones are cheap.
#[derive(Clone, Default)]
pub struct LogReader {
    /// The live segments by generation. The lock is never held during I/O.
    segments: Arc<RwLock<BTreeMap<u64, OpenSegment>>>,
}

#[derive(Clone)]
struct OpenSegment {
    stamp: Stamp,
    file: Arc<Handle>,
}

impl LogReader {
    /// Reads and verifies an entry. Gives [`Error::Trimmed`] if its segment is no longer live.
    pub fn read(&self, location: Location) -> Result<Entry> {
        let Location { generation, offset, data_bytes } = location;
        let segment = self.segments.read().get(&generation).cloned();
        let OpenSegment { stamp, file } = segment.ok_or(Error::Trimmed)?;
        let mut record = vec![0; ENTRY_HEADER_BYTES + data_bytes as usize];
        let read = file.read_at(&mut record, offset);
        // A file is reused only after its segments are forgotten, so if this one is still known,
        // nothing overwrote the entry during the read.
        if !self.segments.read().contains_key(&generation) {
            return Err(Error::Trimmed);
        }
        read?;
        let (EntryMeta { index, term, kind, .. }, _) = batch::decode_entry(&record, stamp, offset)
            .ok_or_else(|| file.damaged(offset, "an entry fails its checksum"))?;
        Ok(Entry { index, term, kind, data: Bytes::from(record).slice(ENTRY_HEADER_BYTES..) })
    }

    pub(super) fn insert(&self, stamp: Stamp, file: Arc<Handle>) {
        self.segments.write().insert(stamp.generation, OpenSegment { stamp, file });
    }

    pub(super) fn forget(&self, stamp: Stamp) {
        self.segments.write().remove(&stamp.generation);
    }
}
