//! Properties of the codecs, on inputs drawn from a fixed seed.

mod memcached;
mod numbers;
mod replies;
mod requests;
mod words;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 1000, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Short bytes, rich in those that mean something to a parser.
fn tricky_bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), select(&b"\r\n \t*$-019\"'\\x"[..])], 0..14)
}

/// Valid input with a few bytes changed, which gets further into a parser than noise does.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<prop::sample::Index>(), 0..3usize, tricky_bytes()), 0..3);
    (valid, edits).prop_map(|(mut bytes, edits)| {
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        bytes
    })
}
