//! What the simulator needs to see of a node, to check its invariants.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash as _, Hasher};
use std::sync::atomic::Ordering::SeqCst;

use keyspace::{
    Access, Collection, DbIndex, Entry, Hash, List, Scratch, Set, Slot, SlotSet, SlotStanding,
    SortedSet, Stream, StreamId, StripeSet, Value, goes_with_its_slot,
};

use crate::Node;

impl Node {
    /// Whether it would now answer a read without asking any other member.
    pub fn holds_lease(&self) -> bool {
        self.host.now().0 < self.group.lease.load(SeqCst)
    }

    /// The index of the log that the data is exactly at, if any. No part may be within a step.
    pub fn exact_index(&self) -> Option<u64> {
        let group = &self.group;
        let applied = group.applied.load(SeqCst);
        let is_exact = match *group.exact_position.lock() {
            Some(position) => position.index == applied,
            None => {
                group.is_serving()
                    && group.journal.last() == group.gate.passage().committed
                    && group.view.lock().committed == applied
            }
        };
        is_exact.then_some(applied)
    }

    /// A hash of every database, with keys that this node's clock would call expired. None if
    /// some of it cannot be read from flash.
    pub fn fingerprint(&self) -> Option<u64> {
        self.hash_keys(|_, _| true)
    }

    /// Likewise, of what would move with `slots`.
    pub fn fingerprint_of(&self, slots: &SlotSet) -> Option<u64> {
        self.hash_keys(|db, key| goes_with_its_slot(db, key) && slots.contains(Slot::of(key)))
    }

    /// The slots of which it has any key, hidden or not. None if flash cannot be read.
    pub fn occupied_slots(&self) -> Option<SlotSet> {
        let mut slots = SlotSet::default();
        self.visit_all(|db, it| {
            goes_with_its_slot(db, it.key).then(|| slots.insert(Slot::of(it.key)));
        })?;
        Some(slots)
    }

    /// Whether it would now run a command on `slot`.
    pub fn serves(&self, slot: Slot) -> bool {
        self.group.is_serving() && self.group.keyspace.standing(slot) == SlotStanding::Owned
    }

    pub fn has_slots(&self) -> bool {
        self.group.keyspace.has_slots()
    }

    fn hash_keys(&self, is_wanted: impl Fn(DbIndex, &[u8]) -> bool) -> Option<u64> {
        let mut sum = 0u64;
        self.visit_all(|db, it| {
            if is_wanted(db, it.key) {
                let content = content(it.value);
                sum = sum.wrapping_add(hash((db.number(), it.key, it.deadline, content)));
            }
        })?;
        Some(sum)
    }

    fn visit_all(&self, mut visit: impl FnMut(DbIndex, Entry<'_>)) -> Option<()> {
        // A cluster has only the first.
        let count = if self.is_in_cluster() { 1 } else { usize::MAX };
        let visit_each = || {
            let mut scratch = Scratch::new(0);
            let db = self.group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut scratch);
            for index in DbIndex::selectable().take(count).chain([DbIndex::SYSTEM]) {
                db.visit_stored(index, |entry| visit(index, entry));
            }
        };
        keyspace::patiently(visit_each).ok()
    }
}

/// A set or a hash has no order, and a list's is hashed with its elements.
fn content(value: Value<'_>) -> u64 {
    let list = List::of(value).into_iter().flat_map(|list| list.iter().enumerate().map(hash));
    let set = Set::of(value).into_iter().flat_map(|set| set.iter().map(hash));
    let fields = Hash::of(value).into_iter().flat_map(Hash::iter);
    let scored = SortedSet::of(value).into_iter().flat_map(SortedSet::iter);
    list.chain(set)
        .chain(fields.map(|field| hash((field.name, field.value, field.deadline))))
        .chain(scored.map(|scored| hash((scored.member, scored.score.to_bits()))))
        .chain(Stream::of(value).map(stream))
        .fold(hash(value.as_string()), u64::wrapping_add)
}

fn stream(stream: &Stream) -> u64 {
    let mut hasher = DefaultHasher::new();
    stream.history().hash(&mut hasher);
    for entry in stream.iter() {
        entry.id.hash(&mut hasher);
        entry.fields.iter().for_each(|word| word.hash(&mut hasher));
    }
    for (name, group) in stream.groups() {
        (name, group.progress).hash(&mut hasher);
        group.consumers().for_each(|it| (it.name, it.activity).hash(&mut hasher));
        let pending = group.pending(StreamId::MIN..=StreamId::MAX);
        pending.for_each(|delivery| (delivery, group.owner(delivery.id)).hash(&mut hasher));
    }
    hasher.finish()
}

fn hash(item: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(item)
}
