//! Moves the live records out of a segment that is much garbage, a buffer's worth at a time.

use std::sync::Arc;

use storage::Handle;

use crate::ledger::Stream;
use crate::reading::Window;
use crate::record::Record;
use crate::segment::{Health, Slot};
use crate::table::Place;
use crate::{Address, ExtentId, Flash};

/// How many ids are looked up under one taking of the lock.
const BATCH_IDS: usize = 512;

/// The cleaning of one segment. Its hold on the file keeps the slot from being reused.
pub(crate) struct Pass {
    slot: Slot,
    segment: u64,
    file: Arc<Handle>,
    /// What was live at the beginning and has yet to be moved, the highest offset first.
    left: Vec<(ExtentId, Place)>,
    /// How far the pass has come.
    offset: u64,
    damaged_bytes: u64,
}

impl Flash {
    /// Does one step of cleaning, and says whether there was any to do. Call [`Flash::write`]
    /// between steps.
    pub fn clean(&self) -> bool {
        let mut current = self.pass.lock();
        let ledger = self.ledger.lock();
        if ledger.pressure.is_blocked {
            return false;
        }
        // Twice what stops puts, so that they cannot starve the cleaner.
        if ledger.backlog_bytes >= 2 * self.options.backlog_bytes() {
            return true;
        }
        drop(ledger);
        let Some(mut pass) = current.take().or_else(|| self.begin_pass()) else { return false };
        self.advance(&mut pass);
        if pass.left.is_empty() {
            self.end_pass(pass);
        } else {
            *current = Some(pass);
        }
        true
    }

    fn begin_pass(&self) -> Option<Pass> {
        let mut pass = self.change(|ledger| {
            let victim = ledger.choose_victim();
            ledger.pressure.is_cleaning = victim.is_some();
            let Some(slot) = victim else {
                ledger.pressure.debt_bytes = 0;
                // A segment that is being filled cannot be cleaned or removed.
                let least_bytes = self.options.buffer_bytes() as u64;
                ledger.seal_if(|head| head.garbage_bytes() > least_bytes.max(3 * head.live_bytes));
                let is_freeing = ledger.segments.iter().any(|(_, it)| it.is_dead());
                ledger.pressure.is_stuck |=
                    ledger.is_short() && !is_freeing && ledger.jobs.is_empty();
                return None;
            };
            ledger.edit_lists(slot, |segment, _| segment.end_adoption());
            let segment = &ledger.segments[slot];
            let file = segment.file.clone().expect("a finished segment has a file");
            let left = Vec::new();
            Some(Pass { slot, segment: segment.id, file, left, offset: 0, damaged_bytes: 0 })
        })?;
        for first in (0..).step_by(BATCH_IDS) {
            let ledger = self.ledger.lock();
            let Some(ids) = ledger.segments[pass.slot].ids.get(first..) else { break };
            let found =
                ids.iter().take(BATCH_IDS).filter_map(|&id| Some((id, ledger.table.find(id)?)));
            pass.left.extend(found.filter(|(_, place)| place.slot == pass.slot));
        }
        pass.left.sort_unstable_by_key(|&(id, place)| std::cmp::Reverse((place.offset, id.0)));
        pass.left.dedup();
        Some(pass)
    }

    fn advance(&self, pass: &mut Pass) {
        let Some(&(_, first)) = pass.left.last() else { return };
        let end = |place: &Place| u64::from(place.offset) + u64::from(place.bytes);
        let reach = end(&first).max(u64::from(first.offset) + self.options.buffer_bytes() as u64);
        let count = pass.left.iter().rev().take_while(|(_, place)| end(place) <= reach).count();
        let batch = pass.left.split_off(pass.left.len() - count);
        let batch_end = batch.iter().map(|(_, place)| end(place)).fold(0, u64::max);
        let read = |offset: u32, bytes: u32| {
            let address = Address { segment: pass.segment, offset, bytes };
            let mut window = Window::new(pass.file.clone(), address);
            window.fill();
            window
        };
        let window = read(first.offset, (batch_end - u64::from(first.offset)) as u32);
        let mut moved_bytes = 0;
        for &(id, place) in batch.iter().rev() {
            let moved = match window.bytes() {
                Ok(bytes) => {
                    let bytes = &bytes[(place.offset - first.offset) as usize..];
                    self.move_record(id, place, pass.segment, Ok(&bytes[..place.bytes as usize]))
                }
                // One bad sector must not condemn its neighbours.
                Err(_) => {
                    let alone = read(place.offset, place.bytes);
                    self.move_record(id, place, pass.segment, alone.bytes())
                }
            };
            match moved {
                Ok(bytes) => moved_bytes += bytes,
                Err(problem) => {
                    self.note_damage(pass.segment, place.offset.into(), problem);
                    pass.damaged_bytes += u64::from(place.bytes);
                }
            }
        }
        self.pay(batch_end.saturating_sub(pass.offset + moved_bytes));
        pass.offset = batch_end;
    }

    /// Gives the bytes moved: none if the extent has ended meanwhile.
    fn move_record(
        &self,
        id: ExtentId,
        from: Place,
        segment: u64,
        bytes: Result<&[u8], &'static str>,
    ) -> Result<u64, &'static str> {
        let record = bytes.and_then(|bytes| Record::parse(bytes, segment, from.offset));
        let own = record.as_ref().ok().and_then(|record| self.own_buffer(record));
        self.change(|ledger| {
            if ledger.table.find(id) != Some(from) {
                return Ok(0);
            }
            let to = ledger.append(Stream::Moved, &record?, own);
            ledger.relocate(id, to);
            ledger.stats.moved_bytes += u64::from(to.bytes);
            Ok(to.bytes.into())
        })
    }

    fn end_pass(&self, pass: Pass) {
        let bytes = self.change(|ledger| {
            ledger.edit_lists(pass.slot, |segment, _| match segment.live_bytes {
                0 => segment.ids = Vec::new(),
                // Unless a sound copy has replaced the file.
                live if live <= pass.damaged_bytes
                    && segment.file.as_ref().is_some_and(|file| Arc::ptr_eq(file, &pass.file)) =>
                {
                    segment.health = Health::Abandoned
                }
                _ => {}
            });
            ledger.segments[pass.slot].bytes
        });
        self.pay(bytes.saturating_sub(pass.offset));
    }

    /// Lets puts add as much as the cleaner has found to be garbage.
    fn pay(&self, garbage_bytes: u64) {
        self.change(|ledger| {
            ledger.pressure.debt_bytes = ledger.pressure.debt_bytes.saturating_sub(garbage_bytes)
        });
    }
}
