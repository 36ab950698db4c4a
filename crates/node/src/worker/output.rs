//! A connection's one ordered queue of replies and messages, and how much of it may be sent.

use std::collections::VecDeque;

use keyspace::Seq;

use crate::group::Passage;

/// An idle connection keeps at most this much buffer.
pub(super) const IDLE_BUFFER_BYTES: usize = 32 << 10;

/// Nothing from `offset` on may be sent before `seq` has committed.
struct Hold {
    offset: usize,
    seq: Seq,
}

#[derive(Default)]
pub(super) struct Output {
    pub bytes: Vec<u8>,
    /// Ascending in both fields.
    holds: VecDeque<Hold>,
    /// Whether the last hold is from this turn. A turn's replies share one, and so one send.
    is_hold_open: bool,
}

impl Output {
    #[inline]
    pub fn hold(&mut self, offset: usize, seq: Seq) {
        match self.holds.back_mut() {
            Some(last) if last.seq >= seq => {}
            Some(last) if self.is_hold_open => last.seq = seq,
            _ => {
                self.holds.push_back(Hold { offset, seq });
                self.is_hold_open = true;
            }
        }
    }

    pub fn end_turn(&mut self) {
        self.is_hold_open = false;
    }

    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    /// Lets go of what has committed. False if something waits for a record that was lost.
    pub fn release(&mut self, passage: Passage) -> bool {
        while self.holds.pop_front_if(|hold| passage.has_committed(hold.seq)).is_some() {}
        !self.holds.front().is_some_and(|hold| passage.is_lost(hold.seq))
    }

    /// Drops what is held.
    pub fn abandon(&mut self) {
        self.bytes.truncate(self.ready_bytes());
        self.holds.clear();
    }

    #[inline]
    pub fn ready_bytes(&self) -> usize {
        self.holds.front().map_or(self.bytes.len(), |hold| hold.offset)
    }

    /// Moves what may be sent into `into`, which is empty.
    pub fn take(&mut self, into: &mut Vec<u8>) {
        let ready = self.ready_bytes();
        if ready == 0 {
            return;
        }
        into.shrink_to(IDLE_BUFFER_BYTES);
        std::mem::swap(&mut self.bytes, into);
        self.bytes.extend_from_slice(&into[ready..]);
        into.truncate(ready);
        self.holds.iter_mut().for_each(|hold| hold.offset -= ready);
    }
}
