use holdfast_flash::{Extent, Flash, Options, Pins, ReadQueue};
use storage::OsDisk;
use storage::simulated::SimDisk;

use crate::values::{any_value, noise, open, put, settle};

#[test]
fn every_extent_reads_as_it_was_put_whatever_happens_around_it() {
    const SIZE_BYTES: u64 = 300_000;
    for seed in 0..12 {
        let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let flash = open(&disk, SIZE_BYTES, seed);
        let mut model: Vec<(Extent, Vec<u8>)> = Vec::new();
        let (mut queue, mut under_way, mut expected) = (ReadQueue::default(), vec![], vec![]);
        for _ in 0..4000 {
            let any = random.usize(..model.len().max(1));
            match random.u8(..20) {
                0..7 => {
                    let value = any_value(&mut random);
                    model.extend(put(&flash, &value).unwrap().map(|extent| (extent, value)));
                }
                _ if model.is_empty() => {}
                7..12 => flash.release(model.swap_remove(any).0.into_id()),
                12 => model.push((flash.share(model[any].0.id()), model[any].1.clone())),
                13 => assert_eq!(model[any].0.read().unwrap(), model[any].1),
                14 => {
                    queue.submit(expected.len() as u64, model[any].0.clone());
                    expected.push(model[any].1.clone());
                    under_way.extend(queue.poll_read());
                }
                15 if !under_way.is_empty() => {
                    let mut read = under_way.swap_remove(random.usize(..under_way.len()));
                    read.perform();
                    queue.handle_read(read);
                }
                16 if random.u8(..10) == 0 => flash.sync().unwrap(),
                17 => _ = flash.clean(),
                _ => _ = flash.write().unwrap(),
            }
            while let Some((tag, _, value)) = queue.poll_done() {
                assert_eq!(value.unwrap(), expected[tag as usize], "seed {seed}");
            }
            assert!(flash.stats().used_bytes <= SIZE_BYTES, "seed {seed}: {:?}", flash.stats());
        }
        assert!(model.iter().all(|(extent, value)| extent.read().unwrap() == *value));
        assert!(flash.stats().moved_bytes > 0);

        drop((model, under_way));
        flash.sync().unwrap();
        settle(&flash);
        let stats = flash.stats();
        assert_eq!((stats.used_bytes, stats.live_bytes, stats.extents), (0, 0, 0));
        assert_eq!(disk.files(), []);
        assert!(flash.memory_bytes() < 1000);
    }
}

#[test]
fn an_address_that_comes_twice_is_one_extent() {
    let disk = SimDisk::new(1);
    let flash = open(&disk, 1 << 20, 1);
    let mut pins = Pins::default();
    let addresses =
        Vec::from_iter((0..500u32).map(|n| pins.address_of(&flash.put(&n.to_le_bytes()).unwrap())));
    flash.sync().unwrap();

    let flash = open(&disk.fork(2), 0, 2);
    let adopt_all = || Vec::from_iter(addresses.iter().map(|&it| flash.adopt(it).unwrap()));
    let (first, second) = (adopt_all(), adopt_all());
    flash.end_adoption();
    assert!(first.iter().zip(&second).all(|(a, b)| a.id() == b.id()));
    assert_eq!((flash.stats().extents, flash.stats().reads), (500, 0));
    assert_eq!(second[499].read().unwrap(), 499u32.to_le_bytes());
}

#[test]
fn real_files_take_values_of_any_size_from_many_threads() {
    for is_durable in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let disk = std::sync::Arc::new(OsDisk::open(directory.path()).unwrap());
        let flash = Flash::open(disk, Options { is_durable, ..Options::new(32 << 20, 1) }).unwrap();
        let work = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut kept = Vec::new();
            for bytes in [0, 1, 511, 4087, 4096, 700_000, 2000, 3].repeat(3) {
                let value = noise(&mut random, bytes);
                let attempt = || flash.drain().ok().and_then(|()| flash.put(&value).ok());
                kept.push((std::iter::repeat_with(attempt).flatten().next().unwrap(), value));
                kept.retain(|_| random.u8(..8) > 0);
                flash.clean();
            }
            flash.sync().unwrap();
            assert!(kept.iter().all(|(extent, value)| extent.read().unwrap() == *value));
            kept
        };
        let _kept = std::thread::scope(|scope| {
            [1, 2, 3].map(|seed| scope.spawn(move || work(seed))).map(|it| it.join().unwrap())
        });
        assert_eq!(directory.path().read_dir().unwrap().count() > 0, is_durable);
    }
}
