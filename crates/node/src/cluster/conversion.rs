//! What keeps a plain group from becoming a cluster.

use cluster::Map;
use keyspace::Mirroring;

use crate::Node;

impl Node {
    /// For the root, until there are data groups: why its data could not move to them.
    pub(super) fn obstacle_to_cluster(&self, map: &Map) -> Option<String> {
        if map.groups_founded > 0 {
            return None;
        }
        if self.group.keyspace.mirroring() != Mirroring::Off {
            return Some("it follows another server; run REPLICAOF NO ONE".to_owned());
        }
        let other = self.own_databases().0.into_iter().find(|database| database.number != 0)?;
        let (number, keys) = (other.number, other.census.keys);
        Some(format!(
            "a cluster has only database 0, and database {number} has {keys} keys; MOVE or delete them"
        ))
    }
}
