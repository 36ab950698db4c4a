//! A piece of a snapshot, on its way from the keyspace to a checkpoint.

use flash::{Extent, Pins};

use crate::stored::{Stored, rebuild};
use crate::tier::Damaged;
use crate::{Big, Change, DbIndex, Edit, Effect, Entry, Kind, Label, Place, UnixMillis, Value};

/// How much a step gathers while it holds a lock, and about how big the blocks are.
const SLICE_BYTES: usize = 64 << 10;
const SLICE_FROZEN: usize = 256;

struct Frozen {
    db: DbIndex,
    key: Box<[u8]>,
    deadline: Option<UnixMillis>,
    label: Label,
    value: FrozenValue,
}

enum FrozenValue {
    Big(Big),
    OnFlash(Kind, Extent),
}

impl Frozen {
    fn take_apart(self, emit: &mut impl FnMut(Place<'_>, Stored<'_>)) {
        let Frozen { db, key, deadline, label, value } = self;
        let mut emit = |stored: Stored<'_>| emit(Place { db, key: &key }, stored);
        match value {
            FrozenValue::OnFlash(kind, extent) => {
                emit(Stored::Flat { kind, deadline, label, extent })
            }
            FrozenValue::Big(big) if big.has_spilled() => {
                for (number, tree) in big.trees().enumerate() {
                    let mut rank = 0;
                    while let Some(piece) = tree.piece_at(rank) {
                        rank += piece.len;
                        emit(Stored::Chunk { kind: big.kind(), tree: number, piece });
                    }
                }
                complete(&big, deadline, &mut |change| emit(Stored::Change(change)));
            }
            FrozenValue::Big(big) => {
                rebuild(Value::Big(&big), deadline, label, &mut |it| emit(Stored::Change(it)));
            }
        }
    }
}

/// Gives the changes that follow a collection's chunks.
fn complete(big: &Big, deadline: Option<UnixMillis>, emit: &mut dyn FnMut(Change<'_>)) {
    if let Big::Stream(stream) = big {
        stream.rebuild_the_rest(&mut |edit| emit(Change::Edit(Edit::Stream(edit))));
    }
    if deadline.is_some() {
        emit(Change::SetDeadline(deadline));
    }
}

/// Some entries of one stripe. Small ones are copied under the lock; the others are frozen views
/// and references to flash, encoded after it is released.
#[derive(Default)]
pub struct SnapshotSlice {
    encoded: Vec<u8>,
    frozen: Vec<Frozen>,
    /// How many elements of the last frozen value [`SnapshotSlice::pop_piece`] has given.
    popped: usize,
    /// Whether values are first given a copy on flash, where they can be. A step gives little or
    /// nothing while flash is busy.
    pub writes_back: bool,
}

impl SnapshotSlice {
    #[inline]
    pub(crate) fn add(
        &mut self,
        db: DbIndex,
        Entry { key, deadline, value }: Entry<'_>,
        label: Label,
        extent: Option<Extent>,
    ) {
        let value = match (value, extent) {
            (_, Some(extent)) => FrozenValue::OnFlash(value.kind(), extent),
            (Value::Big(big), None) => FrozenValue::Big(big.clone()),
            (_, None) => {
                return rebuild(value, deadline, label, &mut |change| {
                    Effect::Key(Place { db, key }, change).encode(&mut self.encoded);
                });
            }
        };
        self.frozen.push(Frozen { db, key: key.into(), deadline, label, value });
    }

    pub(crate) fn append(&mut self, mut other: SnapshotSlice) {
        self.encoded.append(&mut other.encoded);
        self.frozen.append(&mut other.frozen);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.encoded.len() >= SLICE_BYTES || self.frozen.len() >= SLICE_FROZEN
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.frozen.is_empty()
    }

    /// As [`SnapshotSlice::pop`], but a collection comes a chunk at a time, however big it is.
    pub(crate) fn pop_piece(&mut self, out: &mut Vec<u8>) -> Result<(), Damaged> {
        match self.frozen.last().filter(|_| self.encoded.is_empty()) {
            Some(Frozen { db, key, deadline, value: FrozenValue::Big(big), .. })
                if let Some(tree) = big.trees().next() =>
            {
                let place = Place { db: *db, key };
                if let Some(piece) = tree.piece_at(self.popped) {
                    self.popped += piece.len;
                    return expand(place, &Stored::Chunk { kind: big.kind(), tree: 0, piece }, out);
                }
                complete(big, *deadline, &mut |change| Effect::Key(place, change).encode(out));
            }
            _ => return self.pop().map(|effects| out.append(&mut effects.unwrap_or_default())),
        }
        self.popped = 0;
        self.frozen.pop();
        Ok(())
    }

    /// Takes out the effects of some whole keys, with at most one big value among them.
    pub fn pop(&mut self) -> Result<Option<Vec<u8>>, Damaged> {
        let mut result = Ok(());
        if self.encoded.is_empty() {
            let Some(frozen) = self.frozen.pop() else { return Ok(None) };
            frozen.take_apart(&mut |place, stored| {
                result = result.clone().and_then(|()| expand(place, &stored, &mut self.encoded));
            });
        }
        result.map(|()| Some(std::mem::take(&mut self.encoded)))
    }

    /// Empties the slice into blocks, which [`crate::Keyspace::load`] takes in the same order. They
    /// refer to what is on flash, and `pins` keeps that in its place.
    pub fn drain<E>(
        &mut self,
        pins: &mut Pins,
        block: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.drain_by(block, |place, stored, out| {
            stored.encode(place, pins, out);
            Ok(())
        })
    }

    /// Likewise, into blocks of effects alone.
    pub fn drain_whole<E: From<Damaged>>(
        &mut self,
        block: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.drain_by(block, |place, stored, out| Ok(expand(place, stored, out)?))
    }

    fn drain_by<E>(
        &mut self,
        mut block: impl FnMut(&[u8]) -> Result<(), E>,
        mut encode: impl FnMut(Place<'_>, &Stored<'_>, &mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut result, encoded) = (Ok(()), &mut self.encoded);
        for frozen in self.frozen.drain(..) {
            frozen.take_apart(&mut |place, stored| {
                if result.is_ok() {
                    result = encode(place, &stored, encoded);
                }
                if result.is_ok() && encoded.len() >= SLICE_BYTES {
                    result = block(encoded);
                    encoded.clear();
                }
            });
        }
        if result.is_ok() && !encoded.is_empty() {
            result = block(encoded);
        }
        encoded.clear();
        result
    }
}

fn expand(place: Place<'_>, stored: &Stored<'_>, out: &mut Vec<u8>) -> Result<(), Damaged> {
    stored.expand(place.key, &mut |change| Effect::Key(place, change).encode(out))
}
