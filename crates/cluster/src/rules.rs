//! What the cluster is to look like, and how far from that it may be left.

use std::fmt;
use std::ops::RangeInclusive;

/// Of each group, and voters of the directory.
pub const REPLICAS: usize = 3;

/// The slots that a node may lead, in hundredths of an even share, before any are moved.
pub(crate) const LEADING_PERCENT: RangeInclusive<usize> = 75..=125;
/// The bytes that a node may hold, likewise, before any replica is moved.
pub(crate) const HOLDING_PERCENT: RangeInclusive<u64> = 75..=125;
/// The commands or bytes that a node may lead, likewise.
pub(crate) const STRAIN_PERCENT: u64 = 150;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Quorum,
    Nodes,
    Replicas,
    Zones,
    Drain,
    Leaders,
    Bytes,
    Load,
}

impl Rule {
    pub const ALL: [Rule; 8] = {
        use Rule::*;
        [Quorum, Nodes, Replicas, Zones, Drain, Leaders, Bytes, Load]
    };

    /// Its name, and what it demands.
    pub fn declaration(self) -> (&'static str, &'static str) {
        match self {
            Rule::Quorum => ("quorum", "every group has a leader and a majority"),
            Rule::Nodes => ("nodes", "every node is up, with cluster-enabled"),
            Rule::Replicas => ("replicas", "every group has three voters on distinct nodes"),
            Rule::Zones => ("zones", "a group's voters are in distinct zones"),
            Rule::Drain => ("drain", "a node that is drained holds nothing"),
            Rule::Leaders => ("leaders", "every node leads about an even share of the slots"),
            Rule::Bytes => ("bytes", "no node holds far more than an even share of the data"),
            Rule::Load => ("load", "no node leads far more than an even share of the work"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    pub rule: Rule,
    pub cause: String,
}

impl fmt::Display for Unmet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule.declaration().0, self.cause)
    }
}
