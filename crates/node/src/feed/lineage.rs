//! Which other groups' changes come before a group's own, because slots have moved.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use cluster::GroupId;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{Access, Db, DbIndex, Scratch, StripeSet};

use super::cursor::Position;
use super::feeder::{Halt, Poll, Turn};
use crate::{Handover, Node};

pub(crate) const KEY: &[u8] = b"lineage";

/// For each group that slots have come from, directly or through others, an index of its log that
/// covers their last change there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage(BTreeMap<GroupId, u64>);

impl Lineage {
    /// Needs the stripe of its key.
    pub fn read(db: &mut Db<'_>) -> Lineage {
        let stored = |db: &mut Db<'_>| {
            Lineage::decode(&mut Reader(db.peek(db.key(KEY))?.value.as_string()?)).ok()
        };
        db.within(DbIndex::SYSTEM, stored).unwrap_or_default()
    }

    /// Needs the stripe of its key.
    pub fn write(&self, db: &mut Db<'_>) {
        let mut value = Vec::new();
        self.encode(&mut value);
        db.within(DbIndex::SYSTEM, |db| db.put_string(db.key(KEY), &value, None));
    }

    /// Takes in that of a group from which slots arrive.
    pub fn inherit(&mut self, arrival: &Handover, source: &Lineage) {
        for (&group, &index) in source.0.iter().chain([(&arrival.peer, &arrival.peer_index)]) {
            let known = self.0.entry(group).or_default();
            *known = index.max(*known);
        }
    }

    /// As a replica has it now.
    pub(super) fn of(node: &Node, turn: &Turn<'_>) -> Poll<Lineage> {
        if !node.is_in_cluster() {
            return Ok(Lineage::default());
        }
        turn.take_time()?;
        let (keyspace, mut scratch) = (&node.group.keyspace, Scratch::new(0));
        let (stripe, is_slow) =
            (StripeSet::of(keyspace.seed().hash(KEY)), || node.scripts.is_slow(node));
        let db = keyspace.lock_unless(stripe, Access::UPKEEP, &mut scratch, is_slow);
        let is_whole = !node.group.is_reloading.load(SeqCst);
        db.filter(|_| is_whole).map(|mut db| Lineage::read(&mut db)).ok_or(Halt::Waiting)
    }

    /// Where a reader must be in each of those logs.
    pub(super) fn iter(&self) -> impl Iterator<Item = (GroupId, Position)> {
        self.0.iter().map(|(&group, &index)| (group, Position::after(index)))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_number(self.0.len() as u64);
        for (group, index) in &self.0 {
            out.put_number(group.0.into());
            out.put_number(*index);
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Lineage, Malformed> {
        reader.list(|r| Ok((GroupId(r.narrow()?), r.number()?))).map(Lineage)
    }
}
