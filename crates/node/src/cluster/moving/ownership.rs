//! A group's own word on its slots: strings in its system database.
//!
//! | key | value |
//! |---|---|
//! | `slots` | its [`Ownership`]. Without it the directory has every slot, and a data group none |
//! | `handover` | its last [`Handover`], for readers of the log |
//! | `handover:empty` | the last slots that may have lost their keys as they arrived, likewise |

use cluster::{GroupId, Holdings};
use consensus::Error;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{
    Change, Db, DbIndex, Effect, Effects, OWNERSHIP, Place, SlotSet, SlotStanding, is_move_record,
};

use crate::Node;

pub(crate) const HANDOVER: &[u8] = b"handover";
const EMPTY: &[u8] = b"handover:empty";

/// One try at a batch of slots. Those that reach any one destination only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    pub move_id: u64,
    /// Of the source's leader.
    pub term: u64,
    pub serial: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub owned: SlotSet,
    /// What it has given up, until the destination confirms that it has taken it.
    pub ceded: Option<Handover>,
    /// The last attempt that it has let in as a destination.
    pub admitted: Attempt,
    /// The slots whose keys it keeps for that attempt, whoever leads.
    pub awaited: SlotSet,
}

/// The point in a group's log at which slots leave or arrive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    pub is_arrival: bool,
    /// The group on the other side, whose log has the same `attempt` and `slots`.
    pub peer: GroupId,
    /// An index of that log: before the arrival, or else at or after the cession.
    pub peer_index: u64,
    pub attempt: Attempt,
    pub slots: SlotSet,
}

/// The record that a keyspace's standings were last set by.
#[derive(Default)]
pub(super) struct Enforced(Option<(Vec<u8>, Ownership)>);

impl Attempt {
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        [self.move_id, self.term, self.serial].into_iter().for_each(|it| out.put_number(it));
    }

    pub(super) fn decode(r: &mut Reader<'_>) -> Result<Attempt, Malformed> {
        Ok(Attempt { move_id: r.number()?, term: r.number()?, serial: r.number()? })
    }
}

impl Handover {
    /// The one that a record of the log makes, if any.
    pub fn in_record(effects: &[u8]) -> Option<Handover> {
        let stored = |effect| match effect {
            Ok(Effect::Key(
                Place { db: DbIndex::SYSTEM, key: HANDOVER },
                Change::PutString { value, .. },
            )) => Handover::decode(&mut Reader(value)).ok(),
            _ => None,
        };
        // It follows the mark at once.
        is_move_record(effects).then(|| Effects::new(effects).nth(1).and_then(stored))?
    }

    /// The slots that a move's record says have arrived with no keys.
    pub(crate) fn emptied_in(effects: &[u8]) -> Option<SlotSet> {
        Handover::in_record(effects)?;
        Effects::new(effects).find_map(|effect| match effect {
            Ok(Effect::Key(
                Place { db: DbIndex::SYSTEM, key: EMPTY },
                Change::PutString { value, .. },
            )) => SlotSet::decode(&mut Reader(value)).ok(),
            _ => None,
        })
    }

    pub(super) fn write(&self, db: &mut Db<'_>) {
        put(db, HANDOVER, |out| self.encode(out));
    }

    /// The group must own the slots by now.
    pub(super) fn note_if_empty(&self, db: &mut Db<'_>) {
        let is_empty = |db: &mut Db<'_>| self.slots.iter().all(|it| db.count_in_slot(it) == 0);
        if db.within(DbIndex::FIRST, is_empty) {
            put(db, EMPTY, |out| self.slots.encode(out));
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.is_arrival.into());
        [self.peer.0.into(), self.peer_index].into_iter().for_each(|it| out.put_number(it));
        self.attempt.encode(out);
        self.slots.encode(out);
    }

    fn decode(r: &mut Reader<'_>) -> Result<Handover, Malformed> {
        Ok(Handover {
            is_arrival: r.flag()?,
            peer: GroupId(r.narrow()?),
            peer_index: r.number()?,
            attempt: Attempt::decode(r)?,
            slots: SlotSet::decode(r)?,
        })
    }
}

impl Ownership {
    /// `stored` is empty if the group has no such record yet.
    pub fn decode(group: GroupId, stored: &[u8]) -> Result<Ownership, Malformed> {
        let r = &mut Reader(stored);
        Ok(match group {
            GroupId::DIRECTORY if r.is_empty() => {
                Ownership { owned: SlotSet::all(), ..Ownership::default() }
            }
            _ if r.is_empty() => Ownership::default(),
            _ => Ownership {
                owned: SlotSet::decode(r)?,
                ceded: r.flag()?.then(|| Handover::decode(r)).transpose()?,
                admitted: Attempt::decode(r)?,
                awaited: SlotSet::decode(r)?,
            },
        })
    }

    pub(super) fn write(&self, db: &mut Db<'_>) {
        put(db, OWNERSHIP, |out| self.encode(out));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.owned.encode(out);
        out.push(self.ceded.is_some().into());
        self.ceded.iter().for_each(|ceded| ceded.encode(out));
        self.admitted.encode(out);
        self.awaited.encode(out);
    }

    pub fn ceded_slots(&self) -> SlotSet {
        self.ceded.as_ref().map(|ceded| ceded.slots.clone()).unwrap_or_default()
    }

    pub(super) fn foreign(&self) -> SlotSet {
        SlotSet::all().without(&self.owned).without(&self.ceded_slots())
    }

    pub(super) fn holdings(&self) -> Holdings {
        let ceded = self.ceded.as_ref().map(|ceded| (ceded.peer, ceded.slots.clone()));
        Holdings { owned: self.owned.clone(), ceded, arrived: self.awaited.clone() }
    }
}

fn put(db: &mut Db<'_>, name: &[u8], encode: impl FnOnce(&mut Vec<u8>)) {
    let mut value = Vec::new();
    encode(&mut value);
    db.mark_as_move();
    db.within(DbIndex::SYSTEM, |db| db.put_string(db.key(name), &value, None));
}

impl Node {
    /// Brings the slots' standings in line with the record. It changes only those that the record
    /// has changed, and so leaves a leader's pause alone. Needs all stripes. After an error the
    /// node must stop.
    pub(crate) fn enforce_ownership(&self, db: &mut Db<'_>) -> consensus::Result {
        if !self.is_in_cluster() {
            return Ok(());
        }
        let read = |db: &mut Db<'_>| Some(db.peek(db.key(OWNERSHIP))?.value.as_string()?.to_vec());
        let stored = db.within(DbIndex::SYSTEM, read).unwrap_or_default();
        let Enforced(enforced) = &mut *self.duties.moves.enforced.lock();
        if enforced.as_ref().is_some_and(|(known, _)| *known == stored) {
            return Ok(());
        }
        let new = Ownership::decode(self.group_id, &stored)
            .or(Err(Error::Unreadable("the record of a group's slots".to_owned())))?;
        let all = || Ownership { owned: SlotSet::all(), ..Ownership::default() };
        let old = enforced.take().map_or_else(all, |(_, old)| old);
        let gained = new.owned.without(&old.owned);
        db.forget_marks(&gained);
        db.set_standing(&gained, SlotStanding::Owned);
        // Until the destination has them, a client that was sent there would be sent back.
        db.set_standing(&new.ceded_slots(), SlotStanding::Paused);
        db.set_standing(&new.foreign().without(&old.foreign()), SlotStanding::Foreign);
        if self.is_loaded() && !old.owned.without(&new.owned).is_empty() {
            self.tracking.invalidate_everything(self);
        }
        *enforced = Some((stored, new));
        self.notify();
        Ok(())
    }

    /// As the keyspace has it, which on a leader may not have committed. Needs all stripes.
    pub(crate) fn ownership(&self) -> Ownership {
        let Enforced(enforced) = &*self.duties.moves.enforced.lock();
        enforced.as_ref().map(|(_, ownership)| ownership.clone()).unwrap_or_default()
    }
}
