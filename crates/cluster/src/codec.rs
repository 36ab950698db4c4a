//! The map as records, and reports as messages. Each begins with its version.

use std::collections::BTreeMap;

use consensus::NodeId;
use keyspace::codec::{Malformed, Put, Reader};
use keyspace::{SlotSet, UnixMillis};

use crate::{
    GroupId, GroupRecord, Holdings, Map, Move, NodeRecord, NodeState, Presence, Replica, Report,
    Stage,
};

const VERSION: u8 = 1;

/// The first byte of a record's key.
const HEAD: u8 = b'e';
const NODE: u8 = b'n';
const GROUP: u8 = b'g';
const MOVE: u8 = b'm';

/// What can be a field.
trait Coded: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed>;
}

macro_rules! numbers {
    ($($name:ty),*) => {$(
        impl Coded for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_number((*self).into());
            }

            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.narrow()
            }
        }
    )*};
}

/// A structure is its fields, in the order given.
macro_rules! structures {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Coded for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                Ok($name { $($field: Coded::take(reader)?),* })
            }
        }
    )*};
}

macro_rules! choices {
    ($($name:ident { $($choice:ident = $byte:literal),* })*) => {$(
        impl Coded for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(match self { $($name::$choice => $byte),* });
            }

            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                match reader.byte()? {
                    $($byte => Ok($name::$choice),)*
                    _ => Err(Malformed),
                }
            }
        }
    )*};
}

numbers!(u16, u32, u64);

structures! {
    NodeId { 0 }
    GroupId { 0 }
    UnixMillis { 0 }
    NodeRecord { client_address, peer_address, zone, state, down_since, votes, replicas_named }
    GroupRecord { slots, replicas, leader, term, successor, hosts, committed }
    Replica { id, stage }
    Move { id, from, to, slots }
    Holdings { owned, ceded, arrived }
    Presence { client_address, peer_address, zone, lost, has_readers }
    Report {
        group, leader, term, committed, voters, learners, lagging, holdings, keys, bytes,
        commands_per_second
    }
}

choices! {
    NodeState { Active = 0, Draining = 1, Leaving = 2 }
    Stage { Founding = 0, Joining = 1, Learning = 2, Voting = 3, Leaving = 4 }
}

impl Coded for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.flag()
    }
}

impl Coded for String {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.as_bytes());
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.text().map(String::from)
    }
}

impl Coded for SlotSet {
    fn put(&self, out: &mut Vec<u8>) {
        self.encode(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        SlotSet::decode(reader)
    }
}

impl<T: Coded> Coded for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.flag()?.then(|| T::take(reader)).transpose()
    }
}

impl<T: Coded> Coded for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_number(self.len() as u64);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.list(T::take)
    }
}

impl<A: Coded, B: Coded> Coded for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((A::take(reader)?, B::take(reader)?))
    }
}

fn after(first: u8, value: &impl Coded) -> Vec<u8> {
    let mut out = vec![first];
    value.put(&mut out);
    out
}

fn versioned<T: Coded>(reader: &mut Reader<'_>) -> Result<T, Malformed> {
    if reader.byte()? == VERSION { T::take(reader) } else { Err(Malformed) }
}

impl Report {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(after(VERSION, self));
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Report, Malformed> {
        versioned(reader)
    }
}

impl Presence {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(after(VERSION, self));
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Presence, Malformed> {
        versioned(reader)
    }
}

impl Map {
    /// A record for each node, group and move, so that a change logs little.
    pub fn to_records(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let head = (vec![HEAD], after(VERSION, &(self.epoch, self.groups_founded)));
        let nodes = self.nodes.iter().map(|(id, node)| (after(NODE, id), after(VERSION, node)));
        let groups = self.groups.iter().map(|(id, it)| (after(GROUP, id), after(VERSION, it)));
        let moves = self.moves.iter().map(|it| (after(MOVE, &it.from), after(VERSION, it)));
        nodes.chain(groups).chain(moves).chain([head]).collect()
    }

    /// The records may come in any order. A later version may add fields at the end of one.
    pub fn from_records<'a>(
        records: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Map, Malformed> {
        let (mut map, mut moves) = (Map::default(), BTreeMap::new());
        for (key, value) in records {
            let (key, value) = (&mut Reader(key), &mut Reader(value));
            match key.byte()? {
                HEAD => (map.epoch, map.groups_founded) = versioned(value)?,
                NODE => drop(map.nodes.insert(Coded::take(key)?, versioned(value)?)),
                GROUP => drop(map.groups.insert(Coded::take(key)?, versioned(value)?)),
                MOVE => {
                    let found: Move = versioned(value)?;
                    moves.insert(found.from, found);
                }
                _ => return Err(Malformed),
            }
        }
        map.moves.extend(moves.into_values());
        Ok(map)
    }
}
