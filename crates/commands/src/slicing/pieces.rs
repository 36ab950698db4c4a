//! Part of a reply that must wait for its length, in buffers that never have to be moved.

use std::collections::VecDeque;

use super::Pace;

const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Pieces {
    full: VecDeque<Vec<u8>>,
    last: Vec<u8>,
    bytes: usize,
}

impl Pieces {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn add(&mut self, pace: &mut Pace, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.last.len();
        write(&mut self.last);
        self.bytes += self.last.len() - before;
        pace.hold(self.last.len() - before);
        if self.last.len() >= PIECE_BYTES - PIECE_BYTES / 16 {
            self.full.push_back(std::mem::replace(&mut self.last, Vec::with_capacity(PIECE_BYTES)));
        }
    }

    /// Writes it all, and shows each piece to `inspect` first.
    pub async fn write(self, pace: &mut Pace, mut inspect: impl FnMut(&[u8])) {
        for piece in self.full.into_iter().chain([self.last]) {
            inspect(&piece);
            pace.raw(&piece).await;
            pace.release(piece.len());
        }
    }
}
