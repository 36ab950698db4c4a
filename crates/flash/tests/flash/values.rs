//! What the tests store, and the background work that they do by hand.

use std::sync::Arc;

use holdfast_flash::{Extent, Flash, NoRoom, Options};
use storage::simulated::SimDisk;

pub fn open(disk: &SimDisk, size_bytes: u64, seed: u64) -> Arc<Flash> {
    Flash::open(disk.shared(), Options::new(size_bytes, seed)).unwrap()
}

pub fn noise(random: &mut fastrand::Rng, bytes: usize) -> Vec<u8> {
    let mut value = vec![0; bytes];
    random.fill(&mut value);
    value
}

/// Mostly small, some beyond a buffer, and half of them compressible.
pub fn any_value(random: &mut fastrand::Rng) -> Vec<u8> {
    let bytes = if random.u8(..40) == 0 { random.usize(1..20_000) } else { random.usize(1..1500) };
    if random.bool() { noise(random, bytes) } else { noise(random, 7).repeat(bytes.div_ceil(7)) }
}

/// Gives `None` if the store is full.
pub fn put(flash: &Arc<Flash>, value: &[u8]) -> storage::Result<Option<Extent>> {
    // A put that waits for the writer has not yet said how much room it wants.
    for _ in 0..2 {
        match flash.put(value) {
            Err(NoRoom::Busy) => flash.drain()?,
            result => return Ok(result.ok()),
        }
    }
    let result = flash.put(value);
    assert_ne!(result.as_ref().err(), Some(&NoRoom::Busy), "draining must settle it");
    Ok(result.ok())
}

pub fn settle(flash: &Flash) {
    while flash.write().unwrap() || flash.clean() {}
}
