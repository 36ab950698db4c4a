//! A new group's directory, with data from elsewhere.

use std::sync::Arc;

use keyspace::UnixMillis;
use storage::{CheckpointId, CheckpointWriter, Disk, HardState, Log, Options};

use crate::{Checkpoint, Identity, Membership, Result};

const FIRST: CheckpointId = CheckpointId { index: 1, term: 1, nonce: 0 };

/// Writes the data as a checkpoint that has no members. Whoever starts on it becomes the first.
///
/// Until it is finished, the directory is that of an empty group.
pub struct Founding {
    log: Log,
    file: CheckpointWriter,
}

impl Founding {
    pub fn begin(disk: Arc<dyn Disk>, identity: &Identity, options: Options) -> Result<Founding> {
        let log = Log::create(disk.clone(), identity.encode(), options)?;
        Ok(Founding { log, file: CheckpointWriter::create(disk, FIRST)? })
    }

    /// `effects` are of keys in `stripe`, under the identity's seed.
    pub fn add(&mut self, stripe: usize, effects: &[u8]) -> Result {
        Ok(self.file.block(stripe as u16, effects)?)
    }

    pub fn finish(mut self) -> Result {
        let id = self.file.finish(&Checkpoint::summary(&Membership::default(), UnixMillis(0)))?;
        let hard_state = HardState { term: id.term, vote: 0, commit: id.index };
        Ok(self.log.reset_to(id, hard_state)?.remove()?)
    }
}
