//! What an archive holds, as its objects' names tell it.

use keyspace::UnixMillis;
use keyspace::codec::{Malformed, Put, Reader};

/// A snapshot. The object of this name is stored last, and counts its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Base {
    pub time: UnixMillis,
    pub group: u64,
    /// It holds the state after this entry of its group's log.
    pub index: u64,
    /// Keeps apart the parts of two backups of the same moment.
    pub nonce: u64,
    /// Whether its group is one of a cluster's. It then counts only within a [`Set`].
    pub is_shard: bool,
}

/// A cluster's backup, which names a base of each group. It is stored after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Set {
    /// The earliest moment that it can be restored to.
    pub time: UnixMillis,
    pub nonce: u64,
}

/// The entries of a group's log from `after` + 1 to `through`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub group: u64,
    pub after: u64,
    pub through: u64,
}

impl Base {
    pub fn name(&self) -> String {
        let Base { time: UnixMillis(time), group, index, nonce, is_shard } = self;
        let kind = if *is_shard { "shard" } else { "base" };
        format!("{kind}-{time:013}-{group:016x}-{index}-{nonce:016x}")
    }

    pub fn part_name(&self, part: u64) -> String {
        format!("{}-{part:06}", self.name())
    }

    fn parse(name: &str) -> Option<Base> {
        let [kind @ ("base" | "shard"), time, group, index, nonce] =
            Vec::from_iter(name.split('-'))[..]
        else {
            return None;
        };
        let (time, index) = (UnixMillis(time.parse().ok()?), index.parse().ok()?);
        Some(Base {
            time,
            group: hexadecimal(group)?,
            index,
            nonce: hexadecimal(nonce)?,
            is_shard: kind == "shard",
        })
    }
}

impl Set {
    pub fn name(&self) -> String {
        format!("cluster-{:013}-{:016x}", self.time.0, self.nonce)
    }

    fn parse(name: &str) -> Option<Set> {
        let ["cluster", time, nonce] = Vec::from_iter(name.split('-'))[..] else { return None };
        Some(Set { time: UnixMillis(time.parse().ok()?), nonce: hexadecimal(nonce)? })
    }

    /// Each base comes with the number of its group.
    pub fn encode(bases: &[(u32, Base)]) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_number(bases.len() as u64);
        for (number, base) in bases {
            body.put_number((*number).into());
            body.put_bytes(base.name().as_bytes());
        }
        body
    }

    pub fn decode(body: &[u8]) -> Result<Vec<(u32, Base)>, Malformed> {
        Reader(body).list(|r| Ok((r.narrow()?, Base::parse(r.text()?).ok_or(Malformed)?)))
    }
}

impl Run {
    pub fn name(&self) -> String {
        format!("log-{:016x}-{:012}-{:012}", self.group, self.after, self.through)
    }

    fn parse(name: &str) -> Option<Run> {
        let ["log", group, after, through] = Vec::from_iter(name.split('-'))[..] else {
            return None;
        };
        let (after, through) = (after.parse().ok()?, through.parse().ok()?);
        Some(Run { group: hexadecimal(group)?, after, through })
    }
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// The lists are in order. Other names are passed over.
pub struct Catalog {
    pub bases: Vec<Base>,
    pub runs: Vec<Run>,
    pub sets: Vec<Set>,
}

impl Catalog {
    pub fn of(names: &[String]) -> Catalog {
        let mut bases = Vec::from_iter(names.iter().filter_map(|name| Base::parse(name)));
        let mut runs = Vec::from_iter(names.iter().filter_map(|name| Run::parse(name)));
        let mut sets = Vec::from_iter(names.iter().filter_map(|name| Set::parse(name)));
        sets.sort();
        bases.sort();
        runs.sort();
        Catalog { bases, runs, sets }
    }

    /// The group of the latest base, and the index after which its log should go on.
    pub fn resumption(&self) -> Option<(u64, u64)> {
        self.resumption_of(self.bases.last()?.group)
    }

    pub fn last_base_of(&self, group: u64) -> Option<Base> {
        self.bases.iter().rfind(|base| base.group == group).copied()
    }

    pub fn resumption_of(&self, group: u64) -> Option<(u64, u64)> {
        let index = self.last_base_of(group)?.index;
        let ends = self.runs.iter().filter(|run| run.group == group).map(|run| run.through);
        Some((group, ends.max().unwrap_or(index)))
    }
}
