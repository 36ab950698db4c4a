//! The memory of one table's entries: pages of equal cells, named by 32-bit handles.
//!
//! A general allocator would round a 51-byte entry up to 64 bytes and need an 8-byte pointer to it.
//! Here it takes 52 and 4. Pages also give expiry and snapshots something sequential to walk.

use std::sync::Arc;

use flash::Extent;

use super::Entry;
use super::cell::{Body, Cell, Form};
use super::repack::rehouse_big;
use super::tally::Tally;
use crate::prefetch::prefetch;
use crate::tier::Tier;
use crate::{Big, Label, Litter, Repacker, Value};

const MAX_CELLS: usize = 512;
const MIN_PAGE_BYTES: usize = 256;
const MAX_PAGE_BYTES: usize = 16 << 10;
/// A longer entry, which takes a long key, has a page to itself.
const MAX_SHARED_CELL_BYTES: usize = 2048;

/// Where an entry is. It holds until the entry is removed, resized or compacted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Handle(u32);

impl Handle {
    #[inline]
    fn new(page: usize, cell: usize) -> Handle {
        Handle(u32::try_from(page * MAX_CELLS + cell).expect("a stripe holds under 2^23 pages"))
    }

    #[inline]
    pub fn page(self) -> usize {
        self.0 as usize / MAX_CELLS
    }

    #[inline]
    pub fn cell(self) -> usize {
        self.0 as usize % MAX_CELLS
    }
}

/// How many free cells a class may keep.
#[derive(Clone, Copy)]
pub(crate) enum Thrift {
    /// About half.
    Loose,
    /// About a sixteenth, when memory is short.
    Tight,
}

/// A set of one page's cells.
#[derive(Clone, Copy, Default)]
pub(super) struct CellSet([u64; MAX_CELLS / 64]);

impl CellSet {
    #[inline]
    pub fn contains(&self, cell: usize) -> bool {
        self.0[cell / 64] >> (cell % 64) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, cell: usize) {
        self.0[cell / 64] |= 1 << (cell % 64);
    }

    fn remove(&mut self, cell: usize) {
        self.0[cell / 64] &= !(1 << (cell % 64));
    }

    fn first_absent(&self) -> usize {
        let word = self.0.iter().position(|&word| word != u64::MAX).expect("an open page has room");
        word * 64 + self.0[word].trailing_ones() as usize
    }
}

/// What a lookup needs of a page, kept apart from the rest so that it stays in the cache.
#[derive(Default)]
struct Block {
    cells: Box<[u8]>,
    cell_bytes: usize,
}

#[derive(Default)]
struct Page {
    live: CellSet,
    used: u16,
    capacity: u16,
    /// None for an entry's own page.
    class: Option<u16>,
    form: Form,
    /// Its place in its class's list of open pages.
    open_at: Option<u32>,
    /// The value of each cell, in a class for big values; else empty.
    bigs: Box<[Option<Big>]>,
}

/// The pages of one cell size, and one form.
#[derive(Default)]
struct Class {
    open: Vec<u32>,
    used_cells: usize,
    cells: usize,
}

#[derive(Default)]
pub(super) struct Heap {
    blocks: Vec<Block>,
    pages: Vec<Page>,
    unused_pages: Vec<u32>,
    classes: Vec<Class>,
    bytes: usize,
    spare_bytes: usize,
    expiring_hashes: usize,
    pub litter: Litter,
    pub tier: Option<Arc<Tier>>,
    /// Kept only with a tier.
    pub tally: Tally,
}

impl Drop for Heap {
    fn drop(&mut self) {
        while self.tally.extents() > 0 && self.drop_last_page() {}
    }
}

/// The class of an entry and the size of its cell: steps of 4 bytes, then of a sixteenth.
#[inline]
fn class_of(cell: &Cell<'_>) -> (Option<u16>, usize) {
    let bytes = cell.bytes();
    if bytes > MAX_SHARED_CELL_BYTES {
        return (None, bytes);
    }
    let coarseness = ((bytes - 1) | 64).ilog2() - 6;
    let steps = ((bytes - 1) >> (2 + coarseness)) + 1;
    let size_class = coarseness as usize * 16 + steps - 1;
    (Some((size_class * Form::COUNT) as u16 + cell.form() as u16), steps << (2 + coarseness))
}

impl Heap {
    pub fn new(tier: Option<Arc<Tier>>) -> Heap {
        let mut heap = Heap::default();
        heap.tier = tier;
        heap
    }

    /// The memory of its pages and big values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The part of that which is free cells.
    pub fn spare_bytes(&self) -> usize {
        self.spare_bytes
    }

    /// Whether any field of any hash has a deadline.
    #[inline]
    pub fn has_expiring_hashes(&self) -> bool {
        self.expiring_hashes > 0
    }

    /// Whether `page` could hold a value that spills whole.
    pub fn may_have_spillable(&self, page: usize) -> bool {
        let is_wide = |tier: &Arc<Tier>| self.blocks[page].cell_bytes > tier.least_bytes;
        match self.form_of(page) {
            Form::Packed => self.tier.as_ref().is_some_and(is_wide),
            Form::Big => true,
            Form::Cold => false,
        }
    }

    pub fn form_of(&self, page: usize) -> Form {
        self.pages[page].form
    }

    /// One past the highest page number.
    pub fn page_limit(&self) -> usize {
        self.pages.len()
    }

    /// How many cells `page` has; none once it has been freed.
    #[inline]
    pub fn capacity(&self, page: usize) -> usize {
        self.pages[page].capacity.into()
    }

    /// The first entry of `page` from the cell `first` on.
    pub fn next_live(&self, page: usize, first: usize) -> Option<Handle> {
        let cell = (first..self.capacity(page)).find(|&cell| self.pages[page].live.contains(cell));
        cell.map(|cell| Handle::new(page, cell))
    }

    /// The entries of `page` as of now.
    pub fn handles(&self, page: usize) -> impl Iterator<Item = Handle> + use<> {
        let Page { live, capacity, .. } = self.pages[page];
        let cells = (0..usize::from(capacity)).filter(move |&cell| live.contains(cell));
        cells.map(move |cell| Handle::new(page, cell))
    }

    #[inline(always)]
    fn cell_bytes(&self, handle: Handle) -> &[u8] {
        let block = &self.blocks[handle.page()];
        &block.cells[handle.cell() * block.cell_bytes..][..block.cell_bytes]
    }

    #[inline]
    pub fn prefetch(&self, handle: Handle) {
        if let [first, .., last] = self.cell_bytes(handle) {
            prefetch(first);
            prefetch(last);
        }
    }

    #[inline(always)]
    pub fn entry(&self, handle: Handle) -> Entry<'_> {
        let Cell { key, deadline, body, .. } = Cell::read(self.cell_bytes(handle));
        let value = match body {
            Body::Packed(kind, bytes) => Value::Packed(kind, bytes),
            Body::Cold(kind) => Value::Cold(kind),
            Body::Big => {
                let big = self.pages[handle.page()].bigs[handle.cell()].as_ref();
                Value::Big(big.expect("a big value is beside its cell"))
            }
        };
        Entry { key, deadline, value }
    }

    #[inline]
    pub fn label(&self, handle: Handle) -> Label {
        Label::unpack(self.cell(handle).label)
    }

    /// Another reference to an entry's copy on flash, if it has one.
    #[inline]
    pub fn extent(&self, handle: Handle) -> Option<Extent> {
        let tier = self.tier.as_ref()?;
        self.cell(handle).extent.map(|id| tier.flash.share(id))
    }

    #[inline(always)]
    pub fn cell(&self, handle: Handle) -> Cell<'_> {
        Cell::read(self.cell_bytes(handle))
    }

    /// Whether `cell` belongs in the place of the entry at `handle`.
    #[inline]
    pub fn fits(&self, handle: Handle, cell: &Cell<'_>) -> bool {
        class_of(cell).1 == self.blocks[handle.page()].cell_bytes
            && cell.form() == self.cell(handle).form()
    }

    /// Fills a place that was allocated for `cell`, or that it [fits](Heap::fits) and that has been
    /// [vacated](Heap::vacate). The caller holds its extent meanwhile.
    #[inline]
    pub fn write(&mut self, handle: Handle, cell: &Cell<'_>) {
        let block = &mut self.blocks[handle.page()];
        cell.write(&mut block.cells[handle.cell() * block.cell_bytes..][..block.cell_bytes]);
        if let Some(tier) = &self.tier {
            self.tally.count_cell(cell, tier, 1);
            cell.extent.into_iter().for_each(|id| _ = tier.flash.share(id).into_id());
        }
    }

    /// Lets go of the extent of an entry that is about to be overwritten.
    #[inline]
    pub fn vacate(&mut self, handle: Handle) {
        if let Some(tier) = &self.tier {
            let (cell, mut tally) = (self.cell(handle), self.tally);
            tally.count_cell(&cell, tier, -1);
            cell.extent.into_iter().for_each(|id| tier.flash.release(id));
            self.tally = tally;
        }
    }

    #[inline]
    pub fn take_big(&mut self, handle: Handle) -> Option<Big> {
        let big = self.pages[handle.page()].bigs.get_mut(handle.cell())?.take()?;
        self.bytes -= big.bytes();
        self.expiring_hashes -= usize::from(Value::Big(&big).expiring_hash().is_some());
        if self.tier.is_some() {
            self.tally.count_big(&big, -1);
        }
        Some(big)
    }

    #[inline]
    fn discard_big(&mut self, handle: Handle) {
        if let Some(big) = self.take_big(handle) {
            self.litter.discard(big);
        }
    }

    #[inline]
    pub fn put_big(&mut self, handle: Handle, big: Big) {
        self.discard_big(handle);
        self.bytes += big.bytes();
        self.expiring_hashes += usize::from(Value::Big(&big).expiring_hash().is_some());
        if self.tier.is_some() {
            self.tally.count_big(&big, 1);
        }
        self.pages[handle.page()].bigs[handle.cell()] = Some(big);
    }

    pub fn allocate(&mut self, cell: &Cell<'_>) -> Handle {
        let (class, cell_bytes) = class_of(cell);
        let open = class.and_then(|class| self.classes.get(usize::from(class))?.open.last());
        let number = match open {
            Some(&number) => number as usize,
            None => self.add_page(class, cell_bytes, cell.form()),
        };
        let page = &mut self.pages[number];
        let place = page.live.first_absent();
        page.live.insert(place);
        page.used += 1;
        self.spare_bytes -= cell_bytes;
        if let Some(class) = class {
            self.classes[usize::from(class)].used_cells += 1;
        }
        if page.used == page.capacity {
            self.close(number);
        }
        Handle::new(number, place)
    }

    pub fn free(&mut self, handle: Handle) {
        self.discard_big(handle);
        self.vacate(handle);
        let page = &mut self.pages[handle.page()];
        let was_full = page.used == page.capacity;
        page.live.remove(handle.cell());
        page.used -= 1;
        self.spare_bytes += self.blocks[handle.page()].cell_bytes;
        if let Some(class) = page.class {
            self.classes[usize::from(class)].used_cells -= 1;
        }
        if page.used == 0 {
            self.remove_page(handle.page());
        } else if was_full {
            self.open(handle.page());
        }
    }

    /// Picks a thinly used page of a class that has too many free cells, and stops allocating from it.
    /// The caller moves all its entries out, which frees it.
    pub fn close_sparse_page(&mut self, thrift: Thrift) -> Option<usize> {
        const CANDIDATES: usize = 8;
        let wasteful = |class: &&Class| match thrift {
            Thrift::Loose => class.cells > 2 * (class.used_cells + MAX_CELLS),
            // Less than a page of them would only be made anew.
            Thrift::Tight => class.open.first().is_some_and(|&number| {
                let page_cells =
                    next_capacity(class.cells, self.blocks[number as usize].cell_bytes);
                class.cells - class.used_cells >= page_cells + class.used_cells / 16
            }),
        };
        let number = self.classes.iter().filter(wasteful).find_map(|class| {
            let candidates = class.open.iter().take(CANDIDATES).map(|&number| number as usize);
            // The other pages must have room for all that it holds.
            let free_cells = class.cells - class.used_cells;
            let movable = candidates.filter(|&number| self.capacity(number) <= free_cells);
            movable.min_by_key(|&number| self.pages[number].used)
        })?;
        self.close(number);
        Some(number)
    }

    /// Offers `repacker` all that `page` has allocated. True once it is through.
    pub fn rehouse(&mut self, page: usize, repacker: &mut Repacker) -> bool {
        let resumed = repacker.cell.take();
        if resumed.is_none() {
            repacker.rehouse(&mut self.blocks[page].cells);
            repacker.rehouse(&mut self.pages[page].bigs);
        }
        let (first, tree, rank) = resumed.unwrap_or_default();
        let mut from = (tree, rank);
        let mut bigs = self.pages[page].bigs.iter_mut().enumerate().skip(first);
        repacker.cell = bigs.find_map(|(cell, big)| {
            let from = std::mem::take(&mut from);
            rehouse_big(big.as_mut()?, from, repacker).map(|(tree, rank)| (cell, tree, rank))
        });
        repacker.cell.is_none()
    }

    /// Frees the last page of a table that is being thrown away, and says whether there was one.
    pub fn drop_last_page(&mut self) -> bool {
        if let Some(last) = self.pages.len().checked_sub(1).filter(|_| self.tally.extents() > 0) {
            self.handles(last).for_each(|handle| self.vacate(handle));
        }
        let (Some(page), Some(block)) = (self.pages.pop(), self.blocks.pop()) else { return false };
        let big_bytes: usize = page.bigs.iter().flatten().map(Big::bytes).sum();
        // A page that was removed earlier left an empty place, which is no longer counted.
        self.bytes -= if page.capacity == 0 { 0 } else { page_bytes(&page, &block) + big_bytes };
        page.bigs.into_iter().flatten().for_each(|big| self.litter.discard(big));
        true
    }

    fn add_page(&mut self, class: Option<u16>, cell_bytes: usize, form: Form) -> usize {
        let capacity = class.map(usize::from).map_or(1, |class| {
            if self.classes.len() <= class {
                self.classes.resize_with(class + 1, Class::default);
            }
            let cells = &mut self.classes[class].cells;
            let capacity = next_capacity(*cells, cell_bytes);
            *cells += capacity;
            capacity
        });
        let block = Block { cells: vec![0; capacity * cell_bytes].into(), cell_bytes };
        let bigs = vec![None; if form == Form::Big { capacity } else { 0 }].into();
        let page = Page { capacity: capacity as u16, class, form, bigs, ..Page::default() };
        self.bytes += page_bytes(&page, &block);
        self.spare_bytes += block.cells.len();
        let number = self.unused_pages.pop().map_or(self.pages.len(), |number| number as usize);
        if number == self.pages.len() {
            self.blocks.push(block);
            self.pages.push(page);
        } else {
            (self.blocks[number], self.pages[number]) = (block, page);
        }
        self.open(number);
        number
    }

    fn remove_page(&mut self, number: usize) {
        self.close(number);
        let page = std::mem::take(&mut self.pages[number]);
        let block = std::mem::take(&mut self.blocks[number]);
        self.bytes -= page_bytes(&page, &block);
        self.spare_bytes -= block.cells.len();
        if let Some(class) = page.class {
            self.classes[usize::from(class)].cells -= usize::from(page.capacity);
        }
        self.unused_pages.push(number as u32);
    }

    fn open(&mut self, number: usize) {
        let page = &mut self.pages[number];
        let Some(class) = page.class else { return };
        let open = &mut self.classes[usize::from(class)].open;
        page.open_at = Some(open.len() as u32);
        open.push(number as u32);
    }

    fn close(&mut self, number: usize) {
        let page = &mut self.pages[number];
        let (Some(class), Some(at)) = (page.class, page.open_at.take()) else { return };
        let open = &mut self.classes[usize::from(class)].open;
        open.swap_remove(at as usize);
        if let Some(&moved) = open.get(at as usize) {
            self.pages[moved as usize].open_at = Some(at);
        }
    }
}

/// How many cells a class of `cells` gets in its next page. Pages grow with their class, but slowly:
/// with many sizes of value, each table has dozens of pages that are partly empty.
fn next_capacity(cells: usize, cell_bytes: usize) -> usize {
    let wanted = (cells * cell_bytes / 8).next_power_of_two().clamp(MIN_PAGE_BYTES, MAX_PAGE_BYTES);
    (wanted / cell_bytes).clamp(1, MAX_CELLS)
}

fn page_bytes(page: &Page, block: &Block) -> usize {
    size_of::<(Page, Block)>() + block.cells.len() + size_of_val(&*page.bigs)
}
