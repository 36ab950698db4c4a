//! Who wants to know what commands do. It is one word, so that nobody costs one branch.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use bitflags::bitflags;

use crate::EventClasses;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Listening: u32 {
        /// The bits of [`EventClasses`].
        const EVENTS = 0xffff;
        /// Clients cache keys, so reads and writes leave [`crate::Touch`]es.
        const TRACKING = 1 << 16;
        /// So do the commands that scripts call.
        const CALLS = 1 << 17;
        /// Some stripe may have marks.
        const MARKS = 1 << 18;
    }
}

impl Listening {
    pub fn classes(self) -> EventClasses {
        EventClasses::from_bits_retain(self.bits() as u16)
    }
}

/// Whoever takes a stripe's lock after a change to this sees the change.
#[derive(Default)]
pub struct Listeners(AtomicU32);

impl Listeners {
    #[inline(always)]
    pub fn get(&self) -> Listening {
        Listening::from_bits_retain(self.0.load(SeqCst))
    }

    pub fn set(&self, which: Listening, is_on: bool) {
        self.replace(which, if is_on { which.bits() } else { 0 });
    }

    pub fn set_classes(&self, classes: EventClasses) {
        self.replace(Listening::EVENTS, classes.bits().into());
    }

    fn replace(&self, which: Listening, bits: u32) {
        // Every worker reads this word, so it is written only if it changes.
        let changed = |old| Some(old & !which.bits() | bits).filter(|&new| new != old);
        let _ = self.0.fetch_update(SeqCst, SeqCst, changed);
    }
}
