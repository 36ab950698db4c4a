//! Whether a key has been written since some moment, in fixed memory. It may say so in vain.

use std::hash::{DefaultHasher, Hasher};

const SLOTS: usize = 1 << 14;

/// Counts writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

#[derive(Clone, Copy, Default)]
struct Slot {
    last: Stamp,
    author: Option<u64>,
    last_by_another: Stamp,
}

#[derive(Default)]
pub(super) struct History {
    now: Stamp,
    swept: Stamp,
    /// Empty until the first write.
    slots: Vec<Slot>,
}

fn slot_of(key: &[u8]) -> usize {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    hasher.finish() as usize % SLOTS
}

impl History {
    pub fn now(&self) -> Stamp {
        self.now
    }

    pub fn note_write(&mut self, key: &[u8], author: Option<u64>) {
        self.now.0 += 1;
        self.slots.resize(SLOTS, Slot::default());
        let slot = &mut self.slots[slot_of(key)];
        let last_by_another = if slot.author == author { slot.last_by_another } else { slot.last };
        *slot = Slot { last: self.now, author, last_by_another };
    }

    pub fn note_sweep(&mut self) {
        self.now.0 += 1;
        self.swept = self.now;
    }

    /// The writes of the client `ignored` do not count.
    pub fn is_written(&self, key: &[u8], since: Stamp, ignored: Option<u64>) -> bool {
        let slot = self.slots.get(slot_of(key)).copied().unwrap_or_default();
        let is_ignored = ignored.is_some() && slot.author == ignored;
        self.swept.max(if is_ignored { slot.last_by_another } else { slot.last }) > since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ignored_write_does_not_hide_the_one_before_it() {
        let mut history = History::default();
        let start = history.now();
        history.note_write(b"k", Some(1));
        let between = history.now();
        history.note_write(b"k", Some(2));
        history.note_write(b"k", Some(2));
        assert!(history.is_written(b"k", start, Some(2)));
        assert!(history.is_written(b"k", between, None));
        assert!(!history.is_written(b"k", between, Some(2)));
        assert!(!history.is_written(b"other", start, None));
        history.note_sweep();
        assert!(history.is_written(b"other", between, Some(2)));
    }
}
