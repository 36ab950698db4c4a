//! The data as of one instant, a block of effects at a time. A key's effects are never apart.

use std::collections::VecDeque;
use std::sync::Arc;

use consensus::Checkpoint;
use keyspace::{Keyspace, STRIPES, SnapshotSlice};

pub(super) enum Blocks {
    /// A checkpoint is at a committed position, and a slow reader costs it no memory.
    Stored { checkpoint: Arc<Checkpoint>, next: usize },
    /// With durability off there are no checkpoints, so the keyspace's one snapshot is free.
    Walked { stripes_left: VecDeque<usize>, slice: SnapshotSlice },
}

impl Blocks {
    pub fn stored(checkpoint: Arc<Checkpoint>) -> Blocks {
        Blocks::Stored { checkpoint, next: 0 }
    }

    /// Of the snapshot that has just been begun.
    pub fn walked() -> Blocks {
        Blocks::Walked { stripes_left: (0..STRIPES).collect(), slice: SnapshotSlice::default() }
    }

    pub fn next(&mut self, keyspace: &Keyspace) -> storage::Result<Option<Vec<u8>>> {
        match self {
            Blocks::Stored { checkpoint, next } => {
                let mut block = Vec::new();
                *next += 1;
                Ok(checkpoint.file.read_block(*next - 1, &mut block)?.then_some(block))
            }
            Blocks::Walked { stripes_left, slice } => loop {
                if let Some(block) = slice.pop() {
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
