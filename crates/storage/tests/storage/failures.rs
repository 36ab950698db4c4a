//! A full disk can be waited out; any other failure stops the log.

use holdfast_storage::simulated::SimDisk;
use holdfast_storage::*;

use crate::workload::*;

#[test]
fn a_disk_that_keeps_filling_up_loses_nothing() {
    let mut refusals = 0;
    for seed in 0..60 {
        let (disk, mut workload) = (SimDisk::new(seed), Workload::new(seed));
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut log = workload.start(&disk).unwrap();
        for _ in 0..60 {
            disk.set_capacity(Some(disk.used_bytes() + rng.u64(..3) * rng.u64(..4000)));
            let Err(error) = workload.act(&disk, &mut log) else { continue };
            assert!(error.is_full(), "seed {seed}: {error}");
            refusals += 1;
            let crashed = disk.fork(rng.u64(..));
            crashed.power_loss();
            crashed.set_capacity(None);
            workload
                .clone()
                .run(&crashed, 2)
                .unwrap_or_else(|stop| panic!("seed {seed}: {stop:?}"));
        }
        disk.set_capacity(None);
        workload.act(&disk, &mut log).unwrap();
        disk.power_loss();
        workload.start(&disk).unwrap();
    }
    assert!(refusals > 500, "only {refusals} calls were refused");
}

#[test]
fn spares_give_way_when_space_is_short() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    append_each(&mut log, 1..=9);
    log.adopt(write_checkpoint(disk.shared(), id(9)).unwrap(), 10)
        .unwrap()
        .garbage
        .remove()
        .unwrap();
    disk.set_capacity(Some(disk.used_bytes()));
    append_each(&mut log, [10]);
    assert_eq!(disk.list().unwrap().iter().filter(|name| name.starts_with("log-")).count(), 1);
}

#[test]
fn a_failed_sync_poisons_the_log() {
    let disk = SimDisk::new(1);
    let mut log = new_log(&disk);
    disk.fail_next_sync();
    assert!(matches!(log.append(&[entry(1, 1, 10)], hard_state(0)), Err(Error::Sync { .. })));
    let steps = disk.steps();
    assert!(matches!(log.append(&[], hard_state(0)), Err(Error::Poisoned { .. })));
    assert!(matches!(log.set_identity(Vec::new()), Err(Error::Poisoned { .. })));
    assert_eq!(disk.steps(), steps);
}

#[test]
fn a_restart_after_a_failed_sync_does_not_trust_the_cache() {
    for seed in 0..300 {
        let (disk, mut workload) = (SimDisk::new(seed), Workload::new(seed));
        let mut log = workload.start(&disk).unwrap();
        (0..seed % 20).for_each(|_| workload.act(&disk, &mut log).unwrap());
        disk.fail_next_sync();
        assert!(matches!(workload.act(&disk, &mut log), Err(Error::Sync { .. })));
        disk.kill();
        workload.run(&disk, 2).unwrap();
        disk.power_loss();
        workload.start(&disk).unwrap_or_else(|stop| panic!("seed {seed}: {stop:?}"));
    }
}

#[test]
fn a_checkpoint_whose_sync_failed_cannot_be_finished() {
    let disk = SimDisk::new(1);
    let mut writer = CheckpointWriter::create(disk.shared(), id(1)).unwrap();
    disk.fail_next_sync();
    assert!(matches!(writer.block(0, &vec![1; 5 << 20]), Err(Error::Sync { .. })));
    assert!(writer.finish(b"").is_err());
    assert_eq!(disk.files(), []);
}

#[test]
fn a_block_refused_for_space_can_be_written_again() {
    let disk = SimDisk::new(1);
    let mut writer = CheckpointWriter::create(disk.shared(), id(1)).unwrap();
    disk.set_capacity(Some(100));
    assert!(writer.block(0, &noise(1, 200)).unwrap_err().is_full());
    disk.set_capacity(None);
    writer.block(0, &noise(1, 200)).unwrap();
    let reader = CheckpointReader::open(disk.shared(), writer.finish(b"").unwrap()).unwrap();
    assert_eq!(read_lane(&reader, 0).unwrap(), [noise(1, 200)]);
}
