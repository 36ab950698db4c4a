//! The trail that work leaves for clients that cache keys or monitor commands.

use super::{Db, Scratch};
use crate::{Cause, Change, DbIndex, Edit, Effect, Listening};

/// The most that the reads and calls of one piece of work may take. A script can make any number.
const MAX_NOTED_BYTES: usize = 64 << 20;

/// The client of this node that a piece of work is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actor {
    pub client: Option<u64>,
    pub tracks_reads: bool,
}

/// Keys are without their databases, as caching clients know them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    Read(Vec<u8>),
    /// More was read than a trail holds.
    ReadTooMuch,
    Written(Vec<u8>),
    /// A write that no client made.
    Expired(Vec<u8>),
    /// Keys were changed without being named.
    Swept,
    /// A script called a command.
    Called(DbIndex, Vec<Vec<u8>>),
}

impl Touch {
    /// Adds those of an effect to `trail`.
    pub fn trace(effect: &Effect<'_>, trail: &mut Vec<Touch>) {
        let touch = match *effect {
            Effect::Key(place, _) if place.db == DbIndex::SYSTEM => return,
            Effect::Key(
                place,
                Change::Delete(Cause::Expiry | Cause::Eviction)
                | Change::Edit(Edit::RemoveFields { cause: Cause::Expiry, .. }),
            ) => Touch::Expired(place.key.to_vec()),
            Effect::Key(place, _) | Effect::Copy { to: place, .. } => {
                Touch::Written(place.key.to_vec())
            }
            Effect::Move { from, to } => {
                trail.push(Touch::Written(from.key.to_vec()));
                Touch::Written(to.key.to_vec())
            }
            Effect::Flush(_) | Effect::Swap(..) => Touch::Swept,
            Effect::Publish(_) => return,
        };
        if trail.last() != Some(&touch) {
            trail.push(touch);
        }
    }
}

impl Db<'_> {
    #[inline]
    pub fn act_for(&mut self, actor: Actor) {
        self.actor = actor;
    }

    #[inline]
    pub fn actor(&self) -> Actor {
        self.actor
    }

    /// Whether commands must say what they read, and what their changes are called.
    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.listening().intersects(Listening::EVENTS) | self.actor.tracks_reads
    }

    /// Notes a key that the actor may cache.
    pub fn note_read(&mut self, key: &[u8]) {
        if self.has_room_for(key.len()) {
            self.scratch.trail.push(Touch::Read(key.to_vec()));
        } else if self.scratch.trail.last() != Some(&Touch::ReadTooMuch) {
            self.scratch.trail.push(Touch::ReadTooMuch);
        }
    }

    /// Notes a command that a script is about to run.
    #[inline]
    pub fn note_call<'w>(&mut self, words: impl Iterator<Item = &'w [u8]> + Clone) {
        if self.listening().contains(Listening::CALLS)
            && words.clone().all(|word| self.has_room_for(word.len()))
        {
            let words = words.map(<[u8]>::to_vec).collect();
            self.scratch.trail.push(Touch::Called(self.access.db, words));
        }
    }

    fn has_room_for(&mut self, bytes: usize) -> bool {
        let Scratch { trail, noted_bytes, .. } = &mut *self.scratch;
        *noted_bytes = if trail.is_empty() { 0 } else { *noted_bytes } + bytes + size_of::<Touch>();
        *noted_bytes <= MAX_NOTED_BYTES
    }

    /// The touches so far, in their order. Its caller takes them before the locks are released.
    #[inline]
    pub fn trail(&mut self) -> &mut Vec<Touch> {
        &mut self.scratch.trail
    }
}
