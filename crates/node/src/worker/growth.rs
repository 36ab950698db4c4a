//! Lets a long buffer grow without ever copying it in one go.

/// A buffer of less capacity is left to move by itself.
const LEAST_BYTES: usize = 256 << 10;
/// How many bytes are moved for each that is added. From three quarters full, that is done in time.
const PACE: usize = 8;

/// The start of a buffer, in the place that it will move to.
#[derive(Default)]
pub(super) struct Successor(Vec<u8>);

impl Successor {
    /// Call it after appending to `bytes`. After any other change, a new one takes over.
    #[inline]
    pub fn keep_up(&mut self, bytes: &mut Vec<u8>, added_bytes: usize) {
        if bytes.len() > LEAST_BYTES.max(bytes.capacity() / 4 * 3) {
            self.copy_some(bytes, added_bytes);
        }
    }

    #[cold]
    fn copy_some(&mut self, bytes: &mut Vec<u8>, added_bytes: usize) {
        if self.0.capacity() <= bytes.capacity() {
            self.0 = Vec::with_capacity(2 * bytes.capacity());
        }
        let left = &bytes[self.0.len()..];
        self.0.extend_from_slice(&left[..left.len().min(PACE * added_bytes)]);
        if self.0.len() == bytes.len() {
            *bytes = std::mem::take(&mut self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_buffer_keeps_its_content_and_is_never_full() {
        let (mut bytes, mut successor, mut plain) = (Vec::new(), Successor::default(), Vec::new());
        for number in 0..2000 {
            let piece = vec![number as u8; 1 + number * 7919 % 16_000];
            let has_room = bytes.len() + piece.len() <= bytes.capacity();
            assert!(has_room || bytes.len() < 2 * LEAST_BYTES, "at {} bytes", bytes.len());
            bytes.extend_from_slice(&piece);
            successor.keep_up(&mut bytes, piece.len());
            plain.extend_from_slice(&piece);
        }
        assert!(bytes == plain && bytes.capacity() < 3 * bytes.len());
    }
}
