//! How work that meets cold data gives way, without knowing that it can.
//!
//! A read deep in a tree returns plain bytes. When they are on flash, it either waits for them or
//! unwinds to the nearest [`attempt`], whose caller loads them and begins again. That is sound
//! because only work that has changed nothing gives way, and a value with cold chunks is edited as
//! a copy. Damage takes the same way out.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use flash::{Damage, Extent};
use triomphe::Arc;

use super::Spilled;
use crate::{DbIndex, KeyHash};

thread_local! {
    /// That of the innermost attempt, if the thread is within one.
    static PATIENCE: Cell<Option<Patience>> = const { Cell::new(None) };
    static HAS_WAITED: Cell<bool> = const { Cell::new(false) };
}

/// What work does when its data is on flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// It ends with [`Interruption::Missed`], unless it has already changed something.
    GivesWay,
    /// Its thread waits for the read, with whatever locks it holds.
    Waits,
}

#[derive(Debug)]
pub(crate) enum Interruption {
    /// Nothing was changed. Load these, and try again.
    Missed(Vec<Miss>),
    Damaged(Damaged),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{damage}")]
pub struct Damaged {
    pub damage: Damage,
    /// A chunk does not know its key.
    pub key: Option<Box<[u8]>>,
}

/// Something to be read from flash, and then given to [`crate::Keyspace::install`].
#[derive(Debug)]
pub struct Miss(pub(crate) Target);

#[derive(Debug)]
pub(crate) enum Target {
    Value { db: DbIndex, key: Box<[u8]>, hash: KeyHash, extent: Extent },
    Chunk(Arc<Spilled>),
}

impl Miss {
    pub fn extent(&self) -> Extent {
        match &self.0 {
            Target::Value { extent, .. } => extent.clone(),
            Target::Chunk(chunk) => chunk.extent(),
        }
    }
}

impl Damaged {
    /// A key as messages name it: quoted, escaped and not too long.
    pub fn show_key(key: &[u8]) -> String {
        const SHOWN_BYTES: usize = 200;
        format!("'{}'", key[..key.len().min(SHOWN_BYTES)].escape_ascii())
    }

    /// Passes it on to the attempt around the one that it ended.
    pub fn raise(self) -> ! {
        Interruption::Damaged(self).raise()
    }
}

impl Interruption {
    /// Leaves for the nearest [`attempt`]. This is no panic, and runs no hook.
    pub(crate) fn raise(self) -> ! {
        assert!(PATIENCE.get().is_some(), "nothing is there to handle {self:?}");
        resume_unwind(Box::new(self))
    }
}

/// Runs `work`, which may read what is on flash.
#[inline]
pub(crate) fn attempt<T>(patience: Patience, work: impl FnOnce() -> T) -> Result<T, Interruption> {
    let outer = PATIENCE.replace(Some(patience));
    let result = catch_unwind(AssertUnwindSafe(work));
    PATIENCE.set(outer.and(Some(Patience::Waits)));
    result.map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Runs `work`, which waits for what it needs from flash.
pub fn patiently<T>(work: impl FnOnce() -> T) -> Result<T, Damaged> {
    attempt(Patience::Waits, work).map_err(|interruption| match interruption {
        Interruption::Damaged(damaged) => damaged,
        Interruption::Missed(_) => unreachable!("it does not give way"),
    })
}

#[inline]
pub(crate) fn may_give_way() -> bool {
    PATIENCE.get() == Some(Patience::GivesWay)
}

#[inline]
pub(crate) fn stop_giving_way() {
    PATIENCE.set(PATIENCE.get().and(Some(Patience::Waits)));
}

/// Whether this thread has waited for flash since it last asked.
#[inline]
pub fn take_wait() -> bool {
    HAS_WAITED.replace(false)
}

pub(crate) fn read_in_place(extent: &Extent, key: Option<&[u8]>) -> Vec<u8> {
    HAS_WAITED.set(true);
    extent.read().unwrap_or_else(|damage| Damaged { damage, key: key.map(Box::from) }.raise())
}
