//! An RDB value that is accepted can be stored, and what is dumped of it is accepted too.
#![no_main]

use commands::rdb::{Input, dump, read_value, undump};
use keyspace::{Access, HashSeed, Keyspace, Mode, Scratch, StripeSet};

const LIMIT_BYTES: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&form, body)) = bytes.split_first() else { return };
    let Ok(value) = read_value(form, &mut Input::new(body, LIMIT_BYTES)) else { return };
    let (keyspace, mut scratch) = (Keyspace::new(HashSeed::new([0; 16])), Scratch::new(0));
    let access = Access { mode: Mode::Unlogged, ..Access::UPKEEP };
    let mut db = keyspace.lock(StripeSet::ALL, access, &mut scratch);
    let key = db.key(b"key");
    value.store(&mut db, key);
    assert!(undump(&dump(db.peek(key).unwrap().value), usize::MAX).is_ok());
});
