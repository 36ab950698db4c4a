//! Any input to memcached's port parses the same in pieces as whole, and can be answered.
#![no_main]

use wire::memcached::{Answer, Ask, FIRST_KEY, Item};
use wire::{Batch, Protocol, ProtocolError, Reply, RequestParser};

fn serve(bytes: &[u8], piece_bytes: usize, awaits_login: bool) -> (Vec<u8>, Option<ProtocolError>) {
    let (mut parser, mut batch) = (RequestParser::new(Protocol::Memcached), Batch::default());
    let (mut input, mut replies) = (Vec::new(), Vec::new());
    parser.await_login(awaits_login);
    for piece in bytes.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        loop {
            if let Err(error) = parser.parse(&input, 4, &mut batch) {
                return (replies, Some(error));
            }
            for request in (0..batch.len()).map(|index| batch.request(index, &input)) {
                let mut out = Reply::new(&mut replies, Protocol::Memcached);
                let key = request.get(FIRST_KEY).unwrap_or_default();
                out.bulks(request.iter());
                Ask::of(request).unwrap().answer(key, &Answer::Found(Item::default()), &mut out);
                out.refuse(request, b"ERR no");
            }
            input.drain(..batch.consumed_by(batch.len()));
            if batch.is_empty() {
                break;
            }
        }
    }
    (replies, None)
}

libfuzzer_sys::fuzz_target!(|input: (u8, bool, &[u8])| {
    let (piece_bytes, awaits_login, bytes) = input;
    let whole = serve(bytes, usize::MAX, awaits_login);
    assert_eq!(serve(bytes, usize::from(piece_bytes) + 1, awaits_login), whole);
});
