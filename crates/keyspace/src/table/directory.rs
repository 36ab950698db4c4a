//! Which segment of an index holds a position.

use crate::key::SLOT_POSITION_BITS;

/// Stands for a slot that has several segments.
const DIVIDED: u32 = u32::MAX;

/// A segment's number for each value of a position's top `depth` bits.
#[derive(Clone, Default)]
struct Level {
    numbers: Vec<u32>,
    depth: u32,
}

impl Level {
    fn of(number: u32) -> Level {
        Level { numbers: vec![number], depth: 0 }
    }

    #[inline]
    fn place(&self, position: u64) -> usize {
        position.unbounded_shr(64 - self.depth) as usize
    }

    #[inline]
    fn get(&self, position: u64) -> u32 {
        self.numbers[self.place(position)]
    }

    fn assign(&mut self, start: u64, depth: u32, number: u32) {
        while depth > self.depth {
            self.numbers = self.numbers.iter().flat_map(|&number| [number; 2]).collect();
            self.depth += 1;
        }
        let first = self.place(start);
        self.numbers[first..first + (1 << (self.depth - depth))].fill(number);
    }
}

/// Where positions begin with a slot, a slot that outgrows a segment gets a level of its own.
/// With one level, a crowded hash tag would make it 256 times as big as its keys need.
pub(super) struct Directory {
    top: Level,
    /// The most bits that `top` takes.
    top_bits: u32,
    of_slots: Vec<Level>,
    slot_level_bytes: usize,
}

impl Directory {
    pub fn new(is_by_slot: bool) -> Directory {
        let top_bits = if is_by_slot { SLOT_POSITION_BITS } else { u64::BITS };
        Directory { top: Level::of(0), top_bits, of_slots: Vec::new(), slot_level_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.top.numbers) + size_of_val(&*self.of_slots) + self.slot_level_bytes
    }

    #[inline]
    pub fn number_at(&self, position: u64) -> usize {
        let number = match self.top.get(position) {
            DIVIDED => self.of_slots[self.top.place(position)].get(position << SLOT_POSITION_BITS),
            number => number,
        };
        number as usize
    }

    /// Gives a segment the positions whose top `depth` bits are those of `start`.
    pub fn assign(&mut self, start: u64, depth: u32, number: u32) {
        let place = self.top.place(start);
        if depth <= self.top_bits {
            if self.top.numbers[place] == DIVIDED {
                let level = std::mem::take(&mut self.of_slots[place]);
                self.slot_level_bytes -= size_of_val(&*level.numbers);
            }
            return self.top.assign(start, depth, number);
        }
        self.of_slots.resize(1 << SLOT_POSITION_BITS, Level::default());
        let level = &mut self.of_slots[place];
        self.slot_level_bytes -= size_of_val(&*level.numbers);
        match std::mem::replace(&mut self.top.numbers[place], DIVIDED) {
            DIVIDED => {}
            whole => *level = Level::of(whole),
        }
        level.assign(start << SLOT_POSITION_BITS, depth - SLOT_POSITION_BITS, number);
        self.slot_level_bytes += size_of_val(&*level.numbers);
    }
}
