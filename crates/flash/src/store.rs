//! The store that threads share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use storage::{Attachments, Disk, Result};

use crate::buffer::{Buffer, padded};
use crate::cleaner::Pass;
use crate::ledger::{Ledger, Stream};
use crate::record::Record;
use crate::writer::Writer;
use crate::{Extent, ExtentId, MAX_EXTENT_BYTES, Needs, NoRoom, Options};

/// Sizes are of records as stored, and counts are since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Of all segments.
    pub used_bytes: u64,
    pub live_bytes: u64,
    /// Of segments that only checkpoints need.
    pub pinned_bytes: u64,
    /// Not yet in a file.
    pub unwritten_bytes: u64,
    pub extents: u64,
    pub segments: u64,
    /// Of values, before and after compression.
    pub offered_bytes: u64,
    pub put_bytes: u64,
    /// By the cleaner.
    pub moved_bytes: u64,
    pub written_bytes: u64,
    /// Of values from the device. The cleaner's reads are not among them.
    pub reads: u64,
    pub read_bytes: u64,
    /// Puts that were refused as [`NoRoom::Busy`].
    pub stalls: u64,
    /// Reads that met damage.
    pub damaged_reads: u64,
}

/// Locks are taken in the order of the fields.
pub struct Flash {
    pub(crate) options: Options,
    pub(crate) files: Attachments,
    pub(crate) pass: Mutex<Option<Pass>>,
    /// Held across every change to the files.
    pub(crate) writer: Mutex<Writer>,
    pub(crate) ledger: Mutex<Ledger>,
    memory_bytes: AtomicUsize,
    is_full: AtomicBool,
    is_busy: AtomicBool,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Flash {
    /// Knows no segment until it is attached or adopted from, and removes none that it does not know.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Arc<Flash>> {
        let ledger = Ledger::new(options);
        Ok(Arc::new(Flash {
            options,
            files: Attachments::new(disk),
            pass: Mutex::default(),
            writer: Mutex::default(),
            memory_bytes: AtomicUsize::new(0),
            is_full: AtomicBool::new(ledger.is_full()),
            is_busy: AtomicBool::new(false),
            ledger: Mutex::new(ledger),
            wake: OnceLock::new(),
        }))
    }

    /// Has `wake` called, on any thread, when there is new background work. The first one stays.
    pub fn connect(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.wake.get_or_init(|| Box::new(wake));
    }

    /// Copies `value` into a write buffer, and never waits for I/O. It can be read at once.
    ///
    /// # Panics
    /// If it is longer than [`MAX_EXTENT_BYTES`].
    pub fn put(self: &Arc<Self>, value: &[u8]) -> Result<Extent, NoRoom> {
        assert!(value.len() <= MAX_EXTENT_BYTES, "oversized extent");
        let count_stall = |&refusal: &NoRoom| {
            self.ledger.lock().stats.stalls += u64::from(refusal == NoRoom::Busy);
        };
        // A refusal should not cost a compression.
        let room = self.ledger.lock().check_room();
        room.inspect_err(count_stall)?;
        let record = Record::of_value(value);
        let own = self.own_buffer(&record);
        let id = self.change(|ledger| {
            ledger.admit(own.as_ref().map_or(record.bytes(), Buffer::memory_bytes) as u64)?;
            ledger.stats.offered_bytes += value.len() as u64;
            ledger.stats.put_bytes += record.bytes() as u64;
            let place = ledger.append(Stream::Fresh, &record, own);
            Ok(ledger.insert(place))
        });
        Ok(Extent::new(self.clone(), id.inspect_err(count_stall)?))
    }

    /// Another reference, for an owner that keeps only the id of its own.
    pub fn share(self: &Arc<Self>, id: ExtentId) -> Extent {
        self.ledger.lock().table.share(id);
        Extent::new(self.clone(), id)
    }

    /// Ends a reference that [`Extent::into_id`] kept.
    pub fn release(&self, id: ExtentId) {
        self.change(|ledger| ledger.release(id));
    }

    /// Does the background work that a put is waiting for, on this thread. After it, the same put
    /// is not [`NoRoom::Busy`] again, unless other threads put too.
    pub fn drain(&self) -> Result<()> {
        loop {
            while self.write()? {}
            let ledger = self.ledger.lock();
            let is_waiting = ledger.is_short() || ledger.check_room() == Err(NoRoom::Busy);
            drop(ledger);
            if !is_waiting || !self.clean() {
                break;
            }
        }
        self.stop_waiting();
        Ok(())
    }

    /// Says that no checkpoint is about to free segments, so that puts which lack room are
    /// [`NoRoom::Full`] until some are removed.
    pub fn stop_waiting(&self) {
        self.change(|ledger| ledger.pressure.is_stuck |= ledger.is_short());
    }

    /// While the disk's free space is needed for something else, puts are [`NoRoom::Full`].
    pub fn set_disk_short(&self, is_short: bool) {
        self.change(|ledger| ledger.pressure.is_disk_short = is_short);
    }

    /// Gives each of `stores` what it needs of `size_bytes`, and an even part of the rest. Called
    /// again and again, it lets any of them grow into all that the others leave.
    pub fn divide(size_bytes: u64, stores: &[Arc<Flash>]) {
        let needs = Vec::from_iter(stores.iter().map(|it| it.ledger.lock().needed_bytes()));
        let part = size_bytes.saturating_sub(needs.iter().sum()) / stores.len().max(1) as u64;
        for (store, needed_bytes) in stores.iter().zip(needs) {
            store.change(|ledger| ledger.room_bytes = needed_bytes + part);
        }
    }

    pub fn needs(&self) -> Needs {
        self.ledger.lock().needs()
    }

    /// Of the table and the write buffers. Takes no lock.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes.load(Relaxed)
    }

    /// Whether every put is [`NoRoom::Full`]. Takes no lock.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Whether puts are [`NoRoom::Busy`]. Takes no lock.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    pub fn size_bytes(&self) -> u64 {
        self.options.size_bytes
    }

    pub fn stats(&self) -> Stats {
        let ledger = self.ledger.lock();
        let filling = ledger.segments.iter().filter_map(|(_, it)| it.filling.as_ref());
        let filled_bytes: usize = filling.map(|buffer| buffer.bytes().len()).sum();
        Stats {
            pinned_bytes: ledger.pinned_bytes(),
            unwritten_bytes: (ledger.backlog_bytes + filled_bytes) as u64,
            extents: ledger.table.extents,
            segments: ledger.segments.count() as u64,
            ..ledger.stats
        }
    }

    /// A record that would not fit a shared buffer is copied before the lock is taken.
    pub(crate) fn own_buffer(&self, record: &Record<'_>) -> Option<Buffer> {
        (padded(record.bytes()) > self.options.buffer_bytes()).then(|| Buffer::around(record))
    }

    /// Changes the ledger, and publishes what follows from that.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger);
        // Every worker reads these, so their cache line is written only for news.
        if self.memory_bytes() != ledger.memory_bytes() {
            self.memory_bytes.store(ledger.memory_bytes(), Relaxed);
        }
        if self.is_full() != ledger.is_full() {
            self.is_full.store(ledger.is_full(), Relaxed);
        }
        let awaits_space = ledger.is_short() && !ledger.pressure.is_stuck;
        let is_busy = !ledger.is_full() && (ledger.check_room().is_err() || awaits_space);
        if self.is_busy() != is_busy {
            self.is_busy.store(is_busy, Relaxed);
        }
        let should_wake = std::mem::take(&mut ledger.should_wake);
        drop(ledger);
        if let Some(wake) = self.wake.get().filter(|_| should_wake) {
            wake();
        }
        result
    }
}
