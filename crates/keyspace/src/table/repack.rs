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
            if place == 0 && repacker.cell.is_none() && self.compact_step(Thrift::Tight) {
                /// Moving an entry takes far longer than copying its bytes.
                const WORK_PER_BYTE: usize = 8;
                let freed_bytes = before.saturating_sub(self.heap.bytes());
                repacker.merged_bytes += freed_bytes;
                repacker.add_work(freed_bytes.max(1 << 10) * WORK_PER_BYTE);
                continue;
            }
            match place.checked_sub(pages) {
                None if self.heap.rehouse(place, repacker) => {}
                None => return false,
                Some(segment) if self.index.rehouse(segment, repacker) => {}
                Some(_) => return true,
            }
            repacker.place += 1;
        }
        false
    }
}

/// Starts at a tree's number and a rank, and gives where to go on, unless it came to the end. A
/// value that a view shares would stay where it is, so it is not copied.
pub(super) fn rehouse_big(
    big: &mut Big,
    (first, mut rank): (usize, usize),
    repacker: &mut Repacker,
) -> Option<(usize, usize)> {
    match big {
        _ if repacker.is_step_over() => Some((first, rank)),
        _ if big.identity().1 > 1 => None,
        Big::String(string) => {
            let mut home = repacker.new_home(string.as_slice().as_ptr(), string.capacity())?;
            home.extend_from_slice(string);
            *string = Arc::new(home);
            None
        }
        _ => (first..big.trees().count()).find_map(|number| {
            Some((number, big.tree_mut(number)?.rehouse(std::mem::take(&mut rank), repacker)?))
        }),
    }
}
