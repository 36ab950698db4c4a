//! How a table's values stand towards flash.

use super::cell::{Body, Cell};
use crate::Big;
use crate::tier::Tier;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub cold: usize,
    /// Flat values in memory that are long enough to spill, and those of them that are on flash too.
    pub spillable: usize,
    pub clean: usize,
    pub spillable_bytes: usize,
    /// The memory of collections' chunks that are not on flash.
    pub dirty_chunk_bytes: usize,
    /// How many collections have some that are.
    spilled_collections: usize,
}

impl Tally {
    /// How many cells name an extent. Each holds a reference to it.
    #[inline]
    pub fn extents(&self) -> usize {
        self.cold + self.clean
    }

    /// Whether a sweep over chunks could find any.
    pub fn has_chunks(&self) -> bool {
        self.dirty_chunk_bytes > 0 || self.spilled_collections > 0
    }

    /// `sign` is 1 as it comes, and -1 as it goes.
    #[inline(never)]
    pub fn count_cell(&mut self, cell: &Cell<'_>, tier: &Tier, sign: isize) {
        match cell.body {
            Body::Cold(_) => return add(&mut self.cold, 1, sign),
            Body::Packed(_, bytes) if bytes.len() >= tier.least_bytes || cell.extent.is_some() => {
                self.count_spillable(bytes.len(), sign);
            }
            Body::Packed(..) | Body::Big => {}
        }
        add(&mut self.clean, cell.extent.is_some().into(), sign);
    }

    #[inline(never)]
    pub fn count_big(&mut self, big: &Big, sign: isize) {
        if let Big::String(_) = big {
            return self.count_spillable(big.bytes(), sign);
        }
        add(&mut self.dirty_chunk_bytes, big.dirty_chunk_bytes(), sign);
        add(&mut self.spilled_collections, big.has_spilled().into(), sign);
    }

    fn count_spillable(&mut self, bytes: usize, sign: isize) {
        add(&mut self.spillable, 1, sign);
        add(&mut self.spillable_bytes, bytes, sign);
    }
}

fn add(count: &mut usize, amount: usize, sign: isize) {
    *count = count.strict_add_signed(amount as isize * sign);
}
