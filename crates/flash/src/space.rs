//! When to refuse a value, what to clean, and when a checkpoint would free space.
//!
//! With garbage held at three tenths of the live bytes, uniform overwrites find the emptiest segment
//! 58% live, so each byte put is written 2.4 times. A cleaned segment stays until no checkpoint
//! refers to it, and such segments get most of another tenth.

use crate::ledger::Ledger;
use crate::segment::{Health, Segment, Slot};

const GARBAGE_PERCENT: u64 = 30;
const PINNED_PERCENT: u64 = 8;
/// How far puts may run ahead of the cleaner.
const DEBT_PERCENT: u64 = 1;
/// Each checkpoint ends the segments being filled. Beyond this many short ones, they are merged.
const MAX_SHORT_SEGMENTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    /// Background work will make room shortly.
    Busy,
    /// There is none until values are deleted or the disk has space.
    Full,
}

/// What the store asks of whoever runs its background work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Puts are waiting for the cleaner, or soon will be.
    pub is_cleaning_urgent: bool,
    /// Puts are refused until segments are removed.
    pub is_short: bool,
}

#[derive(Default)]
pub struct Pressure {
    /// The disk's free space is needed for something else.
    pub is_disk_short: bool,
    /// The last write failed.
    pub is_blocked: bool,
    /// Waiting will not bring the segments' size down.
    pub is_stuck: bool,
    pub is_adopting: bool,
    pub is_cleaning: bool,
    /// Put since the cleaner last had nothing to do, less the garbage that it has passed.
    pub debt_bytes: u64,
    /// The last record, if it was refused for the segments' size.
    wanted_bytes: u64,
}

impl Ledger {
    pub fn is_full(&self) -> bool {
        self.is_full_for(0)
    }

    fn is_full_for(&self, bytes: u64) -> bool {
        // With a margin, so that "not full" promises room for any ordinary value.
        let bytes = bytes.max(self.options.buffer_bytes() as u64);
        self.pressure.is_disk_short
            || self.pressure.is_blocked
            || self.table.is_full()
            || self.stats.live_bytes + bytes > self.live_limit()
            || (self.pressure.is_stuck && self.stats.used_bytes + bytes > self.used_limit())
    }

    pub fn is_short(&self) -> bool {
        self.pressure.wanted_bytes > 0
            && self.stats.used_bytes + self.pressure.wanted_bytes > self.used_limit()
    }

    /// The refusal that a record of any size would meet.
    pub fn check_room(&self) -> Result<(), NoRoom> {
        if self.is_full() {
            Err(NoRoom::Full)
        } else if self.backlog_bytes >= self.options.backlog_bytes()
            || self.pressure.debt_bytes > self.debt_limit()
        {
            Err(NoRoom::Busy)
        } else {
            Ok(())
        }
    }

    pub fn admit(&mut self, bytes: u64) -> Result<(), NoRoom> {
        if self.is_full_for(bytes) {
            return Err(NoRoom::Full);
        }
        self.check_room()?;
        if self.stats.used_bytes + bytes > self.used_limit() {
            self.should_wake |= !self.is_short();
            self.pressure.wanted_bytes = bytes;
            return Err(NoRoom::Busy);
        }
        self.pressure.wanted_bytes = 0;
        self.pressure.debt_bytes += if self.pressure.is_cleaning { bytes } else { 0 };
        Ok(())
    }

    pub fn needs(&self) -> Needs {
        let is_behind = 2 * self.pressure.debt_bytes > self.debt_limit();
        Needs { is_cleaning_urgent: self.is_pressed() || is_behind, is_short: self.is_short() }
    }

    /// Of the segments that only checkpoints need.
    pub fn pinned_bytes(&self) -> u64 {
        let counted = self.segments.iter().filter(|(_, it)| !it.is_guest);
        counted.filter(|(_, it)| it.is_dead() && it.pins > 0).map(|(_, it)| it.bytes).sum()
    }

    /// While there is room, a checkpoint should free more than it writes.
    pub fn tolerated_pinned_bytes(&self, checkpoint_bytes: u64) -> u64 {
        if self.is_pressed() {
            return 0;
        }
        self.share(PINNED_PERCENT).max(checkpoint_bytes).min(self.spare_bytes() / 4)
    }

    /// The segment to clean next, if any is worth it and there is room for its live records.
    pub fn choose_victim(&self) -> Option<Slot> {
        let is_candidate =
            |it: &Segment| it.is_finished && it.live_bytes > 0 && it.health != Health::Abandoned;
        let candidates = || self.segments.iter().filter(|(_, it)| is_candidate(it));
        let room = self.room_bytes.saturating_sub(self.stats.used_bytes);
        let fits = |it: &Segment| it.live_bytes + 2 * self.options.buffer_bytes() as u64 <= room;
        let movable = || candidates().filter(|(_, it)| fits(it));
        let segment_bytes = self.options.segment_bytes(self.stats.used_bytes);
        // On a disk that is short, copies must not pile up while their sources wait to be freed.
        if self.pressure.is_adopting || (self.pressure.is_disk_short && self.pinned_bytes() > 0) {
            return None;
        }
        if let Some((slot, _)) = movable().find(|(_, it)| it.health == Health::Damaged) {
            return Some(slot);
        }
        let garbage_bytes: u64 = candidates().map(|(_, it)| it.garbage_bytes()).sum();
        if self.is_pressed()
            || garbage_bytes > self.share(GARBAGE_PERCENT).min(self.spare_bytes() / 2)
        {
            let per_mille = |it: &Segment| 1000 * it.garbage_bytes() / it.bytes;
            let emptiest = movable().max_by_key(|(_, it)| per_mille(it));
            if let Some((slot, _)) = emptiest.filter(|(_, it)| per_mille(it) >= 50) {
                return Some(slot);
            }
        }
        let short = || movable().filter(|(_, it)| it.bytes < segment_bytes / 4);
        let shortest = short().min_by_key(|(_, it)| it.live_bytes).map(|(slot, _)| slot);
        shortest.filter(|_| short().count() > MAX_SHORT_SEGMENTS)
    }

    /// The least room within whose limits it would be.
    pub fn needed_bytes(&self) -> u64 {
        let (live, used) = (self.stats.live_bytes, self.stats.used_bytes);
        let reserve = (used / 15).max(used.min(3 * self.options.segment_bytes(0)));
        (live / 4 * 5).max(used + reserve)
    }

    /// With more live data, the cleaner would copy many bytes to free one.
    fn live_limit(&self) -> u64 {
        self.room_bytes / 5 * 4
    }

    /// What lies beyond is the cleaner's, which must write before it can free.
    fn used_limit(&self) -> u64 {
        let reserve = (self.room_bytes / 16).max(3 * self.options.segment_bytes(0));
        self.room_bytes.saturating_sub(reserve)
    }

    fn is_pressed(&self) -> bool {
        self.is_short() || self.pressure.is_disk_short || self.pressure.is_blocked
    }

    fn share(&self, percent: u64) -> u64 {
        (self.stats.live_bytes / 100 * percent).max(self.options.segment_bytes(0))
    }

    /// What garbage may take before puts are refused.
    fn spare_bytes(&self) -> u64 {
        self.used_limit().saturating_sub(self.stats.live_bytes)
    }

    fn debt_limit(&self) -> u64 {
        (self.stats.live_bytes / 100 * DEBT_PERCENT).max(self.options.backlog_bytes() as u64)
    }
}
