use std::sync::Arc;

use holdfast_flash::{Address, Extent, Flash, Pins};
use storage::simulated::{SimDisk, SyncKind};
use storage::{Attachment, Error};

use crate::values::{any_value, open, put};

/// What a checkpoint would hold.
#[derive(Default)]
struct Saved {
    segments: Vec<Attachment>,
    values: Vec<(Address, Vec<u8>)>,
}

/// Starts from `saved`, and goes on until the disk fails.
fn run(flash: &Arc<Flash>, saved: &mut Saved, random: &mut fastrand::Rng) -> storage::Result<()> {
    let mut _current = flash.attach(&saved.segments)?;
    flash.remove_leftovers()?;
    let mut model: Vec<(Extent, Vec<u8>)> = Vec::new();
    for (address, value) in &saved.values {
        model.push((flash.adopt(*address)?, value.clone()));
    }
    loop {
        let (mut pins, mut values) = (Pins::default(), Vec::new());
        // The cleaner goes on while a checkpoint is taken.
        for (extent, value) in model.clone() {
            values.push((pins.address_of(&extent), value));
            if flash.clean() {
                flash.write()?;
            }
        }
        flash.sync()?;
        *saved = Saved { segments: pins.segments(), values };
        _current = pins;
        for _ in 0..random.usize(1..80) {
            let value = any_value(random);
            model.extend(put(flash, &value)?.map(|extent| (extent, value)));
            if model.len() > 100 {
                model.swap_remove(random.usize(..100));
            }
            flash.clean();
            flash.write()?;
        }
    }
}

fn survives_power_losses(seed: u64, skipped: &[SyncKind]) -> bool {
    let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    disk.skip_syncs(skipped);
    let mut saved = Saved::default();
    (0..6).all(|_| {
        disk.fail_from_step(disk.steps() + random.u64(..200));
        let flash = open(&disk, 400_000, random.u64(..));
        run(&flash, &mut saved, &mut random).unwrap_err();
        drop(flash);
        disk.power_loss();
        let flash = open(&disk, 0, 0);
        let Ok(_pins) = flash.attach(&saved.segments) else { return false };
        let reads = |(address, value): &(Address, Vec<u8>)| {
            flash.adopt(*address).unwrap().read().as_ref() == Ok(value)
        };
        saved.values.iter().all(reads) && saved.segments.iter().all(|&it| flash.verify(it).is_ok())
    })
}

#[test]
fn what_a_checkpoint_refers_to_survives_a_power_loss_at_any_step() {
    (0..20).for_each(|seed| assert!(survives_power_losses(seed, &[]), "seed {seed}"));
}

#[test]
fn each_sync_is_needed() {
    for kind in [SyncKind::Attachment, SyncKind::Directory] {
        assert!((0..20).any(|seed| !survives_power_losses(seed, &[kind])), "{kind:?}");
    }
}

#[test]
fn a_failed_sync_is_never_made_good_by_a_later_one() {
    let disk = SimDisk::new(1);
    let flash = open(&disk, 400_000, 1);
    let _extent = flash.put(b"value").unwrap();
    disk.fail_next_sync();
    assert!(matches!(flash.sync(), Err(Error::Sync { .. })));
    assert!(matches!(flash.sync(), Err(Error::Poisoned { .. })));
    assert!(matches!(flash.write(), Err(Error::Poisoned { .. })));
}
