//! Which segments hold which entries.

use std::collections::VecDeque;
use std::ops::Range;

/// The indexes of the entries that each segment holds and no later entry has replaced. The
/// ranges are adjacent and never empty, so a segment with no such entry has none.
#[derive(Debug, Default)]
pub struct Extents(VecDeque<Extent>);

#[derive(Debug)]
struct Extent {
    generation: u64,
    indexes: Range<u64>,
}

impl Extents {
    /// Notes entries appended to the newest segment, which replace any from their first index on.
    pub fn record(&mut self, generation: u64, indexes: Range<u64>) {
        while self.0.pop_back_if(|last| last.indexes.start >= indexes.start).is_some() {}
        if let Some(last) = self.0.back_mut() {
            if last.generation == generation {
                last.indexes.end = indexes.end;
                return;
            }
            last.indexes.end = indexes.start;
        }
        self.0.push_back(Extent { generation, indexes });
    }

    pub fn first_index(&self) -> Option<u64> {
        self.0.front().map(|first| first.indexes.start)
    }

    pub fn last_index(&self) -> Option<u64> {
        self.0.back().map(|last| last.indexes.end - 1)
    }

    /// The oldest generation with an entry at or after `index`.
    pub fn generation_from(&self, index: u64) -> Option<u64> {
        self.0.iter().find(|extent| extent.indexes.end > index).map(|extent| extent.generation)
    }

    pub fn forget_before(&mut self, generation: u64) {
        self.0.retain(|extent| extent.generation >= generation);
    }
}
