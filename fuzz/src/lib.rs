//! What the storage targets share. They repair checksums, or no input would get past the first.

use storage::simulated::SimDisk;
use storage::{Access, CheckpointId, CheckpointWriter, Disk, Entry, HardState, Log, Options};

pub const CHECKPOINT: CheckpointId = CheckpointId { index: 1, term: 1, nonce: 0 };

/// A directory with a checkpoint, and four batches of one block in `log-00000001`.
pub fn directory() -> SimDisk {
    let disk = SimDisk::new(0);
    let options = Options { segment_bytes: 5 * 4096, ..Options::new(0) };
    let mut log = Log::create(disk.shared(), Vec::new(), options).unwrap();
    for index in 1..=4 {
        log.append(&[entry(index)], HardState::default()).unwrap();
        if index == CHECKPOINT.index {
            let writer = CheckpointWriter::create(disk.shared(), CHECKPOINT).unwrap();
            log.adopt(writer.finish(b"").unwrap(), 0).unwrap().garbage.remove().unwrap();
        }
    }
    disk
}

pub fn entry(index: u64) -> Entry {
    Entry { index, term: 1, kind: 0, data: vec![index as u8; 20].into() }
}

pub fn read(disk: &SimDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name, Access::Read).unwrap();
    let mut bytes = vec![0; file.size_bytes().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

pub fn replace(disk: &SimDisk, name: &str, bytes: &[u8]) {
    disk.remove(name).unwrap();
    disk.create(name, Access::Write).unwrap().write_at(bytes, 0).unwrap();
}

/// Makes the last four bytes the checksum of those before them.
pub fn repair_checksum(bytes: &mut [u8]) {
    if let Some((body, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc32fast::hash(body).to_le_bytes();
    }
}

/// Bad bytes must be reported as such, and never as a failure of the disk.
pub fn assert_explained(error: &storage::Error) {
    assert!(error.is_damage() || matches!(error, storage::Error::NewerFormat { .. }), "{error}");
}
