//! Any bytes are refused as an RDB file, or give blocks that a node can load and export.
#![no_main]

use std::error::Error;

use commands::rdb::Dialect;
use keyspace::{HashSeed, Keyspace, UnixMillis};
use node::dataset::{RdbEncoder, import};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (seed, now) = (HashSeed::new([0; 16]), UnixMillis(1));
    let (keyspace, mut encoder) =
        (Keyspace::new(seed), RdbEncoder::new(Some(Dialect::Valkey), seed, now));
    let _ = import(bytes, seed, now, |stripe, block| {
        keyspace.load(stripe, &block).unwrap();
        encoder.add(&block).unwrap();
        Ok::<_, Box<dyn Error>>(())
    });
});
