//! Cuts a source's stream of commands into pieces that split no transaction.

use wire::{Batch, RequestParser};

/// A piece ends at the first chance after this many commands, since it runs under every lock.
const PIECE_COMMANDS: usize = 256;

#[derive(Default)]
pub(crate) struct Stream {
    bytes: Vec<u8>,
    /// Where the next piece begins, where it could end so far, and where the parser stands.
    start: usize,
    whole: usize,
    parsed: usize,
    is_in_transaction: bool,
    parser: RequestParser,
    batch: Batch,
}

impl Stream {
    pub fn push(&mut self, bytes: &[u8]) {
        let taken = std::mem::take(&mut self.start);
        self.bytes.drain(..taken);
        (self.whole, self.parsed) = (self.whole - taken, self.parsed - taken);
        self.bytes.shrink_to(4 * (self.bytes.len() + bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    /// How much is in no piece yet.
    pub fn held_bytes(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn next_piece(&mut self) -> Result<Option<&[u8]>, String> {
        let mut commands = 0;
        while commands < PIECE_COMMANDS || self.whole == self.start {
            let unread = &self.bytes[self.parsed..];
            let parsed = self.parser.parse(unread, PIECE_COMMANDS, &mut self.batch);
            parsed.map_err(|error| format!("the source broke the protocol: {error}"))?;
            for index in 0..self.batch.len() {
                let name = self.batch.request(index, unread).get(0).unwrap_or_default();
                self.is_in_transaction |= name.eq_ignore_ascii_case(b"multi");
                self.is_in_transaction &= !name.eq_ignore_ascii_case(b"exec");
                if !self.is_in_transaction {
                    self.whole = self.parsed + self.batch.consumed_by(index + 1);
                }
            }
            self.parsed += self.batch.consumed_by(self.batch.len());
            if self.batch.is_empty() {
                break;
            }
            commands += self.batch.len();
        }
        let start = std::mem::replace(&mut self.start, self.whole);
        Ok(Some(&self.bytes[start..self.whole]).filter(|piece| !piece.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_make_up_the_stream_and_split_no_transaction_however_it_arrives() {
        let (mut random, mut sent, mut ends) =
            (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        for _ in 0..300 {
            let queued = random.choice([0, 0, 0, 2, 300]).unwrap();
            let words = std::iter::repeat_n("exec", queued);
            (queued > 0).then(|| wire::encode_request(&mut sent, ["MULTI"]));
            words.for_each(|key| wire::encode_request(&mut sent, ["DEL", key]));
            wire::encode_request(&mut sent, [if queued > 0 { "EXEC" } else { "PING" }]);
            ends.push(sent.len());
        }
        for most_bytes in [7, 1000, sent.len()] {
            let (mut stream, mut rest, mut given) = (Stream::default(), &sent[..], Vec::new());
            while !rest.is_empty() {
                stream.push(rest.split_off(..random.usize(..=most_bytes).min(rest.len())).unwrap());
                while let Some(piece) = stream.next_piece().unwrap() {
                    given.extend_from_slice(piece);
                    assert!(ends.contains(&given.len()));
                }
            }
            assert!(given == sent);
        }
    }
}
