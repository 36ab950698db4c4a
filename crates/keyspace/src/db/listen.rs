//! Who hears of a change: watchers, blocked clients and subscribers.

use super::{Db, Scratch};
use crate::marks::{Mark, Marks};
use crate::{Change, DbIndex, Edit, Effect, Key, KeyHash, Listening, Message, Touch};

/// A message that a piece of work published, for its caller to deliver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub is_sharded: bool,
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

impl From<Message<'_>> for Published {
    fn from(Message { is_sharded, channel, payload }: Message<'_>) -> Published {
        Published { is_sharded, channel: channel.to_vec(), payload: payload.to_vec() }
    }
}

/// Knows who subscribes to what.
pub trait Audience: Send + Sync {
    fn receivers(&self, message: Message<'_>) -> usize;
}

impl Scratch {
    /// The next key that was written while a client was blocked on it.
    #[inline]
    pub fn poll_woken(&mut self) -> Option<(DbIndex, KeyHash)> {
        self.woken.pop_front()
    }

    #[inline]
    pub fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }
}

impl Db<'_> {
    /// Whether blocked clients must be served before the next command.
    #[inline]
    pub fn has_woken(&self) -> bool {
        self.scratch.has_woken()
    }

    /// Gives a token for [`Db::is_unchanged`].
    pub fn watch(&mut self, key: Key<'_>) -> u64 {
        self.settle(key);
        let watch = (self.random().u64(..), self.peek(key).is_some());
        self.mark(key).watch.get_or_insert(watch).0
    }

    /// Whether `key` has not been written, nor expired, since this keyspace gave `token` for it.
    pub fn is_unchanged(&mut self, key: Key<'_>, token: u64) -> bool {
        self.settle(key);
        let mark = self.locked.stripe(key.hash.stripe()).marks.get(self.access.db, key.hash);
        mark.and_then(|mark| mark.watch).is_some_and(|(current, _)| current == token)
    }

    /// Makes the next write to `key` show in [`Scratch::poll_woken`].
    pub fn await_write(&mut self, key: Key<'_>) {
        self.mark(key).is_awaited = true;
    }

    /// Publishes as part of this record, and gives the number of receivers.
    pub fn publish(&mut self, message: Message<'_>) -> usize {
        let receivers =
            self.keyspace.audience.get().map_or(0, |audience| audience.receivers(message));
        if self.record(&Effect::Publish(message), &[]) && receivers > 0 {
            self.scratch.published.push(message.into());
        }
        receivers
    }

    /// What has been published or replayed so far.
    #[inline]
    pub fn take_published(&mut self) -> Vec<Published> {
        std::mem::take(&mut self.scratch.published)
    }

    fn mark(&mut self, key: Key<'_>) -> &mut Mark {
        // Whoever writes the key takes this stripe's lock first, and so sees the flag.
        self.keyspace.listeners.set(Listening::MARKS, true);
        self.locked.stripe_mut(key.hash.stripe()).marks.place(self.access.db, key.hash)
    }

    /// `written` are the keys that `effect` changes, in the order in which it names them.
    #[inline(never)]
    pub(super) fn tell_listeners(&mut self, effect: &Effect<'_>, written: &[Key<'_>]) {
        let listening = self.listening();
        if listening.contains(Listening::MARKS) {
            self.fire_marks(effect, written);
        }
        if listening.contains(Listening::TRACKING) {
            Touch::trace(effect, &mut self.scratch.trail);
        }
        if listening.intersects(Listening::EVENTS) {
            self.notify_of(effect, written);
        }
    }

    fn fire_marks(&mut self, effect: &Effect<'_>, written: &[Key<'_>]) {
        let (dbs, is_sweeping) = match *effect {
            Effect::Key(place, _) | Effect::Copy { to: place, .. } => ([place.db; 2], false),
            Effect::Move { from, to } => ([from.db, to.db], false),
            Effect::Flush(db) => ([db; 2], true),
            Effect::Swap(first, second) => ([first, second], true),
            Effect::Publish(_) => return,
        };
        let woken = &mut self.scratch.woken;
        // As in Valkey, the work of consumers does not abort a producer that watches the stream.
        let fire = match effect {
            Effect::Key(_, Change::Edit(Edit::Stream(edit))) if !edit.changes_entries() => {
                Marks::fire_sparing_watch
            }
            _ => Marks::fire,
        };
        for (db, key) in dbs.into_iter().zip(written) {
            if fire(&mut self.locked.stripe_mut(key.hash.stripe()).marks, db, key.hash) {
                woken.push_back((db, key.hash));
            }
        }
        for (db, other) in dbs.into_iter().zip([dbs[1], dbs[0]]).filter(|_| is_sweeping) {
            let successor = (other != db).then_some(other);
            for stripe in self.locked.all_mut() {
                stripe.fire_marks(db, successor, |hash| woken.push_back((db, hash)));
            }
        }
    }
}
