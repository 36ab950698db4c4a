//! All that is kept in memory, under one lock: where extents are, and what is yet to be written.
//! Nothing here does I/O, or touches more than one write buffer's worth of bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use storage::Handle;

use crate::buffer::Buffer;
use crate::record::{Kind, Record, TITLE};
use crate::segment::{Health, Segment, Segments, Slot};
use crate::space::Pressure;
use crate::table::{Place, Table};
use crate::{Damage, ExtentId, Options, Stats};

/// What survived a cleaning tends to live on, so it is kept apart from new values.
#[derive(Clone, Copy)]
pub enum Stream {
    Fresh,
    Moved,
}

#[derive(Clone, Copy)]
pub enum Job {
    /// Write the segment's first waiting buffer.
    Write(Slot),
    Finish(Slot),
}

pub struct Ledger {
    pub options: Options,
    /// The most that all segments may take now.
    pub room_bytes: u64,
    pub table: Table,
    pub segments: Segments,
    pub jobs: VecDeque<Job>,
    pub pressure: Pressure,
    pub stats: Stats,
    /// Of the buffers that wait for the writer.
    pub backlog_bytes: usize,
    /// Found, and not yet asked for.
    pub damage: Option<Damage>,
    /// Whether there is new background work.
    pub should_wake: bool,
    /// The segment that each stream is filling.
    heads: [Option<Slot>; 2],
    /// Of buffers, and of the segments' lists of ids.
    held_bytes: usize,
    random: fastrand::Rng,
}

impl Ledger {
    pub fn new(options: Options) -> Ledger {
        Ledger {
            options,
            room_bytes: options.size_bytes,
            table: Table::default(),
            segments: Segments::default(),
            jobs: VecDeque::new(),
            pressure: Pressure::default(),
            stats: Stats::default(),
            backlog_bytes: 0,
            damage: None,
            should_wake: false,
            heads: [None; 2],
            held_bytes: 0,
            random: fastrand::Rng::with_seed(options.seed),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.table.memory_bytes() + self.held_bytes + self.segments.count() * size_of::<Segment>()
    }

    /// Gives the record a place. `own` is its buffer, if it is too big to share one.
    pub fn append(&mut self, stream: Stream, record: &Record<'_>, own: Option<Buffer>) -> Place {
        let limit = self.options.segment_bytes(self.stats.used_bytes);
        if let Some(slot) = self.heads[stream as usize] {
            let segment = &self.segments[slot];
            if !segment.filling.as_ref().is_some_and(|it| it.has_room_for(record)) {
                self.close_buffer(slot);
                if self.segments[slot].bytes >= limit {
                    self.seal(stream);
                }
            }
        }
        let slot = self.heads[stream as usize].unwrap_or_else(|| self.begin_segment(stream));
        let offset = match own {
            None => self.push(slot, record),
            Some(mut buffer) => {
                self.close_buffer(slot);
                let segment = &mut self.segments[slot];
                let offset = segment.bytes as u32;
                buffer.place(record, segment.id, offset);
                self.held_bytes += buffer.memory_bytes();
                segment.filling = Some(buffer);
                self.grow(slot, record.bytes() as u64);
                self.close_buffer(slot);
                offset
            }
        };
        Place { slot, offset, bytes: record.bytes() as u32 }
    }

    /// Ends the stream's segment, if it has one.
    pub fn seal(&mut self, stream: Stream) {
        if let Some(slot) = self.heads[stream as usize].take() {
            self.close_buffer(slot);
            self.edit_lists(slot, |segment, _| segment.ids.shrink_to_fit());
            self.jobs.push_back(Job::Finish(slot));
            self.should_wake = true;
        }
    }

    pub fn seal_if(&mut self, test: impl Fn(&Segment) -> bool) {
        for stream in [Stream::Fresh, Stream::Moved] {
            if self.heads[stream as usize].is_some_and(|slot| test(&self.segments[slot])) {
                self.seal(stream);
            }
        }
    }

    pub fn insert(&mut self, place: Place) -> ExtentId {
        let id = self.table.insert(place);
        self.settle(id, place);
        id
    }

    pub fn relocate(&mut self, id: ExtentId, to: Place) {
        let from = std::mem::replace(&mut self.table.row(id).place, to);
        self.vacate(from);
        self.settle(id, to);
    }

    pub fn release(&mut self, id: ExtentId) {
        if let Some(place) = self.table.release(id) {
            self.vacate(place);
            let adopted = &mut self.segments[place.slot].adopted;
            if let Ok(entry) = adopted.find_entry(hash(place.offset), |&other| other == id) {
                entry.remove();
            }
        }
    }

    /// Refers to a record that is there already, by the same id as before if there is one.
    pub fn adopt(&mut self, place: Place) -> ExtentId {
        let is_same = |&id: &ExtentId| self.table.find(id) == Some(place);
        if let Some(&id) = self.segments[place.slot].adopted.find(hash(place.offset), is_same) {
            self.table.share(id);
            return id;
        }
        let id = self.table.insert(place);
        self.occupy(place);
        if std::mem::take(&mut self.segments[place.slot].is_guest) {
            self.stats.used_bytes += self.segments[place.slot].bytes;
        }
        self.edit_lists(place.slot, |segment, table| {
            let rehash = |&id: &ExtentId| hash(table.find(id).map_or(id.0, |place| place.offset));
            segment.adopted.insert_unique(hash(place.offset), id, rehash);
            if segment.health == Health::Abandoned {
                segment.health = Health::Damaged;
            }
        });
        id
    }

    /// Takes in a finished file, unless the segment is known.
    pub fn enrol(&mut self, id: u64, bytes: u64, file: Handle, is_guest: bool) -> Slot {
        self.segments.find(id).unwrap_or_else(|| {
            self.stats.used_bytes += if is_guest { 0 } else { bytes };
            let file = Some(Arc::new(file));
            self.segments.insert(Segment {
                id,
                file,
                bytes,
                is_finished: true,
                is_guest,
                ..Segment::default()
            })
        })
    }

    pub fn forget(&mut self, slot: Slot) -> Segment {
        let segment = self.segments.remove(slot);
        self.held_bytes -= segment.list_bytes();
        self.stats.used_bytes -= if segment.is_guest { 0 } else { segment.bytes };
        segment
    }

    pub fn handle_written(&mut self, slot: Slot) {
        let buffer = self.segments[slot].waiting.pop_front().expect("it was just written");
        self.held_bytes -= buffer.memory_bytes();
        self.backlog_bytes -= buffer.memory_bytes();
        self.stats.written_bytes += buffer.bytes().len() as u64;
    }

    /// Changes a segment's lists of ids, and keeps count of their memory.
    pub fn edit_lists(&mut self, slot: Slot, edit: impl FnOnce(&mut Segment, &Table)) {
        let segment = &mut self.segments[slot];
        self.held_bytes -= segment.list_bytes();
        edit(segment, &self.table);
        self.held_bytes += segment.list_bytes();
    }

    fn settle(&mut self, id: ExtentId, place: Place) {
        self.occupy(place);
        self.edit_lists(place.slot, |segment, _| segment.ids.push(id));
    }

    fn occupy(&mut self, place: Place) {
        self.segments[place.slot].live_bytes += u64::from(place.bytes);
        self.stats.live_bytes += u64::from(place.bytes);
    }

    fn vacate(&mut self, place: Place) {
        self.segments[place.slot].live_bytes -= u64::from(place.bytes);
        self.stats.live_bytes -= u64::from(place.bytes);
    }

    fn begin_segment(&mut self, stream: Stream) -> Slot {
        let mut ids = std::iter::repeat_with(|| self.random.u64(..));
        let id = ids.find(|&id| self.segments.find(id).is_none()).expect("there is no end of ids");
        let title = Record::new(Kind::Title, TITLE);
        let padding_bytes = title.bytes() as u64;
        let slot = self.segments.insert(Segment { id, padding_bytes, ..Segment::default() });
        self.heads[stream as usize] = Some(slot);
        self.push(slot, &title);
        slot
    }

    /// Gives the record's offset.
    fn push(&mut self, slot: Slot, record: &Record<'_>) -> u32 {
        if self.segments[slot].filling.as_ref().is_some_and(|it| !it.has_room_for(record)) {
            self.close_buffer(slot);
        }
        let segment = &mut self.segments[slot];
        let offset = segment.bytes as u32;
        let buffer = segment.filling.get_or_insert_with(|| {
            let buffer = Buffer::new(self.options.buffer_bytes(), offset);
            self.held_bytes += buffer.memory_bytes();
            buffer
        });
        buffer.push(record, segment.id);
        self.grow(slot, record.bytes() as u64);
        offset
    }

    fn close_buffer(&mut self, slot: Slot) {
        let segment = &mut self.segments[slot];
        let Some(mut buffer) = segment.filling.take() else { return };
        buffer.pad(segment.id);
        let padding_bytes = u64::from(buffer.end()) - segment.bytes;
        segment.padding_bytes += padding_bytes;
        self.backlog_bytes += buffer.memory_bytes();
        segment.waiting.push_back(Arc::new(buffer));
        self.grow(slot, padding_bytes);
        self.jobs.push_back(Job::Write(slot));
        self.should_wake = true;
    }

    fn grow(&mut self, slot: Slot, bytes: u64) {
        self.segments[slot].bytes += bytes;
        self.stats.used_bytes += bytes;
    }
}

fn hash(offset: u32) -> u64 {
    u64::from(offset).wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes()
}
