use std::sync::Arc;

use holdfast_flash::{Address, Extent, Flash, IncomingSegment, Pins};
use storage::Attachment;
use storage::simulated::SimDisk;

use crate::values::{any_value, open, put, settle};

struct Stored {
    disk: SimDisk,
    flash: Arc<Flash>,
    pins: Pins,
    values: Vec<(Extent, Address, Vec<u8>)>,
}

fn store(seed: u64) -> Stored {
    let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    let (flash, mut pins) = (open(&disk, 1 << 20, seed), Pins::default());
    let values = Vec::from_iter((0..40).map(|_| {
        let value = any_value(&mut random);
        let extent = put(&flash, &value).unwrap().unwrap();
        let address = pins.address_of(&extent);
        (extent, address, value)
    }));
    flash.sync().unwrap();
    Stored { disk, flash, pins, values }
}

fn copy(from: &Flash, to: &Arc<Flash>, it: Attachment, pins: &mut Pins) -> storage::Result<()> {
    let mut random = fastrand::Rng::with_seed(it.id);
    let mut incoming = IncomingSegment::create(to.clone(), it)?;
    while incoming.missing_bytes() > 0 {
        let mut piece = vec![0; random.u64(1..6000).min(incoming.missing_bytes()) as usize];
        from.read_raw(it.id, it.bytes - incoming.missing_bytes(), &mut piece)?;
        incoming.append(&piece)?;
    }
    incoming.finish(pins)
}

#[test]
fn a_flipped_bit_is_found_costs_one_value_at_most_and_is_never_copied() {
    for seed in 0..60 {
        let Stored { disk, flash, pins, values } = store(seed);
        let (name, offset) = disk.flip_random_bit().unwrap();
        let is_in_file = |id: u64| name == format!("flash-{id:016x}");
        let (peer, mut copies) = (open(&SimDisk::new(0), 0, 0), Pins::default());
        for segment in pins.segments() {
            assert_eq!(flash.verify(segment).is_err(), is_in_file(segment.id));
            assert_eq!(copy(&flash, &peer, segment, &mut copies).is_err(), is_in_file(segment.id));
        }
        assert!(flash.poll_damage().unwrap().file.ends_with(&name));

        drop(pins);
        settle(&flash);
        let mut is_value_lost = false;
        for (extent, at, value) in &values {
            let is_hit = is_in_file(at.segment)
                && (at.offset..at.offset + at.bytes).contains(&(offset as u32));
            assert_eq!(extent.read().ok().as_ref(), (!is_hit).then_some(value), "seed {seed}");
            is_value_lost |= is_hit;
        }
        assert_eq!(disk.files().iter().any(|(file, _)| *file == name), is_value_lost);
    }
}

#[test]
fn a_peers_copy_replaces_a_damaged_segment() {
    let Stored { disk, flash, mut pins, values } = store(1);
    let (peer, mut copies) = (open(&SimDisk::new(0), 0, 0), Pins::default());
    pins.segments().into_iter().for_each(|it| copy(&flash, &peer, it, &mut copies).unwrap());
    let (extent, at, value) = &values[3];
    disk.flip_bit(&format!("flash-{:016x}", at.segment), at.offset.into(), 0);
    assert_eq!(extent.read().unwrap_err().offset, u64::from(at.offset));
    copies.segments().into_iter().for_each(|it| copy(&peer, &flash, it, &mut pins).unwrap());
    assert_eq!(extent.read().as_ref(), Ok(value));
}

#[test]
fn a_segment_that_is_missing_or_under_another_name_is_damage() {
    let Stored { disk, pins, values, .. } = store(1);
    let (disk, at) = (disk.fork(1), values[0].1);
    disk.shared().rename(&format!("flash-{:016x}", at.segment), "flash-0000000000000007").unwrap();
    let flash = open(&disk, 0, 2);
    assert!(flash.attach(&pins.segments()).is_err_and(|error| error.is_damage()));
    assert!(flash.adopt(Address { segment: 7, ..at }).unwrap().read().is_err());
    assert!(flash.adopt(Address { segment: 7, offset: u32::MAX, ..at }).unwrap_err().is_damage());
}
