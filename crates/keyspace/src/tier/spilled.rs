//! A chunk that is on flash, and perhaps in memory too.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use flash::{Extent, ExtentId};

use super::{Interruption, Miss, Target, Tier, may_give_way, read_in_place};

/// One request comes to a chunk several times, and again after each miss. A use counts only once
/// this many other chunks have been loaded since.
const CORRELATED_LOADS: u32 = 256;

// Its standing: one of these, or else the count of loads at its own, while it is unproven.
const USED: u32 = u32::MAX;
const IDLE: u32 = u32::MAX - 1;
const LOAD_MASK: u32 = u32::MAX >> 1;

/// Whoever reads it loads it, through a shared reference. So it is unloaded by being replaced.
pub(crate) struct Spilled {
    tier: Arc<Tier>,
    id: ExtentId,
    standing: AtomicU32,
    loaded: OnceLock<Box<[u8]>>,
}

impl Spilled {
    pub fn cold(tier: &Arc<Tier>, extent: Extent) -> Spilled {
        let (tier, id) = (tier.clone(), extent.into_id());
        Spilled { tier, id, standing: AtomicU32::new(IDLE), loaded: OnceLock::new() }
    }

    /// For a chunk that stays in memory, and now has a copy.
    pub fn clean(tier: &Arc<Tier>, extent: Extent, bytes: &[u8]) -> Spilled {
        let spilled = Spilled::cold(tier, extent);
        tier.loaded_bytes.fetch_add(spilled.loaded.get_or_init(|| bytes.into()).len(), Relaxed);
        spilled
    }

    pub fn unloaded(&self) -> Spilled {
        Spilled::cold(&self.tier, self.extent())
    }

    pub fn extent(&self) -> Extent {
        self.tier.flash.share(self.id)
    }

    /// Its bytes if they are in memory. This is no use of them.
    #[inline]
    pub fn loaded(&self) -> Option<&[u8]> {
        self.loaded.get().map(|bytes| &**bytes)
    }

    /// Gives way or waits, if they are not.
    #[inline(never)]
    pub fn bytes(this: &triomphe::Arc<Spilled>) -> &[u8] {
        if let Some(bytes) = this.loaded() {
            this.note_use(bytes.len());
            return bytes;
        }
        if may_give_way() {
            Interruption::Missed(vec![Miss(Target::Chunk(this.clone()))]).raise();
        }
        this.install(read_in_place(&this.extent(), None))
    }

    pub fn install(&self, bytes: Vec<u8>) -> &[u8] {
        self.loaded.get_or_init(|| {
            self.tier.loaded_bytes.fetch_add(bytes.len(), Relaxed);
            self.tier.unproven_bytes.fetch_add(bytes.len(), Relaxed);
            self.standing.store(self.tier.loads.fetch_add(1, Relaxed) & LOAD_MASK, Relaxed);
            bytes.into()
        })
    }

    /// Whether it was loaded, and nobody has come back to it.
    pub fn is_unproven(&self) -> bool {
        self.standing.load(Relaxed) <= LOAD_MASK
    }

    /// Whether it has been used since this was last asked.
    pub fn take_use(&self) -> bool {
        self.standing.compare_exchange(USED, IDLE, Relaxed, Relaxed).is_ok()
    }

    fn note_use(&self, bytes: usize) {
        let loads_since = |own: u32| self.tier.loads.load(Relaxed).wrapping_sub(own) & LOAD_MASK;
        match self.standing.load(Relaxed) {
            USED => {}
            IDLE => self.standing.store(USED, Relaxed),
            own if loads_since(own) <= CORRELATED_LOADS => {}
            _ if self.standing.swap(USED, Relaxed) > LOAD_MASK => {}
            _ => _ = self.tier.unproven_bytes.fetch_sub(bytes, Relaxed),
        }
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        if let Some(bytes) = self.loaded() {
            self.tier.loaded_bytes.fetch_sub(bytes.len(), Relaxed);
            self.tier
                .unproven_bytes
                .fetch_sub(bytes.len() * usize::from(self.is_unproven()), Relaxed);
        }
        self.tier.flash.release(self.id);
    }
}

impl fmt::Debug for Spilled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spilled({})", self.id.0)
    }
}
