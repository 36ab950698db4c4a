//! A chunk in an allocation of its own, which frozen views share until it is changed.

use std::iter::Peekable;
use std::ops::Range;

use triomphe::Arc;

use super::chunk::{self, Chunk, MAX_RECORDS};
use super::{Parts, parts_bytes};
use crate::Repacker;
use crate::prefetch::prefetch;

/// What an `Arc` puts before its content.
const COUNT_BYTES: usize = size_of::<usize>();
/// Only a leaf of a single record is longer.
const MAX_BYTES: usize = 2048 - COUNT_BYTES;
const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Leaf {
    buffer: Arc<[u8]>,
    used_bytes: u32,
    /// Since the hand that spills chunks last passed.
    pub is_written: bool,
}

#[inline]
fn is_allowed(count: usize, bytes: usize) -> bool {
    count == 1 || (count <= MAX_RECORDS && bytes <= MAX_BYTES)
}

/// Allocators round sizes up to about four steps for each doubling. Asking for a whole step makes
/// that slack room to grow in.
#[inline]
fn capacity_for(bytes: usize) -> usize {
    if bytes > MAX_BYTES {
        return bytes;
    }
    let total = bytes + COUNT_BYTES;
    total.next_multiple_of((total.next_power_of_two() / 8).max(CACHE_LINE_BYTES)) - COUNT_BYTES
}

fn allocate(bytes: usize, fill: impl FnOnce(&mut [u8])) -> Arc<[u8]> {
    let mut buffer: Arc<[u8]> = std::iter::repeat_n(0, capacity_for(bytes)).collect();
    fill(Arc::get_mut(&mut buffer).expect("it is new"));
    buffer
}

impl Leaf {
    pub fn new(records: &[Parts<'_>]) -> Leaf {
        Leaf::with_room(records, 0)
    }

    /// One that can grow to its full size without being copied.
    pub fn roomy(records: &[Parts<'_>]) -> Leaf {
        Leaf::with_room(records, MAX_BYTES)
    }

    /// One that takes records for as long as they fit. It always looks at the next.
    pub fn filled_from<'a>(records: &mut Peekable<impl Iterator<Item = &'a [u8]>>) -> Option<Leaf> {
        let (mut taken, mut bytes) = (Vec::with_capacity(MAX_RECORDS), 0);
        while let Some(record) = records.next_if(|record| {
            is_allowed(taken.len() + 1, chunk::bytes_for(taken.len() + 1, bytes + record.len()))
        }) {
            bytes += record.len();
            taken.push(record);
        }
        (!taken.is_empty()).then(|| Leaf::new(&Vec::from_iter(taken.chunks(1))))
    }

    fn with_room(records: &[Parts<'_>], room_bytes: usize) -> Leaf {
        let bytes = chunk::bytes_for(records.len(), records.iter().copied().map(parts_bytes).sum());
        let used_bytes = bytes.try_into().expect("a record is at most two arguments long");
        Leaf {
            buffer: allocate(bytes.max(room_bytes), |out| chunk::write(out, records)),
            used_bytes,
            is_written: true,
        }
    }

    /// One with the [content](Leaf::content) of another.
    pub fn copy_of(content: &[u8]) -> Leaf {
        Leaf {
            buffer: allocate(content.len(), |out| out[..content.len()].copy_from_slice(content)),
            used_bytes: content.len().try_into().expect("it was a leaf's"),
            is_written: true,
        }
    }

    /// The bytes of its chunk.
    #[inline]
    pub fn content(&self) -> &[u8] {
        &self.buffer[..self.used()]
    }

    #[inline]
    pub fn chunk(&self) -> Chunk<'_> {
        Chunk::new(self.content())
    }

    /// The size of its allocation.
    #[inline]
    pub fn bytes(&self) -> usize {
        COUNT_BYTES + self.buffer.len()
    }

    /// Fetches all of it at once, where a binary search would wait for one line after another.
    #[inline]
    pub fn prefetch(&self) {
        let searched = &self.buffer[..self.used().min(MAX_BYTES)];
        searched.iter().step_by(CACHE_LINE_BYTES).for_each(prefetch);
    }

    /// Replaces some records by at most one, leaving at least one. False, with nothing changed,
    /// if they would not fit.
    #[inline]
    pub fn splice(&mut self, removed: Range<usize>, new: Option<Parts<'_>>) -> bool {
        let (count, bytes) = self.chunk().size_after(&removed, new);
        if !is_allowed(count, bytes) {
            return false;
        }
        if let (1, Some(new)) = (count, new) {
            *self = Leaf::new(&[new]);
            return true;
        }
        let used = self.used();
        if bytes > self.buffer.len() || !self.buffer.is_unique() {
            self.reallocate(bytes.max(used));
        }
        let buffer = Arc::get_mut(&mut self.buffer).expect("a shared leaf was just copied");
        chunk::splice(buffer, used, removed, new);
        (self.used_bytes, self.is_written) = (bytes as u32, true);
        if bytes < used && bytes + bytes / 2 + 2 * CACHE_LINE_BYTES < self.buffer.len() {
            self.reallocate(bytes);
        }
        true
    }

    /// The leaves that hold the result of a splice that did not fit: usually two halves.
    pub fn split(&self, removed: Range<usize>, new: Parts<'_>) -> Vec<Leaf> {
        let old: Vec<_> = self.chunk().iter().collect();
        let mut records: Vec<Parts> = old.chunks(1).collect();
        records.splice(removed, [new]);
        let (half, mut rest, mut leaves) = (records.len().div_ceil(2), &records[..], Vec::new());
        while !rest.is_empty() {
            let mut record_bytes = 0;
            let fitting = (1..=half).zip(rest).take_while(|&(count, record)| {
                record_bytes += parts_bytes(record);
                is_allowed(count, chunk::bytes_for(count, record_bytes))
            });
            let (taken, after) = rest.split_at(fitting.count());
            leaves.push(Leaf::new(taken));
            rest = after;
        }
        leaves
    }

    /// One leaf for both, if that would be at most half full and so not soon split again.
    #[inline]
    pub fn merged(&self, next: &Leaf, count: usize) -> Option<Leaf> {
        is_allowed(2 * count, 2 * (self.used() + next.used())).then(|| {
            let records: Vec<_> = self.chunk().iter().chain(next.chunk().iter()).collect();
            Leaf::new(&records.chunks(1).collect::<Vec<_>>())
        })
    }

    /// Moves it, if `repacker` has a better place and no view shares it.
    pub fn rehouse(&mut self, repacker: &mut Repacker) {
        let (length, address) =
            (self.buffer.len(), |buffer: &Arc<[u8]>| buffer[..].as_ptr().addr());
        let blank = || std::iter::repeat_n(0, length).collect();
        if let Some(mut home) =
            repacker.better_place((address(&self.buffer), self.bytes()), blank, address)
            && self.buffer.is_unique()
        {
            Arc::get_mut(&mut home).expect("it is new").copy_from_slice(&self.buffer);
            self.buffer = home;
        }
    }

    #[inline]
    fn used(&self) -> usize {
        self.used_bytes as usize
    }

    fn reallocate(&mut self, bytes: usize) {
        let content = self.content();
        self.buffer = allocate(bytes, |out| out[..content.len()].copy_from_slice(content));
    }
}
