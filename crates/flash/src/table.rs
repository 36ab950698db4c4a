//! From an extent's id to its place, in 16 bytes an extent.

use std::collections::BTreeSet;

use crate::ExtentId;
use crate::segment::Slot;

const PAGE_ROWS: usize = 256;
const MAX_PAGES: usize = u32::MAX as usize / PAGE_ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub slot: Slot,
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// In a free row, `offset` is the next free row of the page.
    pub place: Place,
    pub references: u32,
}

#[derive(Default)]
struct Page {
    /// Empty while no row is in use.
    rows: Box<[Row]>,
    used: u32,
    first_free: u32,
}

#[derive(Default)]
pub struct Table {
    pages: Vec<Page>,
    /// The lowest is filled first, so that the highest empty out and give their memory back.
    with_room: BTreeSet<u32>,
    pages_in_use: usize,
    pub extents: u64,
}

impl Table {
    pub fn memory_bytes(&self) -> usize {
        self.pages_in_use * PAGE_ROWS * size_of::<Row>() + self.pages.capacity() * size_of::<Page>()
    }

    pub fn is_full(&self) -> bool {
        self.with_room.is_empty() && self.pages.len() == MAX_PAGES
    }

    /// The new extent has one reference.
    pub fn insert(&mut self, place: Place) -> ExtentId {
        assert!(!self.is_full(), "there are no more ids");
        let number = self.with_room.first().copied().unwrap_or(self.pages.len() as u32);
        if number as usize == self.pages.len() {
            self.pages.push(Page::default());
            self.with_room.insert(number);
        }
        let page = &mut self.pages[number as usize];
        if page.used == 0 {
            let free = |next| Row { place: Place { offset: next, ..place }, references: 0 };
            *page = Page { rows: (1..=PAGE_ROWS as u32).map(free).collect(), ..Page::default() };
            self.pages_in_use += 1;
        }
        let index = page.first_free;
        let row = &mut page.rows[index as usize];
        page.first_free = row.place.offset;
        *row = Row { place, references: 1 };
        page.used += 1;
        if page.used as usize == PAGE_ROWS {
            self.with_room.remove(&number);
        }
        self.extents += 1;
        ExtentId(number * PAGE_ROWS as u32 + index)
    }

    /// For an id that may have ended, or been given out again.
    pub fn find(&self, id: ExtentId) -> Option<Place> {
        let row = self.pages.get(id.0 as usize / PAGE_ROWS)?.rows.get(id.0 as usize % PAGE_ROWS)?;
        (row.references > 0).then_some(row.place)
    }

    pub fn row(&mut self, id: ExtentId) -> &mut Row {
        let page = self.pages.get_mut(id.0 as usize / PAGE_ROWS);
        let row = page.and_then(|page| page.rows.get_mut(id.0 as usize % PAGE_ROWS));
        row.filter(|row| row.references > 0).expect("an id is used only while it is referred to")
    }

    pub fn share(&mut self, id: ExtentId) {
        let row = self.row(id);
        row.references = row.references.checked_add(1).expect("each reference takes memory");
    }

    /// Gives the extent's place if that was its last reference.
    pub fn release(&mut self, id: ExtentId) -> Option<Place> {
        let row = self.row(id);
        row.references -= 1;
        let place = (row.references == 0).then_some(row.place)?;
        let (number, index) = (id.0 / PAGE_ROWS as u32, id.0 % PAGE_ROWS as u32);
        let page = &mut self.pages[number as usize];
        page.rows[index as usize].place.offset = std::mem::replace(&mut page.first_free, index);
        if page.used as usize == PAGE_ROWS {
            self.with_room.insert(number);
        }
        page.used -= 1;
        if page.used == 0 {
            *page = Page::default();
            self.pages_in_use -= 1;
        }
        self.extents -= 1;
        Some(place)
    }
}
