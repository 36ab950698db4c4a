//! Records between being run and being proposed.
//!
//! Each worker appends to a buffer of its own, and takes the record's number under that buffer's
//! lock. Holding all the buffers' locks therefore shows a gapless run of records.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use keyspace::{Seq, UnixMillis};
use parking_lot::Mutex;

use super::records::{self, ENTRY_BYTES, EntryBuilder};

/// A worker whose buffer holds this much runs no more writes until it has been taken.
const BUFFER_BYTES: usize = 4 << 20;
/// A longer record keeps the buffer that it came in, since a copy would take a while.
const MAX_COPIED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Mark {
    seq: Seq,
    time: UnixMillis,
    /// Where its effects end in the buffer.
    end: usize,
}

#[derive(Default)]
struct Buffer {
    effects: Vec<u8>,
    marks: Vec<Mark>,
    /// The records that were not copied, in order. Their marks take no bytes of `effects`.
    long: Vec<(Seq, Vec<u8>)>,
    long_bytes: usize,
}

impl Buffer {
    fn clear(&mut self) {
        self.effects.clear();
        self.effects.shrink_to(BUFFER_BYTES / 16);
        (self.long, self.long_bytes) = Default::default();
        self.marks.clear();
        self.marks.shrink_to(BUFFER_BYTES / 1024);
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Lane {
    buffer: Mutex<Buffer>,
    is_full: AtomicBool,
}

pub(crate) struct Journal {
    /// One for each worker, one for scripts, and a last one for cuts.
    lanes: Box<[Lane]>,
    last: AtomicU64,
    /// Whether the sequencer would take records now. While it would not, ringing it is a waste.
    pub is_awaited: AtomicBool,
    /// Whether records of expiry wait without the sequencer having been told.
    pub is_untold: AtomicBool,
}

impl Journal {
    pub fn new(runners: usize, origin: Seq) -> Journal {
        let lanes = (0..=runners).map(|_| Lane::default()).collect();
        Journal {
            lanes,
            last: AtomicU64::new(origin.0),
            is_awaited: AtomicBool::new(false),
            is_untold: AtomicBool::new(false),
        }
    }

    /// Call it under the locks of the record's keys, which makes the order of records that of
    /// their effects. It may take the buffer.
    #[inline]
    pub fn submit(&self, worker: usize, time: UnixMillis, effects: &mut Vec<u8>) -> Seq {
        let lane = &self.lanes[worker];
        let mut buffer = lane.buffer.lock();
        let seq = Seq(self.last.fetch_add(1, Ordering::SeqCst) + 1);
        if effects.len() <= MAX_COPIED_BYTES {
            buffer.effects.extend_from_slice(effects);
        } else {
            buffer.long_bytes += effects.len();
            buffer.long.push((seq, std::mem::take(effects)));
        }
        let end = buffer.effects.len();
        buffer.marks.push(Mark { seq, time, end });
        if end + buffer.long_bytes + size_of_val(&*buffer.marks) >= BUFFER_BYTES {
            lane.is_full.store(true, Ordering::Relaxed);
        }
        seq
    }

    /// Submits an empty record that ends its entry, so that this point has a position in the log.
    pub fn cut(&self, time: UnixMillis) -> Seq {
        self.submit(self.lanes.len() - 1, time, &mut Vec::new())
    }

    #[inline]
    pub fn is_full(&self, worker: usize) -> bool {
        self.lanes[worker].is_full.load(Ordering::Relaxed)
    }

    pub fn is_any_full(&self) -> bool {
        (0..self.lanes.len()).any(|worker| self.is_full(worker))
    }

    pub fn last(&self) -> Seq {
        Seq(self.last.load(Ordering::SeqCst))
    }

    /// Drops the records that will never be proposed.
    pub fn discard(&self) {
        for lane in &self.lanes {
            lane.buffer.lock().clear();
            lane.is_full.store(false, Ordering::Relaxed);
        }
    }
}

/// An entry to propose.
pub(super) struct Merged {
    pub records: Bytes,
    /// The last record that is complete once this entry commits.
    pub through: Seq,
    pub is_cut: bool,
}

/// Takes records from the journal and merges them, in order, into entries.
#[derive(Default)]
pub(super) struct Merger {
    /// With how many records of each have been merged.
    taken: Vec<(Buffer, usize)>,
    /// How much of the next record earlier entries hold.
    piece_offset: usize,
    through: Seq,
    time: UnixMillis,
}

impl Merger {
    /// Whether it holds records that are in no entry yet.
    pub fn has_records(&self) -> bool {
        self.next_lane().is_some()
    }

    /// Takes all that the journal has, unless a worker is busy copying a long record into it.
    /// Says whether it did.
    pub fn take_from(&mut self, journal: &Journal) -> bool {
        const PATIENCE: Duration = Duration::from_millis(5);
        debug_assert!(!self.has_records());
        let locks = journal.lanes.iter().map(|lane| lane.buffer.try_lock_for(PATIENCE));
        let Some(buffers) = locks.collect::<Option<Vec<_>>>() else { return false };
        self.taken.resize_with(buffers.len(), Default::default);
        for ((mut buffer, (taken, _)), lane) in
            buffers.into_iter().zip(&mut self.taken).zip(&journal.lanes)
        {
            std::mem::swap(&mut *buffer, taken);
            lane.is_full.store(false, Ordering::Relaxed);
        }
        true
    }

    pub fn next_entry(&mut self) -> Option<Merged> {
        let (mut lane, cut_lane) = (self.next_lane()?, self.taken.len() - 1);
        let (mark, effects) = record(&self.taken[lane])?;
        self.time = self.time.max(mark.time);
        let records = if effects.len() > ENTRY_BYTES {
            let (entry, bytes) = records::piece(self.time, effects, self.piece_offset);
            self.piece_offset += bytes;
            if self.piece_offset == effects.len() {
                (self.piece_offset, self.through) = (0, mark.seq);
                self.taken[lane].1 += 1;
            }
            entry
        } else {
            let held = self.taken.iter().map(|(buffer, _)| {
                buffer.effects.len() + buffer.long_bytes + 3 * buffer.marks.len()
            });
            let mut entry = EntryBuilder::with_capacity(held.sum::<usize>().min(ENTRY_BYTES) + 16);
            while let Some((mark, effects)) = record(&self.taken[lane]) {
                (self.time, self.through) = (self.time.max(mark.time), mark.seq);
                entry.add(self.time, effects);
                self.taken[lane].1 += 1;
                let fits = |next: &usize| {
                    record(&self.taken[*next])
                        .is_some_and(|(_, e)| entry.bytes.len() + e.len() <= ENTRY_BYTES)
                };
                match self.next_lane().filter(fits) {
                    Some(next) if lane != cut_lane => lane = next,
                    _ => break,
                }
            }
            entry.bytes
        };
        if !self.has_records() {
            self.discard();
        }
        Some(Merged { records: records.into(), through: self.through, is_cut: lane == cut_lane })
    }

    pub fn discard(&mut self) {
        self.piece_offset = 0;
        for (buffer, merged) in &mut self.taken {
            buffer.clear();
            *merged = 0;
        }
    }

    #[inline]
    fn next_lane(&self) -> Option<usize> {
        let heads = self.taken.iter().map(|(buffer, merged)| buffer.marks.get(*merged));
        heads
            .enumerate()
            .filter_map(|(lane, mark)| Some((mark?.seq, lane)))
            .min()
            .map(|(_, lane)| lane)
    }
}

/// The first record of a buffer that has not been merged.
#[inline]
fn record((buffer, merged): &(Buffer, usize)) -> Option<(Mark, &[u8])> {
    let mark = *buffer.marks.get(*merged)?;
    if let Ok(at) = buffer.long.binary_search_by_key(&mark.seq, |(seq, _)| *seq) {
        return Some((mark, &buffer.long[at].1));
    }
    let start = merged.checked_sub(1).map_or(0, |previous| buffer.marks[previous].end);
    Some((mark, &buffer.effects[start..mark.end]))
}
