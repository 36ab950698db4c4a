//! A checkpoint, with the state that it holds besides keys.

use std::sync::Arc;

use flash::{Flash, Pins};
use keyspace::UnixMillis;
use keyspace::codec::{Put, Reader};
use storage::{CheckpointId, CheckpointReader, Disk};

use crate::{Error, Membership, Position, Result};

pub struct Checkpoint {
    pub file: CheckpointReader,
    /// On the flash segments that the file refers to.
    pub pins: Pins,
    pub membership: Membership,
    /// The group's time at its position.
    pub time: UnixMillis,
}

impl Checkpoint {
    pub fn open(disk: Arc<dyn Disk>, flash: &Arc<Flash>, id: CheckpointId) -> Result<Checkpoint> {
        let file = CheckpointReader::open(disk, id)?;
        let mut summary = Reader(file.summary());
        let (Ok(time), Ok(membership)) = (summary.number(), Membership::decode(&mut summary))
        else {
            return Err(Error::Unreadable(format!("the checkpoint at index {}", id.index)));
        };
        let pins = flash.attach(file.attachments())?;
        Ok(Checkpoint { file, pins, membership, time: UnixMillis(time) })
    }

    /// What a writer finishes its file with.
    pub fn summary(membership: &Membership, time: UnixMillis) -> Vec<u8> {
        let mut summary = Vec::new();
        summary.put_number(time.0);
        summary.extend(membership.encode());
        summary
    }

    pub fn position(&self) -> Position {
        Position { index: self.file.id().index, term: self.file.id().term }
    }
}
