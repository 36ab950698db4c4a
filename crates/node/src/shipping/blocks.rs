//! The data as of one instant, a block of effects at a time. A key's effects are never apart.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;

use consensus::Checkpoint;
use keyspace::{Keyspace, STRIPES, SnapshotSlice};

pub(super) enum Blocks {
    /// A checkpoint is at a committed position, and a slow reader costs it no memory.
    Stored { checkpoint: Arc<Checkpoint>, next: usize, block: Vec<u8>, given_bytes: usize },
    /// With durability off there are no checkpoints, so the keyspace's one snapshot is free.
    Walked { stripes_left: VecDeque<usize>, slice: SnapshotSlice },
}

impl Blocks {
    pub fn stored(checkpoint: Arc<Checkpoint>) -> Blocks {
        Blocks::Stored { checkpoint, next: 0, block: Vec::new(), given_bytes: 0 }
    }

    /// Of the snapshot that has just been begun.
    pub fn walked() -> Blocks {
        Blocks::Walked { stripes_left: (0..STRIPES).collect(), slice: SnapshotSlice::default() }
    }

    /// What is on flash comes with its contents.
    pub fn next(&mut self, keyspace: &Keyspace) -> Result<Option<Vec<u8>>, Box<dyn Error>> {
        match self {
            Blocks::Stored { checkpoint, next, block, given_bytes } => {
                if *given_bytes == block.len() {
                    if !checkpoint.file.read_block(*next, block)? {
                        return Ok(None);
                    }
                    (*next, *given_bytes) = (*next + 1, 0);
                }
                let mut rest = &block[*given_bytes..];
                let effects = keyspace::expand(&mut rest, keyspace.flash())?;
                *given_bytes = block.len() - rest.len();
                Ok(Some(effects))
            }
            Blocks::Walked { stripes_left, slice } => loop {
                if let Some(block) = slice.pop()? {
                    return Ok(Some(block));
                }
                let Some(stripe) = stripes_left.pop_front() else { return Ok(None) };
                if !keyspace.snapshot_step(stripe, slice) {
                    stripes_left.push_back(stripe);
                }
            },
        }
    }
}
