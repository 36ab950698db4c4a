//! An effect that decodes is encoded to bytes that decode, and encode, the same.
#![no_main]

use keyspace::{Effect, Effects};

fn encoded(effect: Effect<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    effect.encode(&mut bytes);
    bytes
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for once in Effects::new(bytes).flatten().map(encoded) {
        assert_eq!(
            Vec::from_iter(Effects::new(&once).map(|effect| encoded(effect.unwrap()))),
            [&*once]
        );
    }
});
