//! A piece of a snapshot, on its way from the keyspace to a checkpoint.

use crate::{Big, Change, DbIndex, Effect, Entry, Kind, Label, Place, UnixMillis, Value};

/// How much a step gathers while it holds a lock, and about how big the blocks are.
const SLICE_BYTES: usize = 64 << 10;
const SLICE_BIGS: usize = 256;

struct Frozen {
    db: DbIndex,
    key: Box<[u8]>,
    deadline: Option<UnixMillis>,
    label: Label,
    big: Big,
}

/// Some entries of one stripe. Small ones are copied under the lock; big ones are frozen views,
/// encoded after it is released.
#[derive(Default)]
pub struct SnapshotSlice {
    encoded: Vec<u8>,
    frozen: Vec<Frozen>,
}

impl SnapshotSlice {
    #[inline]
    pub(crate) fn add(
        &mut self,
        db: DbIndex,
        Entry { key, deadline, value }: Entry<'_>,
        label: Label,
    ) {
        match value {
            Value::Big(big) => {
                self.frozen.push(Frozen { db, key: key.into(), deadline, label, big: big.clone() });
            }
            Value::Packed(..) => rebuild(value, deadline, label, &mut |change| {
                Effect::Key(Place { db, key }, change).encode(&mut self.encoded);
            }),
        }
    }

    pub(crate) fn append(&mut self, mut other: SnapshotSlice) {
        self.encoded.append(&mut other.encoded);
        self.frozen.append(&mut other.frozen);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.encoded.len() >= SLICE_BYTES || self.frozen.len() >= SLICE_BIGS
    }

    /// Takes out the effects of some whole keys, with at most one big value among them.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        if self.encoded.is_empty() {
            let Frozen { db, key, deadline, label, big } = self.frozen.pop()?;
            rebuild(Value::Big(&big), deadline, label, &mut |change| {
                Effect::Key(Place { db, key: &key }, change).encode(&mut self.encoded);
            });
        }
        Some(std::mem::take(&mut self.encoded))
    }

    /// Empties the slice into blocks of whole effects, which [`crate::Keyspace::load`] takes in
    /// the same order.
    pub fn drain<E>(&mut self, mut block: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut result = Ok(());
        let mut flush = |encoded: &mut Vec<u8>| {
            if result.is_ok() && !encoded.is_empty() {
                result = block(encoded);
            }
            encoded.clear();
        };
        for Frozen { db, key, deadline, label, big } in self.frozen.drain(..) {
            rebuild(Value::Big(&big), deadline, label, &mut |change| {
                Effect::Key(Place { db, key: &key }, change).encode(&mut self.encoded);
                if self.encoded.len() >= SLICE_BYTES {
                    flush(&mut self.encoded);
                }
            });
        }
        flush(&mut self.encoded);
        result
    }
}

#[inline]
fn rebuild(
    value: Value<'_>,
    deadline: Option<UnixMillis>,
    label: Label,
    emit: &mut impl FnMut(Change<'_>),
) {
    match value {
        _ if label == Label::default() => value.rebuild(deadline, emit),
        Value::Packed(Kind::String, value) => emit(Change::PutLabelled { value, deadline, label }),
        _ => {
            value.rebuild(deadline, emit);
            emit(Change::SetLabel(label));
        }
    }
}
