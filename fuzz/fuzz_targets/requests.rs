//! Any input parses the same in pieces as whole.
#![no_main]

use wire::{Batch, ProtocolError, RequestParser};

fn serve(bytes: &[u8], piece_bytes: usize) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
    let (mut parser, mut batch) = (RequestParser::default(), Batch::default());
    let (mut input, mut requests) = (Vec::new(), Vec::new());
    for piece in bytes.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        loop {
            if let Err(error) = parser.parse(&input, 4, &mut batch) {
                return (requests, Some(error));
            }
            let words = |index| batch.request(index, &input).iter().map(<[u8]>::to_vec).collect();
            requests.extend((0..batch.len()).map(words));
            input.drain(..batch.consumed_by(batch.len()));
            if batch.is_empty() {
                break;
            }
        }
    }
    (requests, None)
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (piece_bytes, bytes) = input;
    assert_eq!(serve(bytes, usize::from(piece_bytes) + 1), serve(bytes, usize::MAX));
});
