//! Damage is refused by file and offset, and never read as data.

use holdfast_storage::simulated::SimDisk;
use holdfast_storage::*;

use crate::workload::*;

/// A checkpoint, a sealed file, a spare, and a recycled file with a sealed segment, an open one
/// and a stale block. Gives the states before and after the last batch.
fn lived_in() -> (SimDisk, State, State) {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, 1..=12);
    log.adopt(write_checkpoint(disk.shared(), id(8)).unwrap(), 9)
        .unwrap()
        .garbage
        .remove()
        .unwrap();
    append_each(&mut log, [13]);
    let mut log = recover(disk.shared()).unwrap().unwrap().resume(options()).unwrap();
    append_each(&mut log, [14]);
    let before = State::read(disk.shared()).unwrap().0;
    append_each(&mut log, [15]);
    let after = State::read(disk.shared()).unwrap().0;
    (disk, before, after)
}

fn live_files(disk: &SimDisk) -> Vec<String> {
    let spare = "log-00000001";
    disk.list().unwrap().into_iter().filter(|name| name != spare).collect()
}

fn content(disk: &SimDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name, Access::Read).unwrap();
    let mut bytes = vec![0; file.size_bytes().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn replace(disk: &SimDisk, name: &str, bytes: &[u8]) {
    disk.remove(name).unwrap();
    disk.create(name, Access::Write).unwrap().write_at(bytes, 0).unwrap();
}

fn assert_refused(disk: &SimDisk, name: &str) {
    let error = check(disk.shared()).unwrap_err();
    let message = error.to_string();
    assert!(error.is_damage() && message.contains(name) && !message.contains('\n'), "{message}");
}

#[test]
fn a_flip_of_any_byte_is_refused_or_harmless_or_drops_the_last_batch() {
    let (disk, before, after) = lived_in();
    let mut dropped = 0;
    for (name, bytes) in disk.files() {
        for offset in 0..bytes {
            disk.flip_bit(&name, offset, offset as u8);
            match State::read(disk.shared()) {
                Err(_) => assert_refused(&disk, &name),
                Ok((state, found)) => {
                    assert!(name.starts_with("log-"), "{name} at {offset} went unnoticed");
                    let warned = !found.unwrap().warnings.is_empty();
                    assert!(state == *if warned { &before } else { &after }, "{name} at {offset}");
                    dropped += u64::from(warned);
                }
            }
            disk.flip_bit(&name, offset, offset as u8);
        }
    }
    assert_eq!(dropped, 76 + 25 + 1000, "the last batch's header and its one entry");
}

#[test]
fn an_empty_batch_makes_damage_to_the_one_before_it_an_error() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, 1..=2);
    log.append(&[], hard_state(2)).unwrap();
    disk.flip_bit("log-00000001", 4096 + 500, 0);
    assert!(matches!(check(disk.shared()), Err(Error::Damaged { offset: 4096, .. })));
}

#[test]
fn zeroed_batches_are_not_taken_for_the_end_of_the_log() {
    let disk = SimDisk::new(1);
    append_each(&mut new_log(&disk), 1..=4);
    disk.open("log-00000001", Access::Write).unwrap().write_at(&[0; 8192], 4096).unwrap();
    assert!(matches!(check(disk.shared()), Err(Error::Damaged { offset: 4096, .. })));
}

#[test]
fn a_missing_file_is_refused() {
    let (disk, ..) = lived_in();
    for name in live_files(&disk) {
        let disk = disk.fork(0);
        disk.remove(&name).unwrap();
        assert_refused(&disk, &name);
        assert!(Log::create(disk.shared(), Vec::new(), options()).is_err());
    }
}

#[test]
fn a_truncated_file_is_refused() {
    let (disk, ..) = lived_in();
    for name in live_files(&disk) {
        let bytes = content(&disk, &name);
        for kept in [0, 1, bytes.len() / 2, bytes.len() - 1] {
            let disk = disk.fork(0);
            replace(&disk, &name, &bytes[..kept]);
            assert_refused(&disk, &name);
        }
    }
}

#[test]
fn a_file_with_another_files_content_is_refused() {
    let (disk, ..) = lived_in();
    replace(&disk, "log-00000003", &content(&disk, "log-00000001"));
    assert_refused(&disk, "log-00000003");
}

#[test]
fn a_newer_format_is_not_called_damage() {
    let (disk, ..) = lived_in();
    let manifest_bytes = content(&disk, "manifest").len();
    let checkpoint = "checkpoint-8-1-0000000000000008";
    for (name, header_bytes) in
        [("manifest", manifest_bytes), (checkpoint, 32), ("log-00000003", 76)]
    {
        let disk = disk.fork(0);
        let mut bytes = content(&disk, name);
        bytes[8] = 3;
        let (body, checksum) = bytes[..header_bytes].split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(body).to_le_bytes();
        replace(&disk, name, &bytes);
        let error = check(disk.shared()).unwrap_err();
        assert!(matches!(error, Error::NewerFormat { version: 3, .. }), "{error}");
        assert!(!error.is_damage());
    }
}

#[test]
fn a_checkpoint_that_disagrees_with_the_log_is_refused() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, 1..=2);
    let other_term = write_checkpoint(disk.shared(), CheckpointId { term: 5, ..id(2) }).unwrap();
    let _ = log.adopt(other_term, 0).unwrap();
    assert_refused(&disk, "checkpoint-2-5");
}

#[test]
fn damage_after_recovery_is_caught_when_the_entry_is_read() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    let location = append_each(&mut log, [1])[0];
    disk.flip_bit("log-00000001", 500, 3);
    assert!(matches!(log.reader().read(location), Err(Error::Damaged { offset: 76, .. })));
}

#[test]
fn setting_aside_deletes_nothing_and_survives_a_crash_at_any_step() {
    let (damaged, ..) = lived_in();
    damaged.flip_bit("log-00000003", 0, 0);
    damaged.create("dump.rdb", Access::Write).unwrap();
    damaged.sync_dir().unwrap();
    let sizes = |disk: &SimDisk| {
        let mut sizes: Vec<_> = disk.files().into_iter().map(|(_, bytes)| bytes).collect();
        sizes.sort();
        sizes
    };
    for step in 0..12 {
        let disk = damaged.fork(step);
        disk.fail_from_step(disk.steps() + step);
        let finished = set_aside(disk.shared()).is_ok();
        assert_eq!(finished, step >= 9);
        disk.power_loss();
        match recover(disk.shared()) {
            Ok(found) => assert!(found.is_none()),
            Err(error) => {
                assert!(error.is_damage() && !finished);
                assert_eq!(read_identity(disk.shared()).unwrap().unwrap(), b"node");
                set_aside(disk.shared()).unwrap();
            }
        }
        assert_eq!(sizes(&disk), sizes(&damaged));
        new_log(&disk);
        set_aside(disk.shared()).unwrap();
        assert_eq!(
            disk.files().len(),
            damaged.files().len() + 2,
            "a second round replaces nothing"
        );
        assert!(disk.list().unwrap().contains(&"dump.rdb".to_owned()));
    }
}
