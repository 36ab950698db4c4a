//! Which changes a reader wants, and may have.

use std::sync::Arc;

use commands::{Result, Spec, glob};
use keyspace::{DbIndex, Event, EventClasses, Place};

use super::change::Seen;
use crate::Node;
use crate::access::{Account, Author, NO_AUTH};

/// They are the classes of keyspace notifications.
pub(crate) const KINDS: &[(&str, EventClasses)] = &[
    ("generic", EventClasses::GENERIC),
    ("string", EventClasses::STRING),
    ("list", EventClasses::LIST),
    ("set", EventClasses::SET),
    ("hash", EventClasses::HASH),
    ("zset", EventClasses::SORTED_SET),
    ("stream", EventClasses::STREAM),
    ("expired", EventClasses::EXPIRED),
    ("evicted", EventClasses::EVICTED),
];

pub(crate) struct Filter {
    /// With none, every key or kind is wanted.
    pub patterns: Vec<Vec<u8>>,
    pub kinds: EventClasses,
    /// Of the command, which is what a user's selector must allow along with a key.
    spec: Spec,
    author: Author,
    account: Arc<Account>,
    /// Of the users that the account is from.
    edition: u64,
}

impl Filter {
    pub fn new(spec: Spec, author: Author, account: Arc<Account>) -> Filter {
        let (patterns, kinds) = Default::default();
        Filter { patterns, kinds, spec, author, account, edition: 0 }
    }

    pub(super) fn is_provisional(&self) -> bool {
        matches!(self.author, Author::Claimant(..))
    }

    /// Goes by the present users: a reader can block for longer than its rights last.
    pub(super) fn renew(&mut self, root: &Node) -> Result {
        if self.edition != root.access.edition() {
            let users = root.access.users();
            self.account = self.author.account(&users).ok_or(NO_AUTH)?.clone();
            self.edition = users.edition;
        }
        Ok(())
    }

    /// The most work that so many bytes of effects can be. A match may compare each byte of a
    /// pattern with each of a key, which for usual patterns is less than reading them.
    pub(super) fn cost_bytes(&self, bytes: usize) -> usize {
        const FREE_PATTERN_BYTES: usize = 64;
        let pattern_bytes = self.patterns.iter().map(Vec::len).sum::<usize>();
        bytes.saturating_mul(1 + pattern_bytes / FREE_PATTERN_BYTES)
    }

    /// What the reader sees of a change, if anything.
    pub(super) fn apply<'a>(&self, seen: Seen<'a>) -> Option<Seen<'a>> {
        let class = match &seen {
            Seen::Key(_, change) => Event::of(change).class,
            _ => EventClasses::GENERIC,
        };
        if !self.kinds.is_empty() && !self.kinds.contains(class) {
            return None;
        }
        let is_shown = match seen {
            Seen::Key(place, _) => self.shows(place),
            Seen::Copy { from, to } => {
                let from = from.filter(|&from| self.shows(from));
                return self.shows(to).then_some(Seen::Copy { from, to });
            }
            Seen::Flush(db, _) => self.may_read(db, None),
            Seen::Swap(first, second) => self.may_read(first, None) || self.may_read(second, None),
            Seen::SnapshotBegins | Seen::SnapshotEnds => true,
        };
        is_shown.then_some(seen)
    }

    fn shows(&self, Place { db, key }: Place<'_>) -> bool {
        (self.patterns.is_empty() || self.patterns.iter().any(|it| glob::selects(it, key)))
            && self.may_read(db, Some(key))
    }

    fn may_read(&self, db: DbIndex, key: Option<&[u8]>) -> bool {
        let Account { is_unrestricted, user, .. } = &*self.account;
        *is_unrestricted || user.may_show(&self.spec, db, key)
    }
}
