//! A table's part in a pass of a [`Repacker`].

use triomphe::Arc;

use super::Table;
use super::heap::Thrift;
use crate::{Big, Repacker};

impl Table {
    /// Merges thin pages, then goes through the pages and the index. True once it is through.
    pub fn repack(&mut self, repacker: &mut Repacker) -> bool {
        while !repacker.is_step_over() {
            let (place, pages, before) =
                (repacker.place, self.heap.page_limit(), self.heap.bytes());
            if place == 0 && self.compact_step(Thrift::Tight) {
                /// Moving an entry takes far longer than copying its bytes.
                const WORK_PER_BYTE: usize = 8;
                let freed_bytes = before.saturating_sub(self.heap.bytes());
                repacker.merged_bytes += freed_bytes;
                repacker.add_work(freed_bytes.max(1 << 10) * WORK_PER_BYTE);
                continue;
            }
            match place.checked_sub(pages) {
                None => self.heap.rehouse(place, repacker),
                Some(segment) if self.index.rehouse(segment, repacker) => {}
                Some(_) => return true,
            }
            repacker.place += 1;
        }
        false
    }
}

/// A value that a view shares would stay where it is, so it is not copied.
pub(super) fn rehouse_big(big: &mut Big, repacker: &mut Repacker) {
    if let Big::String(string) = big
        && let Some(mut home) = repacker.new_home(string.as_slice().as_ptr(), string.capacity())
        && string.is_unique()
    {
        home.extend_from_slice(string);
        *string = Arc::new(home);
    }
}
