//! What a table remembers of how its keys are used. It exists only while memory has a limit.

use std::collections::VecDeque;

use super::heap::{Handle, Heap};
use crate::KeyHash;
use crate::eviction::Ghosts;

const MOST_USES: u8 = 2;
/// In place of its uses: it was loaded from flash, and the use that it was loaded for is to come.
const AWAITED: u8 = 3;
const STAMPS: usize = 63;

/// A cell's byte: two bits of uses, and six of a stamp, which is zero once the key has settled.
///
/// A newcomer's stamp follows from its place in the queue. So the queue needs no update when a key
/// is deleted or moved: a later key in the same cell seldom has the stamp that the place asks for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Mark(u8);

impl Mark {
    pub fn uses(self) -> u8 {
        if self.is_awaited() { 0 } else { self.0 & 3 }
    }

    pub fn is_awaited(self) -> bool {
        self.0 & 3 == AWAITED
    }

    pub fn is_newcomer(self) -> bool {
        self.stamp() != 0
    }

    fn stamp(self) -> u8 {
        self.0 >> 2
    }
}

#[derive(Default)]
pub(super) struct Ranking {
    /// For each page, a mark for each cell. Where there are none, all are zero.
    marks: Vec<Box<[Mark]>>,
    mark_bytes: usize,
    newcomers: VecDeque<Handle>,
    /// How many have left that queue.
    dequeued: usize,
    pub ghosts: Ghosts,
    /// Victims that have come back since the last search, by what they were when they went.
    pub returns: [u32; 2],
}

impl Ranking {
    pub fn bytes(&self) -> usize {
        self.mark_bytes
            + size_of_val(&*self.marks)
            + self.newcomers.capacity() * size_of::<Handle>()
            + self.ghosts.bytes()
    }

    pub fn newcomers(&self) -> usize {
        self.newcomers.len()
    }

    #[inline]
    pub fn mark(&self, handle: Handle) -> Mark {
        let marks = self.marks.get(handle.page());
        marks.and_then(|marks| marks.get(handle.cell())).copied().unwrap_or_default()
    }

    #[inline]
    pub fn note_use(&mut self, handle: Handle, heap: &Heap) {
        let mark = self.mark(handle);
        if mark.0 & 3 != MOST_USES {
            self.set_mark(handle, Mark(mark.0 & !3 | (mark.0 & 3).wrapping_add(1) & 3), heap);
        }
    }

    /// Its next use does not count, or every key of a scan would seem to have been used twice.
    pub fn note_awaited(&mut self, handle: Handle, heap: &Heap) {
        self.set_mark(handle, Mark(self.mark(handle).0 | AWAITED), heap);
    }

    /// Most commands read a key before they change it, which must not count twice.
    #[inline]
    pub fn note_change(&mut self, handle: Handle, heap: &Heap) {
        if self.mark(handle).uses() == 0 {
            self.note_use(handle, heap);
        }
    }

    /// A key has come into memory, where the table now has `keys`. If it was lately a victim, it
    /// went too soon, and settles at once.
    pub fn note_arrival(&mut self, handle: Handle, hash: KeyHash, keys: usize, heap: &Heap) {
        match self.ghosts.take(hash) {
            Some(tenure) => {
                self.returns[tenure as usize] = self.returns[tenure as usize].saturating_add(1);
                self.set_mark(handle, Mark::default(), heap);
            }
            None => self.enqueue(handle, 0, keys, heap),
        }
    }

    /// Call it once the cell `old` has been freed.
    pub fn note_move(&mut self, old: Handle, new: Handle, keys: usize, heap: &Heap) {
        let mark = self.mark(old);
        self.note_departure(old, heap);
        match mark.is_newcomer() {
            true => self.enqueue(new, mark.uses(), keys, heap),
            false => self.set_mark(new, mark, heap),
        }
    }

    /// Call it once the cell has been freed.
    pub fn note_departure(&mut self, handle: Handle, heap: &Heap) {
        self.set_mark(handle, Mark::default(), heap);
        if heap.capacity(handle.page()) == 0
            && let Some(marks) = self.marks.get_mut(handle.page())
        {
            self.mark_bytes -= std::mem::take(marks).len();
        }
    }

    /// Takes one of a key's uses, and says whether it had one.
    pub fn spend_use(&mut self, handle: Handle, heap: &Heap) -> bool {
        let mark = self.mark(handle);
        let has_use = mark.uses() > 0;
        self.set_mark(handle, Mark(mark.0 - u8::from(has_use)), heap);
        has_use
    }

    /// Takes the first place out of the queue, and settles and gives the key that holds it, if any.
    pub fn dequeue(&mut self, heap: &Heap) -> Option<Handle> {
        let handle = self.newcomers.pop_front()?;
        let (mark, stamp) = (self.mark(handle), stamp_of(self.dequeued));
        self.dequeued += 1;
        if self.newcomers.capacity() > 2 * self.newcomers.len() + 16 {
            self.newcomers.shrink_to(self.newcomers.len() * 5 / 4);
        }
        (mark.stamp() == stamp).then(|| {
            self.set_mark(handle, Mark(mark.0 & 3), heap);
            handle
        })
    }

    fn enqueue(&mut self, handle: Handle, uses: u8, keys: usize, heap: &Heap) {
        // While nothing is evicted, the places of deleted keys would pile up.
        for _ in 0..(self.newcomers.len() + 1).saturating_sub(keys + keys / 8 + 4).min(2) {
            self.dequeue(heap);
        }
        let queued = self.newcomers.len();
        if queued == self.newcomers.capacity() {
            self.newcomers.reserve_exact(queued / 4 + 4);
        }
        self.newcomers.push_back(handle);
        self.set_mark(handle, Mark(stamp_of(self.dequeued + queued) << 2 | uses), heap);
    }

    #[inline]
    fn set_mark(&mut self, handle: Handle, mark: Mark, heap: &Heap) {
        match self.marks.get_mut(handle.page()).and_then(|marks| marks.get_mut(handle.cell())) {
            Some(place) => *place = mark,
            None if mark == Mark::default() => {}
            None => self.add_marks(handle.page(), heap)[handle.cell()] = mark,
        }
    }

    #[cold]
    fn add_marks(&mut self, page: usize, heap: &Heap) -> &mut [Mark] {
        if self.marks.len() <= page {
            self.marks.resize_with(page + 1, Box::default);
        }
        self.marks[page] = vec![Mark::default(); heap.capacity(page)].into();
        self.mark_bytes += self.marks[page].len();
        &mut self.marks[page]
    }
}

fn stamp_of(place: usize) -> u8 {
    (place % STAMPS) as u8 + 1
}
