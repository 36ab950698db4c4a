//! Several logs in one directory, which share their syncs.

use std::io;
use std::path::Path;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use holdfast_storage::simulated::SimDisk;
use holdfast_storage::{
    Access, CheckpointId, CheckpointWriter, Disk, Entry, Error, File, HardState, Log, Options,
    Result, Section, SharedSyncs, recover, set_aside,
};

const LOGS: usize = 3;
const JOURNAL_BYTES: u64 = 64 << 10;
const OPTIONS: Options = Options { seed: 1, segment_bytes: 48 << 10, spare_files: 1 };

fn open(disk: &SimDisk, seed: u64) -> Result<Arc<SharedSyncs>> {
    SharedSyncs::open(disk.shared(), JOURNAL_BYTES, seed).map(Arc::new)
}

fn section(shared: &Arc<SharedSyncs>, number: usize) -> Arc<Section> {
    Arc::new(Section::new(shared.clone(), &number.to_string()))
}

/// `life` tells apart the logs that have had one name.
fn entry(life: u64, index: u64) -> Entry {
    let bytes = match index {
        // Too big to be shared.
        18 => 130 << 10,
        _ if index.is_multiple_of(7) => 5000,
        _ => 40,
    };
    Entry { index, term: life, kind: 0, data: vec![(index * life) as u8 | 1; bytes].into() }
}

/// For each log: its life, and its last entry that was acknowledged.
type Promises = [(u64, u64); LOGS];

/// Appends in turn, with checkpoints that recycle files. One log is destroyed and begun again.
fn work(disk: &SimDisk, promises: &mut Promises, rounds: u64) -> Result<()> {
    let shared = open(disk, disk.steps())?;
    let start = |number| -> Result<Log> {
        let section = section(&shared, number);
        // The last one's files are big enough for it to write zeros ahead, and then over them.
        let segment_bytes = if number == LOGS - 1 { 1 << 20 } else { OPTIONS.segment_bytes };
        let options = Options { seed: disk.steps(), segment_bytes, ..OPTIONS };
        match recover(section.clone())? {
            Some(found) => found.resume(options),
            None => Log::create(section, Vec::new(), options),
        }
    };
    let mut logs = (0..LOGS).map(start).collect::<Result<Vec<_>>>()?;
    for round in 1..=rounds {
        for (number, log) in logs.iter_mut().enumerate() {
            let ((life, last), index) = (&mut promises[number], log.last_index().unwrap_or(0) + 1);
            log.append(&[entry(*life, index)], HardState::default())?;
            *last = index;
            if round % 13 == 0 && number == 0 {
                let id = CheckpointId { index, term: *life, nonce: disk.steps() };
                let id = CheckpointWriter::create(section(&shared, number), id)?.finish(b"")?;
                log.adopt(id, u64::MAX)?.garbage.remove()?;
            }
        }
        if round == 9 {
            // From here on it may be gone, whole, or new.
            let life = std::mem::take(&mut promises[1]).0;
            section(&shared, 1).destroy()?;
            logs[1] = Log::create(section(&shared, 1), Vec::new(), OPTIONS)?;
            promises[1] = (life + 1, 0);
        }
    }
    Ok(())
}

/// Whether every promise is kept. Panics on a wrong entry. Forgets the logs that promise nothing.
fn are_kept(disk: &SimDisk, promises: &mut Promises) -> Result<bool> {
    let shared = open(disk, 0)?;
    for (number, (life, last)) in promises.iter_mut().enumerate() {
        if *life == 0 {
            section(&shared, number).destroy()?;
            disk.sync_dir().unwrap();
            *life = 9;
        }
        let mut reached = 0;
        if let Some(found) = recover(section(&shared, number))? {
            reached = found.checkpoint.map_or(0, |it| it.index);
            for meta in &found.entries {
                assert!(found.reader().read(meta.location)? == entry(*life, meta.index));
                reached = meta.index;
            }
        }
        if reached < *last {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A disk whose journal has the only durable copy of the last few batches.
fn busy_disk(seed: u64) -> (SimDisk, Promises) {
    let (disk, mut promises) = (SimDisk::new(seed), [(1, 0); LOGS]);
    work(&disk, &mut promises, 5).unwrap();
    disk.power_loss();
    (disk, promises)
}

fn steps_of_work(rounds: u64) -> u64 {
    let disk = SimDisk::new(0);
    work(&disk, &mut [(1, 0); LOGS], rounds).unwrap();
    disk.steps()
}

#[test]
fn a_crash_at_any_step_loses_nothing_that_was_acknowledged() {
    for step in 0..steps_of_work(30) {
        let (disk, mut promises) = (SimDisk::new(step), [(1, 0); LOGS]);
        disk.fail_from_step(step);
        drop(work(&disk, &mut promises, 30));
        if step % 3 == 0 {
            disk.kill()
        } else {
            disk.power_loss()
        }
        assert!(are_kept(&disk, &mut promises).unwrap(), "step {step}");
        // The next start is cut short too, most often within its replay.
        disk.fail_from_step(disk.steps() + step % 150);
        drop(work(&disk, &mut promises, 8));
        disk.power_loss();
        assert!(are_kept(&disk, &mut promises).unwrap(), "step {step}, and again");
    }
}

#[test]
fn the_logs_need_the_journal_until_a_start_has_replayed_it() {
    let lacks_something = |disk: &SimDisk, mut promises: Promises| {
        ["syncs", "syncs.needed"].into_iter().for_each(|name| disk.remove(name).unwrap());
        !are_kept(disk, &mut promises).unwrap_or(false)
    };
    assert!((0..4).map(busy_disk).any(|(disk, promises)| lacks_something(&disk, promises)));
    let (disk, mut promises) = busy_disk(0);
    work(&disk, &mut promises, 0).unwrap();
    disk.power_loss();
    assert!(!lacks_something(&disk, promises));
}

#[test]
fn a_failed_sync_of_one_log_stops_them_all_and_loses_nothing() {
    let mut all_stopped = 0;
    for failing in 0..60 {
        let (disk, mut promises) = (SimDisk::new(failing), [(1, 0); LOGS]);
        let shared = open(&disk, 1).unwrap();
        let create = |number| Log::create(section(&shared, number), Vec::new(), OPTIONS).unwrap();
        let (mut logs, mut failures) = (Vec::from_iter((0..LOGS).map(create)), 0);
        // The others go on, as they would until the process has stopped.
        for turn in 0..90 {
            if turn == failing {
                disk.fail_next_sync();
            }
            let (number, index) = (turn as usize % LOGS, turn / LOGS as u64 + 1);
            if promises[number].1 + 1 == index {
                match logs[number].append(&[entry(1, index)], HardState::default()) {
                    Ok(_) => promises[number].1 = index,
                    Err(_) => failures += 1,
                }
            }
        }
        // That of a manifest, or of the directory, concerns only the log that asked for it.
        assert!([1, LOGS].contains(&failures));
        all_stopped += u32::from(failures == LOGS);
        drop((logs, shared));
        disk.kill();
        work(&disk, &mut promises, 1).unwrap();
        disk.power_loss();
        assert!(are_kept(&disk, &mut promises).unwrap(), "sync {failing}");
    }
    assert!(all_stopped > 50, "{all_stopped}");
}

#[test]
fn a_sync_that_fails_within_another_call_is_reported_as_a_sync() {
    let is_sync = |result: Result<()>| matches!(result, Err(Error::Sync { .. }));
    let (disk, mut promises) = busy_disk(1);
    disk.fail_next_sync();
    assert!(is_sync(work(&disk, &mut promises, 1)), "in a replay");

    let disk = SimDisk::new(2);
    let shared = open(&disk, 1).unwrap();
    let create = |number| Log::create(section(&shared, number), Vec::new(), OPTIONS).unwrap();
    let mut logs = Vec::from_iter((0..LOGS).map(create));
    for (index, number) in (1..=5).flat_map(|index| (0..LOGS).map(move |it| (index, it))) {
        logs[number].append(&[entry(1, index)], HardState::default()).unwrap();
    }
    disk.fail_next_sync();
    assert!(is_sync(section(&shared, 0).destroy()), "in a deletion");

    disk.fail_next_sync();
    let (name, _) = disk.files().into_iter().find(|(name, _)| name.starts_with("2+log-")).unwrap();
    let cause = shared.rename(&name, "2+spare").unwrap_err();
    assert!(matches!(cause.downcast(), Ok(Error::Sync { .. })), "in a renaming");
}

#[test]
fn a_full_disk_refuses_and_loses_nothing() {
    let mut refusals = 0;
    for capacity in (0..100).map(|step| step * 12_000) {
        let (disk, mut promises) = (SimDisk::new(capacity), [(1, 0); LOGS]);
        disk.set_capacity(Some(capacity));
        if let Err(error) = work(&disk, &mut promises, 20) {
            assert!(error.is_full(), "{error}");
            refusals += 1;
        }
        disk.power_loss();
        disk.set_capacity(None);
        assert!(are_kept(&disk, &mut promises).unwrap(), "capacity {capacity}");
    }
    assert!((10..100).contains(&refusals));
}

#[test]
fn damage_to_the_journal_is_named_or_harmless_but_for_its_last_batch() {
    let (original, promises) = busy_disk(1);
    let (mut named, mut lossy_blocks) = (0, std::collections::BTreeSet::new());
    for offset in (0..JOURNAL_BYTES).filter(|offset| offset % 4096 < 200).step_by(7) {
        let disk = original.fork(offset);
        disk.flip_bit("syncs", offset, (offset % 8) as u8);
        let files = disk.files();
        match are_kept(&disk, &mut promises.clone()) {
            Ok(true) => {}
            Ok(false) => _ = lossy_blocks.insert(offset / 4096),
            Err(Error::Damaged { path, .. }) if path.ends_with("syncs") => named += 1,
            Err(error) => panic!("{error}"),
        }
        assert_eq!(disk.files(), files);
    }
    assert!(named > 50 && lossy_blocks.len() <= 1, "{named} {lossy_blocks:?}");
}

#[test]
fn no_log_is_trusted_once_the_journal_is_lost() {
    let (disk, _) = busy_disk(2);
    disk.remove("syncs").unwrap();
    let shared = open(&disk, 0).unwrap();
    assert!(recover(section(&shared, 0)).is_err_and(|error| error.to_string().contains("syncs")));
    set_aside(section(&shared, 0)).unwrap();
    Log::create(section(&shared, 0), Vec::new(), OPTIONS).unwrap();
    disk.power_loss();
    let shared = open(&disk, 0).unwrap();
    assert!(recover(section(&shared, 0)).unwrap().is_some());
    assert!(recover(section(&shared, 1)).is_err_and(|error| error.is_damage()));
}

#[test]
fn a_lone_log_takes_no_more_steps_than_without() {
    let steps = |is_shared: bool| {
        let disk = SimDisk::new(0);
        let whole = if is_shared { open(&disk, 0).unwrap() } else { disk.shared() };
        let mut log = Log::create(whole, Vec::new(), Options::new(0)).unwrap();
        let before = disk.steps();
        (1..200)
            .for_each(|index| _ = log.append(&[entry(1, index)], HardState::default()).unwrap());
        assert!(SharedSyncs::over(disk.shared(), false, 0).unwrap().shared_syncs().is_none());
        disk.steps() - before
    };
    assert_eq!(steps(true), steps(false));
}

/// Its syncs take a while, as real ones do.
struct Slow<T>(T);

impl Disk for Slow<SimDisk> {
    fn path(&self) -> &Path {
        self.0.path()
    }
    fn create(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Slow(self.0.create(name, access)?)))
    }
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Slow(self.0.open(name, access)?)))
    }
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }
    fn sync_dir(&self) -> io::Result<()> {
        self.0.sync_dir()
    }
    fn free_bytes(&self) -> io::Result<u64> {
        self.0.free_bytes()
    }
}

impl File for Slow<Box<dyn File>> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_at(buffer, offset)
    }
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_at(bytes, offset)
    }
    fn sync(&self) -> io::Result<()> {
        std::thread::sleep(Duration::from_millis(2));
        self.0.sync()
    }
    fn size_bytes(&self) -> io::Result<u64> {
        self.0.size_bytes()
    }
    fn grow_to(&self, size_bytes: u64) -> io::Result<()> {
        self.0.grow_to(size_bytes)
    }
    fn drop_cache(&self) -> io::Result<()> {
        self.0.drop_cache()
    }
    fn read_alignment(&self) -> usize {
        self.0.read_alignment()
    }
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        None
    }
}

#[test]
fn logs_on_threads_share_syncs_and_keep_everything() {
    let (disk, start) = (SimDisk::new(0), Barrier::new(8));
    let shared = Arc::new(SharedSyncs::open(Arc::new(Slow(disk.clone())), 256 << 10, 1).unwrap());
    std::thread::scope(|scope| {
        for number in 0..8 {
            let (shared, start) = (&shared, &start);
            scope.spawn(move || {
                let options = Options { segment_bytes: 1 << 20, ..OPTIONS };
                let mut log = Log::create(section(shared, number), Vec::new(), options).unwrap();
                start.wait();
                (1..=150)
                    .for_each(|at| _ = log.append(&[entry(1, at)], HardState::default()).unwrap());
            });
        }
    });
    let counts = shared.shared_syncs().unwrap();
    assert!(counts.made < counts.asked * 3 / 4, "{counts:?}");
    drop(shared);
    disk.power_loss();
    assert!(are_kept(&disk, &mut [(1, 150); LOGS]).unwrap());
}
