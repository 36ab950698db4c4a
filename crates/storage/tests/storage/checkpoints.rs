//! Checkpoints, written here or received from a peer.

use std::thread;

use holdfast_storage::simulated::SimDisk;
use holdfast_storage::*;

use crate::workload::*;

fn raw_bytes(reader: &CheckpointReader) -> Vec<u8> {
    let mut bytes = vec![0; reader.bytes() as usize];
    assert_eq!(reader.read_raw(0, &mut bytes).unwrap(), bytes.len());
    assert_eq!(reader.read_raw(reader.bytes(), &mut bytes).unwrap(), 0);
    bytes
}

#[test]
fn threads_read_their_own_lanes_in_order() {
    let disk = SimDisk::new(1);
    let lanes = [
        (0, vec![noise(1, 10), noise(2, 0), noise(3, 9 << 20)]),
        (u16::MAX, vec![noise(4, 70_000), noise(5, 1), noise(6, 512)]),
    ];
    let mut writer = CheckpointWriter::create(disk.shared(), id(1)).unwrap();
    for block in 0..3 {
        lanes.iter().rev().for_each(|(lane, blocks)| writer.block(*lane, &blocks[block]).unwrap());
    }
    let id = writer.finish(b"summary").unwrap();
    disk.power_loss();
    let reader = CheckpointReader::open(disk.shared(), id).unwrap();
    assert_eq!((reader.summary(), reader.lanes()), (&b"summary"[..], vec![0, u16::MAX]));
    assert!(read_lane(&reader, 5).unwrap().is_empty());
    reader.verify().unwrap();
    thread::scope(|scope| {
        for (lane, blocks) in &lanes {
            scope.spawn(|| assert!(read_lane(&reader, *lane).unwrap() == *blocks));
        }
    });
}

#[test]
fn a_checkpoint_can_be_shipped_after_its_file_is_gone() {
    let (sender, receiver) = (SimDisk::new(1), SimDisk::new(2));
    let log = new_log(&sender);
    let sent = write_checkpoint(sender.shared(), id(4)).unwrap();
    let source = CheckpointReader::open(sender.shared(), sent).unwrap();
    log.discard(sent).remove().unwrap();
    sender.sync_dir().unwrap();
    assert!(matches!(CheckpointReader::open(sender.shared(), sent), Err(Error::Missing { .. })));

    let renamed = CheckpointId { nonce: 99, ..sent };
    let mut incoming = IncomingCheckpoint::create(receiver.shared(), renamed).unwrap();
    raw_bytes(&source).chunks(100).for_each(|piece| incoming.append(piece).unwrap());
    let copy = CheckpointReader::open(receiver.shared(), incoming.finish().unwrap()).unwrap();
    assert_eq!(raw_bytes(&copy), raw_bytes(&source));
}

#[test]
fn a_copy_that_is_damaged_short_or_of_another_position_is_refused_and_removed() {
    let (sender, receiver) = (SimDisk::new(1), SimDisk::new(2));
    let sent = write_checkpoint(sender.shared(), id(4)).unwrap();
    let bytes = raw_bytes(&CheckpointReader::open(sender.shared(), sent).unwrap());
    let assert_refused = |id, bytes: &[u8]| {
        let mut incoming = IncomingCheckpoint::create(receiver.shared(), id).unwrap();
        incoming.append(bytes).unwrap();
        assert!(incoming.finish().unwrap_err().is_damage());
        assert_eq!(receiver.files(), []);
    };
    assert_refused(id(5), &bytes);
    for offset in 0..bytes.len() {
        assert_refused(sent, &bytes[..offset]);
        let mut flipped = bytes.clone();
        flipped[offset] ^= 0x10;
        assert_refused(sent, &flipped);
    }
}

#[test]
fn the_current_checkpoint_cannot_be_overwritten_or_discarded() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, [1]);
    assert!(
        log.adopt(write_checkpoint(disk.shared(), id(1)).unwrap(), 1).unwrap().garbage.is_empty()
    );
    assert!(CheckpointWriter::create(disk.shared(), id(1)).is_err());
    assert!(log.discard(id(1)).is_empty());
    CheckpointWriter::create(disk.shared(), id(2)).unwrap().abandon().unwrap();
    assert_eq!((check(disk.shared()).unwrap().checkpoint, disk.files().len()), (Some(id(1)), 3));
}

#[test]
fn verifying_finds_damage_to_any_byte_since_the_file_was_opened() {
    let disk = SimDisk::new(1);
    let mut writer = CheckpointWriter::create(disk.shared(), id(1)).unwrap();
    writer.block(0, &noise(1, 40)).unwrap();
    let reader = CheckpointReader::open(disk.shared(), writer.finish(b"summary").unwrap()).unwrap();
    let (name, bytes) = disk.files().pop().unwrap();
    for offset in 0..bytes {
        disk.flip_bit(&name, offset, 0);
        assert!(reader.verify().is_err(), "at {offset}");
        disk.flip_bit(&name, offset, 0);
    }
    reader.verify().unwrap();
}
