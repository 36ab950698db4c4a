//! Takes values out of their cells and puts them back, keeping the index and all counts in step.

use flash::Extent;
use triomphe::Arc;

use super::cell::{Body, Cell, Form};
use super::heap::Handle;
use super::{Detached, Held, SlotCount, Table};
use crate::label::PackedLabel;
use crate::value::{Draft, MAX_PACKED_BYTES};
use crate::{Big, Edit, Key, KeyHash, Kind, Label, UnixMillis, Value};

impl Table {
    /// Takes an entry's value out. The caller stores it again or removes the entry.
    pub(super) fn detach(&mut self, handle: Handle) -> Detached {
        let held = self.take_value(handle);
        let Cell { deadline, label, .. } = self.heap.cell(handle);
        Detached { held, deadline, label: Label::unpack(label), extent: self.heap.extent(handle) }
    }

    #[inline]
    fn take_value(&mut self, handle: Handle) -> Held {
        match self.heap.cell(handle).body {
            Body::Packed(kind, bytes) => {
                let mut packed = std::mem::take(&mut self.spare);
                bytes.clone_into(&mut packed);
                Held::Draft(Draft::Packed(kind, packed))
            }
            Body::Big => Held::Draft(Draft::Big(
                self.heap.take_big(handle).expect("a big value is beside its cell"),
            )),
            Body::Cold(kind) => Held::Cold(kind),
        }
    }

    pub(super) fn edit_at(&mut self, key: Key<'_>, old: Option<Handle>, edit: &Edit<'_>) -> bool {
        if let Some(edited) = self.edited_copy(old, edit) {
            return self.store_copy(key, old, edited);
        }
        let mut draft = match old.map(|handle| self.take_value(handle)) {
            Some(Held::Draft(draft)) => draft,
            Some(Held::Cold(_)) => unreachable!("a cold value is edited as a copy"),
            None => {
                self.spare.clear();
                Draft::Packed(edit.kind(), std::mem::take(&mut self.spare))
            }
        };
        edit.apply(&mut draft, &self.index.seed());
        self.store_edited(key, old, draft)
    }

    /// Says whether the edit emptied a collection, and so deleted its key.
    #[inline]
    pub(super) fn store_edited(&mut self, key: Key<'_>, old: Option<Handle>, draft: Draft) -> bool {
        if draft.is_emptied() {
            if let Draft::Packed(_, lent) = draft {
                self.spare = lent;
            }
            return old.map(|handle| self.remove(key.hash, handle)).is_some();
        }
        let cell = old.map(|handle| self.heap.cell(handle));
        let stays = cell.is_some_and(|it| {
            matches!(it, Cell { body: Body::Big, label: None, extent: None, .. })
        });
        match (old, draft) {
            (Some(handle), Draft::Big(big)) if stays => self.put_big(handle, big),
            (_, draft) => {
                let label = Label::unpack(cell.and_then(|cell| cell.label)).outdated();
                let deadline = cell.and_then(|cell| cell.deadline);
                let held = Held::Draft(draft);
                self.store_detached(key, old, Detached { held, deadline, label, extent: None });
            }
        }
        false
    }

    #[inline]
    pub(super) fn store_detached(
        &mut self,
        key: Key<'_>,
        old: Option<Handle>,
        detached: Detached,
    ) -> Handle {
        let (label, extent) = (detached.label.pack(), detached.extent.as_ref().map(Extent::id));
        let (deadline, label) = (detached.deadline, label.as_ref());
        let cell = Cell { key: key.bytes, deadline, body: Body::Big, label, extent };
        match detached.held {
            Held::Draft(Draft::Packed(kind, bytes)) => {
                let cell = Cell { body: Body::Packed(kind, &bytes), ..cell };
                let handle = self.store(key.hash, old, &cell, None);
                self.spare = bytes;
                handle
            }
            Held::Draft(Draft::Big(big)) => self.store(key.hash, old, &cell, Some(big)),
            Held::Cold(kind) => {
                self.store(key.hash, old, &Cell { body: Body::Cold(kind), ..cell }, None)
            }
        }
    }

    #[inline(always)]
    pub(super) fn store_string(
        &mut self,
        key: Key<'_>,
        old: Option<Handle>,
        deadline: Option<UnixMillis>,
        label: Option<&PackedLabel>,
        value: &[u8],
    ) {
        let cell = |body| Cell { key: key.bytes, deadline, body, label, extent: None };
        match value.len() <= MAX_PACKED_BYTES {
            true => self.store(key.hash, old, &cell(Body::Packed(Kind::String, value)), None),
            false => {
                let big = Big::String(Arc::new(value.to_vec()));
                self.store(key.hash, old, &cell(Body::Big), Some(big))
            }
        };
    }

    /// Stores a cell, with its value if that is `big`, in the place of the entry `old`.
    #[inline]
    fn store(
        &mut self,
        hash: KeyHash,
        old: Option<Handle>,
        cell: &Cell<'_>,
        big: Option<Big>,
    ) -> Handle {
        self.count_deadline(hash, old.and_then(|old| self.heap.cell(old).deadline), cell.deadline);
        let handle = match old {
            Some(old) if self.heap.fits(old, cell) => {
                self.heap.vacate(old);
                old
            }
            _ => self.place(hash, old, cell),
        };
        self.fill(handle, cell, big);
        handle
    }

    /// Gives a key a new cell, and frees its `old` one.
    pub(super) fn place(&mut self, hash: KeyHash, old: Option<Handle>, cell: &Cell<'_>) -> Handle {
        let new = self.heap.allocate(cell);
        let is_cold = |handle: Handle| {
            self.heap.tier.is_some() && self.heap.form_of(handle.page()) == Form::Cold
        };
        let (was_cold, is_cold) = (old.is_some_and(is_cold), is_cold(new));
        if let Some(walk) = &mut self.walk {
            walk.settle(new);
        }
        self.listings.iter_mut().for_each(|listing| _ = listing.settle(new));
        if let Some(old) = old {
            self.index.replace(hash, old, new);
            self.heap.free(old);
        } else {
            self.index.insert(hash, new, &self.heap);
            self.len += 1;
            self.slot_count(hash).into_iter().for_each(|count| count.keys += 1);
        }
        // Only what is in memory is ranked.
        let departed = old.filter(|_| was_cold || is_cold);
        departed.into_iter().for_each(|old| self.note_departure(old));
        if !is_cold {
            self.note_placed(hash, old.filter(|_| !was_cold), new);
        }
        new
    }

    #[inline]
    pub(super) fn fill(&mut self, handle: Handle, cell: &Cell<'_>, big: Option<Big>) {
        self.heap.write(handle, cell);
        if let Some(big) = big {
            self.put_big(handle, big);
        }
        if let Some(deadline) = cell.deadline {
            self.deadlines.note(handle.page(), deadline);
        }
    }

    #[inline]
    fn put_big(&mut self, handle: Handle, big: Big) {
        if let Some(deadline) = Value::Big(&big).first_field_deadline() {
            self.deadlines.note(handle.page(), deadline);
        }
        self.heap.put_big(handle, big);
    }

    pub(super) fn remove(&mut self, hash: KeyHash, handle: Handle) {
        self.count_deadline(hash, self.heap.cell(handle).deadline, None);
        self.index.remove(hash, handle, &self.heap);
        self.heap.free(handle);
        self.note_departure(handle);
        self.len -= 1;
        self.slot_count(hash).into_iter().for_each(|count| count.keys -= 1);
    }

    #[inline]
    fn slot_count(&mut self, hash: KeyHash) -> Option<&mut SlotCount> {
        self.slots.as_mut().map(|slots| &mut slots[hash.slot().rank_in_stripe()])
    }

    #[inline]
    fn count_deadline(&mut self, hash: KeyHash, old: Option<UnixMillis>, new: Option<UnixMillis>) {
        if let Some(old) = old {
            self.with_deadline -= 1;
            self.slot_count(hash).into_iter().for_each(|count| count.with_deadline -= 1);
            self.deadline_sum -= u128::from(old.0);
        }
        if let Some(new) = new {
            self.with_deadline += 1;
            self.slot_count(hash).into_iter().for_each(|count| count.with_deadline += 1);
            self.deadline_sum += u128::from(new.0);
        }
    }
}
