//! What an archive holds, as its objects' names tell it.

use keyspace::UnixMillis;

/// A snapshot. The object of this name is stored last, and counts its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Base {
    pub time: UnixMillis,
    pub group: u64,
    /// It holds the state after this entry of its group's log.
    pub index: u64,
    /// Keeps apart the parts of two backups of the same moment.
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
        let Base { time: UnixMillis(time), group, index, nonce } = self;
        format!("base-{time:013}-{group:016x}-{index}-{nonce:016x}")
    }

    pub fn part_name(&self, part: u64) -> String {
        format!("{}-{part:06}", self.name())
    }

    fn parse(name: &str) -> Option<Base> {
        let ["base", time, group, index, nonce] = Vec::from_iter(name.split('-'))[..] else {
            return None;
        };
        let (time, index) = (UnixMillis(time.parse().ok()?), index.parse().ok()?);
        Some(Base { time, group: hexadecimal(group)?, index, nonce: hexadecimal(nonce)? })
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

/// Both lists are in order. Other names are passed over.
pub struct Catalog {
    pub bases: Vec<Base>,
    pub runs: Vec<Run>,
}

impl Catalog {
    pub fn of(names: &[String]) -> Catalog {
        let mut bases = Vec::from_iter(names.iter().filter_map(|name| Base::parse(name)));
        let mut runs = Vec::from_iter(names.iter().filter_map(|name| Run::parse(name)));
        bases.sort();
        runs.sort();
        Catalog { bases, runs }
    }

    /// The group of the latest base, and the index after which its log should go on.
    pub fn resumption(&self) -> Option<(u64, u64)> {
        let Base { group, index, .. } = *self.bases.last()?;
        let ends = self.runs.iter().filter(|run| run.group == group).map(|run| run.through);
        Some((group, ends.max().unwrap_or(index)))
    }
}
