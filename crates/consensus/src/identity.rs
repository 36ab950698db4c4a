//! What a data directory knows about itself, apart from the log.

use std::fmt;

use keyspace::HashSeed;
use keyspace::codec::{Malformed, Put, Reader};

use crate::NodeId;

/// Drawn when a group is founded. Nodes of different groups refuse each other's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub seed: HashSeed,
    /// How often the node has started. Numbers that must never repeat begin with it.
    pub starts: u64,
    /// Other members and their peer addresses, as last known: whom to ask to be let in, or to be
    /// healed when the log cannot be read. Empty for a node that founds its group.
    pub contacts: Vec<(NodeId, String)>,
}

impl Identity {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = self.seed.secret().to_vec();
        for number in [self.cluster.0, self.node.0, self.starts, self.contacts.len() as u64] {
            out.put_number(number);
        }
        for (id, address) in &self.contacts {
            out.put_number(id.0);
            out.put_bytes(address.as_bytes());
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Identity, Malformed> {
        let mut reader = Reader(bytes);
        Ok(Identity {
            seed: HashSeed::new(reader.array()?),
            cluster: ClusterId(reader.number()?),
            node: NodeId(reader.number()?),
            starts: reader.number()?,
            contacts: reader.list(|r| Ok((NodeId(r.number()?), r.text()?.to_owned())))?,
        })
    }
}
