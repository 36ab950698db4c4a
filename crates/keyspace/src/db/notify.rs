//! Turns effects into keyspace notifications, which are messages in the same record.

use super::Db;
use crate::{
    Change, DbIndex, Edit, Effect, Event, EventClasses, Key, Listening, Message, Stream, StreamEdit,
};

/// What a command calls its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// Each is named for its effect.
    #[default]
    ByEffect,
    /// Those to a value make one event of this name, in the class of the value's type.
    Typed(&'static str),
    /// They make one event of this name, deadlines included.
    Generic(&'static str),
}

/// The events of the command that is running. They wait for its end, since a key that it deletes
/// and makes again has only been replaced.
#[derive(Default)]
pub struct CommandEvents {
    naming: Naming,
    list: Vec<(Event, DbIndex, Vec<u8>)>,
}

impl CommandEvents {
    fn add(&mut self, mut event: Event, db: DbIndex, key: &[u8]) {
        const ABOUT_THE_KEY: EventClasses =
            EventClasses::NEW.union(EventClasses::MISS).union(EventClasses::EXPIRED);
        let last = self.list.last().filter(|last| (last.1, &*last.2) == (db, key)).map(|it| it.0);
        if event == Event::NEW && last == Some(Event::DELETED) {
            self.list.pop();
            if !matches!(self.naming, Naming::Generic(_)) {
                return;
            }
        }
        match self.naming {
            _ if event == Event::DELETED || event.class.intersects(ABOUT_THE_KEY) => {}
            Naming::ByEffect => {}
            Naming::Typed(name) => event.name = name,
            Naming::Generic(name) => event = Event::generic(name),
        }
        let is_repeat = self.naming != Naming::ByEffect && last == Some(event);
        if !is_repeat && !event.name.is_empty() {
            self.list.push((event, db, key.to_vec()));
        }
    }
}

impl Db<'_> {
    #[inline(always)]
    pub fn listening(&self) -> Listening {
        self.keyspace.listeners.get()
    }

    /// Collects events until [`Db::end_command`], which takes what this gives.
    pub fn begin_command(&mut self, naming: Naming) -> Option<CommandEvents> {
        self.scratch.events.replace(CommandEvents { naming, list: Vec::new() })
    }

    /// Publishes the command's events. One that was refused has missed no keys.
    pub fn end_command(&mut self, outer: Option<CommandEvents>, has_failed: bool) {
        let events = std::mem::replace(&mut self.scratch.events, outer).unwrap_or_default();
        for (event, db, key) in events.list {
            if !(has_failed && event == Event::MISS) {
                self.publish_event(event, db, &key);
            }
        }
    }

    /// For a command whose options decide what its changes are called.
    pub fn name_events(&mut self, naming: Naming) {
        self.scratch.events.iter_mut().for_each(|events| events.naming = naming);
    }

    /// Adds an event that no effect shows to those of the command.
    #[inline]
    pub fn notify(&mut self, event: Event, key: Key<'_>) {
        if let Some(events) = &mut self.scratch.events {
            events.add(event, self.access.db, key.bytes);
        }
    }

    /// `effect` has yet to be applied.
    pub(super) fn notify_of(&mut self, effect: &Effect<'_>, written: &[Key<'_>]) {
        match (*effect, written) {
            (Effect::Key(place, change), &[key]) => {
                let value = self.peek(key).map(|entry| entry.value);
                let is_new = value.is_none() && !matches!(change, Change::Delete(_));
                if let Change::Edit(Edit::Stream(StreamEdit::PutConsumer {
                    group, consumer, ..
                })) = change
                    && let Some(group) = value.and_then(Stream::of).and_then(|it| it.group(group))
                    && group.consumer(consumer).is_some()
                {
                    return;
                }
                if is_new {
                    self.raise(Event::NEW, place.db, place.key);
                }
                self.raise(Event::of(&change), place.db, place.key);
            }
            // The edit before it left a collection empty.
            (Effect::Key(place, _), _) => self.raise(Event::DELETED, place.db, place.key),
            (Effect::Move { from, to }, _) => {
                let [left, arrived] = match from.db == to.db {
                    true => ["rename_from", "rename_to"],
                    false => ["move_from", "move_to"],
                };
                self.raise(Event::NEW, to.db, to.key);
                self.raise(Event::generic(left), from.db, from.key);
                self.raise(Event::generic(arrived), to.db, to.key);
            }
            (Effect::Copy { to, .. }, _) => {
                self.raise(Event::NEW, to.db, to.key);
                self.raise(Event::generic("copy_to"), to.db, to.key);
            }
            (Effect::Flush(_) | Effect::Swap(..) | Effect::Publish(_), _) => {}
        }
    }

    /// Expiry also happens between commands.
    fn raise(&mut self, event: Event, db: DbIndex, key: &[u8]) {
        match &mut self.scratch.events {
            Some(events) => events.add(event, db, key),
            None if event.name.is_empty() => {}
            None => self.publish_event(event, db, key),
        }
    }

    fn publish_event(&mut self, event: Event, db: DbIndex, key: &[u8]) {
        let (classes, name) = (self.listening().classes(), event.name.as_bytes());
        let Some(number) = db.number().filter(|_| classes.contains(event.class)) else { return };
        for (space, word, subject, payload) in [
            (EventClasses::BY_KEY, "keyspace", key, name),
            (EventClasses::BY_EVENT, "keyevent", name, key),
        ] {
            if classes.contains(space) {
                let channel = [format!("__{word}@{number}__:").as_bytes(), subject].concat();
                self.publish(Message { is_sharded: false, channel: &channel, payload });
            }
        }
    }
}
