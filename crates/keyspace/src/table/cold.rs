//! Moves a table's values to flash and back.

use flash::{Extent, NoRoom};

use super::cell::{Body, Form};
use super::heap::Handle;
use super::victims::Victim;
use super::{Detached, Entry, Held, Table};
use crate::codec::Malformed;
use crate::eviction::{Scope, Search};
use crate::tier::read_in_place;
use crate::value::{Draft, Piece, Sweep, Urge};
use crate::{Big, Edit, Key, Kind, SnapshotSlice, Value};

/// How far a sweep has come in a table. The table may change under it, which only makes it pass
/// over some entries or meet them twice.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    page: usize,
    cell: usize,
    /// A tree's number and a rank, within a collection.
    within: (usize, usize),
}

impl Table {
    pub fn dirty_chunk_bytes(&self) -> usize {
        self.heap.tally.dirty_chunk_bytes
    }

    /// The memory of the values that could spill whole.
    pub fn spillable_bytes(&self) -> usize {
        self.heap.tally.spillable_bytes
    }

    /// The next victim of `search` that can spill whole, and whether it is on flash already.
    pub fn next_to_spill(&mut self, search: &mut Search) -> Option<(Victim, Entry<'_>, bool)> {
        let (least_bytes, takes_dirty) =
            (self.heap.tier.as_ref()?.least_bytes, search.scope != Scope::Clean);
        let victim = self.next_victim(search, |heap, handle| {
            let is_long = match heap.entry(handle).value {
                Value::Packed(_, bytes) => bytes.len() >= least_bytes,
                Value::Big(big) => big.kind() == Kind::String,
                Value::Cold(_) => return false,
            };
            heap.cell(handle).extent.is_some() || (is_long && takes_dirty)
        })?;
        Some((
            victim,
            self.heap.entry(victim.handle),
            self.heap.cell(victim.handle).extent.is_some(),
        ))
    }

    pub fn spill(&mut self, victim: Victim, sweep: &mut Sweep<'_>) {
        self.move_out(victim.handle, false, sweep);
    }

    /// Where the value of `key` is, if it is cold.
    #[inline]
    pub fn cold_extent(&self, key: Key<'_>) -> Option<Extent> {
        let handle = self.index.find(key, &self.heap)?;
        (self.heap.cell(handle).form() == Form::Cold).then(|| self.heap.extent(handle))?
    }

    /// Puts what was read from `extent` in memory, if that is still where the value of `key` is.
    pub fn install(&mut self, key: Key<'_>, extent: &Extent, bytes: Vec<u8>) {
        let Some(handle) = self.index.find(key, &self.heap) else { return };
        self.before_change(handle);
        let cell = self.heap.cell(handle);
        if let Body::Cold(kind) = cell.body
            && cell.extent == Some(extent.id())
        {
            // An earlier run may have spilled shorter values than this one looks for.
            let is_long = self.heap.tier.as_ref().is_some_and(|it| bytes.len() >= it.least_bytes);
            let (held, extent) =
                (Held::Draft(Draft::from_flat(kind, bytes)), is_long.then(|| extent.clone()));
            let detached = Detached { held, extent, ..self.detach(handle) };
            let handle = self.store_detached(key, Some(handle), detached);
            self.ranking.iter_mut().for_each(|it| it.note_awaited(handle, &self.heap));
        }
    }

    /// What `edit` makes of the value of `key`, if that takes reading from flash. The reading may
    /// be interrupted, so the stored value is left alone until [`Table::put_edited`].
    pub fn try_edit(&self, key: Key<'_>, edit: &Edit<'_>) -> Option<Draft> {
        self.edited_copy(self.index.find(key, &self.heap), edit)
    }

    pub fn put_edited(&mut self, key: Key<'_>, edited: Draft) -> bool {
        let old = self.open(key);
        self.store_copy(key, old, edited)
    }

    pub(super) fn store_copy(&mut self, key: Key<'_>, old: Option<Handle>, edited: Draft) -> bool {
        // The original is no litter: the copy has all of it but what the edit passed through.
        drop(old.and_then(|handle| self.heap.take_big(handle)));
        self.store_edited(key, old, edited)
    }

    #[inline]
    pub(super) fn edited_copy(&self, handle: Option<Handle>, edit: &Edit<'_>) -> Option<Draft> {
        let handle = handle.filter(|_| self.heap.tier.is_some())?;
        let entry = self.heap.entry(handle);
        let mut draft = match entry.value {
            Value::Big(big) if big.has_spilled() => Draft::Big(big.clone()),
            Value::Cold(kind) => {
                Draft::from_flat(kind, read_in_place(&self.heap.extent(handle)?, Some(entry.key)))
            }
            _ => return None,
        };
        edit.apply(&mut draft, &self.index.seed());
        Some(draft)
    }

    /// Adds a chunk of a checkpoint to one of the trees of the collection at `key`.
    pub fn push_piece(
        &mut self,
        key: Key<'_>,
        kind: Kind,
        tree: usize,
        piece: Piece<'_>,
    ) -> Result<(), Malformed> {
        let old = self.open(key);
        let mut big = match old.map(|handle| self.heap.entry(handle).value) {
            None => Big::empty(kind, &self.index.seed()),
            Some(Value::Big(big)) if big.kind() == kind && tree < big.trees().count() => {
                old.and_then(|handle| self.heap.take_big(handle))
            }
            Some(_) => None,
        }
        .ok_or(Malformed)?;
        big.tree_mut(tree).ok_or(Malformed)?.push_piece(piece, self.heap.tier.as_ref());
        self.store_edited(key, old, Draft::Big(big));
        Ok(())
    }

    /// Gives a copy on flash to some of the values that a snapshot needs, so that it can refer to
    /// them. True once that is over.
    pub(super) fn write_back_step(&mut self, slice: &mut SnapshotSlice) -> bool {
        let position = self.walk.as_ref().and_then(|walk| walk.write_back);
        let (Some(mut position), Some(tier)) = (position, self.heap.tier.clone()) else {
            return true;
        };
        let is_over = self.sweep(&mut position, &mut Sweep::new(&tier, Urge::WriteBack));
        if let Some(walk) = &mut self.walk {
            walk.write_back = (!is_over).then_some(position);
            walk.give_handed(slice);
        }
        is_over
    }

    /// Goes on with a sweep, and says whether it came to the table's end.
    pub fn sweep(&mut self, hand: &mut Position, sweep: &mut Sweep<'_>) -> bool {
        let is_for_all = sweep.urge == Urge::WriteBack;
        if !is_for_all && !self.heap.tally.has_chunks() {
            return true;
        }
        while hand.page < self.heap.page_limit() {
            let form = self.heap.form_of(hand.page);
            let is_wanted =
                form == Form::Big || (is_for_all && self.heap.may_have_spillable(hand.page));
            let (first, page) = (hand.cell, is_wanted.then_some(hand.page));
            let handles = page.map(|page| self.heap.handles(page)).into_iter().flatten();
            for handle in handles.filter(|handle| handle.cell() >= first) {
                if std::mem::replace(&mut hand.cell, handle.cell()) != handle.cell() {
                    hand.within = (0, 0);
                }
                if sweep.effort == 0 || !self.sweep_entry(handle, &mut hand.within, sweep) {
                    return false;
                }
            }
            *hand = Position { page: hand.page + 1, ..Position::default() };
        }
        true
    }

    /// False if it has to come back to this entry.
    fn sweep_entry(
        &mut self,
        handle: Handle,
        within: &mut (usize, usize),
        sweep: &mut Sweep<'_>,
    ) -> bool {
        sweep.effort -= 1;
        if sweep.urge == Urge::WriteBack && !self.walk.as_ref().is_some_and(|it| it.needs(handle)) {
            return true;
        }
        if let Some(bytes) = self.heap.entry(handle).value.flat() {
            let is_due =
                bytes.len() >= sweep.tier.least_bytes && self.heap.cell(handle).extent.is_none();
            if sweep.urge == Urge::WriteBack && is_due {
                self.move_out(handle, true, sweep);
            }
            return sweep.refusal != Some(NoRoom::Busy);
        }
        let mut big = self.heap.take_big(handle).expect("what is not flat is big");
        let rest = big.sweep(*within, sweep);
        self.heap.put_big(handle, big);
        *within = rest.unwrap_or_default();
        rest.is_none()
    }

    /// Gives a flat value a copy on flash, if there is room, and then unless it `stays` drops it
    /// from memory.
    fn move_out(&mut self, handle: Handle, stays: bool, sweep: &mut Sweep<'_>) {
        let entry = self.heap.entry(handle);
        let bytes = entry.value.flat().expect("the caller checked");
        let Some(extent) = self.heap.extent(handle).or_else(|| sweep.put(bytes)) else { return };
        let (kind, name) = (entry.value.kind(), entry.key.to_vec());
        sweep.freed_bytes += if stays { 0 } else { bytes.len() };
        self.listings.iter_mut().for_each(|listing| listing.before_change(handle, &self.heap));
        // A snapshot that still needs the entry gets it afterwards, as a reference.
        let is_needed = self.walk.as_mut().is_some_and(|walk| walk.settle(handle));
        let mut detached = Detached { extent: Some(extent), ..self.detach(handle) };
        if !stays
            && let Held::Draft(Draft::Packed(_, lent)) =
                std::mem::replace(&mut detached.held, Held::Cold(kind))
        {
            self.spare = lent;
        }
        let handle = self.store_detached(self.index.seed().key(&name), Some(handle), detached);
        if let Some(walk) = self.walk.as_mut().filter(|_| is_needed) {
            walk.hand_over(handle, &self.heap);
        }
    }

    /// Visits every entry, reading cold values without loading them.
    pub fn visit_whole(&self, mut visit: impl FnMut(Entry<'_>)) {
        for handle in (0..self.heap.page_limit()).flat_map(|page| self.heap.handles(page)) {
            let entry = self.heap.entry(handle);
            match (entry.value, self.heap.extent(handle)) {
                (Value::Cold(kind), Some(extent)) => {
                    let draft = Draft::from_flat(kind, read_in_place(&extent, Some(entry.key)));
                    visit(Entry { value: draft.value(), ..entry });
                }
                _ => visit(entry),
            }
        }
    }
}
