//! Which keys give way when memory is short.
//!
//! Choosing a victim is apart from what is done to it. [`crate::Keyspace::plan_search`] gives a
//! [`Search`]: a short visit to one stripe, in which each table offers victims. Every table is
//! searched at a pace that follows its size, so the order is that of the whole keyspace, and a
//! stripe or a database that holds only hot keys loses none.

mod balance;
mod ghosts;

use std::ops::Add;

pub(crate) use self::balance::Balance;
pub(crate) use self::ghosts::Ghosts;
use crate::UnixMillis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub order: Order,
    /// Whether only keys with a deadline may go.
    pub is_volatile: bool,
}

/// Which keys go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Those least likely to be used again, by S3-FIFO.
    Usage,
    Random,
    /// Those that expire soonest.
    Deadline,
}

/// Which keys a search is among.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// To delete them.
    Everything,
    /// Those whose values are in memory, and could go to flash whole.
    Spillable,
    /// Those of them whose values are there already.
    Clean,
}

/// The two parts of S3-FIFO.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// In a queue, which it leaves as a victim unless it has been used since it came.
    Newcomer,
    /// Under a clock's hand, which takes one of its uses at each pass, or else makes it a victim.
    Settled,
}

/// The keys from which victims come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Field {
    /// Those that the hand passes.
    pub keys: usize,
    /// Those that the policy may take.
    pub contenders: usize,
    pub newcomers: usize,
}

impl Add for Field {
    type Output = Field;

    fn add(self, other: Field) -> Field {
        Field {
            keys: self.keys + other.keys,
            contenders: self.contenders + other.contenders,
            newcomers: self.newcomers + other.newcomers,
        }
    }
}

impl Field {
    fn weight(self, among: Tenure) -> usize {
        match among {
            Tenure::Newcomer => self.newcomers,
            Tenure::Settled => self.contenders,
        }
    }
}

/// One visit to a stripe, of bounded work. It goes back to [`crate::Keyspace::end_search`].
pub struct Search {
    pub stripe: usize,
    pub(crate) policy: Policy,
    pub(crate) scope: Scope,
    pub(crate) among: Tenure,
    /// The share of a table's keys that is judged.
    pace: f32,
    /// By [`Order::Deadline`], a key that expires no later than this is a victim.
    pub(crate) latest_deadline: Option<UnixMillis>,
    pub(crate) random: fastrand::Rng,
    /// How many more cells it may pass.
    pub(crate) steps_left: usize,
    pub(crate) findings: Findings,
}

/// What a [`Search`] saw. Pairs are by [`Tenure`].
#[derive(Default)]
pub(crate) struct Findings {
    /// The stripe as the search left it.
    pub field: Option<Field>,
    pub judged: usize,
    pub victims: usize,
    /// By spilling, which can fail.
    pub freed_bytes: usize,
    /// Earlier victims that have come back.
    pub returns: [u32; 2],
    pub deadlines: Vec<UnixMillis>,
}

impl Search {
    const STEPS: usize = 1024;

    /// How many keys of a table are to be judged.
    pub(crate) fn quota(&self, field: Field) -> f32 {
        self.pace * field.weight(self.among) as f32
    }

    /// About how many cells it has passed.
    pub fn steps(&self) -> usize {
        Search::STEPS - self.steps_left
    }
}
