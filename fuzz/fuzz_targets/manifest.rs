//! Any manifest is accepted, or refused as damaged or newer.
#![no_main]

use holdfast_fuzz::{assert_explained, directory, read, repair_checksum, replace};

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (length, flips) = input;
    let disk = directory();
    let mut bytes = read(&disk, "manifest");
    bytes.resize(usize::from(length).max(flips.len()), 0);
    bytes.iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
    repair_checksum(&mut bytes);
    replace(&disk, "manifest", &bytes);
    if let Err(error) = storage::check(disk.shared()) {
        assert_explained(&error);
    }
});
