//! The declaration of a command.

use bitflags::bitflags;
use keyspace::Naming;

use crate::{Handler, KeySpec};

bitflags! {
    /// Valkey's command flags, under the names and in the order that `COMMAND` gives them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u16 {
        const WRITE = 1 << 0;
        const READONLY = 1 << 1;
        /// It may need more room, so it is refused when there is none.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        /// It runs while data is being loaded.
        const LOADING = 1 << 7;
        const STALE = 1 << 8;
        const SKIP_MONITOR = 1 << 9;
        const SKIP_SLOWLOG = 1 << 10;
        const FAST = 1 << 11;
        const NO_AUTH = 1 << 12;
        const NO_MULTI = 1 << 13;
        const ALLOW_BUSY = 1 << 14;
    }

    /// ACL categories, likewise.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1 << 0;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}

/// All that is known of a command without running it.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    /// The number of words, the name included; if negative, the least number.
    pub arity: i32,
    pub summary: &'static str,
    /// Its family, as `COMMAND DOCS` names it.
    pub group: &'static str,
    pub flags: Flags,
    pub keys: &'static [KeySpec],
    /// It touches keys that it does not name, so it locks every stripe.
    pub whole_keyspace: bool,
    /// It may make effects although it is not flagged as a write: a script, or a message.
    replicates: bool,
    /// The word that it stores as the string of its first key, so that a long one can be copied ahead.
    pub stored_word: Option<usize>,
    /// How it differs from Valkey on purpose, and why; empty if it does not.
    pub difference: &'static str,
    /// What keyspace notifications call its changes.
    pub(crate) naming: Naming,
    declared_categories: Categories,
}

impl Spec {
    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        let arity = self.arity.unsigned_abs() as usize;
        words == arity || (self.arity < 0 && words > arity)
    }

    /// Whether running it twice could do more than running it once.
    #[inline]
    pub fn may_write(&self) -> bool {
        self.replicates || self.flags.contains(Flags::WRITE)
    }

    /// Those declared, and those that follow from its flags.
    pub fn categories(&self) -> Categories {
        let implied = [
            (Flags::WRITE, Categories::WRITE),
            (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
            (Flags::PUBSUB, Categories::PUBSUB),
            (Flags::FAST, Categories::FAST),
            (Flags::BLOCKING, Categories::BLOCKING),
        ];
        let mut all = self.declared_categories;
        all.extend(
            implied.iter().filter(|(flag, _)| self.flags.contains(*flag)).map(|pair| pair.1),
        );
        if self.flags.contains(Flags::READONLY) && !all.contains(Categories::SCRIPTING) {
            all |= Categories::READ;
        }
        all.set(Categories::SLOW, !all.contains(Categories::FAST));
        all
    }
}

/// A command and what runs it.
#[derive(Clone, Copy, Debug)]
pub struct Command<H = Handler> {
    pub spec: Spec,
    /// None for a mere container of subcommands.
    pub handler: Option<H>,
    /// How many words name it: two for a subcommand.
    pub(crate) name_words: usize,
}

impl<H: Copy> Command<H> {
    pub const fn new(name: &'static str, arity: i32, handler: H, summary: &'static str) -> Self {
        let mut command = Command::container(name, summary);
        command.spec.arity = arity;
        command.handler = Some(handler);
        command
    }

    /// A name that needs a subcommand after it.
    pub const fn container(name: &'static str, summary: &'static str) -> Self {
        let spec = Spec {
            name,
            arity: -2,
            summary,
            group: "",
            flags: Flags::empty(),
            keys: &[],
            whole_keyspace: false,
            replicates: false,
            stored_word: None,
            difference: "",
            naming: Naming::ByEffect,
            declared_categories: Categories::empty(),
        };
        Command { spec, handler: None, name_words: 1 }
    }

    pub const fn flags(mut self, flags: &[Flags]) -> Self {
        let mut at = 0;
        while at < flags.len() {
            self.spec.flags = self.spec.flags.union(flags[at]);
            at += 1;
        }
        self
    }

    /// Adds a category beyond its family's and those that its flags imply.
    pub const fn category(mut self, category: Categories) -> Self {
        self.spec.declared_categories = self.spec.declared_categories.union(category);
        self
    }

    pub const fn keys(mut self, keys: &'static [KeySpec]) -> Self {
        self.spec.keys = keys;
        self
    }

    pub const fn whole_keyspace(mut self) -> Self {
        self.spec.whole_keyspace = true;
        self
    }

    pub const fn stores_word(mut self, position: usize) -> Self {
        self.spec.stored_word = Some(position);
        self
    }

    pub const fn replicates(mut self) -> Self {
        self.spec.replicates = true;
        self
    }

    /// Names its keyspace event, where the name of its effect would be wrong.
    pub const fn event(mut self, name: &'static str) -> Self {
        self.spec.naming = Naming::Typed(name);
        self
    }

    /// Likewise, for an event that is of no type's class.
    pub const fn generic_event(mut self, name: &'static str) -> Self {
        self.spec.naming = Naming::Generic(name);
        self
    }

    pub const fn difference(mut self, how_and_why: &'static str) -> Self {
        self.spec.difference = how_and_why;
        self
    }

    /// The commands of one family, with what they all share.
    pub fn family(
        group: &'static str,
        category: Categories,
        commands: &'static [Self],
    ) -> impl Iterator<Item = Self> {
        commands.iter().map(move |&(mut command)| {
            command.spec.group = group;
            command.name_words = command.spec.name.split('|').count();
            if command.handler.is_some() { command.category(category) } else { command }
        })
    }

    pub fn map<G>(self, wrap: impl FnOnce(H) -> G) -> Command<G> {
        Command { spec: self.spec, handler: self.handler.map(wrap), name_words: self.name_words }
    }
}
