use holdfast_flash::{Flash, NoRoom, Options, Pins};
use storage::simulated::SimDisk;

use crate::values::{noise, open, put, settle};

#[test]
fn steady_overwrites_cost_bounded_writes_and_space_even_if_the_cleaner_runs_only_when_it_must() {
    const VALUES: usize = 8000;
    let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let options = Options { memory_bytes: 8 << 20, ..Options::new(4 << 20, 1) };
    let flash = Flash::open(disk.shared(), options).unwrap();
    let value = noise(&mut random, 247);
    let mut extents = Vec::from_iter((0..VALUES).map(|_| put(&flash, &value).unwrap().unwrap()));
    let (mut current, mut before, mut peak_bytes) = (Pins::default(), flash.stats(), 0);
    for round in 0..4 * VALUES {
        extents[random.usize(..VALUES)] = put(&flash, &value).unwrap().unwrap();
        if round % 32 > 0 {
            continue;
        }
        flash.clean();
        peak_bytes = peak_bytes.max(flash.stats().used_bytes);
        if current.are_worth_replacing(0) || round == 0 {
            let mut pins = Pins::default();
            extents.iter().for_each(|extent| _ = pins.address_of(extent));
            flash.sync().unwrap();
            current = pins;
            while flash.write().unwrap() {}
        }
        if round == 2 * VALUES {
            before = flash.stats();
        }
    }
    let after = flash.stats();
    let writes = (after.written_bytes - before.written_bytes) as f64
        / (after.put_bytes - before.put_bytes) as f64;
    let space = peak_bytes as f64 / after.live_bytes as f64;
    // At this scale, one segment is 3% of the data, and puts may be 5% ahead of the cleaner.
    assert!(writes < 2.5 && space < 1.7, "{writes} times the writes, {space} times the space");
}

#[test]
fn a_full_store_takes_values_again_once_others_end() {
    let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let flash = open(&disk, 1 << 20, 1);
    let mut fill =
        || Vec::from_iter(std::iter::from_fn(|| put(&flash, &noise(&mut random, 500)).unwrap()));
    let mut extents = fill();
    assert!(flash.is_full() && extents.len() > 1500);
    let count = extents.len();
    extents.retain(|extent| extent.id().0 % 2 == 0);
    assert!(!flash.is_full());
    assert!(fill().len() + extents.len() >= count - 1);
}

#[test]
fn a_full_disk_loses_nothing_and_is_written_once_it_has_space() {
    let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let flash = open(&disk, 1 << 20, 1);
    disk.set_capacity(Some(50_000));
    let value = noise(&mut random, 500);
    let extents = Vec::from_iter(std::iter::from_fn(|| put(&flash, &value).unwrap()));
    assert_eq!(flash.put(&value).unwrap_err(), NoRoom::Full);
    assert!(flash.sync().unwrap_err().is_full());
    assert!(extents.iter().all(|extent| extent.read().unwrap() == value));

    disk.set_capacity(None);
    settle(&flash);
    assert!(extents.iter().all(|extent| extent.read().unwrap() == value));
    assert!(flash.put(&value).is_ok());
}

#[test]
fn frequent_checkpoints_do_not_leave_a_file_each() {
    let disk = SimDisk::new(1);
    let flash = open(&disk, 64 << 20, 1);
    let _extents = Vec::from_iter((0..200).map(|_| {
        let extent = flash.put(b"value").unwrap();
        flash.sync().unwrap();
        settle(&flash);
        extent
    }));
    assert!(disk.files().len() < 40);
}

#[test]
fn values_are_compressed_where_that_pays() {
    let flash = open(&SimDisk::new(1), 64 << 20, 1);
    let _text = flash.put(&b"to and fro ".repeat(20_000)).unwrap();
    let text_bytes = flash.stats().live_bytes;
    assert!(text_bytes < 2000);
    let _noise = flash.put(&noise(&mut fastrand::Rng::with_seed(1), 2000)).unwrap();
    assert_eq!(flash.stats().live_bytes - text_bytes, 2009);
}

#[test]
fn a_long_value_that_can_get_no_room_does_not_hold_up_short_ones() {
    let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let (flash, mut pins) = (open(&disk, 1 << 20, 1), Pins::default());
    for _ in 0..1200 {
        pins.address_of(&put(&flash, &noise(&mut random, 500)).unwrap().unwrap());
    }
    assert!(put(&flash, &noise(&mut random, 500_000)).unwrap().is_none());
    assert!(!flash.is_busy());
    assert!(flash.put(b"short").is_ok());
}

#[test]
fn a_value_that_is_read_takes_no_more_memory_than_its_length() {
    let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
    let flash = open(&disk, 1 << 20, 1);
    let extent = put(&flash, &noise(&mut random, 2048)).unwrap().unwrap();
    flash.sync().unwrap();
    assert_eq!(extent.read().unwrap().capacity(), 2048);
}

#[test]
fn stores_that_divide_their_room_fill_it_however_unevenly_they_grow() {
    const SIZE_BYTES: u64 = 12 << 20;
    let disks = [0, 1, 2].map(SimDisk::new);
    let stores = disks.each_ref().map(|disk| open(disk, SIZE_BYTES / 3, 0));
    let (mut random, mut kept) = (fastrand::Rng::with_seed(0), Vec::new());
    for round in 0.. {
        holdfast_flash::Flash::divide(SIZE_BYTES, &stores);
        let store = &stores[if round < 300 { round % 3 } else { 0 }];
        let Some(extent) = put(store, &noise(&mut random, 4000)).unwrap() else { break };
        kept.push(extent);
    }
    let [live, used] =
        [|it: holdfast_flash::Stats| it.live_bytes, |it: holdfast_flash::Stats| it.used_bytes]
            .map(|figure| stores.iter().map(|it| figure(it.stats())).sum::<u64>());
    assert!(live > SIZE_BYTES / 10 * 7 && used <= SIZE_BYTES, "{live} {used}");
}
