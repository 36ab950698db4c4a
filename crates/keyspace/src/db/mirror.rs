//! A keyspace that copies another server's.

use std::sync::atomic::Ordering::Relaxed;

use super::Db;
use crate::UnixMillis;

/// Whether the data is this group's own.
///
/// In a copy nothing expires: the source may have renewed a key by a command that is still on its
/// way, and it says when it deletes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mirroring {
    Off,
    /// The data is as the source had it at some moment.
    Whole,
    /// It is being replaced, and shows nothing that was ever so.
    Filling,
}

impl crate::Keyspace {
    /// It counts only if read under a stripe's lock.
    #[inline]
    pub fn mirroring(&self) -> Mirroring {
        match self.mirroring.load(Relaxed) {
            0 => Mirroring::Off,
            1 => Mirroring::Whole,
            _ => Mirroring::Filling,
        }
    }
}

impl Db<'_> {
    #[inline]
    pub fn mirroring(&self) -> Mirroring {
        self.keyspace.mirroring()
    }

    /// Needs all stripes.
    pub fn set_mirroring(&mut self, mirroring: Mirroring) {
        self.keyspace.mirroring.store(mirroring as u8, Relaxed);
    }

    /// Whether only the source may write, and this work is not the source's.
    pub fn is_closed_to_writes(&self) -> bool {
        self.mirroring() != Mirroring::Off && !self.scratch.speaks_for_source
    }

    /// The time against which deadlines are judged.
    #[inline]
    pub fn horizon(&self) -> UnixMillis {
        if self.mirroring() == Mirroring::Off { self.now } else { UnixMillis(0) }
    }
}
