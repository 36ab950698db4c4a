//! An edited segment is refused, or gives only entries that were written.
#![no_main]

use holdfast_fuzz::{assert_explained, directory, entry, read, repair_checksum, replace};

const NAME: &str = "log-00000001";
const BATCH_HEADER_BYTES: usize = 76;

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u8, u8, bool)>| {
    let disk = directory();
    let mut bytes = read(&disk, NAME);
    for (block, offset, byte, repair) in edits {
        let block = bytes.chunks_mut(4096).nth(usize::from(block % 5)).unwrap();
        block[usize::from(offset)] = byte;
        if repair {
            repair_checksum(&mut block[..BATCH_HEADER_BYTES]);
        }
    }
    replace(&disk, NAME, &bytes);
    match storage::recover(disk.shared()) {
        Ok(found) => {
            let found = found.unwrap();
            for meta in &found.entries {
                assert_eq!(found.reader().read(meta.location).unwrap(), entry(meta.index));
            }
        }
        Err(error) => assert_explained(&error),
    }
});
