//! What a tap has given, until it is sent.

use std::collections::VecDeque;

use crate::codec::Reader;
use crate::{Damaged, Effect, SnapshotSlice};

/// About how much a destination applies under one taking of its locks.
const PARCEL_BYTES: usize = 64 << 10;

enum Part {
    Copies(SnapshotSlice),
    Changes(Vec<u8>),
}

/// Copies of keys, and changes to them, in the order in which they are to be applied.
#[derive(Default)]
pub struct Consignment {
    parts: VecDeque<Part>,
    change_bytes: usize,
    /// Effects that came out of a part, and how many bytes of them are in parcels.
    unpacked: (Vec<u8>, usize),
}

impl Consignment {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.unpacked.1 == self.unpacked.0.len()
    }

    /// How much was added as changes.
    pub fn change_bytes(&self) -> usize {
        self.change_bytes
    }

    pub(super) fn add_copies(&mut self, slice: SnapshotSlice) {
        if !slice.is_empty() {
            self.parts.push_back(Part::Copies(slice));
        }
    }

    pub(super) fn add_change(&mut self, effect: &Effect<'_>) {
        if !matches!(self.parts.back(), Some(Part::Changes(it)) if it.len() < PARCEL_BYTES) {
            self.parts.push_back(Part::Changes(Vec::new()));
        }
        if let Some(Part::Changes(changes)) = self.parts.back_mut() {
            let before = changes.len();
            effect.encode(changes);
            self.change_bytes += changes.len() - before;
        }
    }

    /// Takes out some whole effects. It reads from flash what they need, so hold no lock.
    pub fn next_parcel(&mut self) -> Result<Vec<u8>, Damaged> {
        let (effects, taken) = &mut self.unpacked;
        if *taken == effects.len() {
            (*effects, *taken) = (Vec::new(), 0);
            while effects.len() < PARCEL_BYTES
                && let Some(part) = self.parts.front_mut()
            {
                let is_spent = match part {
                    Part::Copies(slice) => slice.pop_piece(effects).map(|()| slice.is_empty())?,
                    Part::Changes(changes) => {
                        effects.append(changes);
                        true
                    }
                };
                self.parts.pop_front_if(|_| is_spent);
            }
            if effects.len() <= 2 * PARCEL_BYTES {
                return Ok(std::mem::take(effects));
            }
        }
        let (rest, mut reader) = (&effects[*taken..], Reader(&effects[*taken..]));
        while !reader.is_empty() && rest.len() - reader.0.len() < PARCEL_BYTES {
            Effect::decode(&mut reader).expect("it was encoded here");
        }
        let parcel = rest[..rest.len() - reader.0.len()].to_vec();
        *taken += parcel.len();
        Ok(parcel)
    }
}
