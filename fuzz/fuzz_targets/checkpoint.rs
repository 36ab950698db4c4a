//! Any checkpoint is refused, or reads the same by lanes as it verifies whole.
#![no_main]

use holdfast_fuzz::{CHECKPOINT, assert_explained, directory, read, repair_checksum, replace};
use storage::CheckpointReader;

const NAME: &str = "checkpoint-1-1-0000000000000000";
const HEADER_BYTES: usize = 32;

libfuzzer_sys::fuzz_target!(|input: (u8, u64, &[u8])| {
    let (block_bytes, block_count, body) = input;
    let disk = directory();
    let mut bytes = [&read(&disk, NAME)[..HEADER_BYTES], body].concat();
    let (table_offset, footer_offset) = (HEADER_BYTES + usize::from(block_bytes), bytes.len());
    let table_checksum = crc32fast::hash(bytes.get(table_offset..).unwrap_or_default());
    bytes.extend([table_offset as u64, block_count].map(u64::to_le_bytes).as_flattened());
    bytes.extend([table_checksum, 0].map(u32::to_le_bytes).as_flattened());
    repair_checksum(&mut bytes[footer_offset..]);
    replace(&disk, NAME, &bytes);

    let opened = CheckpointReader::open(disk.shared(), CHECKPOINT).inspect_err(assert_explained);
    let Ok(reader) = opened else { return };
    let by_lanes = reader.lanes().into_iter().try_for_each(|lane| {
        let (mut lane, mut buffer) = (reader.lane(lane), Vec::new());
        while lane.read_next(&mut buffer)? {}
        Ok(())
    });
    assert_eq!(by_lanes.inspect_err(assert_explained).is_ok(), reader.verify().is_ok());
});
