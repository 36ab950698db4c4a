//! Any record with a sound checksum is read or refused, and a segment is copied only if it verifies.
#![no_main]

use flash::{Address, Flash, IncomingSegment, Options, Pins};
use storage::simulated::SimDisk;
use storage::{Access, Attachment, BLOCK_BYTES};

const ID: u64 = 7;

fn append(segment: &mut Vec<u8>, kind: u8, body: &[u8]) -> Address {
    let (offset, head) =
        (segment.len() as u32, [&[kind][..], &(body.len() as u32).to_le_bytes()].concat());
    let covered = [body, &head, &ID.to_le_bytes(), &offset.to_le_bytes()].concat();
    segment.extend([&head[..], &crc32fast::hash(&covered).to_le_bytes(), body].concat());
    Address { segment: ID, offset, bytes: segment.len() as u32 - offset }
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8], &[u8])| {
    let (kind, body, noise) = input;
    let mut bytes = Vec::new();
    append(&mut bytes, 1, b"HOLDFSTF\x01\0\0\0");
    let address = append(&mut bytes, kind, body);
    bytes.extend(noise);
    let zeros = (bytes.len() + 9).next_multiple_of(BLOCK_BYTES) - bytes.len() - 9;
    append(&mut bytes, 4, &vec![0; zeros]);

    let open = |disk: &SimDisk| Flash::open(disk.shared(), Options::new(0, 0)).unwrap();
    let (disk, segment) = (SimDisk::new(0), Attachment { id: ID, bytes: bytes.len() as u64 });
    let file = disk.shared().create(&format!("flash-{ID:016x}"), Access::Write).unwrap();
    file.write_at(&bytes, 0).unwrap();
    let flash = open(&disk);
    let _pins = flash.attach(&[segment]).unwrap();
    let value = flash.adopt(address).unwrap().read();
    assert!(kind != 2 || value.as_deref() == Ok(body));

    let mut copy = IncomingSegment::create(open(&SimDisk::new(0)), segment).unwrap();
    let appended = bytes.chunks(1000).try_for_each(|piece| copy.append(piece));
    let is_copied = appended.and_then(|()| copy.finish(&mut Pins::default())).is_ok();
    assert_eq!(is_copied, flash.verify(segment).is_ok());
    assert!(is_copied || !noise.is_empty());
});
