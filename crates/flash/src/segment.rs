//! What is known of one segment, and the set of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hashbrown::HashTable;
use storage::Handle;

use crate::ExtentId;
use crate::buffer::Buffer;

/// A segment's number in memory, which is shorter than its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Sound,
    /// The cleaner is to rescue what it can.
    Damaged,
    /// Only damaged records are still live in it.
    Abandoned,
}

#[derive(Default)]
pub struct Segment {
    pub id: u64,
    /// Absent until the first write. Each read under way holds a reference.
    pub file: Option<Arc<Handle>>,
    /// Its size once the buffers are written.
    pub bytes: u64,
    pub live_bytes: u64,
    /// What a copy would need as well, and so is no garbage. Unknown for an attached segment.
    pub padding_bytes: u64,
    pub pins: u32,
    /// Whether all of it is in the file, which changes no more.
    pub is_finished: bool,
    /// It came from a peer and nothing has been adopted from it, so it is not counted as used.
    pub is_guest: bool,
    pub health: Health,
    /// The buffer being filled, and those that wait for the writer.
    pub filling: Option<Buffer>,
    pub waiting: VecDeque<Arc<Buffer>>,
    /// Every extent that is here, and some that were.
    pub ids: Vec<ExtentId>,
    /// Likewise, by offset, while a checkpoint is being loaded.
    pub adopted: HashTable<ExtentId>,
}

impl Segment {
    pub fn garbage_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.live_bytes + self.padding_bytes)
    }

    pub fn is_dead(&self) -> bool {
        self.is_finished && self.live_bytes == 0
    }

    pub fn is_removable(&self) -> bool {
        let is_unread = self.file.as_ref().is_none_or(|file| Arc::strong_count(file) == 1);
        self.is_dead() && self.pins == 0 && is_unread
    }

    pub fn list_bytes(&self) -> usize {
        self.ids.capacity() * size_of::<ExtentId>() + self.adopted.allocation_size()
    }

    pub fn end_adoption(&mut self) {
        self.ids.reserve_exact(self.adopted.len());
        self.ids.extend(std::mem::take(&mut self.adopted));
    }
}

#[derive(Default)]
pub struct Segments {
    slots: Vec<Option<Segment>>,
    by_id: BTreeMap<u64, Slot>,
}

impl Segments {
    pub fn insert(&mut self, segment: Segment) -> Slot {
        let index = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.by_id.insert(segment.id, Slot(index as u32));
        self.slots[index] = Some(segment);
        Slot(index as u32)
    }

    pub fn remove(&mut self, slot: Slot) -> Segment {
        let segment = self.slots[slot.0 as usize].take().expect("a slot in use has a segment");
        self.by_id.remove(&segment.id);
        segment
    }

    pub fn find(&self, id: u64) -> Option<Slot> {
        self.by_id.get(&id).copied()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Segment)> {
        (0..).zip(&self.slots).filter_map(|(index, it)| Some((Slot(index), it.as_ref()?)))
    }
}

impl Index<Slot> for Segments {
    type Output = Segment;

    fn index(&self, slot: Slot) -> &Segment {
        self.slots[slot.0 as usize].as_ref().expect("a slot in use has a segment")
    }
}

impl IndexMut<Slot> for Segments {
    fn index_mut(&mut self, slot: Slot) -> &mut Segment {
        self.slots[slot.0 as usize].as_mut().expect("a slot in use has a segment")
    }
}
