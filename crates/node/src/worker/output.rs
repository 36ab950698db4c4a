//! A connection's one ordered queue of replies and messages, and how much of it may be sent.

use std::collections::VecDeque;

use consensus::Moment;
use keyspace::Seq;

use crate::Seat;
use crate::group::Passage;

/// An idle connection keeps at most this much buffer.
pub(super) const IDLE_BUFFER_BYTES: usize = 32 << 10;

/// Nothing from `offset` on may be sent before `seq` has committed.
struct Hold {
    offset: usize,
    seq: Seq,
}

pub(super) struct Output {
    pub bytes: Vec<u8>,
    /// Ascending by offset, and neighbours of one group by record too.
    holds: VecDeque<Hold>,
    /// Whether the last hold is from this turn. A turn's replies share one, and so one send.
    is_hold_open: bool,
    /// How much its socket has yet to take, and since when.
    sending: (usize, Moment),
}

impl Default for Output {
    fn default() -> Output {
        let (bytes, holds, is_hold_open) = Default::default();
        Output { bytes, holds, is_hold_open, sending: (0, Moment::PAST) }
    }
}

impl Output {
    #[inline]
    pub fn hold(&mut self, offset: usize, seq: Seq) {
        match self.holds.back_mut().filter(|last| Seat::of(last.seq) == Seat::of(seq)) {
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

    /// The record that its last reply waits for.
    #[inline]
    pub fn last_held(&self) -> Option<Seq> {
        self.holds.back().map(|hold| hold.seq)
    }

    /// Whether anything waits for that record, or for an earlier one.
    #[inline]
    pub fn awaits(&self, seq: Seq) -> bool {
        self.holds.front().is_some_and(|hold| hold.seq <= seq)
    }

    /// Lets go of what has committed. False if something waits for a record that was lost.
    pub fn release(&mut self, passage_for: impl Fn(Seq) -> Option<Passage>) -> bool {
        while let Some(&Hold { seq, .. }) = self.holds.front() {
            match passage_for(seq) {
                Some(passage) if passage.has_committed(seq) => self.holds.pop_front(),
                passage => return passage.is_some_and(|passage| !passage.is_lost(seq)),
            };
        }
        true
    }

    /// The group whose gate it waits at.
    pub fn held_at(&self) -> Option<Seat> {
        self.holds.front().map(|hold| Seat::of(hold.seq))
    }

    /// Takes back the bytes from `offset` on. What they waited for, the next will wait for.
    pub fn rewind(&mut self, offset: usize) {
        self.bytes.truncate(offset);
        let beyond = self.holds.iter_mut().rev().take_while(|hold| hold.offset > offset);
        beyond.for_each(|hold| hold.offset = offset);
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

    pub fn unread_bytes(&self) -> usize {
        self.bytes.len() + self.sending.0
    }

    pub fn sending_since(&self) -> Option<Moment> {
        (self.sending.0 > 0).then_some(self.sending.1)
    }

    /// Moves what may be sent into `into`, which is empty. What it gave before has been sent.
    pub fn take(&mut self, into: &mut Vec<u8>, now: Moment) {
        let ready = self.ready_bytes();
        self.sending = (ready, now);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_within_a_reply_that_is_taken_back_moves_to_its_start() {
        let (mut output, mut sent) = (Output::default(), Vec::new());
        output.bytes.extend(b"+kept\r\n*1\r\n:1\r\n");
        output.hold(11, Seq(1));
        output.rewind(7);
        output.bytes.extend(b"+later\r\n");
        output.take(&mut sent, Moment::PAST);
        assert_eq!(sent, b"+kept\r\n");
    }
}
