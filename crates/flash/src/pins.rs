//! How checkpoints refer to segments, and how a load takes them up again.

use std::collections::BTreeSet;
use std::sync::Arc;

use storage::{Attachment, Result};

use crate::ledger::Ledger;
use crate::segment::{Health, Slot};
use crate::table::Place;
use crate::{Address, Extent, Flash};

/// Keeps segments on disk until it is dropped.
#[derive(Default)]
pub struct Pins {
    flash: Option<Arc<Flash>>,
    ids: BTreeSet<u64>,
}

impl Pins {
    /// The address holds for as long as these pins do, and is durable after [`Flash::sync`].
    pub fn address_of(&mut self, extent: &Extent) -> Address {
        let flash = extent.flash();
        let mut ledger = flash.ledger.lock();
        let Place { slot, offset, bytes } = ledger.table.row(extent.id()).place;
        self.add(flash, &mut ledger, slot);
        Address { segment: ledger.segments[slot].id, offset, bytes }
    }

    /// In the order of their ids. Their sizes are final after [`Flash::sync`].
    pub fn segments(&self) -> Vec<Attachment> {
        let Some(flash) = &self.flash else { return Vec::new() };
        let ledger = flash.ledger.lock();
        let describe = |&id| Attachment { id, bytes: ledger.segments[pinned(&ledger, id)].bytes };
        self.ids.iter().map(describe).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Whether it is worth writing about `cost_bytes` to replace the checkpoint that holds these
    /// pins, for the segments that nothing else needs.
    pub fn are_worth_replacing(&self, cost_bytes: u64) -> bool {
        let Some(flash) = &self.flash else { return false };
        let ledger = flash.ledger.lock();
        let segments = self.ids.iter().map(|&id| &ledger.segments[pinned(&ledger, id)]);
        let dead = segments.filter(|it| it.is_dead());
        // A damaged one would keep the checkpoint from being sent.
        dead.clone().any(|it| it.health != Health::Sound)
            || dead.map(|it| it.bytes).sum::<u64>() > ledger.tolerated_pinned_bytes(cost_bytes)
    }

    pub(crate) fn add(&mut self, flash: &Arc<Flash>, ledger: &mut Ledger, slot: Slot) {
        assert!(Arc::ptr_eq(self.flash.get_or_insert_with(|| flash.clone()), flash), "two stores");
        let segment = &mut ledger.segments[slot];
        segment.pins += u32::from(self.ids.insert(segment.id));
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let Some(flash) = &self.flash else { return };
        flash.change(|ledger| {
            for &id in &self.ids {
                let slot = pinned(ledger, id);
                ledger.segments[slot].pins -= 1;
            }
            ledger.should_wake = true;
        });
    }
}

fn pinned(ledger: &Ledger, id: u64) -> Slot {
    ledger.segments.find(id).expect("a pinned segment stays")
}

impl Flash {
    /// Pins the segments that a checkpoint lists. One that is missing or cut short is damage.
    pub fn attach(self: &Arc<Self>, segments: &[Attachment]) -> Result<Pins> {
        let mut pins = Pins::default();
        for &Attachment { id, bytes } in segments {
            let found_bytes = self.with_segment(id, |ledger, slot| {
                pins.add(self, ledger, slot);
                ledger.segments[slot].bytes
            })?;
            if found_bytes != bytes {
                let problem = "the file's size is not what the checkpoint says";
                return Err(self.note_damage(id, found_bytes.min(bytes), problem).into());
            }
        }
        Ok(pins)
    }

    /// Refers to a record that a checkpoint names, and reads nothing. Until
    /// [`Flash::end_adoption`], the same address gives the same extent.
    pub fn adopt(self: &Arc<Self>, address: Address) -> Result<Extent> {
        let Address { segment, offset, bytes } = address;
        let id = self.with_segment(segment, |ledger, slot| {
            let end = u64::from(offset) + u64::from(bytes);
            let is_within = bytes > 0 && end <= ledger.segments[slot].bytes;
            is_within.then(|| ledger.adopt(Place { slot, offset, bytes }))
        })?;
        let beyond = || self.note_damage(segment, offset.into(), "the file is cut short");
        Ok(Extent::new(self.clone(), id.ok_or_else(beyond)?))
    }

    /// Holds the cleaner off, which would take what has yet to be adopted for garbage.
    pub fn begin_adoption(&self) {
        self.ledger.lock().pressure.is_adopting = true;
    }

    /// Frees the memory that served to recognise addresses.
    pub fn end_adoption(&self) {
        let ids = Vec::from_iter(self.ledger.lock().segments.iter().map(|(_, it)| it.id));
        for id in ids {
            self.change(|ledger| {
                if let Some(slot) = ledger.segments.find(id) {
                    ledger.edit_lists(slot, |segment, _| segment.end_adoption());
                }
            });
        }
        self.change(|ledger| (ledger.pressure.is_adopting, ledger.should_wake) = (false, true));
    }

    /// Removes the files of segments that this store does not know. For a start, once the
    /// checkpoint is attached.
    pub fn remove_leftovers(&self) -> Result<()> {
        let _files = self.writer.lock();
        let mut ids = self.files.ids()?;
        ids.retain(|&id| self.ledger.lock().segments.find(id).is_none());
        if !ids.is_empty() {
            // After a kill, a power loss could still bring back the checkpoint before.
            self.files.sync()?;
        }
        ids.into_iter().try_for_each(|id| self.files.remove(id))
    }

    /// Opens the segment's file first, if need be.
    fn with_segment<T>(&self, id: u64, mut work: impl FnMut(&mut Ledger, Slot) -> T) -> Result<T> {
        let known = self.change(|ledger| ledger.segments.find(id).map(|slot| work(ledger, slot)));
        if let Some(result) = known {
            return Ok(result);
        }
        let _files = self.writer.lock();
        let file = self.files.open(id)?;
        let bytes = file.size_bytes()?;
        Ok(self.change(|ledger| {
            let slot = ledger.enrol(id, bytes, file, false);
            work(ledger, slot)
        }))
    }
}
