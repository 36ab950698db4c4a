//! One data set from those of a cluster's groups, which need not be of quite the same instant.

use cluster::GroupId;
use keyspace::codec::Malformed;
use keyspace::{
    Change, DbIndex, Effect, Effects, OWNERSHIP, Place, SLOTS, Slot, SlotSet, UnixMillis,
    Unloadable, goes_with_its_slot,
};

use super::Replay;
use crate::cluster::Ownership;

/// The last time at which a group is known to have had a slot, and whether it still owned it.
type Claim = (UnixMillis, bool);

/// Each slot comes from the group that had it last.
pub struct Assembly {
    whole: Replay,
    claims: Vec<Option<Claim>>,
    cessions: Vec<(UnixMillis, SlotSet)>,
}

/// Slots that had left one group, and had not reached the next.
pub struct Gap {
    pub slots: SlotSet,
    /// When the first of them left, if a log shows that.
    pub since: Option<UnixMillis>,
}

impl Assembly {
    /// `whole` is empty.
    pub fn new(whole: Replay) -> Assembly {
        Assembly { whole, claims: vec![None; SLOTS], cessions: Vec::new() }
    }

    /// Adds a group as it was at `time`. What belongs to no slot is taken from the directory.
    pub fn add(
        &mut self,
        group: u32,
        mut part: Replay,
        time: UnixMillis,
    ) -> Result<(), Unloadable> {
        let ownership = Ownership::decode(GroupId(group), &part.ownership_record())?;
        // It keeps their keys until the destination has confirmed them.
        let ceded = (
            ownership.ceded_slots(),
            (part.cessions.last().map_or(UnixMillis(0), |it| it.0), false),
        );
        let (mut taken, mut outdated) = (SlotSet::default(), SlotSet::default());
        for (slots, claim) in [(ownership.owned, (time, true)), ceded] {
            for slot in slots.iter() {
                let best = &mut self.claims[slot.number()];
                if Some(claim) > *best {
                    best.replace(claim).into_iter().for_each(|_| outdated.insert(slot));
                    taken.insert(slot);
                }
            }
        }
        self.cessions.append(&mut part.cessions);
        if !outdated.is_empty() {
            for db in [DbIndex::SYSTEM, DbIndex::FIRST] {
                self.whole.delete_where(db, |key| {
                    goes_with_its_slot(db, key) && outdated.contains(Slot::of(key))
                });
            }
        }
        part.snapshot(|_, block| {
            let mut kept = Vec::new();
            for effect in Effects::new(block) {
                let effect @ Effect::Key(Place { db, key }, _) = effect? else { continue };
                let is_kept = match goes_with_its_slot(db, key) {
                    true => taken.contains(Slot::of(key)),
                    false => GroupId(group) == GroupId::DIRECTORY,
                };
                is_kept.then(|| effect.encode(&mut kept));
            }
            self.whole.add_block(&kept)
        })
    }

    pub fn finish(self) -> Result<Replay, Gap> {
        let slots = SlotSet::from_iter(Slot::all().filter(|it| self.claims[it.number()].is_none()));
        let left =
            |slot| self.cessions.iter().filter(|it| it.1.contains(slot)).map(|it| it.0).max();
        let since = slots.iter().map(left).min().flatten();
        if slots.is_empty() { Ok(self.whole) } else { Err(Gap { slots, since }) }
    }
}

/// Learns from the blocks of a group's snapshot which slots it owns.
#[derive(Default)]
pub struct SlotSurvey(Vec<u8>);

impl SlotSurvey {
    pub fn add(&mut self, block: &[u8]) -> Result<(), Malformed> {
        for effect in Effects::new(block) {
            if let Effect::Key(
                Place { db: DbIndex::SYSTEM, key: OWNERSHIP },
                Change::PutString { value, .. },
            ) = effect?
            {
                self.0 = value.to_vec();
            }
        }
        Ok(())
    }

    pub fn finish(self, group: u32) -> Result<SlotSet, Malformed> {
        Ok(Ownership::decode(GroupId(group), &self.0)?.owned)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use flash::{Flash, Options};
    use keyspace::HashSeed;
    use storage::simulated::SimDisk;

    use super::*;
    use crate::Handover;
    use crate::dataset::Overflow;

    fn replay() -> Replay {
        let flash = Flash::open(Arc::new(SimDisk::new(0)), Options::new(1 << 30, 0)).unwrap();
        Replay::new(HashSeed::new([1; 16]), Overflow { flash, memory_bytes: 1 << 30 })
    }

    /// A group that has the one key `name`, which is in the slot of `a`.
    fn part(name: &str, owned: &SlotSet, ceded: Option<&SlotSet>) -> Replay {
        let ceded = ceded.cloned().map(|slots| {
            let (peer, attempt) = (GroupId(9), Default::default());
            Handover { is_arrival: false, peer, peer_index: 0, attempt, slots }
        });
        let (mut part, mut record, mut block) = (replay(), Vec::new(), Vec::new());
        Ownership { owned: owned.clone(), ceded, ..Ownership::default() }.encode(&mut record);
        for (db, key) in [(DbIndex::SYSTEM, OWNERSHIP), (DbIndex::FIRST, name.as_bytes())] {
            let change = Change::PutString { value: &record, deadline: None };
            Effect::Key(Place { db, key }, change).encode(&mut block);
        }
        part.add_block(&block).unwrap();
        part
    }

    #[test]
    fn a_slot_comes_once_from_the_group_that_had_it_last() {
        let (moving, none) = (SlotSet::from_iter([Slot::of(b"a")]), SlotSet::default());
        let (all, rest) = (SlotSet::all(), SlotSet::all().without(&moving));
        let assemble = |source: Replay, destination: Replay| {
            let (mut assembly, mut names) = (Assembly::new(replay()), String::new());
            assembly.add(1, source, UnixMillis(10)).unwrap();
            assembly.add(2, destination, UnixMillis(20)).unwrap();
            assembly.finish().map_err(|gap| gap.slots)?.delete_where(DbIndex::FIRST, |key| {
                names.push_str(str::from_utf8(key).unwrap());
                false
            });
            Ok(names)
        };
        let (old, new) = ("{a}old", "{a}new");
        for (source, destination, outcome) in [
            (part(old, &all, None), part(new, &none, None), Ok(old)),
            (part(old, &all, None), part(new, &moving, None), Ok(new)),
            (part(old, &rest, Some(&moving)), part(new, &none, None), Ok(old)),
            (part(old, &rest, Some(&moving)), part(new, &moving, None), Ok(new)),
            (part(old, &rest, None), part(new, &none, None), Err(moving.clone())),
        ] {
            assert_eq!(assemble(source, destination), outcome.map(str::to_owned));
        }
    }
}
