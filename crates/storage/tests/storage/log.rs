//! The log's costs, and its reuse of files.

use holdfast_storage::simulated::SimDisk;
use holdfast_storage::*;

use crate::workload::*;

fn checkpoint_and_trim(disk: &SimDisk, log: &mut Log, index: u64, keep_from_index: u64) -> u64 {
    let id = write_checkpoint(disk.shared(), id(index)).unwrap();
    let adopted = log.adopt(id, keep_from_index).unwrap();
    adopted.garbage.remove().unwrap();
    adopted.first_index
}

#[test]
fn an_append_is_one_write_and_one_sync() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    let steps = disk.steps();
    log.append(&[entry(1, 1, 3000), entry(2, 1, 3000)], hard_state(0)).unwrap();
    assert_eq!((disk.steps() - steps, log.bytes()), (2, 8192));
}

#[test]
fn trimming_keeps_what_was_asked_for_and_all_after_the_checkpoint() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, 1..=14);
    assert_eq!(checkpoint_and_trim(&disk, &mut log, 9, 4), 1);
    assert_eq!(checkpoint_and_trim(&disk, &mut log, 10, 5), 5);
    assert_eq!(checkpoint_and_trim(&disk, &mut log, 11, 100), 9);
    let report = check(disk.shared()).unwrap();
    assert_eq!((report.entries, report.log_bytes), (Some(9..=14), log.bytes()));
}

#[test]
fn files_are_reused_and_their_stale_batches_raise_no_warning() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    for index in 1..=100 {
        append_each(&mut log, [index]);
        if index % 7 == 0 {
            checkpoint_and_trim(&disk, &mut log, index, index);
        }
        let report = check(disk.shared()).unwrap();
        assert_eq!((*report.entries.unwrap().end(), report.warnings), (index, vec![]));
    }
    let names = [
        "checkpoint-98-1-0000000000000062",
        "log-00000001",
        "log-00000002",
        "log-00000003",
        "manifest",
    ];
    assert_eq!(disk.list().unwrap(), names);
}

#[test]
fn a_trimmed_location_says_so_even_once_its_file_is_reused() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    let (reader, locations) = (log.reader(), append_each(&mut log, 1..=5));
    checkpoint_and_trim(&disk, &mut log, 5, 5);
    append_each(&mut log, 6..=12);
    assert!(matches!(reader.read(locations[0]), Err(Error::Trimmed)));
    assert_eq!(reader.read(locations[4]).unwrap(), entry(5, 1, 1000));
}

#[test]
fn a_reset_leaves_no_entry_and_goes_on_from_the_checkpoint() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    let locations = append_each(&mut log, 1..=5);
    let id = write_checkpoint(disk.shared(), id(3)).unwrap();
    log.reset_to(id, hard_state(3)).unwrap().remove().unwrap();
    assert_eq!((log.last_index(), log.bytes()), (Some(3), 0));
    assert!(matches!(log.reader().read(locations[4]), Err(Error::Trimmed)));
    append_each(&mut log, [4]);
    assert_eq!(check(disk.shared()).unwrap().entries, Some(4..=4));
}

#[test]
fn restarts_add_no_files() {
    let disk = SimDisk::new(1);
    append_each(&mut new_log(&disk), [1]);
    let restart = || recover(disk.shared()).unwrap().unwrap().resume(options()).unwrap();
    append_each(&mut restart(), [2]);
    restart();
    let files = disk.files();
    (0..20).for_each(|_| drop(restart()));
    assert_eq!((disk.files(), files.len()), (files, 2));
}

#[test]
fn a_restart_clears_unadopted_checkpoints_and_nothing_of_others() {
    let disk = SimDisk::new(1);
    let foreign = ["checkpoint-notes", "dump.rdb", "log-1", "lost+found"];
    foreign.iter().for_each(|name| drop(disk.create(name, Access::Write).unwrap()));
    assert!(recover(disk.shared()).unwrap().is_none());
    append_each(&mut new_log(&disk), [1]);
    let files = disk.files();
    write_checkpoint(disk.shared(), id(1)).unwrap();
    recover(disk.shared()).unwrap().unwrap().resume(options()).unwrap();
    let names = |files: Vec<(String, u64)>| files.into_iter().map(|it| it.0).collect::<Vec<_>>();
    assert_eq!(files.len(), foreign.len() + 2);
    assert_eq!(names(disk.files()), names(files));
}

#[test]
#[should_panic(expected = "gap in the log")]
fn a_gap_is_never_written() {
    append_each(&mut new_log(&SimDisk::new(1)), [1, 3]);
}
