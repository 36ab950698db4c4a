//! Keys that someone wants to hear about: those under WATCH, and those that clients are blocked on.
//!
//! A mark lasts until its key is written, so nobody has to take one back, not even a client of a
//! node that has died. Old marks make way for new ones. That can only abort a transaction, or
//! leave a blocked client to its periodic retry.

use std::collections::BTreeMap;

use crate::{DbIndex, KeyHash, SlotSet};

/// For each stripe. At least half of this many are kept.
const MAX_MARKS: usize = 8192;

#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    /// The token of a WATCH, and whether the key was there.
    pub watch: Option<(u64, bool)>,
    pub is_awaited: bool,
    age: u64,
}

#[derive(Default)]
pub(crate) struct Marks {
    marks: BTreeMap<(DbIndex, KeyHash), Mark>,
    placed: u64,
}

impl Marks {
    pub fn get(&self, db: DbIndex, hash: KeyHash) -> Option<&Mark> {
        self.marks.get(&(db, hash))
    }

    pub fn place(&mut self, db: DbIndex, hash: KeyHash) -> &mut Mark {
        if self.marks.len() >= MAX_MARKS {
            let mut ages = Vec::from_iter(self.marks.values().map(|mark| mark.age));
            let median = *ages.select_nth_unstable(MAX_MARKS / 2).1;
            self.marks.retain(|_, mark| mark.age >= median);
        }
        self.placed += 1;
        let mark = self.marks.entry((db, hash)).or_default();
        mark.age = self.placed;
        mark
    }

    /// Says whether anyone is blocked on the key that was written.
    pub fn fire(&mut self, db: DbIndex, hash: KeyHash) -> bool {
        self.marks.remove(&(db, hash)).is_some_and(|mark| mark.is_awaited)
    }

    /// Likewise, but a watch on a key that was there goes on.
    pub fn fire_sparing_watch(&mut self, db: DbIndex, hash: KeyHash) -> bool {
        match self.marks.get_mut(&(db, hash)) {
            Some(Mark { watch: Some((_, true)), is_awaited, .. }) => std::mem::take(is_awaited),
            _ => self.fire(db, hash),
        }
    }

    /// For a change to a whole database. `arrives` says whether it makes a key that was absent.
    pub fn fire_all(
        &mut self,
        db: DbIndex,
        arrives: impl Fn(KeyHash) -> bool,
        mut wake: impl FnMut(KeyHash),
    ) {
        self.marks.retain(|&(marked_db, hash), mark| {
            if marked_db == db {
                mark.watch.take_if(|(_, was_there)| *was_there || arrives(hash));
                if std::mem::take(&mut mark.is_awaited) {
                    wake(hash);
                }
            }
            mark.watch.is_some() || mark.is_awaited
        });
    }

    pub fn forget(&mut self, slots: &SlotSet) {
        self.marks.retain(|(_, hash), _| !slots.contains(hash.slot()));
    }

    pub fn clear(&mut self) {
        self.marks.clear();
    }
}
