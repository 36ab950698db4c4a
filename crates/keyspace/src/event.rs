//! Keyspace notifications: their classes, and the name that each effect has for subscribers.

use std::fmt;

use bitflags::bitflags;

use crate::{Cause, Change, Edit, End, Kind, StreamEdit};

bitflags! {
    /// Which events are published, and on which channels. Members send these bits to each other.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClasses: u16 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const NEW = 1 << 10;
        /// On a channel for each key.
        const BY_KEY = 1 << 11;
        /// On a channel for each event.
        const BY_EVENT = 1 << 12;
        const MISS = 1 << 13;
    }
}

impl EventClasses {
    /// In the order of the bits.
    const LETTERS: &str = "g$lshzxetdnKEm";
    /// What `A` stands for.
    const USUAL: EventClasses = EventClasses::from_bits_retain(EventClasses::NEW.bits() - 1);

    /// Reads the letters of `notify-keyspace-events`.
    pub fn parse(letters: &str) -> Option<EventClasses> {
        let class = |letter| match letter {
            'A' => Some(Self::USUAL),
            _ => Self::LETTERS.find(letter).map(|bit| Self::from_bits_retain(1 << bit)),
        };
        letters.chars().map(class).collect()
    }

    /// Nothing, unless it has both a class and a channel.
    pub fn effective(self) -> EventClasses {
        let channels = Self::BY_KEY | Self::BY_EVENT;
        if self.intersects(channels) && !channels.contains(self) { self } else { Self::empty() }
    }

    fn of(kind: Kind) -> EventClasses {
        match kind {
            Kind::String => Self::STRING,
            Kind::List => Self::LIST,
            Kind::Set => Self::SET,
            Kind::Hash => Self::HASH,
            Kind::SortedSet => Self::SORTED_SET,
            Kind::Stream => Self::STREAM,
        }
    }
}

impl fmt::Display for EventClasses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = *self;
        if self.contains(Self::USUAL) {
            f.write_str("A")?;
            left -= Self::USUAL;
        }
        let letters = Self::LETTERS.char_indices().filter(|(bit, _)| left.bits() >> bit & 1 == 1);
        f.write_str(&String::from_iter(letters.map(|(_, letter)| letter)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub class: EventClasses,
    /// Empty for a change that subscribers hear of only if its command names it.
    pub name: &'static str,
}

impl Event {
    pub const DELETED: Event = Event::generic("del");
    pub const EXPIRE: Event = Event::generic("expire");
    pub const MISS: Event = Event { class: EventClasses::MISS, name: "keymiss" };
    pub const NEW: Event = Event { class: EventClasses::NEW, name: "new" };

    pub const fn generic(name: &'static str) -> Event {
        Event { class: EventClasses::GENERIC, name }
    }

    pub fn of(change: &Change<'_>) -> Event {
        let expired = |name| Event { class: EventClasses::EXPIRED, name };
        match change {
            Change::PutString { .. } | Change::PutLabelled { .. } => {
                Event { class: EventClasses::STRING, name: "set" }
            }
            Change::SetLabel(_) => Event { class: EventClasses::STRING, name: "" },
            Change::SetDeadline(Some(_)) => Event::EXPIRE,
            Change::SetDeadline(None) => Event::generic("persist"),
            Change::Delete(Cause::Command) => Event::DELETED,
            Change::Delete(Cause::Expiry) => expired("expired"),
            Change::Delete(Cause::Eviction) => {
                Event { class: EventClasses::EVICTED, name: "evicted" }
            }
            Change::Edit(Edit::RemoveFields { cause: Cause::Expiry, .. }) => expired("hexpired"),
            Change::Edit(edit) => Event { class: EventClasses::of(edit.kind()), name: name(edit) },
        }
    }
}

fn name(edit: &Edit<'_>) -> &'static str {
    match edit {
        Edit::Splice { .. } | Edit::ReplaceBytes { .. } => "setrange",
        Edit::Push { end: End::Front, .. } => "lpush",
        Edit::Push { end: End::Back, .. } => "rpush",
        Edit::Pop { end: End::Front, .. } => "lpop",
        Edit::Pop { end: End::Back, .. } => "rpop",
        Edit::Trim { .. } => "ltrim",
        Edit::InsertElement { .. } => "linsert",
        Edit::SetElement { .. } => "lset",
        Edit::RemoveEqual { .. } => "lrem",
        Edit::AddMembers(_) => "sadd",
        Edit::RemoveMembers(_) => "srem",
        Edit::PutFields(_) => "hset",
        Edit::SetFieldDeadlines { deadline: Some(_), .. } => "hexpire",
        Edit::SetFieldDeadlines { deadline: None, .. } => "hpersist",
        Edit::RemoveFields { .. } => "hdel",
        Edit::PutScores(_) => "zadd",
        Edit::RemoveScored(_) => "zrem",
        Edit::PopScored { end: End::Front, .. } => "zpopmin",
        Edit::PopScored { end: End::Back, .. } => "zpopmax",
        Edit::RemoveRanks { .. } => "zremrangebyrank",
        Edit::Stream(edit) => match edit {
            StreamEdit::Append(_) => "xadd",
            StreamEdit::Trim(_) => "xtrim",
            StreamEdit::Delete(_) => "xdel",
            StreamEdit::SetHistory(_) => "xsetid",
            StreamEdit::RemoveGroup { .. } => "xgroup-destroy",
            StreamEdit::PutConsumer { .. } => "xgroup-createconsumer",
            StreamEdit::RemoveConsumer { .. } => "xgroup-delconsumer",
            StreamEdit::PutGroup { .. }
            | StreamEdit::Deliver { .. }
            | StreamEdit::Acknowledge { .. } => "",
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_choice_of_classes_reads_back_as_it_is_shown() {
        for classes in (0..=EventClasses::all().bits()).map(EventClasses::from_bits_retain) {
            assert_eq!(EventClasses::parse(&classes.to_string()), Some(classes));
        }
        assert_eq!(EventClasses::parse("mEKdtexzhsl$g").unwrap().to_string(), "AKEm");
        assert_eq!(EventClasses::parse("KQ"), None);
    }
}
