//! Any batch in the journal of shared syncs is replayed, or refused as damaged.
#![no_main]

use std::sync::Arc;

use holdfast_fuzz::{assert_explained, directory, repair_checksum};
use storage::{Access, Disk, Options, SharedSyncs};

const SALT: u64 = 1;
const BLOCK: u64 = 4096;

libfuzzer_sys::fuzz_target!(|records: &[u8]| {
    let (records, disk) = (&records[..records.len().min(4000)], directory());
    let numbers = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|it| it.to_le_bytes()));
    let mut bytes = [b"HOLDFSTJ\x01\0\0\0", &numbers(&[SALT, 2 * BLOCK])[..], &[0; 4]].concat();
    repair_checksum(&mut bytes);
    bytes.resize(BLOCK as usize, 0);
    let covered = [&numbers(&[SALT, BLOCK, records.len() as u64]), records].concat();
    bytes.extend(SALT.to_le_bytes());
    bytes.extend([records.len() as u32, crc32fast::hash(&covered)].map(u32::to_le_bytes).concat());
    bytes.extend(records);
    bytes.resize(2 * BLOCK as usize, 0);
    disk.create("syncs", Access::Write).unwrap().write_at(&bytes, 0).unwrap();
    let shared = Arc::new(SharedSyncs::open(disk.shared(), 2 * BLOCK, 0).unwrap());
    match storage::recover(shared) {
        Ok(found) => drop(found.unwrap().resume(Options::new(0)).unwrap()),
        Err(error) => assert_explained(&error),
    }
});
