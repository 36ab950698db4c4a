//! The real file system.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use holdfast_storage::*;

use crate::workload::*;

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn what_is_written_is_private_and_reads_back_from_a_read_only_directory() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("new/data");
    let written = {
        let disk = Arc::new(OsDisk::open(&path).unwrap());
        assert!(disk.free_bytes().unwrap() > 0);
        let mut log = Log::create(disk.clone(), b"node".to_vec(), options()).unwrap();
        append_each(&mut log, 1..=9);
        log.adopt(write_checkpoint(disk.clone(), id(9)).unwrap(), 9)
            .unwrap()
            .garbage
            .remove()
            .unwrap();
        let mut log = recover(disk).unwrap().unwrap().resume(options()).unwrap();
        let entries = vec![entry(10, 1, 1 << 20), entry(11, 1, 0), entry(12, 1, 5000)];
        let locations = log.append(&entries, hard_state(11)).unwrap();
        let read: Vec<_> = locations.iter().map(|&it| log.reader().read(it).unwrap()).collect();
        assert!(read == entries);
        State {
            identity: b"node".to_vec(),
            hard_state: hard_state(11),
            checkpoint: Some(id(9)),
            entries,
        }
    };
    let disk = Arc::new(OsDisk::open_read_only(&path).unwrap());
    assert!(State::read(disk.clone()).unwrap().0 == written);
    assert_eq!(check(disk.clone()).unwrap().entries, Some(9..=12));
    assert!(disk.remove("manifest").is_err() && disk.create("other", Access::Write).is_err());
    assert_eq!(mode(&path), 0o700);
    assert!(disk.list().unwrap().iter().all(|name| mode(&path.join(name)) == 0o600));
}

#[test]
fn a_directory_in_use_is_locked_without_a_file() {
    let root = tempfile::tempdir().unwrap();
    let first = OsDisk::open(root.path()).unwrap();
    assert!(matches!(OsDisk::open(root.path()), Err(Error::Locked { .. })));
    assert!(matches!(OsDisk::open_read_only(root.path()), Err(Error::Locked { .. })));
    assert!(first.list().unwrap().is_empty());
    drop(first);
    OsDisk::open(root.path()).unwrap();
}

#[test]
fn a_path_that_cannot_be_a_data_directory_is_refused_and_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("a\nfile");
    fs::write(&file, "text").unwrap();
    for path in [file.clone(), file.join("below")] {
        let error = OsDisk::open(&path).unwrap_err();
        assert!(matches!(error, Error::Unwritable { .. }) && !error.to_string().contains('\n'));
    }
    assert!(OsDisk::open_read_only(root.path().join("absent")).is_err());
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}

#[test]
fn a_directory_is_refused_exactly_when_it_cannot_be_written() {
    let root = tempfile::tempdir().unwrap();
    fs::set_permissions(root.path(), fs::Permissions::from_mode(0o500)).unwrap();
    let refused = matches!(OsDisk::open(root.path()), Err(Error::Unwritable { .. }));
    // The superuser writes whatever the mode is.
    assert_eq!(refused, fs::write(root.path().join("probe"), "").is_err());
}
