//! Reading values: one aligned read of the device each, which the caller's host may do for it.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use storage::Handle;

use crate::record;
use crate::table::Place;
use crate::{Address, Damage, Extent, ExtentId, Flash};

pub(crate) enum Source {
    Memory(Result<Vec<u8>, Damage>),
    Device(Window),
}

/// The whole sectors around a run of bytes in a file.
pub(crate) struct Window {
    file: Arc<Handle>,
    address: Address,
    /// Empty until the read begins, so that waiting costs no memory.
    memory: Vec<u8>,
    /// Where in the memory the wanted bytes begin.
    start: usize,
    problem: Option<&'static str>,
}

impl Window {
    pub fn new(file: Arc<Handle>, address: Address) -> Window {
        Window { file, address, memory: Vec::new(), start: 0, problem: None }
    }

    /// The file, the offset to read at, and the memory to fill.
    fn prepare(&mut self) -> (&Handle, u64, &mut [u8]) {
        let alignment = self.file.read_alignment();
        let skipped = self.address.offset as usize % alignment;
        let bytes = (skipped + self.address.bytes as usize).next_multiple_of(alignment);
        self.memory.resize(bytes + alignment - 1, 0);
        let aligned = self.memory.as_ptr().addr().wrapping_neg() % alignment;
        self.start = aligned + skipped;
        let offset = u64::from(self.address.offset) - skipped as u64;
        (&self.file, offset, &mut self.memory[aligned..][..bytes])
    }

    pub fn fill(&mut self) {
        let (file, offset, memory) = self.prepare();
        self.problem = file.read_at(memory, offset).err().map(|error| match error {
            storage::Error::Damaged { problem, .. } => problem,
            _ => "the device cannot read it",
        });
    }

    pub fn bytes(&self) -> Result<&[u8], &'static str> {
        self.problem
            .map_or_else(|| Ok(&self.memory[self.start..][..self.address.bytes as usize]), Err)
    }

    pub fn into_value(mut self, flash: &Flash) -> Result<Vec<u8>, Damage> {
        let Address { segment, offset, bytes } = self.address;
        self.memory.truncate(self.start + bytes as usize);
        self.problem
            .map_or_else(|| record::into_value(self.memory, self.start, segment, offset), Err)
            .map_err(|problem| flash.note_damage(segment, offset.into(), problem))
    }
}

impl Flash {
    pub(crate) fn locate(&self, id: ExtentId) -> Source {
        let mut ledger = self.ledger.lock();
        let Place { slot, offset, bytes } = ledger.table.row(id).place;
        let segment = &ledger.segments[slot];
        let address = Address { segment: segment.id, offset, bytes };
        let copy =
            if let Some(found) = segment.filling.as_ref().and_then(|it| it.get(offset, bytes)) {
                let copy = found.to_vec();
                drop(ledger);
                copy
            } else if let Some(buffer) =
                segment.waiting.iter().find(|it| it.get(offset, bytes).is_some()).cloned()
            {
                drop(ledger);
                buffer.get(offset, bytes).expect("it was found there").to_vec()
            } else {
                let file = segment.file.clone().expect("what is in no buffer has been written");
                ledger.stats.reads += 1;
                ledger.stats.read_bytes += u64::from(bytes);
                return Source::Device(Window::new(file, address));
            };
        let value = record::into_value(copy, 0, address.segment, offset);
        Source::Memory(value.map_err(|it| self.note_damage(address.segment, offset.into(), it)))
    }
}

/// A read of the device, for a host to do and give back to [`ReadQueue::handle_read`].
pub struct Read {
    tag: u64,
    extent: Extent,
    window: Window,
}

impl Read {
    /// Does it on this thread.
    pub fn perform(&mut self) {
        self.window.fill();
    }

    /// For a host that has the system do it: the file, the offset, and the memory to fill, which
    /// stays where it is when the `Read` moves. If that fails, [`Read::perform`] finds out why.
    pub fn target(&mut self) -> Option<(BorrowedFd<'_>, u64, &mut [u8])> {
        let (file, offset, memory) = self.window.prepare();
        Some((file.descriptor()?, offset, memory))
    }

    pub fn bytes(&self) -> usize {
        self.window.address.bytes as usize
    }
}

type Done = (u64, Extent, Result<Vec<u8>, Damage>);

/// One worker's reads. They finish in any order.
#[derive(Default)]
pub struct ReadQueue {
    wanted: VecDeque<Read>,
    done: VecDeque<Done>,
}

impl ReadQueue {
    /// `tag` comes back with the value.
    pub fn submit(&mut self, tag: u64, extent: Extent) {
        match extent.flash().locate(extent.id()) {
            Source::Memory(value) => self.done.push_back((tag, extent, value)),
            Source::Device(window) => self.wanted.push_back(Read { tag, extent, window }),
        }
    }

    pub fn poll_done(&mut self) -> Option<Done> {
        self.done.pop_front()
    }

    pub fn has_done(&self) -> bool {
        !self.done.is_empty()
    }

    /// For the host, which asks for as many as it can have under way.
    pub fn poll_read(&mut self) -> Option<Read> {
        self.wanted.pop_front()
    }

    pub fn handle_read(&mut self, Read { tag, extent, window }: Read) {
        let value = window.into_value(extent.flash());
        self.done.push_back((tag, extent, value));
    }
}
