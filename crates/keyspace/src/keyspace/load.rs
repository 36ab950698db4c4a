//! From a checkpoint's blocks to the stripes.

use super::Keyspace;
use crate::DbIndex;
use crate::codec::{Malformed, Reader};
use crate::stored::{Stored, Unloadable, read};
use crate::table::{Detached, Held};
use crate::value::{Content, Draft, Piece};

impl Keyspace {
    /// Applies one block of a stripe's snapshot, taken under either layout. Different stripes can
    /// be loaded at once. What is on flash stays there, unless this keyspace does not spill.
    pub fn load(&self, stripe: usize, block: &[u8]) -> Result<(), Unloadable> {
        let mut locked = self.stripes.get(stripe).ok_or(Malformed)?.0.lock();
        let (mut reader, mut held) = (Reader(block), stripe);
        while !reader.is_empty() {
            let (place, stored) = Stored::decode(&mut reader, self.flash.as_ref())?;
            let key = self.seed.key(place.key);
            let is_misplaced = place.db == DbIndex::SYSTEM && !matches!(stored, Stored::Change(_));
            let is_of_stripe = key.hash.stripe() == stripe
                || self.seed.other_layout().hash(place.key).stripe() == stripe;
            if !is_of_stripe || is_misplaced {
                return Err(Malformed.into());
            }
            if key.hash.stripe() != held {
                self.remeasure(held, &locked);
                drop(locked);
                held = key.hash.stripe();
                locked = self.stripes[held].0.lock();
            }
            let table = locked.table_mut(place.db);
            match stored {
                Stored::Change(change) => table.apply(key, &change),
                Stored::Flat { kind, deadline, label, extent } => {
                    let (held, extent) = match self.tier {
                        Some(_) => (Held::Cold(kind), Some(extent)),
                        None => {
                            (Held::Draft(Draft::from_flat(kind, read(&extent, key.bytes)?)), None)
                        }
                    };
                    table.put(key, Detached { held, deadline, label, extent });
                }
                Stored::Chunk { kind, tree, piece } => match (&piece.content, &self.tier) {
                    (Content::OnFlash(extent), None) => {
                        let bytes = read(extent, key.bytes)?;
                        let content = Content::Bytes(&bytes);
                        table.push_piece(key, kind, tree, Piece { content, ..piece })?;
                    }
                    _ => table.push_piece(key, kind, tree, piece)?,
                },
            }
        }
        self.remeasure(held, &locked);
        Ok(())
    }
}
